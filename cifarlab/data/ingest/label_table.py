"""A table of ids and labels, joined to image files by id."""

from collections import Counter
from collections.abc import Callable
from itertools import chain, zip_longest
from pathlib import Path

from cifarlab.data.ingest import table
from cifarlab.data.ingest.folders import Listing, file_key, is_image
from cifarlab.data.ingest.part import SPLIT_WORDS, Part, Parts, first_of, split_named
from cifarlab.data.ingest.table import Row
from cifarlab.data.labels import typed_labels
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError, say

CROSSED = {("train", "test"), ("test", "train"), ("val", "test")}
SPLIT_NAMES = ("split", "set", "subset", "partition", "usage")
Finder = Callable[[str], list[str]]


def read_label_table(path: Path, listing: Listing, label_column: str | None) -> Parts:
    """The parts that the table describes: none, if it does not speak of these files."""
    is_below = listing.folder in path.parent.parents
    beside = f"{path.parent.relative_to(listing.folder).as_posix()}/" if is_below else ""
    split = split_named(path.name) or split_named(beside)
    find = _finder(listing, split, beside)
    header, id_column, rows = _find_start(table.read_rows(path), find)
    if not rows:
        return {}
    if header and (long := next((row for row in rows if any(row.cells[len(header) :])), None)):
        raise CifarlabError(
            f"{path}, line {long.line}: {listed(long.cells)} has more cells than the header. "
            "Put quotes around text that holds the separator."
        )
    lines, columns = [row.line for row in rows], list(zip_longest(*(row.cells for row in rows), fillvalue=""))
    titles = header[: len(columns)] or [f"column {at + 1}" for at in range(len(columns))]
    split_column = table.named_column(titles, SPLIT_NAMES)
    others = [at for at, title in enumerate(titles) if title and at not in (id_column, split_column)]
    others = [at for at in others if any(columns[at])]
    texts = _labels([titles[at] for at in others], [columns[at] for at in others], lines, label_column, path)
    ids, labels = columns[id_column], typed_labels(texts, lines, str(path)) if texts else None
    groups: dict[str, dict[str, int]] = {}  # For each split, each file's first row.
    for at, (line, files) in enumerate(zip(lines, map(find, ids), strict=True)):
        stated = None if split_column is None else columns[split_column][at]
        if not files:
            missing = listed(cell for cell in ids if not find(cell))
            raise CifarlabError(
                f"{path}, line {line}: there is no image file for {missing}. Add the files or remove their rows."
            )
        if len(files) > 1:
            raise CifarlabError(
                f"{path}, line {line}: {ids[at]!r} could be any of {listed(files)}. Write its path."
            )
        if stated is not None and stated.lower() not in SPLIT_WORDS:
            raise CifarlabError(f"{path}, line {line}: the split is {stated!r}. Write train, val or test.")
        side = SPLIT_WORDS[stated.lower()] if stated else split or _split_of(files[0]) or "all"
        first = groups.setdefault(side, {}).setdefault(files[0], at)
        if labels is not None and labels[first] != labels[at]:
            raise CifarlabError(
                f"{path} gives {files[0]} the label {texts[first]!r} in line {lines[first]} and "
                f"{texts[at]!r} in line {line}. Keep one label for each image."
            )
    parts = {}
    for side, group in groups.items():
        own = None if labels is None else labels[list(group.values())]
        parts[side] = Part(str(path), list(group), own, [ids[at] for at in group.values()], listing.root)
    return parts


def add_unlisted(parts: Parts, listing: Listing, chosen: bool) -> Parts:
    """Images that no table lists are an unlabelled test split, or are noted if they lie among the others."""
    used = {path for part in parts.values() for path in part.images}
    folders = {path.rpartition("/")[0] for path in used}
    unlisted = [path for path in chain(*listing.images.values()) if path not in used]
    skipped = {path: "not in the labels" for path in unlisted if path.rpartition("/")[0] in folders}
    if not chosen:
        tables = {Path(part.place).name for part in parts.values() if part.labels is not None}
        say(f"Labels come from {' and '.join(sorted(tables))}.")
        if "test" not in parts and (test := [path for path in unlisted if _split_of(path) == "test"]):
            parts["test"] = Part(listing.root + test[0].rpartition("/")[0], test, None, test, listing.root)
    for part in parts.values():
        part.skipped, part.ids_are_stems = skipped, not is_image(first_of(parts).ids[0])
    return parts


def _find_start(rows: list[Row], find: Finder) -> tuple[list[str], int, list[Row]]:
    """The header (empty if there is none), the id column and the data rows, under any title."""
    sample = rows[:200]
    distinct = {(at, cell) for row in sample for at, cell in enumerate(row.cells) if cell}
    hits = Counter(at for at, cell in distinct if find(cell))
    # Labels and row numbers can match files called 1.png too; the header says which column is meant.
    for position, row in enumerate(sample):
        column = table.named_column(row.cells, table.ID_NAMES)
        if column is not None and hits[column] and not find(row.cells[column]):
            below = [other for other in rows[position + 1 :] if other.cells != row.cells]
            if below and (sum(map(bool, row.cells)) > 1 or len(below[0].cells) == 1):
                return row.cells, column, below
    column = max(sorted(hits), key=hits.__getitem__, default=0)
    if not hits or hits[column] < len(sample) / 4:
        return [], column, []
    cells = (row.cells[column] if column < len(row.cells) else "" for row in rows)
    first = next(at for at, cell in enumerate(cells) if find(cell) or is_image(cell) or cell.isdigit())
    has_header = first > 0 and sum(map(bool, rows[first - 1].cells)) > 1
    return rows[first - 1].cells if has_header else [], column, rows[first:]


def _labels(names: list[str], columns: list[tuple], lines: list[int], wanted: str | None, path: Path) -> list:
    """Each row's label as text; none at all if the table has only ids."""
    is_one_hot = len(columns) > 1 and all(set(column) <= {"0", "1", "0.0", "1.0"} for column in columns)
    if not is_one_hot or wanted is not None or table.named_column(names, table.LABEL_NAMES) is not None:
        column = table.choose_label_column(names, wanted, path)
        return [] if column is None else list(columns[column])
    labels = []
    for line, *cells in zip(lines, *columns, strict=True):
        marked = [name for name, cell in zip(names, cells, strict=True) if cell[0] == "1"]
        if len(marked) != 1:
            raise CifarlabError(f"{path}, line {line} is multi-hot ({len(marked)} marked). Mark one class.")
        labels += marked
    return labels


def _finder(listing: Listing, split: str | None, beside: str) -> Finder:
    """Finds the files that fit an id best. Those of one name are told apart by folder, split and spelling."""

    def find(cell: str) -> list[str]:
        wanted = cell.replace("\\", "/").removeprefix("./")
        matches = listing.by_key.get(file_key(wanted), [])
        if "/" not in wanted and split:
            # Kaggle's train/ and test/ both hold a 1.png, and one must never stand in for the other.
            matches = [path for path in matches if (split, _split_of(path)) not in CROSSED]
        if len(matches) > 1:
            for fits in (
                lambda path: f"/{path}".endswith(f"/{wanted}") or wanted.endswith(f"/{path}"),
                lambda path: f"/{path.rpartition('.')[0]}".endswith(f"/{wanted}"),
                lambda path: path.startswith(beside),
                lambda path: _split_of(path) == (split or "train"),
                lambda path: path == beside + wanted,
            ):
                matches = [path for path in matches if fits(path)] or matches
        elif matches and "/" in wanted and "/" in matches[0]:
            return matches if file_key(wanted.split("/")[-2]) == file_key(matches[0].split("/")[-2]) else []
        return matches

    return find


def _split_of(path: str) -> str | None:
    return split_named(path.rpartition("/")[0])
