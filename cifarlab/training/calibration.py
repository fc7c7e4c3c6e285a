"""Turns a model's outputs into probabilities whose largest is the chance that its answer is right."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cifarlab.training.measures import VALUES_AT_ONCE, calibration_error

LARGEST_FACTOR = 20  # The temperature stays within this factor of 1.
LARGEST_LEAN = 1.5
LEAST_IMAGES = 1000  # With many classes, a fit takes no more than this many.
KEPT_LEAD, LEAST_LEAD = 0.02, 1e-4
Point = tuple[float, float]  # The log of a temperature, and how far the scores lean to the class shares.


@dataclass(frozen=True)
class Calibration:
    """Temperature scaling (Guo et al., 2017). `offsets` give a balanced model back the shares that it ignores."""

    temperature: float = 1.0
    offsets: Sequence[float] = ()

    def __call__(self, outputs: Tensor, are_probabilities: bool) -> Tensor:
        if self.temperature == 1 and not self.offsets:
            return outputs if are_probabilities else outputs.softmax(1)
        scores = (outputs.clamp_min(1e-30).log() if are_probabilities else outputs) / self.temperature
        is_answer = outputs.argmax(1, keepdim=True) == torch.arange(outputs.shape[1])
        answer, others = scores.amax(1, keepdim=True), scores.masked_fill(is_answer, -math.inf)
        runner_up = others.amax(1, keepdim=True)
        # Neither offsets nor rounding may change the answer, so it keeps a little of its lead.
        least = runner_up + KEPT_LEAD * (answer - runner_up) + LEAST_LEAD
        if self.offsets:  # The answer alone moves, to the odds that they give it. The others keep their order.
            offsets = scores.new_tensor(self.offsets)
            gained = (others.softmax(1) * offsets.exp()).sum(1, keepdim=True).log()
            answer = answer + (offsets * is_answer).sum(1, keepdim=True) - gained
        return torch.where(is_answer, answer.maximum(least), scores).softmax(1)


def calibrate(outputs: Tensor, labels: Tensor, are_probabilities: bool, counts: Sequence[int]) -> Calibration:
    """Fitted to validation outputs. `counts` are those of the classes that were balanced, if any were."""
    most = max(LEAST_IMAGES, VALUES_AT_ONCE // outputs.shape[1])
    rows = np.sort(np.random.default_rng(0).permutation(len(labels))[:most])
    outputs, labels = outputs[rows].cpu().double(), labels[rows]
    right, log_counts = outputs.argmax(1) == labels, np.log(np.maximum(1, counts))
    # One answer of each kind is imagined (Laplace's rule), so that a perfect score does not mean certainty.
    targets = (right.double() * len(rows) + 1) / (len(rows) + 2)

    def at(point: Point) -> Calibration:
        return Calibration(math.exp(point[0]), (point[1] * log_counts).tolist() if point[1] else ())

    def confidences(point: Point) -> Tensor:
        return at(point)(outputs, are_probabilities).amax(1).clamp(0, 1)

    @cache
    def cost(point: Point) -> float:
        if abs(point[0]) > math.log(LARGEST_FACTOR) or not 0 <= point[1] <= LARGEST_LEAN * bool(counts):
            return math.inf
        surprise = functional.binary_cross_entropy(confidences(point), targets, reduction="sum").item()
        return surprise + point[0] ** 2  # A few images should not move it far.

    none, best = (0.0, 0.0), _lowest(cost)
    before, after = (calibration_error(confidences(each).numpy(), right.numpy()) for each in (none, best))
    # A gain below 1 is what fitting to mere noise brings (Akaike, 1974).
    return at(best if cost(best) < cost(none) - 1 and after < before else none)


def _lowest(cost: Callable[[Point], float]) -> Point:
    """A compass search, which takes less time than importing scipy's optimisers."""
    (x, y), step = (0.0, 0.0), 0.5
    while step > 0.01:
        best = min([(x, y), (x - step, y), (x + step, y), (x, y - step), (x, y + step)], key=cost)
        (x, y), step = best, step / 2 if best == (x, y) else step
    return x, y
