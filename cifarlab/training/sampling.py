"""95% intervals that allow for which images happened to be scored."""

from statistics import NormalDist

import numpy as np

Z_95 = NormalDist().inv_cdf(0.975)
Ends = tuple[float, float]


def wilson(shares: np.ndarray | float, counts: np.ndarray | float) -> Ends:
    """Wilson's score interval (1927), which stays honest near 0 and 1.

    For the mean of several shares, their margins add as squares (Zou and Donner, 2008).
    """
    shares, weight = np.atleast_1d(shares), Z_95**2 / counts
    centre = (shares + weight / 2) / (1 + weight)
    half = np.sqrt(weight * shares * (1 - shares) + weight**2 / 4) / (1 + weight)
    below, above = (np.linalg.norm(centre - shares + side) / len(shares) for side in (-half, half))
    return max(0.0, float(shares.mean() - below)), min(1.0, float(shares.mean() + above))


def intervals(predicted: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> dict[str, Ends]:
    right, groups = predicted == labels, np.unique(groups, return_inverse=True)[1]
    strata = {
        "accuracy": np.zeros_like(labels),
        "balanced_accuracy": np.unique(labels, return_inverse=True)[1],
    }
    return {measure: _mean_share(right, each, groups) for measure, each in strata.items()}


def _mean_share(right: np.ndarray, strata: np.ndarray, groups: np.ndarray) -> Ends:
    """The mean over the strata of the share that is right.

    Images of one group tend to be right or wrong together, so they count for fewer. Resampling shows how many:
    each group is left out in turn (the jackknife), and the spread gives an effective count (Kish, 1965).
    """
    counts = np.bincount(strata)
    shares = np.bincount(strata, right) / counts
    if groups.max() + 1 == len(groups):
        return wilson(shares, counts)
    cells, cell_of = np.unique(groups * len(counts) + strata, return_inverse=True)
    group, stratum = np.divmod(cells, len(counts))
    sizes, hits = np.bincount(cell_of), np.bincount(cell_of, right)
    shifts = (shares[stratum] * sizes - hits) / np.maximum(1, counts[stratum] - sizes)
    variances = np.bincount(stratum, shifts**2)
    # Where the groups do not differ, as when all are right, each may be a single observation.
    effective = counts**2 / np.bincount(stratum, sizes**2)
    if (differ := variances > 1e-20).any():
        effective[differ] = np.minimum(counts, shares * (1 - shares) / variances.clip(1e-20))[differ]
        effective /= max(1, np.square(np.bincount(group, shifts)).sum() / variances.sum())  # Across strata.
    return wilson(shares, effective)
