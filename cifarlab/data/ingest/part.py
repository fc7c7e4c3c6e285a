"""What the readers hand on: images and labels as they were saved, one part for each split."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}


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
    # A table's other columns, with a value for each image.
    columns: dict[str, Any] = field(default_factory=dict)
    followed: set[str] = field(default_factory=set)  # Those of the keywords for tables that had a say in it.
    # What was taken as 'images', 'labels', 'splits' and so on: a clause each, such as "labels from column 'dx'".
    read_as: dict[str, str] = field(default_factory=dict)
    dataset: Any = None  # A torch Dataset: yet to be read, or kept because it gives other images each time.

    @property
    def is_encoded(self) -> bool:
        return isinstance(self.images, list)


Parts = dict[str, Part]  # By split, where "all" is data that came unsplit.


def first_of(parts: Parts) -> Part:
    return next(iter(parts.values()))


@lru_cache(1024)
def split_named(name: str) -> str | None:
    """The split that a name such as 'x_train', 'trainLabels' or 'test1' speaks of, if exactly one."""
    words = re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None
