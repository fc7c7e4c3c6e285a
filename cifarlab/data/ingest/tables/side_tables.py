"""Tables with no labels, which may still say whose each image is, and which split it is in."""

from pathlib import Path

import numpy as np

from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Parts, rows_by_split
from cifarlab.data.ingest.tables.join import counts_rows
from cifarlab.data.ingest.tables.label_table import LabelTable
from cifarlab.data.ingest.tables.table import ID_NAMES, LABEL_NAMES
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError

FOLLOW_NONE = "Mend that, or set split_column to False (--no-split-column) to follow no such table."


def is_unrelated(reading: LabelTable) -> bool:
    """Whether it is a list of the class folders, or a log whose epochs only seem to name files such as cat/1.png."""
    table, files, count = reading.table, reading.find.files, len(reading.found)
    if not count or reading.options.image_column or reading.split_columns or not files.classes:
        return False
    if count == len(set(files.classes.values())) and not reading.find.split:
        return count < len(files.classes)
    is_bare = not table.named(*ID_NAMES, *LABEL_NAMES, reading.options.label_column)
    is_log = is_bare and bool(reading.others) and counts_rows(table.columns[reading.image_column])
    return is_log and count != len(files.paths)


def lend_columns(reading: LabelTable, parts: Parts) -> None:
    rows = {files[0]: row for row, files in enumerate(reading.found) if len(files) == 1}
    for part in parts.values():
        if part.root and any(path in rows for path in part.images):
            part.followed |= {"image_column", "encoding"}
            if reading.split_columns or reading.options.split_column is False:
                part.followed.add("split_column")
            for name in reading.others:
                cells = reading.table.columns[name]
                own = (cells[rows[path]] if path in rows else None for path in part.images)
                part.columns.setdefault(name, np.fromiter(own, object))


def follow_splits(readings: list[LabelTable], parts: Parts, options: LoadOptions) -> Parts:
    """Moves each labelled image to the split that a table such as splits.csv or test.txt puts it in."""
    readings = [
        reading for reading in readings if reading.states_splits and options.split_column is not False
    ]
    stated = _stated_splits(readings)
    labelled = {split: part for split, part in parts.items() if part.labels is not None and part.root}
    held_out = {path for path, split in stated.items() if split != "train"}
    if all(held_out.isdisjoint(part.images) for part in labelled.values()):
        return parts
    names = (
        Path(reading.table.place).name
        + (f", column {listed(reading.split_columns)}" if reading.split_columns else "")
        for reading in readings
    )
    clause = f"splits from {' and '.join(names)}"
    # With no list for training, all the rest train.
    rest = "all" if "train" in stated.values() else "train"
    moved: Parts = {}
    for home, part in labelled.items():
        splits = (stated.get(path, rest if home == "all" else home) for path in part.images)
        for split, rows in rows_by_split(splits).items():
            piece = part.take(rows)
            piece.read_as = part.read_as | {"splits": clause}
            if split == "all":
                part.skipped.update(dict.fromkeys(piece.images, "in no split's list"))
            elif moved.setdefault(split, piece) is not piece:
                moved[split].extend(piece)
    return moved | {split: part for split, part in parts.items() if split not in (*labelled, *moved)}


def _stated_splits(readings: list[LabelTable]) -> dict[str, str]:
    """By file. A row whose file is missing moves nothing."""
    stated: dict[str, str] = {}
    for reading in readings:
        splits, _ = reading.splits([files[0] if files else "" for files in reading.found])
        for row, (files, split) in enumerate(zip(reading.found, splits, strict=True)):
            if len(files) > 1:
                fault = f"the file could be any of {listed(files)}"
            elif files and stated.setdefault(files[0], split) != split:
                fault = f"{files[0]} is listed for both {stated[files[0]]} and {split}"
            else:
                continue
            raise CifarlabError(f"{reading.table.place}, {reading.table.at(row)}: {fault}. {FOLLOW_NONE}")
    return stated
