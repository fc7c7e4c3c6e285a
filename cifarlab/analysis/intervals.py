"""95% intervals that allow for the luck of the seed. training/sampling.py has those for the luck of the images."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

Interval = tuple[float, float, float]  # An estimate, and the low and high ends.


def mean(
    values: Sequence[float], minus: Sequence[float] = (), pairs: int = 1, grain: float = 1e-4
) -> Interval:
    """Student's interval for the mean of two or more repeats, or Welch's (1947) for that `minus` another mean.

    It widens (Bonferroni) so that the intervals of `pairs` comparisons hold all at once. Repeats that all agree
    are taken to vary by `grain`, the least change that the score could show.
    """
    from scipy.special import stdtrit

    groups = [group for group in (values, minus) if group]
    variances = list(map(variance, groups))
    if max(variances) < (grain / 1e6) ** 2:  # Sums in another order differ by rounding.
        variances = [grain**2] * len(groups)
    parts = [(each / len(group), len(group) - 1) for each, group in zip(variances, groups, strict=True)]
    total = sum(part for part, _ in parts)
    freedom = total**2 / sum(part**2 / df for part, df in parts)
    value = fmean(values) - fmean(minus or [0])
    half = float(stdtrit(freedom, 1 - 0.025 / pairs)) * math.sqrt(total)
    return value, value - half, value + half
