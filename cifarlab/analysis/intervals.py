"""95% intervals for accuracies and for their differences."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, variance
from typing import NamedTuple

Z_95 = NormalDist().inv_cdf(0.975)


class Interval(NamedTuple):
    """An estimate and the ends of its 95% interval."""

    value: float
    low: float
    high: float


def proportion(share: float, count: int) -> Interval:
    """Wilson's score interval (1927), which stays honest near 0 and 1."""
    weight = Z_95**2 / count
    centre = (share + weight / 2) / (1 + weight)
    half = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Interval(share, max(0.0, centre - half), min(1.0, centre + half))


def mean(values: Sequence[float]) -> Interval:
    """Student's interval for the mean of two or more repeats."""
    return _t_interval(fmean(values), variance(values) / len(values), len(values) - 1)


def difference_of_means(first: Sequence[float], second: Sequence[float], pairs: int = 1) -> Interval:
    """Welch's interval (1947) for mean(first) - mean(second); the spreads may differ.

    It widens (Bonferroni) so that the intervals of `pairs` comparisons hold all at once.
    """
    parts = [(variance(values) / len(values), len(values) - 1) for values in (first, second)]
    total = sum(part for part, _ in parts)
    freedom = total**2 / sum(part**2 / df for part, df in parts) if total else 1.0
    return _t_interval(fmean(first) - fmean(second), total, freedom, pairs)


def _t_interval(value: float, squared_error: float, freedom: float, pairs: int = 1) -> Interval:
    from scipy.special import stdtrit

    half = float(stdtrit(freedom, 1 - 0.025 / pairs)) * math.sqrt(squared_error)
    return Interval(value, value - half, value + half)
