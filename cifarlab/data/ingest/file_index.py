"""Which image file an id in a table means."""

import re
import unicodedata
from functools import cached_property, lru_cache
from pathlib import Path

from cifarlab.data.ingest.folders import Listing, is_image
from cifarlab.data.ingest.found import split_named

CROSSED = {("train", "test"), ("test", "train"), ("val", "test")}


class FileIndex:
    """Finds image files by path, name or name without ending, as a spreadsheet may have respelt them."""

    def __init__(self, root: Path, listing: Listing) -> None:
        self.root = root
        self.paths = [folder + name for folder, names in listing.images.items() for name in names]

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        by_key: dict[str, list[str]] = {}
        for path in self.paths:
            by_key.setdefault(_key(path), []).append(path)
        return by_key

    def find(self, cell: str, split: str | None, beside: str) -> list[str]:
        """The files that fit best. Others of the same name are told apart by folder, split and spelling."""
        wanted = cell.replace("\\", "/").removeprefix("./")
        matches = self._by_key.get(_key(wanted), [])
        if "/" not in wanted and split:
            # Kaggle's train/ and test/ both hold a 1.png, and one must never stand in for the other.
            matches = [path for path in matches if (split, split_of(path)) not in CROSSED]
        if len(matches) > 1:
            for fits in (
                lambda path: f"/{path}".endswith(f"/{wanted}") or wanted.endswith(f"/{path}"),
                lambda path: f"/{path.rpartition('.')[0]}".endswith(f"/{wanted}"),
                lambda path: path.startswith(beside),
                lambda path: split_of(path) == (split or "train"),
                lambda path: path == beside + wanted,
            ):
                matches = [path for path in matches if fits(path)] or matches
        elif matches and "/" in wanted and "/" in matches[0]:
            folders = (path.split("/")[-2] for path in (wanted, matches[0]))
            matches = matches if len(set(map(_key, folders))) == 1 else []
        return matches


def split_of(path: str) -> str | None:
    return _split_of_folder(path.rpartition("/")[0])


_split_of_folder = lru_cache(1024)(split_named)


def _key(path: str) -> str:
    name = unicodedata.normalize("NFC", path.rpartition("/")[2]).casefold()
    stem = name.rpartition(".")[0] if is_image(name) else name
    number = re.fullmatch(r"0*(\d+)([.,]0+)?", stem)
    return number[1] if number else stem
