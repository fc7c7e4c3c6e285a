"""What the readers hand on: images and labels as they were saved, sorted into splits."""

import re
import reprlib
from collections.abc import Iterable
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


@dataclass
class Found:
    """Parts by split, where "all" is data that came unsplit. `names` are those of labels 0, 1, 2 and on."""

    parts: dict[str, Part]
    names: list[str] | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    ids_are_stems: bool = False

    def add(self, split: str, part: Part, names: list[str] | None) -> None:
        """Add a part that may number its classes otherwise than the first did."""
        if not self.parts:
            self.names = names
        elif names and names != self.names and _are(part.labels, "iu") and self._knows_names:
            part.labels = [
                names[label] if 0 <= label < len(names) else label for label in np.ravel(part.labels)
            ]
        self.parts[split] = part

    @property
    def _knows_names(self) -> bool:
        return bool(self.names) or _are(self.first.labels, "U")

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


def natural_order(name: object) -> list[Any]:
    """A sort key that puts 2 before 10."""
    pieces: list[Any] = re.split(r"(\d{1,18})", str(name))
    pieces[1::2] = map(int, pieces[1::2])
    return pieces


def listed(values: Iterable[Any], most: int = 5) -> str:
    """The first few values, for a message."""
    plain = [value.item() if isinstance(value, np.generic) else value for value in values]
    short = reprlib.Repr()
    short.maxstring = 200
    shown = ", ".join(short.repr(value) for value in plain[:most])
    return shown + (f" and {len(plain) - most:,} more" if len(plain) > most else "")
