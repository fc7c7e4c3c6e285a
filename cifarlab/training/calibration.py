"""Temperature scaling (Guo et al., 2017): one divisor of the scores, which makes confidence match accuracy."""

import math
from functools import cache

import numpy as np
from torch import Tensor
from torch.nn import functional

from cifarlab.training.measures import calibration_error
from cifarlab.training.metrics import are_probabilities

LARGEST_FACTOR = 20  # The temperature stays within this factor of 1.
FITTED_VALUES, FITTED_IMAGES = 2**18, 500  # A fit takes a sample of one of these sizes, whichever is more.


def to_probabilities(outputs: Tensor, temperature: float, has_softmax: bool) -> Tensor:
    if temperature == 1:
        return outputs if has_softmax else outputs.softmax(1)
    return ((outputs.clamp_min(1e-30).log() if has_softmax else outputs) / temperature).softmax(1)


def fit_temperature(outputs: Tensor, labels: Tensor, has_softmax: bool) -> float:
    """The one whose confidences best foretell which answers are right. It is 1 unless another is clearly better.

    The usual fit, to the labels' likelihood, would misjudge a balanced model, which ignores the class shares.
    """
    most = max(FITTED_IMAGES, FITTED_VALUES // outputs.shape[1])
    rows = np.random.default_rng(0).permutation(len(labels))[:most]
    outputs, labels = outputs[rows].double(), labels[rows]
    if not (are_probabilities(outputs) if has_softmax else outputs.isfinite().all()):
        return 1.0  # Such as sigmoids, which each stand alone, and which scaling would force to add up to 1.
    right = outputs.argmax(1) == labels
    # One answer of each kind is imagined (Laplace's rule), so that a perfect score does not mean certainty.
    targets = (right.double() * len(rows) + 1) / (len(rows) + 2)

    def confidences(power: float) -> Tensor:
        return to_probabilities(outputs, math.exp(power), has_softmax).amax(1).clamp(0, 1)

    @cache
    def cost(power: float) -> float:
        surprise = functional.binary_cross_entropy(confidences(power), targets, reduction="sum").item()
        return surprise + power**2  # A few images should not move it far.

    best = 0.0  # Halving steps take less time than importing scipy's optimisers.
    for step in math.log(LARGEST_FACTOR) / 2 ** np.arange(1, 9):
        best = min(best, best - step, best + step, key=cost)
    before, after = (calibration_error(confidences(power).numpy(), right.numpy()) for power in (0, best))
    # Fitting to mere noise gains up to about 1 (Akaike, 1974).
    return math.exp(best) if cost(best) < cost(0.0) - 1 and after < before else 1.0
