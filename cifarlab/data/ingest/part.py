"""What the readers hand on: images and labels as they were saved, one part for each split."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
FROM_FOLDERS = "labels from the folders' names"


@dataclass
class Part:
    place: str  # For messages.
    images: Any  # An array, or a list of image files: their paths after `root`, or their bytes.
    labels: Any = None
    ids: Any = None
    root: str = ""
    skipped: dict[str, str] = field(default_factory=dict)  # Each file left out, with the reason.
    names: list[str] | None = None  # Those of the labels 0, 1, 2 and on.
    layout: str | None = None
    hashes: np.ndarray | None = None
    ids_are_stems: bool = False
    is_ordered: bool = True  # Files that are only found in folders have no order that a list could follow.
    # A table's other columns, with a value for each image.
    columns: dict[str, Any] = field(default_factory=dict)
    followed: set[str] = field(default_factory=set)  # Those of the keywords for tables that had a say in it.
    # What was taken as 'images', 'labels', 'splits' and so on: a clause each, such as "labels from column 'dx'".
    read_as: dict[str, str] = field(default_factory=dict)
    dataset: Any = None  # A torch Dataset: yet to be read, or kept because it gives other images each time.

    @property
    def is_encoded(self) -> bool:
        return isinstance(self.images, list)

    def take(self, rows: list[int]) -> "Part":
        each = {name: taken(getattr(self, name), rows) for name in ("images", "labels", "ids", "hashes")}
        columns = {name: taken(cells, rows) for name, cells in self.columns.items()}
        return replace(self, **each, columns=columns)

    def extend(self, other: "Part") -> None:
        """Adds the labelled files of another part. Only the columns that both have are kept."""
        self.images, self.ids = self.images + other.images, self.ids + other.ids
        self.labels = np.concatenate([self.labels, other.labels])
        shared = [name for name in self.columns if name in other.columns]
        self.columns = {name: np.concatenate([self.columns[name], other.columns[name]]) for name in shared}


Parts = dict[str, Part]  # By split, where "all" is data that came unsplit.


def first_of(parts: Parts) -> Part:
    return next(iter(parts.values()))


def as_whole(parts: Parts) -> Parts:
    """A lone part is all the data there is, whatever its name says."""
    return {"all": first_of(parts)} if len(parts) == 1 else parts


def taken(values: Any, rows: list[int]) -> Any:
    """`rows` are in rising order."""
    if values is None:
        return None
    if isinstance(values, np.ndarray):
        return values if len(rows) == len(values) else values[rows]
    return [values[row] for row in rows]


def rows_by_split(splits: Iterable[str]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, split in enumerate(splits):
        rows.setdefault(split, []).append(row)
    return rows


def words_of(name: str) -> list[str]:
    return re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@lru_cache(1024)
def split_named(name: str) -> str | None:
    """The split that a name such as 'x_train', 'trainLabels' or 'test1' speaks of, if exactly one."""
    splits = {SPLIT_WORDS[word] for word in words_of(name) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None
