"""Opens a table by its form, and reads one that the user gave as the data."""

from pathlib import Path
from typing import Any

import numpy as np

from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Part, Parts, as_whole, first_of, split_named
from cifarlab.data.ingest.tables.frame import frame_table, is_plain_array
from cifarlab.data.ingest.tables.join import Files, Finder, note_unlisted
from cifarlab.data.ingest.tables.label_table import LabelTable
from cifarlab.data.ingest.tables.pixels import read_pixel_table
from cifarlab.data.ingest.tables.table import Table
from cifarlab.data.ingest.tables.text import NotATable, Text
from cifarlab.data.labels import natural_order
from cifarlab.data.messages import listed

CSV_ENDINGS = (".csv", ".tsv", ".csv.gz")
SPREADSHEETS = (".xlsx", ".xls", ".xlsm", ".ods")
TABLE_ENDINGS = (*CSV_ENDINGS, ".tsv.gz", ".txt", ".txt.gz", ".jsonl", ".jsonl.gz", *SPREADSHEETS)


def read_table(paths: list[Path], find: Finder, options: LoadOptions, has_files: bool) -> Table:
    """One file, or the shards of a parquet table. With `has_files`, it names images and holds no pixels."""
    path = paths[0]
    if path.suffix.lower() == ".parquet":
        from cifarlab.data.ingest.tables.parquet import parquet_table

        return parquet_table(paths, options, has_files)
    if path.suffix.lower() in SPREADSHEETS:
        raise NotATable(
            f"{path} is a spreadsheet. Save it as 'CSV UTF-8', or give load_data(folder, pandas.read_excel(file))."
        )
    text = Text(path, options.encoding)
    if ".jsonl" in path.name.lower():
        return text.records()
    table = None if has_files else read_pixel_table(text, options)
    if not (table := table or text.table(find)):
        raise names_no_images(str(path), find, [cell for row in text.rows(3)[-1:] for cell in row.cells])
    return table


def names_no_images(place: str, find: Finder, row: list) -> NotATable:
    return NotATable(
        f"{place} neither holds pixels nor names image files in {find.files.folder or Path.cwd()}: a row is "
        f"{listed(row) or 'not to be found'}. Give a column of file names and one of labels, and the images' "
        "folder too: load_data(folder, table)."
    )


def read_frame(frame: Any, folder: Path | None, options: LoadOptions, labelled: bool) -> Parts:
    """A DataFrame that names the image files under `folder`, or else holds their paths or the images themselves."""
    if not labelled and not folder and is_plain_array(frame, options):
        return {"all": Part("The DataFrame", np.asarray(frame))}
    table = frame_table(frame, options, "The DataFrame", has_files=bool(folder))
    files = Files(folder, options, bases=[] if folder else [Path.cwd()])
    return as_whole(_table_parts(table, Finder(files), options, labelled, is_whole=not labelled))


def read_parquet(paths: list[Path], options: LoadOptions, labelled: bool) -> Parts:
    shards: dict[str, list[Path]] = {}
    for path in sorted(paths, key=natural_order):
        shards.setdefault(split_named(path.stem) or "all", []).append(path)
    if "train" in shards:
        shards.pop("all", None)
    parts: Parts = {}
    for split in sorted(shards, key=lambda split: split not in ("train", "all")):
        parts |= read_named_table(shards[split], None, options, labelled)
    return parts


def read_named_table(paths: list[Path], folder: Path | None, options: LoadOptions, labelled: bool) -> Parts:
    """With no `folder`, the images lie beside the table, or wherever its paths lead."""
    home = paths[0].parent
    files = Files(folder, options) if folder else Files(home, options, bases=[home, Path.cwd()])
    find = Finder(files, paths[0])
    return _table_parts(read_table(paths, find, options, has_files=bool(folder)), find, options, labelled)


def _table_parts(
    table: Table, find: Finder, options: LoadOptions, labelled: bool, is_whole: bool = False
) -> Parts:
    """Of a table that the user gave, which may not be passed over."""
    if not (reading := LabelTable(table, find, options)).image_column:
        raise names_no_images(table.place, find, [cells[0] for cells in table.columns.values()])
    sources, cells = reading.labels(is_meant=True) if labelled else ([], None)
    parts = reading.parts(sources, cells, is_whole)
    is_in_folder = reading.found and find.files.folder and first_of(parts).root == find.files.root
    return note_unlisted(parts, find.files.listing) if labelled and is_in_folder else parts
