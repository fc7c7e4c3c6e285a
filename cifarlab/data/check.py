"""What a data set's images show: anything suspicious, and whether they may be mirrored."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import Any

import numpy as np

from cifarlab.data.messages import counted, listed
from cifarlab.data.relatives import copy_keys
from cifarlab.data.split import Split
from cifarlab.data.storage import chunks

IMBALANCE = 3
MAX_LOPSIDEDNESS = 0.02
FLIP_SAMPLE, FLIP_CLASSES = 1000, 250
EMPTY_FOLDER = "an empty class folder"
Group = list[tuple[str, Any]]  # Each image is given as (split, id).


class Findings:
    """Class counts, and the images that are repeated or blank. `warnings` has a sentence for each kind."""

    def __init__(
        self,
        splits: dict[str, Split],
        classes: list[Any],
        skipped: dict[str, str],
        supplied: list[str],
        is_long_tailed: bool = False,
    ) -> None:
        """`supplied` names the held-out splits that were not cut from the training images."""
        self.counts = {  # For each split, the number of images in each class.
            name: np.bincount(split.labels, minlength=len(classes))
            for name, split in splits.items()
            if classes and split.labels is not None
        }
        self.blanks = [(name, blank) for name, split in splits.items() for blank in _blank_ids(split)]
        self.duplicates: list[Group] = []  # Identical images within one split.
        self.conflicts: list[Group] = []  # Identical images that have different labels.
        self.leaks: list[Group] = []  # Identical images that lie in more than one split.
        for copies in _sharing_a_key({name: split.hashes for name, split in splits.items()}):
            group = _named(copies, splits)
            by_split = [[image for image in group if image[0] == name] for name in splits]
            self.duplicates += [own for own in by_split if len(own) > 1]
            if sum(map(bool, by_split)) > 1:
                self.leaks.append(group)
            labels = (own[row] for name, row in copies if (own := splits[name].labels) is not None)
            if len({label.tobytes() for label in labels}) > 1:
                self.conflicts.append(group)
        self.near_copies: list[Group] = [  # One picture in several forms, in any splits.
            _named(copies, splits)
            for copies in _sharing_a_key(_copy_keys(splits, supplied))
            if len({splits[name].hashes[row] for name, row in copies}) > 1
        ]
        stated = {name: split.stated for name, split in splits.items() if split.stated is not None}
        self.shared_groups: list[Group] = [  # The user's groups that lie in more than one split.
            _named(members, splits) for members in _sharing_a_key(stated) if members[0][0] != members[-1][0]
        ]
        self.empty_folders = [name for name, reason in skipped.items() if reason == EMPTY_FOLDER]
        spellings: dict[str, list[Any]] = {}
        for label in classes:
            spellings.setdefault(str(label).casefold(), []).append(label)
        self.alike_names = [names for names in spellings.values() if len(names) > 1]
        files = [name for name, reason in skipped.items() if reason != EMPTY_FOLDER]
        self.warnings = [*self._on_classes(classes, is_long_tailed), *self._on_images(list(splits), files)]

    def _on_classes(self, classes: list[Any], is_long_tailed: bool) -> Iterator[str]:
        if self.empty_folders:
            yield f"Empty class folders, which make no class: {listed(self.empty_folders)}."
        if self.alike_names:
            names = listed(name for names in self.alike_names for name in names)
            yield f"Class names that differ only in case: {names}. Each is a class of its own."
        for name, count in self.counts.items():
            if not count.all():
                yield f"No {name} images of class {listed(classes[at] for at in np.flatnonzero(count == 0))}."
        if (train := self.counts.get("train")) is not None:
            most, least = train.argmax(), np.where(train > 0, train, np.inf).argmin()
            if train[most] >= IMBALANCE * train[least]:
                default = f"From a ratio of {IMBALANCE}, training balances the classes by default."
                default = "A long tail is not balanced unless balance=True." if is_long_tailed else default
                yield (
                    f"Class imbalance: {classes[most]!r} has {train[most]:,} training images and "
                    f"{classes[least]!r} has {train[least]:,}. {default} "
                    "Read the balanced accuracy, not accuracy alone."
                )

    def _on_images(self, splits: list[str], skipped: list[str]) -> Iterator[str]:
        if extra := sum(len(group) - 1 for group in self.duplicates):
            yield f"Duplicates: {counted(extra)} repeating another, {_such_as(self.duplicates[0])}."
        if mixed := self.conflicts:
            yield f"Conflicting labels: {counted(len(mixed))} under several labels, {_such_as(mixed[0])}."
        if near := self.near_copies:
            yield f"Near-copies: {counted(len(near), 'picture')} in several forms, {_such_as(near[0])}."
        beside = "Reports also give the score without them."
        kinds = [
            ("In", "image", self.leaks, "Scoring them would flatter the model."),
            ("Near-copies in", "picture", self.near_copies, beside),
            ("Groups in", "group", self.shared_groups, beside),
        ]
        for (opening, noun, groups, outcome), sides in product(kinds, combinations(splits, 2)):
            if shared := [own for own in map(dict, groups) if own.keys() >= set(sides)]:
                example = _such_as([(side, shared[0][side]) for side in sides])
                found = f"{counted(len(shared), noun)}, {example}"
                yield f"{opening} both {' and '.join(sides)}: {found}. {outcome}"
        if self.blanks:
            yield f"Blank: {counted(len(self.blanks))} of one colour, {_such_as(self.blanks[:1])}."
        if skipped:
            yield f"Skipped files: {listed(skipped, 3)}. data.skipped has the reasons."

    def __repr__(self) -> str:
        return "\n".join(self.warnings) or "Nothing suspicious found."


def _copy_keys(splits: dict[str, Split], supplied: list[str]) -> dict[str, np.ndarray]:
    ours = [name for name in splits if name not in supplied]
    keys = copy_keys(*(splits[name] for name in ours), supplied=[splits[name] for name in supplied])
    ends = np.cumsum([len(splits[name]) for name in ours + supplied])
    by_split = dict(zip(ours + supplied, np.split(keys, ends[:-1]), strict=True))
    return {name: by_split[name] for name in splits}


def _such_as(group: Group) -> str:
    return "such as " + " and ".join(f"{identifier!r} in {split}" for split, identifier in group[:3])


def _named(rows: list[tuple[str, int]], splits: dict[str, Split]) -> Group:
    return [(name, splits[name].ids.item(row)) for name, row in rows]


def _sharing_a_key(keys: dict[str, np.ndarray]) -> list[list[tuple[str, int]]]:
    distinct, counts = np.unique(np.concatenate([*keys.values(), np.empty(0, np.uint64)]), return_counts=True)
    groups: dict[int, list[tuple[str, int]]] = {}
    for name, own in keys.items():
        for row in np.flatnonzero(np.isin(own, distinct[counts > 1])).tolist():
            groups.setdefault(int(own[row]), []).append((name, row))
    return list(groups.values())


def _blank_ids(split: Split) -> Iterator[Any]:
    channels = split.shape[0]
    if not split.are_features and not split.live:
        for rows in chunks((len(split), *split.shape)):
            values = split.take(rows).reshape(len(split.ids[rows]), -1)
            yield from split.ids[rows][(values[:, channels:] == values[:, :-channels]).all(axis=1)].tolist()


def may_flip(split: Split) -> bool:
    """False if classes face one way, as numerals, letters and arrows do.

    Where either way is as likely, the differences between images and their mirrors average to nothing within
    a class. This measures the share of those differences that a class has in common.
    """
    _, height, width = split.shape
    if split.are_features or split.live or split.labels is None or split.labels.ndim > 1:
        return False
    # It takes several images of a class to see what they share, so only the largest classes are sampled.
    largest = np.argsort(-np.bincount(split.labels), kind="stable")[:FLIP_CLASSES]
    sample = split.subset(np.isin(split.labels, largest)).sample(FLIP_SAMPLE)
    step = max(1, max(height, width) // 16)
    shared = total = 0.0
    for rows in sample.rows_by_class():
        images = sample.take(rows)
        leans = images[:, ::step, ::step].astype(np.float32) - images[:, ::step, ::-step]
        own = float(np.square(leans).sum())
        shared += float(np.square(leans.sum(axis=0)).sum()) - own
        total += own * (len(rows) - 1)
    return shared <= MAX_LOPSIDEDNESS * total
