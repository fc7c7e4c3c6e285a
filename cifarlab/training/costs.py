"""The costs of problem files: summed over the outputs and averaged over the batch."""

from collections.abc import Callable

import torch
from torch import Tensor

SMALLEST = 1e-11  # how near to 0 or 1 an output is taken to come


class Cost:
    """A loss for `cl.train`. Targets are class indices, or values in the outputs' shape."""

    terms: Callable[[Tensor, Tensor], Tensor]  # from outputs and targets, the cost of each output
    slope: Callable[[Tensor, Tensor], Tensor]  # and its derivative

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        values = outputs.detach()
        targets = as_values(targets, values)
        terms = self.terms(values, targets)
        if outputs.requires_grad:  # adds zero, with a slope that does not vanish where outputs are clipped
            terms = terms + (outputs - values) * self.slope(values, targets)
        return terms.sum() / len(outputs)


class SquaredError(Cost):
    def terms(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square() / 2

    def slope(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs - targets


class CrossEntropy(Cost):
    """The binary cross-entropy of every output, also after a softmax: not torch's CrossEntropyLoss."""

    def terms(self, outputs: Tensor, targets: Tensor) -> Tensor:
        clipped = outputs.clamp(SMALLEST, 1 - max(SMALLEST, _gap_below_one(outputs)))
        return clipped.neg().log1p_().lerp_(clipped.log(), targets).neg_()

    def slope(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # In float32 an output rounds to 1 long before 1 - SMALLEST, which would make the slope explode.
        rest = torch.ones_like(outputs).sub_(outputs).clamp_min_(_gap_below_one(outputs))
        return (outputs - targets).div_(rest.mul_(outputs).clamp_min_(SMALLEST))


def as_values(targets: Tensor, outputs: Tensor) -> Tensor:
    if targets.is_floating_point():
        return targets.to(outputs.dtype)
    return torch.zeros_like(outputs).scatter_(1, targets.unsqueeze(1), 1)


def _gap_below_one(values: Tensor) -> float:
    return torch.finfo(values.dtype).eps / 2
