"""One run shared among the processes that torchrun starts. Rank 0 alone writes and speaks."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from cifarlab.errors import CifarlabError

Value = TypeVar("Value")
_alone = ContextVar("alone", default=False)


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ and not _alone.get() else 1


def rank() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


def local_rank() -> int | None:
    return int(os.environ["LOCAL_RANK"]) if "LOCAL_RANK" in os.environ else None


def join() -> None:
    if not distributed.is_initialized():
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
        atexit.register(distributed.destroy_process_group)


def from_leader(work: Callable[[], Value]) -> Value:
    """Rank 0 does the work, and every rank gets its result or its error."""
    if count() == 1:
        return work()
    join()
    outcome: list[Any] = [None]
    if rank() == 0:
        try:
            outcome = [work()]
        except CifarlabError as error:
            outcome = [error]
    distributed.broadcast_object_list(outcome, device=torch.device("cpu"))
    if isinstance(outcome[0], CifarlabError):
        raise outcome[0]
    return outcome[0]


@contextmanager
def held_by_leader(make_lock: Callable[[], AbstractContextManager[Any]]) -> Iterator[None]:
    """Rank 0 holds the lock. No rank leaves the block before it has, so all then read what it wrote."""
    with ExitStack() as stack:
        from_leader(lambda: stack.enter_context(make_lock()))
        try:
            yield
        except GeneratorExit:
            _wait_for_all()
            raise
        _wait_for_all()


def _wait_for_all() -> None:
    if count() > 1:
        distributed.all_reduce(torch.zeros(1))


@contextmanager
def alone() -> Iterator[None]:
    """Inside, this rank trains as if there were no others."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def copy_from_leader(weights: list[Tensor], *models: nn.Module) -> None:
    if count() > 1:
        join()
        for tensor in [*weights, *(each for model in models for each in model.state_dict().values())]:
            distributed.broadcast(tensor.data, 0)


def add_up(totals: dict[str, Any], weights: list[Tensor], model: nn.Module) -> dict[str, Any]:
    """Sum these numbers and the weights' gradients over the ranks, and average the model's running statistics."""
    buffers = [buffer for buffer in model.buffers() if buffer.is_floating_point()]
    loss = totals["loss"]
    numbers = torch.stack([torch.as_tensor(value).to(loss).reshape(()) for value in totals.values()])
    has_gradient = loss.new_tensor([weight.grad is not None for weight in weights])
    distributed.all_reduce(has_gradient)
    trained = [weight for weight, needed in zip(weights, has_gradient.tolist(), strict=True) if needed]
    for weight in trained:
        weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
    tensors: list[Any] = [numbers, *(weight.grad for weight in trained), *buffers]
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    distributed.all_reduce(flat)
    for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(part.view_as(tensor))
    for buffer in buffers:
        buffer.div_(count())
    return dict(zip(totals, numbers, strict=True))
