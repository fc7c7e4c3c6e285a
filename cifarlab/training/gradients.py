"""Runs a method on a batch, piece by piece and rank by rank, and leaves the whole batch's gradients."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from cifarlab.errors import CifarlabError
from cifarlab.training import ranks
from cifarlab.training.batch import Batch
from cifarlab.training.state import TrainingState

Result = dict[str, Any]  # "loss", the count that is "right" if there were outputs, and the method's own keys.


def gradients(training: TrainingState, batch: Batch) -> Result:
    if not (guard := training.guard).is_on:
        return _in_pieces(training, batch)
    # The user's code may do what a shortcut cannot take. Then the pass is undone, and done plainly.
    buffers = list(training.model.buffers()) if training.has_own_code else []
    before = [buffer.clone() for buffer in buffers]
    try:
        with guard.applied():
            return _in_pieces(training, batch)
    except (RuntimeError, TypeError, AttributeError):
        if not guard.give_way():
            raise
    for buffer, kept in zip(buffers, before, strict=True):
        buffer.data.copy_(kept)
    return _in_pieces(training, batch)


def _in_pieces(training: TrainingState, batch: Batch) -> Result:
    count, size, weights = batch.index.shape[0], training.experiment.batch_size, training.weights
    for weight in weights:
        weight.grad = None
    pieces = min(math.ceil(count / size), training.experiment.accumulate)
    if size == 2 and count < 2 * pieces:
        pieces = max(1, count // 2)  # Batch norm refuses a piece of one image.
    if pieces == 1 and training.ranks == 1:
        return _backward(training, batch, 1.0)
    if training.ranks == 1:
        return _accumulate(training, batch.split(pieces), count)
    # Only this part draws other numbers on each rank, so that callbacks act alike on all.
    with training.hardware.seeded(training.experiment.seed, batch.step, 1 + ranks.rank()):
        totals = _accumulate(training, batch.split(training.ranks)[ranks.rank()].split(pieces), count)
    return ranks.add_up(totals, weights, training.model)


def _accumulate(training: TrainingState, pieces: list[Batch], count: int) -> Result:
    totals: Result = {}
    weights = training.weights
    for piece in pieces:
        share = len(piece.index) / count
        # The user's step may clear or read gradients, so it never sees those of the earlier pieces.
        earlier = {w: w.grad for w in weights if w.grad is not None} if training.experiment.step else {}
        for weight in earlier:
            weight.grad = None
        for key, value in _backward(training, piece, share).items():
            totals[key] = totals.get(key, 0) + (value if key == "right" else value * share)
        for weight, gradient in earlier.items():
            weight.grad = gradient if weight.grad is None else gradient.add_(weight.grad)
    if totals.get("updated"):
        raise CifarlabError("A step that updates the weights itself cannot accumulate, nor use torchrun.")
    return totals


def _backward(training: TrainingState, batch: Batch, share: float) -> Result:
    if training.lays_out:
        batch.images = training.guard.laid_out(batch.images)
    with training.hardware.autocast():
        result = training.method(training.forward, batch)
    is_own = training.has_own_code and bool(training.experiment.step)
    result = _read(result, batch) if is_own else result
    loss, is_done = result["loss"], result.get("updated")
    if is_own and not is_done:
        _finish_own(training, loss, share)
    elif not is_done:
        training.scaler.scale(loss if share == 1 else loss * share).backward()
    result["loss"] = loss.detach() if loss.requires_grad else loss
    if (outputs := result.pop("outputs", None)) is not None and training.data.classes:
        result["right"] = batch.blended(_count_right, outputs)
    return result


def _read(returned: Any, batch: Batch) -> Result:
    result = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
    loss, outputs = result.get("loss"), result.get("outputs")
    if not isinstance(loss, Tensor) or loss.ndim:
        raise CifarlabError("step must return {'loss': a tensor of one number, 'outputs': ...}.")
    if outputs is not None and not (isinstance(outputs, Tensor) and len(outputs) == len(batch.index)):
        raise CifarlabError("The outputs that step returns need a row for each image. Or leave them out.")
    if "right" in result:
        raise CifarlabError("step returns the key 'right', which cifarlab uses. Choose another name.")
    return {k: v.detach() if isinstance(v, Tensor) else v for k, v in result.items()} | {"loss": loss}


def _finish_own(training: TrainingState, loss: Tensor, share: float) -> None:
    """The user's step may have run backward itself, knowing nothing of pieces or of float16's scale."""
    made = [weight.grad for weight in training.weights if weight.grad is not None]
    factor = training.scaler.scale(torch.full_like(loss, share, dtype=training.hardware.weight_type))
    if not made:
        if not loss.requires_grad:
            raise CifarlabError("step's loss has no gradient, and step did not call backward itself.")
        (loss * factor).backward()
        return
    if share != 1 or training.scaler.is_enabled():
        torch._foreach_mul_(made, factor)
    if not loss.requires_grad:
        return
    # If its backward was on this very loss, ours fails; or, where it kept the graph, doubles the gradients.
    before = _norms(made)
    try:
        (loss * factor).backward()
    except RuntimeError as error:
        if "a second time" not in str(error):
            raise
    else:
        if torch.allclose(_norms(made), 2 * before, 1e-3, 0):
            torch._foreach_div_(made, 2)


def _norms(tensors: list[Tensor]) -> Tensor:
    return torch.stack([*torch._foreach_norm(tensors)])


def _count_right(outputs: Tensor, labels: Tensor) -> Tensor:
    answers = outputs.argmax(1)
    # The user's own mixing gives each image a share of several classes.
    return labels.gather(1, answers[:, None]).sum() if labels.ndim == 2 else (answers == labels).sum()
