"""A data set and its splits, in the one form that everything else reads."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_128

from cifarlab.calls import as_text
from cifarlab.data import display
from cifarlab.data.check import Findings
from cifarlab.data.frozen import Frozen, freeze
from cifarlab.data.harder.corruptions import corrupted
from cifarlab.data.harder.steps import HarderStep, LongTail, read_steps
from cifarlab.data.harder.training_split import harder_split
from cifarlab.data.hold_out import hold_out
from cifarlab.data.messages import describe_shape, listed, reading_line
from cifarlab.data.split import Shape, Split
from cifarlab.errors import CifarlabError


@dataclass(kw_only=True, eq=False)
class Data(Frozen):
    """A data set: its splits, the user's own class labels, and how it was read. It cannot be edited.

    `source` is what `reopen` needs to load it again, and `reading` is what prediction must repeat.
    `skipped` maps each file that could not be used to the reason. `decode` gives photos at another size.
    """

    name: str
    train: Split
    test: Split
    val: Split | None = None
    whole: Split | None = None  # All the images in their order, if we held the test split out of them.
    classes: list[Any] = field(default_factory=list)
    flip: bool = False
    source: dict[str, Any] | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    read_as: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    id_columns: list[str] = field(default_factory=list)  # They look like groups, and `groups=` was not given.
    format_1: bool = False  # Loaded for a run stored in that format.
    decode: Callable[[int | None], "Data"] | None = None
    harder: tuple[
        HarderStep, ...
    ] = ()  # Made to `train` and `test`, but not to `whole` or what `decode` gives.
    read_at: int = field(default_factory=time.time_ns)

    def __post_init__(self) -> None:
        self._seal(classes=list(self.classes))

    @property
    def shape(self) -> Shape:
        """Channels, height and width."""
        return self.train.shape

    @property
    def scores_copies(self) -> bool:
        """Whether exact copies of training examples are scored. Rows of features repeat by their nature."""
        return self.format_1 or self.train.are_features

    @cached_property
    def val_copies(self) -> np.ndarray:
        """A mask of the supplied validation images that are left out, being copies of training images."""
        hashes = self.val.hashes if self.val else np.empty(0, np.uint64)
        return freeze(np.isin(hashes, self.train.hashes) & (not self.scores_copies))

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any training or validation image or label, their order, and what ties them."""
        ties = self.train.groups.tobytes() if self.train.has_ties else b""
        ties += self.test.corruption.encode()  # Or a run on clean data would take this for its test split.
        return self._fingerprint_of(self.train, self.val, ties=ties + b"copies" * bool(self.val_copies.any()))

    @cached_property
    def test_fingerprint(self) -> str:
        return self._fingerprint_of(self.test)

    def _fingerprint_of(self, *splits: Split | None, ties: bytes = b"") -> str:
        digest = xxh3_128(json.dumps([self.classes, self.shape]).encode() + ties)
        for split in splits:
            if split is not None:
                digest.update(len(split).to_bytes(8, "little") + split.hashes.tobytes())
                digest.update(b"" if split.labels is None else split.labels.tobytes())
                # Hashes are blind to a Dataset's transform, but an edited one makes other data.
                digest.update(split.take(slice(64), seed=0).tobytes())
        return digest.hexdigest()

    def at_size(self, size: int | None) -> "Data":
        """Photos decoded as squares of this side. Arrays, and photos already as small, stay as they are."""
        sized = self if self.decode is None else self.decode(size)
        if self.harder:
            is_same = "train" in vars(self) and sized.shape == self.shape
            sized = self if is_same else sized.made_harder(self.harder)
        flip = vars(self).get("flip", sized.flip)  # Once measured, it holds at every size.
        return sized if flip == sized.flip else sized._with(flip=flip)

    def with_noise(
        self, share: float, kind: str = "symmetric", *, pairs: Mapping[Any, Any] | None = None, seed: int = 0
    ) -> "Data":
        """New data in which this share of the training labels is wrong. `train.true_labels` has the right ones.

        A 'symmetric' label becomes any other class. A 'pairwise' one becomes the next, or its partner in `pairs`.
        """
        return self._after("with_noise", share=share, kind=kind, pairs=pairs, seed=seed)

    def long_tailed(self, ratio: float, *, seed: int = 0) -> "Data":
        """New data whose training classes shrink in turn, the last to 1 / `ratio` of the largest."""
        return self._after("long_tailed", ratio=ratio, seed=seed)

    def corrupted(self, kind: str, severity: int = 3, *, seed: int = 0) -> "Data":
        """New data for `run.test`, whose test images are corrupted at a severity from 1 to 5."""
        return self._after("corrupted", kind=kind, severity=severity, seed=seed)

    def _after(self, step: str, **arguments: Any) -> "Data":
        return self.made_harder(read_steps({step: arguments}))

    def made_harder(self, steps: tuple[HarderStep, ...]) -> "Data":
        if not steps:
            return self
        # A source keeps the name that the data was loaded under.
        name, harder = "-".join([self.name, *(step.tag for step in steps)]), self.harder + steps
        source = self.source and self.source | {"harder": as_text(harder)}
        if self.decode and "train" not in vars(self):
            return UndecodedData(name, source, self.decode, harder)
        train = harder_split(self.train, self.classes, self.harder, steps)
        own: dict[str, Any] = {"name": name, "source": source, "harder": harder, "train": train}
        own |= {
            "test": corrupted(self.test, steps),
            "read_as": self.read_as | {"harder": f"then {as_text(harder)}"},
        }
        return Data(**{each.name: getattr(self, each.name) for each in fields(Data)} | own)

    @property
    def is_long_tailed(self) -> bool:
        """Whether its classes were made unequal on purpose."""
        return any(isinstance(step, LongTail) for step in self.harder)

    def without_test_images(self) -> "Data":
        """A copy for those who must not see the test images. It keeps their hashes, and both fingerprints."""
        train = self.train
        if self.whole and not train.live:  # The test split was held out from it.
            train = train.with_images(train.images)
        test = Split(np.empty((0, 0, 0, 0), np.uint8), hashes=self.test.hashes)
        prints = {"fingerprint": self.fingerprint, "test_fingerprint": self.test_fingerprint}
        return self._with(train=train, test=test, whole=None, decode=None, **prints)

    def partition(
        self, val_fraction: float, limit: int | None = None, trained: np.ndarray | None = None
    ) -> tuple[Split, Split | None]:
        """The images to train on and to validate on, `limit` in all.

        No `trained` hash is validated on, and no group that has one is held out.
        """
        train, val, barred = self.train, None, None
        if self.val and val_fraction > 0:
            val = self.val.subset(~self.val_copies) if self.val_copies.any() else self.val
        if trained is not None:
            val, barred = val and val.without(trained), train.groups[np.isin(train.hashes, trained)]
        if limit is not None and limit < (total := len(train) + len(val or ())):
            if val:
                val = val.sample(max(1, round(limit * len(val) / total)))
            train = train.sample(max(1, limit - len(val or ())))
        if val or val_fraction == 0:
            return train, val
        self.require_groups()
        held = hold_out(train, val_fraction, "validation", barred)
        if not held.any():
            reason = "too few" if trained is None else "too few that the earlier run did not train on"
            raise CifarlabError(
                f"{self.name}: of {train.described()} there are {reason} to keep some for validation. "
                f"Use more {'groups' if train.has_ties else 'images'}, or set val_fraction to 0."
            )
        return train.subset(~held), train.subset(held)

    def require_groups(self) -> None:
        """To be called before the training images are split."""
        refuse_ungrouped(self.name, self.id_columns)

    def check(self) -> Findings:
        """Look for class imbalance, copies, conflicting labels and what is shared between splits."""
        splits, ours = self._splits(), ("train", "test") if self.whole else ("train",)
        supplied = [name for name in splits if name not in ours]
        return Findings(splits, self.classes, self.skipped, supplied, self.is_long_tailed)

    def show_augmentation(self, recipe: str | None = "cnn", **settings: Any) -> str:
        """A few images, each beside what training with these settings makes of it in successive epochs."""
        from cifarlab.api.augmentation_preview import show_augmentation  # A model has a size of its own.

        return show_augmentation(self, recipe, settings)

    def _splits(self, val_name: str = "val") -> dict[str, Split]:
        splits = {"train": self.train, val_name: self.val, "test": self.test}
        return {name: split for name, split in splits.items() if split}

    def _summary(self, val_name: str = "val") -> list[str]:
        counts = ", ".join(f"{len(split):,} {name}" for name, split in self._splits(val_name).items())
        task = f"{len(self.classes):,} classes" if self.classes else "regression"
        return [counts, describe_shape(self.shape), task]

    def __repr__(self) -> str:
        return f"Data({self.name!r}: {', '.join(self._summary())})"

    def __str__(self) -> str:
        return "\n".join([repr(self), *self._reading_lines(), str(self.check())])

    def _reading_lines(self) -> list[str]:
        return [f"Read as: {reading_line(self.read_as)}"] if self.read_as else []

    def _repr_html_(self) -> str:
        summary = "; ".join(self._summary("validation"))
        return display.data_html(
            self.name, summary, self._reading_lines(), self.train, self.classes, self.check()
        )


def refuse_ungrouped(name: str, id_columns: list[str]) -> None:
    if id_columns:
        column, *others = id_columns
        also = f" The same holds for {listed(others)}." if others else ""
        raise CifarlabError(
            f"{name}: the column {column!r} has values that several images share, and by its name or their "
            "labels it looks like a patient's id. A split that cuts through them would flatter the score. "
            f"Load it with groups={column!r} to keep each on one side, or with groups=False if the images are "
            f"unrelated.{also}"
        )


class UndecodedData(Data):
    """Photos that wait for `at_size`, so that they are not decoded at a size that nobody wants."""

    def __init__(
        self,
        name: str,
        source: dict[str, Any] | None,
        decode: Callable[..., Data],
        harder: tuple[HarderStep, ...] = (),
    ) -> None:
        self._seal(name=name, source=source, decode=decode, harder=harder)

    def __getattribute__(self, name: str) -> Any:
        if name in Data.__dataclass_fields__ and name not in vars(self):
            self._seal(**vars(self.at_size(None)))
        return super().__getattribute__(name)
