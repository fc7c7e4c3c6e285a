"""One run shared among the processes that torchrun starts. Rank 0 alone writes and speaks."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from cifarlab.errors import CifarlabError

Value = TypeVar("Value")


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


def local_rank() -> int | None:
    return int(os.environ["LOCAL_RANK"]) if count() > 1 else None


def join() -> None:
    if not distributed.is_initialized():
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and distributed.is_nccl_available() else "gloo"
        )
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


class _Call(nn.Module):
    """Lets DistributedDataParallel wrap a forward pass that is not the model's own `forward`."""

    def __init__(self, model: nn.Module, forward: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.forward = model, forward


class Parallel:
    """The training pass across ranks. Gradients are averaged, and so are batch norm's statistics."""

    def __init__(self, model: nn.Module, forward: Callable[..., Tensor]) -> None:
        self.forward = nn.parallel.DistributedDataParallel(_Call(model, forward), broadcast_buffers=False)
        self._buffers = [buffer for buffer in model.buffers() if buffer.is_floating_point()]

    @staticmethod
    def own_part(batch: Iterable[Tensor]) -> list[Tensor]:
        return [tensor.tensor_split(count())[rank()] for tensor in batch]

    def accumulating(self, more_to_come: bool) -> AbstractContextManager[Any]:
        return self.forward.no_sync() if more_to_come else nullcontext()

    def agree_on(self, *values: Tensor) -> None:
        """Replace these values, and the model's buffers, by their means over the ranks."""
        tensors = [*values, *self._buffers]
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        for tensor, part in zip(tensors, flat.div_(count()).split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))
