"""What a data set's images show: anything suspicious, and whether they may be mirrored."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from cifarlab.data.messages import counted, listed
from cifarlab.data.split import Split
from cifarlab.data.storage import chunks

IMBALANCE = 3
MAX_LOPSIDEDNESS = 0.02
Group = list[tuple[str, Any]]  # Each image is given as (split, id).


class Findings:
    """Class counts, and the images that are repeated or blank. `warnings` has a sentence for each kind."""

    def __init__(self, splits: dict[str, Split], classes: list[Any], skipped: dict[str, str]) -> None:
        self.counts = {  # For each split, the number of images in each class.
            name: np.bincount(split.labels, minlength=len(classes))
            for name, split in splits.items()
            if classes and split.labels is not None
        }
        self.blanks = [(name, blank) for name, split in splits.items() for blank in _blank_ids(split)]
        self.duplicates: list[Group] = []  # Identical images within one split.
        self.conflicts: list[Group] = []  # Identical images that have different labels.
        self.leaks: list[Group] = []  # Identical images that lie in more than one split.
        for copies in _identical_images(splits):
            group = [(name, splits[name].ids[row].item()) for name, row in copies]
            by_split = [[image for image in group if image[0] == name] for name in splits]
            self.duplicates += [own for own in by_split if len(own) > 1]
            if sum(map(bool, by_split)) > 1:
                self.leaks.append(group)
            labels = (own[row] for name, row in copies if (own := splits[name].labels) is not None)
            if len({label.tobytes() for label in labels}) > 1:
                self.conflicts.append(group)
        self.warnings = list(self._sentences(list(splits), classes, skipped))

    def _sentences(self, splits: list[str], classes: list[Any], skipped: dict[str, str]) -> Iterator[str]:
        for name, count in self.counts.items():
            if not count.all():
                yield f"No {name} images of class {listed(classes[at] for at in np.flatnonzero(count == 0))}."
        if (train := self.counts.get("train")) is not None:
            most, least = train.argmax(), np.where(train > 0, train, np.inf).argmin()
            if train[most] >= IMBALANCE * train[least]:
                yield (
                    f"Class imbalance: {classes[most]!r} has {train[most]:,} training images and "
                    f"{classes[least]!r} has {train[least]:,}. Read the per-class scores, not accuracy alone."
                )
        if extra := sum(len(group) - 1 for group in self.duplicates):
            yield f"Duplicates: {counted(extra)} repeating another, {_such_as(self.duplicates[0])}."
        if mixed := self.conflicts:
            yield f"Conflicting labels: {counted(len(mixed))} under several labels, {_such_as(mixed[0])}."
        for first, second in combinations(splits, 2):
            if shared := [group for group in self.leaks if {first, second} <= {name for name, _ in group}]:
                found = f"{counted(len(shared))}, {_such_as(shared[0])}"
                yield f"In both {first} and {second}: {found}. This flatters the {second} score."
        if self.blanks:
            yield f"Blank: {counted(len(self.blanks))} of one colour, {_such_as(self.blanks[:1])}."
        if skipped:
            yield f"Skipped files: {listed(skipped, 3)}. data.skipped has the reasons."

    def __repr__(self) -> str:
        return "\n".join(self.warnings) or "Nothing suspicious found."


def _such_as(group: Group) -> str:
    return "such as " + " and ".join(f"{identifier!r} in {split}" for split, identifier in group[:3])


def _identical_images(splits: dict[str, Split]) -> list[list[tuple[str, int]]]:
    distinct, counts = np.unique(np.concatenate([s.hashes for s in splits.values()]), return_counts=True)
    groups: dict[int, list[tuple[str, int]]] = {}
    for name, split in splits.items():
        for row in np.flatnonzero(np.isin(split.hashes, distinct[counts > 1])).tolist():
            groups.setdefault(int(split.hashes[row]), []).append((name, row))
    return list(groups.values())


def _blank_ids(split: Split) -> Iterator[Any]:
    channels, height, _ = split.shape
    if height > 1 and not split.live:
        for rows in chunks((len(split), *split.shape)):
            values = split.take(rows).reshape(len(split.ids[rows]), -1)
            yield from split.ids[rows][(values[:, channels:] == values[:, :-channels]).all(axis=1)].tolist()


def may_flip(split: Split) -> bool:
    """False if classes face one way, as numerals, letters and arrows do.

    Where either way is as likely, the differences between images and their mirrors average to nothing within
    a class. This measures the share of those differences that a class has in common.
    """
    _, height, width = split.shape
    if height == 1 or split.live or split.labels is None or split.labels.ndim > 1:
        return False
    sample = split.sample(1000)
    step = max(1, max(height, width) // 16)
    shared = total = 0.0
    for rows in sample.rows_by_class():
        images = sample.take(rows)
        leans = images[:, ::step, ::step].astype(np.float32) - images[:, ::step, ::-step]
        own = float(np.square(leans).sum())
        shared += float(np.square(leans.sum(axis=0)).sum()) - own
        total += own * (len(rows) - 1)
    return shared <= MAX_LOPSIDEDNESS * total
