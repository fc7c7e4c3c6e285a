"""95% intervals for accuracies and for their differences."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, variance

Z_95 = NormalDist().inv_cdf(0.975)
Interval = tuple[float, float, float]  # An estimate, and the low and high ends.


def proportion(share: float, count: int) -> Interval:
    """Wilson's score interval (1927), which stays honest near 0 and 1."""
    weight = Z_95**2 / count
    centre = (share + weight / 2) / (1 + weight)
    half = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return share, max(0.0, centre - half), min(1.0, centre + half)


def mean(values: Sequence[float], minus: Sequence[float] = (), pairs: int = 1) -> Interval:
    """Student's interval for the mean of two or more repeats, or Welch's (1947) for that `minus` another mean.

    It widens (Bonferroni) so that the intervals of `pairs` comparisons hold all at once.
    """
    from scipy.special import stdtrit

    parts = [(variance(group) / len(group), len(group) - 1) for group in (values, minus) if group]
    total = sum(part for part, _ in parts)
    freedom = total**2 / sum(part**2 / df for part, df in parts) if total else 1.0
    value = fmean(values) - fmean(minus or [0])
    half = float(stdtrit(freedom, 1 - 0.025 / pairs)) * math.sqrt(total)
    return value, value - half, value + half
