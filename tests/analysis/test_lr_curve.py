"""A sweep that shows no useful rate suggests none."""

import math

import numpy as np
import pytest

import cifarlab as cl
from cifarlab.analysis.lr_curve import LrCurve


@pytest.mark.parametrize(
    ("losses", "guessing"),
    [
        ([2.3, *[9.0] * 13, *[2.3] * 16], math.inf),  # A spike, and then a dead network.
        ([*[2.3] * 27, 3, 25, 800], math.log(10)),  # Dead from the first step.
        ([*[0.5] * 14, *[5.0] * 16], math.log(10)),  # A third of the last safe rate is below the range.
    ],
)
def test_rates_that_are_all_too_high_get_no_suggestion_and_the_reason(losses, guessing):
    curve = LrCurve(np.geomspace(5, 50, 30).tolist(), losses, guessing)
    assert curve.suggestion is None
    assert "too high" in repr(curve)


def test_a_real_sweep_of_huge_rates_gets_no_suggestion(digits):
    assert cl.find_lr(digits, recipe="cnn", low=5, high=100, points=30, batch_size=32).suggestion is None
