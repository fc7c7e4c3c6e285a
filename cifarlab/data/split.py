"""Images with their labels, ids and groups."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from xxhash import xxh3_64_intdigest

from cifarlab.data.frozen import Frozen, freeze
from cifarlab.data.messages import counted, describe_shape
from cifarlab.data.signatures import sign_images
from cifarlab.data.storage import chunks
from cifarlab.errors import CifarlabError

Shape = tuple[int, int, int]  # Channels, height and width.
Redraw = Callable[[np.ndarray, int], np.ndarray]
# Each has a value for each image.
COLUMNS = ("labels", "_true_labels", "ids", "hashes", "groups", "stated", "source_rows", "_rows")


class Split(Frozen):
    """Images (N, H, W, C) with their labels and ids, all read-only.

    Images are uint8, or float32 that the network takes as it is. Labels are indices into the class list,
    float32 (N, K) targets, or None. `redraw(rows, seed)` makes images anew through a random transform.
    `signatures` are given for photos, so that they do not depend on the size and fit of these pixels.
    """

    def __init__(
        self,
        images: np.ndarray,
        labels: np.ndarray | None = None,
        ids: ArrayLike | None = None,
        *,
        hashes: np.ndarray | None = None,
        signatures: np.ndarray | None = None,
        redraw: Redraw | None = None,
    ) -> None:
        self._pixels, self._stamp, self._redraw = images.view(), _file_stamp(images), redraw
        self._plain: Redraw | None = None  # The same without its random steps, if they can be left out.
        self._rows, self._is_whole, self._signatures = np.arange(len(images)), True, signatures
        self.source_rows = self._rows  # Among all the images that the reader found, readable or not.
        self.stated: np.ndarray | None = None  # A uint64 for each image's group, if the user gave groups.
        self.labels = None if labels is None else np.array(labels)
        self._true_labels: np.ndarray | None = None
        self.corruption = ""  # In words, if the images were corrupted on purpose.
        self.ids = np.arange(len(images)) if ids is None else np.array(ids)
        self.shape: Shape = images.shape[3], images.shape[1], images.shape[2]
        self.dtype = images.dtype
        self.live = redraw is not None  # The user's own transform runs, and nothing should be added to it.
        if hashes is not None:
            self.hashes = np.array(hashes)
        self._seal()

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, indices: Any) -> "Split":
        """As `subset`. One row gives a Split too, so this is no torch Dataset, and is not iterated."""
        return self.subset([indices] if isinstance(indices, int | np.integer) else indices)

    __iter__ = None

    def __repr__(self) -> str:
        return f"Split({len(self):,} images of {describe_shape(self.shape)})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pixels": self._stored()}

    @property
    def images(self) -> np.ndarray:
        """All the images. A subset copies them on each access, so prefer `take`, `shape` and `dtype`."""
        return self._stored() if self._is_whole else freeze(self._stored()[self._rows])

    @property
    def true_labels(self) -> np.ndarray | None:
        """The labels as they were before `with_noise`."""
        return self.labels if self._true_labels is None else self._true_labels

    @cached_property
    def hashes(self) -> np.ndarray:
        """A uint64 for each image, the same for its copies and at any photo size."""
        return freeze(hash_images(self._stored()))

    @cached_property
    def groups(self) -> np.ndarray:
        """A uint64 for each image, the same for all that must stay on one side of a split."""
        return self.hashes

    @property
    def has_ties(self) -> bool:
        """Whether the groups say more than that copies stay together."""
        return not np.array_equal(self.groups, self.hashes)

    @property
    def are_features(self) -> bool:
        """Whether these are rows of numbers, not pictures."""
        return self.shape[1] == 1

    @property
    def is_signed(self) -> bool:
        """Whether `signatures` has nothing to compute."""
        return self._signatures is not None

    @property
    def class_indices(self) -> np.ndarray:
        """The labels, with regression and unlabelled images as one class."""
        return np.zeros(len(self), int) if self.labels is None or self.labels.ndim > 1 else self.labels

    def described(self) -> str:
        return counted(len(self)) + f" in {counted(len(np.unique(self.groups)), 'group')}" * self.has_ties

    def signatures(self, indices: Any = slice(None)) -> np.ndarray:
        """What near-copies are told by, for the chosen images."""
        rows = self._rows[indices]
        if self._signatures is not None:
            return self._signatures[rows]
        blocks = [rows[block] for block in chunks((len(rows), *self.shape))]
        return np.concatenate([sign_images(self._stored()[block]) for block in blocks or [rows]])

    def take(self, indices: Any, seed: int | None = None) -> np.ndarray:
        """A new array of the images that a slice, a mask or a list of rows chooses. A seed augments them."""
        rows, draw = self._rows[indices], self._plain if seed is None and self._plain else self._redraw
        return np.asarray(self._stored()[rows]) if draw is None else draw(rows, seed or 0)

    def subset(self, indices: Any) -> "Split":
        """The chosen images, which stay in this split's storage."""
        chosen = {name: own[indices] for name in COLUMNS if (own := getattr(self, name)) is not None}
        return self._with(**chosen, _is_whole=False)

    def in_groups(self, keys: np.ndarray) -> "Split":
        """With the groups that the user has stated: a key for each image that the reader found."""
        own = keys[self.source_rows]
        return self._with(stated=own, groups=own)

    def with_images(self, images: np.ndarray, redraw: Redraw | None = None) -> "Split":
        """The same examples, in storage of their own: these pixels, which may be of another size."""
        is_told_by_pixels = self._signatures is None and images.shape[1:3] == self.shape[1:]
        signatures = None if is_told_by_pixels else self.signatures()
        other = Split(images, self.labels, self.ids, hashes=self.hashes, signatures=signatures, redraw=redraw)
        kept = ("groups", "stated", "source_rows", "_true_labels", "corruption")
        return other._with(**{name: getattr(self, name) for name in kept})

    def marked(self, corruption: str) -> "Split":
        """Corrupted images have hashes of their own, from which `marked("")` gets back those of the clean ones."""
        key = np.uint64(xxh3_64_intdigest(self.corruption.encode()) ^ xxh3_64_intdigest(corruption.encode()))
        return self._with(hashes=self.hashes ^ key, groups=self.groups ^ key, corruption=corruption)

    def sample(self, count: int) -> "Split":
        """`count` images, with classes in proportion and each present if there is room."""
        draws, turn = draw(self.hashes, "limit"), np.empty(len(self))
        for rows in self.rows_by_class():
            turn[rows[np.argsort(draws[rows], kind="stable")]] = np.arange(len(rows)) / max(1, len(rows))
        return self.subset(np.sort(np.lexsort((draws, turn))[:count]))

    def without(self, hashes: np.ndarray) -> "Split":
        """The images that are not among `hashes`."""
        return self.subset(~np.isin(self.hashes, hashes))

    def rows_by_class(self) -> list[np.ndarray]:
        order = np.argsort(classes := self.class_indices, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(classes[order])) + 1)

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


def as_picture(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def hash_images(images: np.ndarray) -> np.ndarray:
    blocks = (np.ascontiguousarray(images[rows]) for rows in chunks(images.shape))
    return np.fromiter((xxh3_64_intdigest(image) for block in blocks for image in block), np.uint64)


def draw(hashes: np.ndarray, purpose: str) -> np.ndarray:
    """A number in [0, 1) for each image; those drawn for different purposes are independent."""
    mixed = hashes ^ np.uint64(xxh3_64_intdigest(purpose.encode()))
    # The finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
