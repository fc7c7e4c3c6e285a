"""What is suspicious in a data set."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from cifarlab.data.messages import counted, listed
from cifarlab.data.split import Split
from cifarlab.data.storage import chunks

IMBALANCE = 3


@dataclass(repr=False)
class Findings:
    """Each image is given as (split, id)."""

    counts: dict[str, np.ndarray]  # For each split, the number of images in each class.
    duplicates: list[list[tuple[str, Any]]]  # Groups of identical images within one split.
    conflicts: list[list[tuple[str, Any]]]  # Groups of identical images that have different labels.
    leaks: list[list[tuple[str, Any]]]  # Groups of identical images that lie in more than one split.
    blanks: list[tuple[str, Any]]  # Images of a single colour.
    warnings: list[str]  # One sentence for each kind of thing found.

    def __repr__(self) -> str:
        return "\n".join(self.warnings) or "Nothing suspicious found."


def examine(splits: dict[str, Split], classes: list[Any], skipped: dict[str, str]) -> Findings:
    counts = {
        name: np.bincount(split.labels, minlength=len(classes))
        for name, split in splits.items()
        if classes and split.labels is not None
    }
    blanks = [(name, blank) for name, split in splits.items() for blank in _blank_ids(split)]
    findings = Findings(counts, [], [], [], blanks, _balance_warnings(counts, classes))
    for copies in _identical_images(splits):
        group = [(name, splits[name].ids[row].item()) for name, row in copies]
        by_split = [[image for image in group if image[0] == name] for name in splits]
        findings.duplicates += [own for own in by_split if len(own) > 1]
        if sum(map(bool, by_split)) > 1:
            findings.leaks.append(group)
        if len({own[row].tobytes() for name, row in copies if (own := splits[name].labels) is not None}) > 1:
            findings.conflicts.append(group)
    findings.warnings += _copy_warnings(findings, list(splits))
    if blanks:
        findings.warnings.append(f"Blank: {counted(len(blanks))} of one colour, such as {_show(blanks[:1])}.")
    if skipped:
        findings.warnings.append(f"Skipped files: {listed(skipped, 3)}. data.skipped has the reasons.")
    return findings


def _balance_warnings(counts: dict[str, np.ndarray], classes: list[Any]) -> list[str]:
    warnings = [
        f"No {name} images of class {listed(classes[index] for index in np.flatnonzero(count == 0))}."
        for name, count in counts.items()
        if not count.all()
    ]
    if (train := counts.get("train")) is not None:
        most, least = train.argmax(), np.where(train > 0, train, np.inf).argmin()
        if train[most] >= IMBALANCE * train[least]:
            warnings.append(
                f"Class imbalance: {classes[most]!r} has {train[most]:,} training images and "
                f"{classes[least]!r} has {train[least]:,}. Read the per-class scores, not accuracy alone."
            )
    return warnings


def _copy_warnings(findings: Findings, splits: list[str]) -> list[str]:
    warnings = []
    if duplicates := findings.duplicates:
        extra = sum(len(group) - 1 for group in duplicates)
        warnings.append(f"Duplicates: {counted(extra)} repeating another, such as {_show(duplicates[0])}.")
    if conflicts := findings.conflicts:
        warnings.append(
            f"Conflicting labels: {counted(len(conflicts))} under more than one label, "
            f"such as {_show(conflicts[0])}."
        )
    for pair in combinations(splits, 2):
        if shared := [group for group in findings.leaks if set(pair) <= {name for name, _ in group}]:
            warnings.append(
                f"In both {pair[0]} and {pair[1]}: {counted(len(shared))}, such as {_show(shared[0])}. "
                f"This flatters the {pair[1]} score."
            )
    return warnings


def _identical_images(splits: dict[str, Split]) -> list[list[tuple[str, int]]]:
    hashes = np.concatenate([split.hashes for split in splits.values()])
    distinct, counts = np.unique(hashes, return_counts=True)
    groups: dict[int, list[tuple[str, int]]] = {}
    for name, split in splits.items():
        for row in np.flatnonzero(np.isin(split.hashes, distinct[counts > 1])).tolist():
            groups.setdefault(int(split.hashes[row]), []).append((name, row))
    return list(groups.values())


def _blank_ids(split: Split) -> list[Any]:
    channels, height, _ = split.shape
    if split.live or height == 1:
        return []
    blanks = []
    for rows in chunks((len(split), *split.shape)):
        values = split.take(rows).reshape(len(split.ids[rows]), -1)
        blanks += split.ids[rows][(values[:, channels:] == values[:, :-channels]).all(axis=1)].tolist()
    return blanks


def _show(group: list[tuple[str, Any]]) -> str:
    return " and ".join(f"{identifier!r} in {split}" for split, identifier in group[:3])
