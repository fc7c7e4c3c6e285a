"""Which images are held out or sampled. Decided by content, so that no seed or row order plays a part."""

import numpy as np
from xxhash import xxh3_64_intdigest

from cifarlab.data.storage import chunks


def hash_images(images: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(images), np.uint64)
    for rows in chunks(images.shape):
        block = np.ascontiguousarray(images[rows])
        hashes[rows] = np.array([xxh3_64_intdigest(image) for image in block], np.uint64)
    return hashes


def draw(hashes: np.ndarray, purpose: str) -> np.ndarray:
    """A number in [0, 1) for each image; those drawn for different purposes are independent."""
    mixed = hashes ^ np.uint64(xxh3_64_intdigest(purpose.encode()))
    # The finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def rows_by_class(labels: np.ndarray | None, count: int) -> list[np.ndarray]:
    if labels is None or labels.ndim > 1:
        return [np.arange(count)]
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def hold_out(
    hashes: np.ndarray, labels: np.ndarray | None, fraction: float, purpose: str, trained: np.ndarray | None
) -> np.ndarray:
    """A mask of about `fraction` of each class, with none of the `trained` hashes.

    An image's side depends on that image alone, so copies stay together and additions move nothing.
    The exception is a class so small that one side would lack it: that side gets its nearest image.
    """
    draws = draw(hashes, purpose)
    # What is left of an earlier split has no low draws at all, which chance would not bring about.
    while len(np.unique(draws[:10_000])) * fraction > 15 and draws.min() >= fraction:
        purpose += " again"
        draws = draw(hashes, purpose)
    if trained is not None:
        draws[np.isin(hashes, trained)] = np.inf
    held = draws < fraction
    for rows in rows_by_class(labels, len(hashes)):
        own = draws[rows]
        if held[rows].all() and len(rows):
            held[draws == own.max()] = False
        elif not held[rows].any() and len(rows) and own.min() < own.max():
            held[draws == own.min()] = True
    return held


def stratified_sample(hashes: np.ndarray, labels: np.ndarray | None, count: int) -> np.ndarray:
    """The rows of `count` images, with classes in proportion and each present if there is room."""
    draws = draw(hashes, "limit")
    turn = np.empty(len(hashes))
    for rows in rows_by_class(labels, len(hashes)):
        turn[rows[np.argsort(draws[rows], kind="stable")]] = np.arange(len(rows)) / max(1, len(rows))
    return np.sort(np.lexsort((draws, turn))[:count])
