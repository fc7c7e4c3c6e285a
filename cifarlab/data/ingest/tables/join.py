"""Which column of a table names image files, and which file each of its cells means."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, combinations
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from cifarlab.data.ingest.class_folders import read_folders
from cifarlab.data.ingest.folders import Listing, file_key, is_image
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Parts, split_named
from cifarlab.data.ingest.tables.table import (
    ID_NAMES,
    LABEL_NAMES,
    ROW_NUMBER,
    Table,
    asked_column,
    plain_name,
)
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError

CROSSED = {("train", "test"), ("test", "train"), ("val", "test")}
# A URL's query, and what Label Studio puts before the path of a local file or the name of an uploaded one.
WEB_DRESSING = re.compile(r"\?d=|\?.*|(?<=/)[0-9a-f]{8}-(?=[^/]*$)")
SAMPLED_CELLS = 200


class Files:
    """The image files that tables may name: those under `folder`, and whole paths from any of `bases`."""

    def __init__(self, folder: Path | None, options: LoadOptions, bases: Sequence[Path] = ()) -> None:
        self.folder, self.options, self.bases = folder, options, bases
        self.root = f"{folder}{os.sep}" if folder else ""

    @cached_property
    def listing(self) -> Listing:
        assert self.folder
        return Listing(self.folder)

    @cached_property
    def paths(self) -> set[str]:
        return set(chain(*self.listing.images.values()))

    @cached_property
    def folder_keys(self) -> set[str]:
        return {file_key(folder[:-1]) for folder in self.listing.folders}

    @cached_property
    def classes(self) -> dict[str, str]:
        """The class folder of each file that lies in one, if there are several."""
        classes: dict[str, str] = {}
        if self.folder and len(self.listing.images) > 1:
            with suppress(CifarlabError):
                for part in read_folders(self.listing, self.options, labelled=True).values():
                    if part.labels is not None:
                        classes.update(zip(part.images, part.labels.tolist(), strict=True))
        return classes if len(set(classes.values())) > 1 else {}


class Finder:
    """Finds the files that fit a cell best. Those of one name are told apart by folder, split and spelling."""

    def __init__(self, files: Files, table: Path | None = None) -> None:
        self.files, self.beside = files, ""
        if table and files.folder and files.folder in table.parent.parents:
            self.beside = f"{table.parent.relative_to(files.folder).as_posix()}/"
        self.split = (split_named(table.name) if table else None) or split_named(self.beside)

    def __call__(self, cell: Any) -> list[str]:
        """Paths under the folder, or absolute ones outside it."""
        wanted = str(cell).replace("\\", "/").removeprefix("./")
        if not self.files.folder:
            return self._as_written(wanted)
        if self.files.bases and (os.path.isabs(wanted) or wanted.startswith("../")):  # noqa: PTH117
            return self._as_written(wanted) or self._search(wanted) or self._search(_undressed(wanted))
        return self._search(wanted) or self._search(_undressed(wanted)) or self._as_written(wanted)

    def _as_written(self, wanted: str) -> list[str]:
        paths = (os.path.join(base, os.path.expanduser(wanted)) for base in self.files.bases)  # noqa: PTH111, PTH118
        found = next(filter(os.path.isfile, paths), None) if is_image(wanted) else None
        return [found if ".." in wanted else found.removeprefix(self.files.root)] if found else []

    def _search(self, wanted: str) -> list[str]:
        listing, split = self.files.listing, self.split
        if "/" in wanted and self.beside + wanted in self.files.paths:
            return [self.beside + wanted]
        matches = listing.by_key.get(file_key(wanted), [])
        if "/" not in wanted and split:
            # Kaggle's train/ and test/ both hold a 1.png, and one must never stand in for the other.
            matches = [path for path in matches if (split, split_of(path)) not in CROSSED]
        if len(matches) > 1:
            for fits in (
                lambda path: f"/{path}".endswith(f"/{wanted}") or wanted.endswith(f"/{path}"),
                lambda path: f"/{path.rpartition('.')[0]}".endswith(f"/{wanted}"),
                lambda path: not path.startswith(listing.companions),
                lambda path: path.startswith(self.beside),
                lambda path: split_of(path) == (split or "train"),
                lambda path: path == self.beside + wanted,
            ):
                matches = [path for path in matches if fits(path)] or matches
        if len(matches) == 1 and "/" in wanted:
            # Folders of another machine make no difference, but cat/1.png is not dog/1.png.
            stated, own = (
                file_key(path.split("/")[-2]) for path in (wanted, f"{listing.folder.name}/{matches[0]}")
            )
            is_crossed = (split_named(stated), split_of(matches[0]) or split_named(own)) in CROSSED
            if stated != own and (stated in self.files.folder_keys or is_crossed):
                return []
        return matches


def _undressed(wanted: str) -> str:
    return unquote(WEB_DRESSING.sub("", wanted))


def split_of(path: str) -> str | None:
    return split_named(path.rpartition("/")[0])


def join(table: Table, find: Finder, options: LoadOptions) -> tuple[str, list[list[str]]] | None:
    """The column that names the files, and the files that each of its cells could mean."""
    if options.image_column is not None:
        names = [asked_column(list(table.columns), options.image_column, "image_column", table.place)]
    else:
        names = _likely_columns(table, find, options)
    found = {name: list(map(find, table.columns[name])) for name in names}
    if len(found) > 1:
        counts = {name: len({files[0] for files in rows if files}) for name, rows in found.items()}
        found = {name: rows for name, rows in found.items() if counts[name] >= 0.9 * max(counts.values())}
    for name, other in combinations(found, 2):
        pairs = filter(all, zip(found[name], found[other], strict=True))
        if clash := next((pair for pair in pairs if set(pair[0]).isdisjoint(pair[1])), None):
            raise CifarlabError(
                f"{table.place}: both {name!r} and {other!r} name image files, but not the same ones: one row "
                f"means {listed(clash[0])} or {listed(clash[1])}. Set image_column (--image-column) to the right one."
            )
    return min(found.items(), key=lambda item: sum(len(files) != 1 for files in item[1]), default=None)


def _likely_columns(table: Table, find: Finder, options: LoadOptions) -> list[str]:
    """Labels and row numbers can match files called 1.png too, so the columns that say most come first."""
    apart = table.named(*LABEL_NAMES, options.label_column, options.split_column)
    samples = {
        name: [str(cell) for cell in cells[:: len(cells) // SAMPLED_CELLS + 1]]
        for name, cells in table.columns.items()
        if name not in apart
    }
    hits = {name: sum(map(bool, map(find, set(cells)))) for name, cells in samples.items()}
    fitting = [name for name in hits if hits[name] and hits[name] >= max(hits.values()) / 2]
    if options.format_1 and (first := [name for name in table.named(*ID_NAMES) if hits.get(name)][:1]):
        return first
    with_endings = [name for name, cells in samples.items() if any(map(is_image, cells))]
    if exact := [name for name in fitting if name in with_endings]:
        return exact
    if with_endings and all(counts_rows(table.columns[name]) for name in fitting):
        return with_endings[:1] if fitting else []  # Its files are missing, and row numbers are no stand-in.
    return [name for name in fitting if not ROW_NUMBER.fullmatch(plain_name(name))] or fitting


def counts_rows(cells: Sequence[Any]) -> bool:
    return any(all(str(cell) == str(n) for n, cell in enumerate(cells, first)) for first in (0, 1))


def unlisted_images(parts: Parts, listing: Listing) -> list[str]:
    used = {path for part in parts.values() for path in part.images}
    return [path for paths in listing.images.values() for path in paths if path not in used]


def note_unlisted(parts: Parts, listing: Listing) -> Parts:
    """Images that no table lists are skipped: named if they lie among the others, or else by their folder."""
    unlisted = set(unlisted_images(parts, listing))
    skipped: dict[str, str] = {}
    for folder, paths in listing.images.items() if unlisted else ():
        own = [path for path in paths if path in unlisted]
        skipped |= dict.fromkeys([folder] if folder and own == paths else own, "not in the labels")
    for part in parts.values():
        part.skipped = skipped
    return parts
