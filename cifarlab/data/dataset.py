"""A data set and its splits, in the one form that everything else reads."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_128

from cifarlab.data.sides import hash_images, hold_out, stratified_sample
from cifarlab.errors import CifarlabError

if TYPE_CHECKING:
    from cifarlab.data.check import Findings

Redraw = Callable[[np.ndarray, int], np.ndarray]


class Split:
    """Images (N, H, W, C) with their labels and ids.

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
        redraw: Redraw | None = None,
    ) -> None:
        self._pixels = images
        self._rows: np.ndarray | None = None
        self._hashes = hashes
        self._redraw = redraw
        self.labels = labels
        self.ids = np.arange(len(images)) if ids is None else np.asarray(ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Split({len(self):,} images of {describe_shape(self.shape)})"

    @property
    def images(self) -> np.ndarray:
        """All the images. A subset copies them on each access, so prefer `take`, `shape` and `dtype`."""
        return self._pixels if self._rows is None else self._pixels[self._rows]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        _, height, width, channels = self._pixels.shape
        return channels, height, width

    @property
    def dtype(self) -> np.dtype:
        return self._pixels.dtype

    @property
    def live(self) -> bool:
        """Whether `take` runs the user's own random transform, to which nothing should be added."""
        return self._redraw is not None

    @property
    def hashes(self) -> np.ndarray:
        """A uint64 for each image, the same for its copies and at any photo size."""
        if self._hashes is None:
            self._hashes = hash_images(self._pixels)
        return self._hashes

    def take(self, indices: ArrayLike | slice, seed: int = 0) -> np.ndarray:
        """A new array of the chosen images."""
        rows = self._stored_rows(self._positions(indices))
        if self._redraw is not None:
            return self._redraw(rows, seed)
        return np.asarray(self._pixels[rows])

    def subset(self, indices: ArrayLike | slice) -> "Split":
        """The chosen images, which stay in this split's storage."""
        chosen = self._positions(indices)
        labels = None if self.labels is None else self.labels[chosen]
        part = Split(self._pixels, labels, self.ids[chosen], hashes=self.hashes[chosen], redraw=self._redraw)
        part._rows = self._stored_rows(chosen)
        return part

    def without(self, hashes: np.ndarray) -> "Split":
        """The images that are not among `hashes`."""
        return self.subset(~np.isin(self.hashes, hashes))

    def rows_in(self, whole: "Split") -> np.ndarray:
        """The position in `whole` of each of these images, which must have been taken from it."""
        own, every = np.arange(len(self)), np.arange(len(whole))
        if self is whole:
            return own
        positions = np.full(len(whole._pixels), -1)
        positions[whole._stored_rows(every)] = every
        if self._pixels is not whole._pixels or ((rows := positions[self._stored_rows(own)]) < 0).any():
            raise ValueError("These images were not taken from that split.")
        return rows

    def _positions(self, indices: ArrayLike | slice) -> np.ndarray:
        if isinstance(indices, slice):
            return np.arange(*indices.indices(len(self)))
        chosen = np.asarray(indices)
        return np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.intp, copy=False)

    def _stored_rows(self, positions: np.ndarray) -> np.ndarray:
        return positions if self._rows is None else self._rows[positions]


class Data:
    """A data set: its splits, the user's own class labels, and how it was read.

    `source` is what `reopen` needs to load it again, and `reading` is what prediction must repeat.
    `skipped` maps each file that could not be used to the reason.
    """

    def __init__(
        self,
        *,
        name: str,
        train: Split,
        test: Split,
        val: Split | None = None,
        classes: Sequence[Any] = (),
        flip: bool = False,
        source: dict[str, Any] | None = None,
        reading: dict[str, Any] | None = None,
        skipped: dict[str, str] | None = None,
        decode: Callable[[int | None], "Data"] | None = None,
    ) -> None:
        self.name = name
        self.train = train
        self.val = val
        self.test = test
        self.classes = list(classes)
        self.flip = flip
        self.source = source
        self.reading = reading or {}
        self.skipped = skipped or {}
        self._decode = decode

    @classmethod
    def undecoded(cls, name: str, source: dict[str, Any] | None, decode: Callable[..., "Data"]) -> "Data":
        """Photos that wait for `at_size`, so that they are not decoded at a size that nobody wants."""
        data = cls.__new__(cls)
        data.name, data.source, data._decode = name, source, decode
        return data

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in ("train", "val", "test", "classes", "flip", "reading", "skipped"):
                raise AttributeError(f"'Data' object has no attribute '{name}'")
            self.__dict__ = vars(self._decode(None)) | vars(self)
            return vars(self)[name]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        return self.train.shape

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any training or validation image or label, and with their order."""
        return self._fingerprint_of(self.train, self.val)

    @cached_property
    def test_fingerprint(self) -> str:
        return self._fingerprint_of(self.test)

    def _fingerprint_of(self, *splits: Split | None) -> str:
        digest = xxh3_128(json.dumps([self.classes, self.shape]).encode())
        for split in splits:
            if split is not None:
                digest.update(len(split).to_bytes(8, "little") + split.hashes.tobytes())
                digest.update(b"" if split.labels is None else split.labels.tobytes())
                # Hashes are blind to a Dataset's transform, but an edited one makes other data.
                digest.update(split.take(slice(64)).tobytes())
        return digest.hexdigest()

    def at_size(self, size: int | None) -> "Data":
        """Photos decoded as squares of this side. Arrays, and photos already as small, stay as they are."""
        if self._decode is None:
            return self
        sized = self._decode(size)
        sized.flip = vars(self).get("flip", sized.flip)
        return sized

    def partition(
        self, val_fraction: float, limit: int | None = None, trained: np.ndarray | None = None
    ) -> tuple[Split, Split | None]:
        """The images to train on and to validate on, `limit` in all. No `trained` hash is validated on."""
        train, val = self.train, self.val if val_fraction > 0 else None
        if val is not None and trained is not None:
            val = val.without(trained)
        if limit is not None and limit < (total := len(train) + len(val or ())):
            if val:
                val = _sample(val, max(1, round(limit * len(val) / total)))
            train = _sample(train, max(1, limit - len(val or ())))
        if val or val_fraction == 0:
            return train, val
        held = hold_out(train.hashes, train.labels, val_fraction, "validation", trained)
        if not held.any():
            reason = "too few" if trained is None else "too few that the earlier run did not train on"
            raise CifarlabError(
                f"{self.name}: of {len(train):,} images there are {reason} to keep some for validation. "
                "Use more images, or set val_fraction to 0."
            )
        return train.subset(~held), train.subset(held)

    def check(self) -> "Findings":
        """Look for class imbalance, duplicates, conflicting labels and images shared between splits."""
        from cifarlab.data.check import examine

        return examine(self)

    def show_augmentation(self, **settings: Any) -> Any:
        """A few images beside what training with these settings makes of them."""
        from cifarlab.data.display import show_augmentation

        return show_augmentation(self, **settings)

    def __repr__(self) -> str:
        splits = {"train": self.train, "val": self.val, "test": self.test}
        counts = ", ".join(f"{len(split):,} {name}" for name, split in splits.items() if split is not None)
        task = f"{len(self.classes)} classes" if self.classes else "regression"
        return f"Data({self.name!r}: {counts}, {describe_shape(self.shape)}, {task})"

    def __str__(self) -> str:
        return f"{self!r}\n{self.check()}"

    def _repr_html_(self) -> str:
        from cifarlab.data.display import data_html

        return data_html(self)


def describe_shape(shape: Sequence[int]) -> str:
    channels, height, width = shape
    if channels == height == 1:
        return f"{width} features"
    return f"{height}x{width} {'grey' if channels == 1 else 'colour'}"


def _sample(split: Split, count: int) -> Split:
    return split.subset(stratified_sample(split.hashes, split.labels, count))
