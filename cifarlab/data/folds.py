"""Cutting images into folds that keep each group whole, and are alike in size and classes."""

import numpy as np

from cifarlab.errors import CifarlabError

TARGET_BANDS = 10  # Regression targets are stratified by their deciles.
SIZE_WEIGHT = 0.1  # Even classes come first; sizes mostly break ties.


def assign_folds(groups: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Each image's fold. No seed or row order plays a part.

    The groups go one by one, largest first, to the fold that has the least of their classes so far.
    An empty fold has least of all, so none stays empty.
    """
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < count:
        raise CifarlabError(
            f"folds is {count}, but the {len(groups):,} images that can be held out form only {len(sizes):,} "
            "groups, and a group stays in one fold. Use fewer folds, or more images."
        )
    _, strata, totals = np.unique(_strata(labels), return_inverse=True, return_counts=True)
    # The classes in each group with their counts: a sparse table, in which group g has rows edges[g]:edges[g + 1].
    pairs, counts = np.unique(group_of * len(totals) + strata, return_counts=True)
    owners, classes = np.divmod(pairs, len(totals))
    edges, shares = np.searchsorted(owners, np.arange(len(sizes) + 1)), counts / totals[classes]

    held, filled, folds = np.zeros((len(totals), count)), np.zeros(count), np.empty(len(sizes), int)
    for group in np.argsort(-sizes, kind="stable"):
        own = slice(edges[group], edges[group + 1])
        crowding = shares[own] @ held[classes[own]] + filled * (SIZE_WEIGHT * sizes[group] / len(groups))
        folds[group] = fold = crowding.argmin()
        held[classes[own], fold] += counts[own]
        filled[fold] += sizes[group]
    return folds[group_of]


def _strata(labels: np.ndarray) -> np.ndarray:
    if labels.ndim == 1:
        return labels
    return np.digitize(labels[:, 0], np.quantile(labels[:, 0], np.arange(1, TARGET_BANDS) / TARGET_BANDS))
