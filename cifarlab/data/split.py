"""Images with their labels and ids, and which of them are held out or sampled.

That is decided by content, so that no seed or row order plays a part.
"""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from cifarlab.data.frozen import Frozen, freeze
from cifarlab.data.messages import describe_shape
from cifarlab.data.storage import chunks
from cifarlab.errors import CifarlabError

Shape = tuple[int, int, int]  # Channels, height and width.


class Split(Frozen):
    """Images (N, H, W, C) with their labels and ids, all read-only.

    Images are uint8, or float32 that the network takes as it is. Labels are indices into the class list,
    float32 (N, K) targets, or None. `redraw(rows, seed)` makes images anew through a random transform.
    """

    def __init__(
        self,
        images: np.ndarray,
        labels: np.ndarray | None = None,
        ids: ArrayLike | None = None,
        *,
        hashes: np.ndarray | None = None,
        redraw: Callable[[np.ndarray, int], np.ndarray] | None = None,
    ) -> None:
        self._pixels, self._stamp, self._redraw = images.view(), _file_stamp(images), redraw
        self._rows, self._is_whole = np.arange(len(images)), True
        self.labels = None if labels is None else np.array(labels)
        self.ids = np.arange(len(images)) if ids is None else np.array(ids)
        self.shape: Shape = images.shape[3], images.shape[1], images.shape[2]
        self.dtype = images.dtype
        self.live = redraw is not None  # The user's own transform runs, and nothing should be added to it.
        if hashes is not None:
            self.hashes = np.array(hashes)
        self._seal()

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Split({len(self):,} images of {describe_shape(self.shape)})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pixels": self._stored()}

    @property
    def images(self) -> np.ndarray:
        """All the images. A subset copies them on each access, so prefer `take`, `shape` and `dtype`."""
        return self._stored() if self._is_whole else freeze(self._stored()[self._rows])

    @cached_property
    def hashes(self) -> np.ndarray:
        """A uint64 for each image, the same for its copies and at any photo size."""
        return freeze(hash_images(self._stored()))

    @cached_property
    def groups(self) -> np.ndarray:
        """A uint64 for each image, the same for all that must stay on one side of a split."""
        return self.hashes

    def take(self, indices: Any, seed: int = 0) -> np.ndarray:
        """A new array of the images that a slice, a mask or a list of rows chooses."""
        rows = self._rows[indices]
        return np.asarray(self._stored()[rows]) if self._redraw is None else self._redraw(rows, seed)

    def subset(self, indices: Any) -> "Split":
        """The chosen images, which stay in this split's storage."""
        ids, hashes, rows = self.ids[indices], self.hashes[indices], self._rows[indices]
        labels = None if self.labels is None else self.labels[indices]
        return self._with(
            labels=labels, ids=ids, hashes=hashes, groups=self.groups[indices], _rows=rows, _is_whole=False
        )

    def sample(self, count: int) -> "Split":
        """`count` images, with classes in proportion and each present if there is room."""
        draws, turn = _draw(self.hashes, "limit"), np.empty(len(self))
        for rows in self.rows_by_class():
            turn[rows[np.argsort(draws[rows], kind="stable")]] = np.arange(len(rows)) / max(1, len(rows))
        return self.subset(np.sort(np.lexsort((draws, turn))[:count]))

    def without(self, hashes: np.ndarray) -> "Split":
        """The images that are not among `hashes`."""
        return self.subset(~np.isin(self.hashes, hashes))

    def rows_by_class(self) -> list[np.ndarray]:
        if self.labels is None or self.labels.ndim > 1:
            return [np.arange(len(self))]
        order = np.argsort(self.labels, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.labels[order])) + 1)

    def rows_in(self, whole: "Split") -> np.ndarray:
        """The position in `whole` of each of these images, which must have been taken from it."""
        positions = np.full(len(whole._pixels), -1)
        positions[whole._rows] = np.arange(len(whole))
        if self._pixels is not whole._pixels or (positions[self._rows] < 0).any():
            raise ValueError("These images were not taken from that split.")
        return positions[self._rows]

    def _stored(self) -> np.ndarray:
        # A map follows its file when that is rewritten, but not when it is deleted or replaced by another.
        now = self._stamp and _file_stamp(self._pixels)
        if now and self._stamp and now[0] == self._stamp[0] and now != self._stamp:
            raise CifarlabError(f"{now[1]} has changed since it was loaded. Load it anew with load_data.")
        return self._pixels


def _file_stamp(images: Any) -> tuple[int, str, int, int] | None:
    try:
        stat = Path(images.filename).stat()
    except (AttributeError, TypeError, OSError):  # Not a mapped file, or one with no name.
        return None
    return stat.st_ino, images.filename, stat.st_size, stat.st_mtime_ns


def hash_images(images: np.ndarray) -> np.ndarray:
    blocks = (np.ascontiguousarray(images[rows]) for rows in chunks(images.shape))
    return np.fromiter((xxh3_64_intdigest(image) for block in blocks for image in block), np.uint64)


def _draw(hashes: np.ndarray, purpose: str) -> np.ndarray:
    """A number in [0, 1) for each image; those drawn for different purposes are independent."""
    mixed = hashes ^ np.uint64(xxh3_64_intdigest(purpose.encode()))
    # The finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def hold_out(split: Split, fraction: float, purpose: str, trained: np.ndarray | None = None) -> np.ndarray:
    """A mask of about `fraction` of each class, with none of the `trained` hashes.

    An image's side depends on that image alone, so copies stay together and additions move nothing.
    The exception is a class so small that one side would lack it: that side gets its nearest image.
    """
    draws = _draw(split.hashes, purpose)
    # What is left of an earlier split has no low draws at all, which chance would not bring about.
    while len(np.unique(draws[:10_000])) * fraction > 15 and draws.min() >= fraction:
        purpose += " again"
        draws = _draw(split.hashes, purpose)
    if trained is not None:
        draws[np.isin(split.hashes, trained)] = np.inf
    held = draws < fraction
    for rows in split.rows_by_class():
        own = draws[rows]
        if held[rows].all() and len(rows):
            held[draws == own.max()] = False
        elif not held[rows].any() and len(rows) and own.min() < own.max():
            held[draws == own.min()] = True
    return held
