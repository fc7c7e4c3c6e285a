"""A table of ids and labels, joined to image files by id."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from cifarlab.data.ingest import table
from cifarlab.data.ingest.file_index import FileIndex, split_of
from cifarlab.data.ingest.folders import is_image
from cifarlab.data.ingest.found import SPLIT_WORDS, Encoded, Part, split_named
from cifarlab.data.ingest.table import Row
from cifarlab.data.labels import typed_labels
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError

Finder = Callable[[str], list[str]]


def read_label_table(path: Path, files: FileIndex, label_column: str | None) -> dict[str, Part] | None:
    """The parts that the table describes; None if it does not speak of these files."""
    rows, split = table.read_rows(path), split_named(path.name)
    beside = path.parent.relative_to(files.root).as_posix() + "/" if files.root in path.parent.parents else ""
    split = split or split_named(beside)

    def find(cell: str) -> list[str]:
        return files.find(cell, split, beside)

    if (start := _find_start(rows, find)) is None:
        return None
    header, id_column, rows = start
    width = max(len(row.cells) for row in rows)
    columns = [[row.cells[at] if at < len(row.cells) else "" for row in rows] for at in range(width)]
    names = [*header, *[""] * width][:width]
    if header and (long := next((row for row in rows if any(row.cells[len(header) :])), None)):
        raise CifarlabError(
            f"{path}, line {long.line}: {listed(long.cells)} has more cells than the header. "
            "Put quotes around text that holds the separator."
        )
    split_column = table.named_column(names, ("split", "set", "subset", "partition", "usage"))
    others = [
        at
        for at in range(width)
        if at not in (id_column, split_column) and any(columns[at]) and (names[at] or not header)
    ]
    titles = [names[at] or f"column {at + 1}" for at in others]
    labels = _labels(titles, [columns[at] for at in others], rows, label_column, path)
    typed = typed_labels(labels, [row.line for row in rows], str(path)) if labels else None
    matches = _match_files(columns[id_column], rows, find, path)
    groups: dict[str, dict[str, int]] = {}
    for at, file in enumerate(matches):
        own = _split_in(columns[split_column][at], rows[at], path) if split_column is not None else None
        first = groups.setdefault(own or split or split_of(file) or "all", {}).setdefault(file, at)
        if labels and typed is not None and typed[first] != typed[at]:
            raise CifarlabError(
                f"{path} gives {file} the label {labels[first]!r} in line {rows[first].line} and "
                f"{labels[at]!r} in line {rows[at].line}. Keep one label for each image."
            )
    prefix = f"{files.root}{os.sep}"
    return {
        name: Part(
            str(path),
            Encoded([prefix + file for file in group], prefix),
            None if typed is None else typed[list(group.values())],
            [columns[id_column][at] for at in group.values()],
        )
        for name, group in groups.items()
    }


def _find_start(rows: list[Row], find: Finder) -> tuple[list[str], int, list[Row]] | None:
    """The header (empty if there is none), the id column and the data rows, under any title."""
    sample = rows[:200]
    hits = Counter(
        at for at, _ in {(at, c) for row in sample for at, c in enumerate(row.cells) if c and find(c)}
    )
    if not hits:
        return None
    # Labels and row numbers can match files called 1.png too; the header says which column is meant.
    for position, row in enumerate(sample):
        column = table.named_column(row.cells, table.ID_NAMES)
        if column is None or column not in hits or find(row.cells[column]):
            continue
        below = [other for other in rows[position + 1 :] if other.cells != row.cells]
        if below and (sum(map(bool, row.cells)) > 1 or len(below[0].cells) == 1):
            return row.cells, column, below
    column = max(hits, key=lambda at: (hits[at], -at))
    if hits[column] < len(sample) / 4:
        return None

    def is_data(row: Row) -> bool:
        cell = row.cells[column] if column < len(row.cells) else ""
        return bool(cell) and (bool(find(cell)) or is_image(cell) or cell.isdigit())

    first = next(position for position, row in enumerate(rows) if is_data(row))
    has_header = first > 0 and sum(map(bool, rows[first - 1].cells)) > 1
    return rows[first - 1].cells if has_header else [], column, rows[first:]


def _labels(
    names: list[str], columns: list[list[str]], rows: list[Row], wanted: str | None, path: Path
) -> list[str] | None:
    is_one_hot = len(columns) > 1 and all(set(column) <= {"0", "1", "0.0", "1.0"} for column in columns)
    if is_one_hot and wanted is None and table.named_column(names, table.LABEL_NAMES) is None:
        marked = [
            [name for name, cell in zip(names, cells, strict=True) if cell[0] == "1"]
            for cells in zip(*columns, strict=True)
        ]
        for row, classes in zip(rows, marked, strict=True):
            if len(classes) != 1:
                raise CifarlabError(
                    f"{path}, line {row.line}: the labels are multi-hot ({len(classes)} classes are marked). "
                    "Mark exactly one class per image."
                )
        return [classes[0] for classes in marked]
    column = table.choose_label_column(names, wanted, path)
    return None if column is None else columns[column]


def _match_files(ids: list[str], rows: list[Row], find: Finder, path: Path) -> list[str]:
    matches = [find(cell) for cell in ids]
    if missing := [at for at, files in enumerate(matches) if not files]:
        raise CifarlabError(
            f"{path}, line {rows[missing[0]].line}: there is no image file for "
            f"{listed(ids[at] for at in missing)}. Add the missing files or remove their rows."
        )
    for cell, row, files in zip(ids, rows, matches, strict=True):
        if len(files) > 1:
            raise CifarlabError(
                f"{path}, line {row.line}: {cell!r} could be any of {listed(files)}. Write the file's path."
            )
    return [files[0] for files in matches]


def _split_in(cell: str, row: Row, path: Path) -> str:
    if cell.lower() not in SPLIT_WORDS:
        raise CifarlabError(f"{path}, line {row.line}: the split is {cell!r}. Write train, val or test.")
    return SPLIT_WORDS[cell.lower()]
