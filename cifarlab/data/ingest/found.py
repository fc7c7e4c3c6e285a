"""What the readers hand on: images and labels as they were saved, sorted into splits."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}


@dataclass
class Encoded:
    """Images not yet decoded, each a path or a file's bytes. Messages leave `root` off the paths."""

    items: list[Any]
    root: str = ""

    def __len__(self) -> int:
        return len(self.items)


@dataclass
class Part:
    """One split. `images` is an array, `Encoded` images or a torch Dataset; `place` is for messages."""

    place: str
    images: Any
    labels: Any = None
    ids: Any = None
    layout: str | None = None
    hashes: np.ndarray | None = None
    make_redraw: Callable[..., Any] | None = None  # For a Dataset whose transform is random.


@dataclass
class Found:
    """Parts by split, where "all" is data that came unsplit. `names` are those of labels 0, 1, 2 and on."""

    parts: dict[str, Part]
    names: list[str] | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    ids_are_stems: bool = False

    def add(self, split: str, part: Part, names: list[str] | None) -> None:
        """Add a part that may number its classes otherwise than the first did."""
        differs = names and names != self.names and _are(part.labels, "iu")
        if not self.parts:
            self.names = names
        elif names and differs and (self.names or _are(self.first.labels, "U")):
            part.labels = [names[n] if 0 <= n < len(names) else n for n in np.ravel(part.labels)]
        self.parts[split] = part

    def as_whole(self) -> "Found":
        """A lone part is all the data there is, whatever its name says."""
        return replace(self, parts={"all": self.first}) if len(self.parts) == 1 else self

    @property
    def first(self) -> Part:
        return next(iter(self.parts.values()))


def _are(labels: Any, kinds: str) -> bool:
    return np.asarray(labels).dtype.kind in kinds


def split_named(name: str) -> str | None:
    """The split that a name such as 'x_train', 'trainLabels' or 'test1' speaks of, if exactly one."""
    words = re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that operating systems and editors leave behind."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
