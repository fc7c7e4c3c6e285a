"""Which images are held out. That is decided by content, so that no seed or row order plays a part."""

import numpy as np

from cifarlab.data.split import Split, draw

# What counts against a split, beside a class's share being off, which counts 1 at most.
NOT_TRAINED, NOT_HELD = 100, 2


def hold_out(split: Split, fraction: float, purpose: str, barred: np.ndarray | None = None) -> np.ndarray:
    """A mask of about `fraction` of each class, in whole groups and with none of the `barred` ones.

    A group's side depends on that group alone, so additions move nothing. One exception is a class so small that
    one side would lack it: that side gets its nearest group. The other is groups too few or unequal for chance.
    """
    draws = draw(split.groups, purpose)
    # What is left of an earlier split has no low draws at all, which chance would not bring about.
    while len(np.unique(draws[:10_000])) * fraction > 15 and draws.min() >= fraction:
        purpose += " again"
        draws = draw(split.groups, purpose)
    if barred is not None:
        draws[np.isin(split.groups, barred)] = np.inf
    held = draws < fraction
    for rows in split.rows_by_class():
        own = draws[rows]
        if held[rows].all() and len(rows):
            held[draws == own.max()] = False
        elif not held[rows].any() and len(rows) and own.min() < own.max():
            held[draws == own.min()] = True
    return _evened(split, held, fraction, draws) if split.has_ties else held


def _evened(split: Split, held: np.ndarray, fraction: float, draws: np.ndarray) -> np.ndarray:
    """Move groups across while that brings classes to both sides, and within a factor of two of their share."""
    _, first, group = np.unique(split.groups, return_index=True, return_inverse=True)
    classes, sides = split.class_indices, held[first]
    is_tied = np.bincount(group, split.groups != split.hashes) > 0
    movable, sizes = is_tied & np.isfinite(draws[first]), np.bincount(classes).clip(1)
    # A cell is the images of one class in one group. Each group's cells lie together.
    cells, cell_sizes = np.unique(group * len(sizes) + classes, return_counts=True)
    cell_group, cell_class = np.divmod(cells, len(sizes))
    starts = np.searchsorted(cell_group, np.arange(len(first) + 1))
    counts = np.bincount(classes[held], minlength=len(sizes))

    def fault(count: np.ndarray, size: np.ndarray, not_held: int) -> np.ndarray:
        share = count / size
        off = np.abs(share - share.clip(fraction / 2, min(2 * fraction, (1 + fraction) / 2)))
        return off + NOT_TRAINED * (count == size) + not_held * (count == 0)

    def moved(at: slice) -> np.ndarray:
        return counts[cell_class[at]] + np.where(sides[cell_group[at]], -1, 1) * cell_sizes[at]

    def gains(at: slice, not_held: int) -> np.ndarray:
        own = cell_class[at]
        return fault(counts[own], sizes[own], not_held) - fault(moved(at), sizes[own], not_held)

    # At first a class may leave the held side, so that one huge group can make way for a smaller one.
    for not_held in (0, NOT_HELD):
        while (gain := np.bincount(cell_group, gains(slice(None), not_held)).round(9) * movable).max() > 0:
            for best in np.lexsort((draws[first], -gain))[: (gain > 0).sum()]:
                if gains(at := slice(*starts[best : best + 2]), not_held).sum() > 1e-10:
                    counts[cell_class[at]] = moved(at)
                    sides[best] = not sides[best]
    return sides[group]
