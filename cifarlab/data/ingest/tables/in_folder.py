"""Opens a table's file, and finds among a folder's tables those that describe its images."""

import re
from pathlib import Path

import numpy as np

from cifarlab.data.ingest.class_folders import BY_FOLDER, read_folders
from cifarlab.data.ingest.folders import Listing, file_key
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Part, Parts, first_of, split_named
from cifarlab.data.ingest.tables.join import Files, Finder, split_of
from cifarlab.data.ingest.tables.label_table import LabelTable
from cifarlab.data.ingest.tables.pixels import read_pixel_table
from cifarlab.data.ingest.tables.table import LABEL_NAMES, Table, named
from cifarlab.data.ingest.tables.text import NotATable, Text
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError

CSV_ENDINGS = (".csv", ".tsv", ".csv.gz")
SPREADSHEETS = (".xlsx", ".xls", ".xlsm", ".ods")
TABLE_ENDINGS = (*CSV_ENDINGS, ".tsv.gz", ".txt", ".txt.gz", ".jsonl", ".jsonl.gz", *SPREADSHEETS)
ABOUT_LABELS = re.compile("label|annotation|metadata|truth", re.IGNORECASE)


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


def read_with_tables(files: Files, options: LoadOptions) -> Parts:
    """A folder's data, by its tables as far as they speak, and else by its class folders.

    A table that is at fault stops the load if it has labels for these images, or if nothing else has.
    """
    listing, faults = files.listing, {}
    readings = []
    for name in _candidates(listing, options):
        path, table = listing.folder / name, None
        try:
            table = read_table([path], find := Finder(files, path), options, bool(listing.images))
            if named(list(table.columns)[2:3], "confidence"):  # Our own predictions.
                continue
            if (reading := LabelTable(table, find, options)).image_column:
                readings.append(reading)
        except CifarlabError as error:
            has_labels = not isinstance(error, NotATable) and _states_labels(name, table, options)
            if has_labels or (not listing.images and split_named(name) and name.endswith(CSV_ENDINGS)):
                raise
            faults[name] = error
    parts = _parts_of(readings, options, faults)
    if not listing.images:
        return parts
    if faults and not files.classes and all(part.labels is None for part in parts.values()):
        raise faults[max(faults, key=_is_evident)]
    parts = _with_folders(parts, files, options)
    first_of(parts).skipped |= {
        name: _reason(faults[name], listing.folder / name) for name in faults if ABOUT_LABELS.search(name)
    }
    for reading in readings:
        reading.lend_columns(parts)
    return parts


def _reason(fault: CifarlabError, path: Path) -> str:
    return "not used: " + str(fault).replace(str(path), "it").rstrip(".")


def _is_evident(name: str) -> bool:
    return bool(ABOUT_LABELS.search(Path(name).name) or split_named(Path(name).name))


def _states_labels(name: str, table: Table | None, options: LoadOptions) -> bool:
    return "label" in Path(name).name.lower() or bool(
        table and table.named(*LABEL_NAMES, options.label_column)
    )


def _candidates(listing: Listing, options: LoadOptions) -> list[str]:
    endings = CSV_ENDINGS if options.format_1 else TABLE_ENDINGS + (".parquet",) * bool(listing.images)
    names = [name for name in listing.others if name.lower().endswith(endings)]
    stems = {name.partition(".")[0] for name in names if name.lower().endswith(CSV_ENDINGS)}

    def is_wanted(name: str) -> bool:
        if re.search(
            "submission|prediction", Path(name).name, re.IGNORECASE
        ):  # A model's output is not the truth.
            return False
        if name.lower().endswith(CSV_ENDINGS):
            return True
        # Text files are mostly notes, or captions and boxes named after one image.
        is_note = ".txt" in name.lower() and (not _is_evident(name) or file_key(name[:-4]) in listing.by_key)
        return not is_note and name.partition(".")[0] not in stems

    return list(filter(is_wanted, names))


def _parts_of(readings: list[LabelTable], options: LoadOptions, faults: dict[str, CifarlabError]) -> Parts:
    def rank(reading: LabelTable) -> tuple[bool, bool, bool]:
        """Training comes first, and so does a table whose names show that it has labels."""
        stated = _states_labels(reading.table.place, reading.table, options)
        return reading.find.split in ("val", "test"), not stated, not reading.find.split

    parts: Parts = {}
    taken: list[str] = []  # The columns that have given labels.
    for reading in sorted(readings, key=rank):
        main, name = parts.get("train") or parts.get("all"), Path(reading.table.place).name
        is_aside = bool(reading.found) and rank(reading)[1]
        adds_split = reading.states_splits or reading.find.split not in (None, "train", *parts)
        if is_aside and taken and not adds_split and not reading.table.named(*taken):
            continue
        try:
            sources, cells = reading.labels(
                is_meant=False, ruled_out=main.columns if main and is_aside else ()
            )
        except CifarlabError as error:
            if not is_aside or options.label_column in (None, BY_FOLDER):
                raise
            faults[name] = error  # It lacks the column asked for, which another table may have.
            continue
        taken += sources
        if (
            sources
            or not reading.found
            or (reading.states_splits and (cells is None or not options.format_1))
        ):
            for split, part in reading.parts(sources, cells).items():
                parts[split] = _together(parts[split], part) if split in parts else part
    if "all" in parts and "train" in parts:
        rivals = f"{parts['all'].place} and {parts['train'].place}"
        raise CifarlabError(f"{rivals} could each be the training data. Give the path of one.")
    return parts


def _together(first: Part, second: Part) -> Part:
    """Each folder may have a table of its own."""
    are_apart = Path(first.place).parent != Path(second.place).parent and first.root and second.root
    if (
        not are_apart
        or first.labels is None
        or second.labels is None
        or set(first.images) & set(second.images)
    ):
        raise CifarlabError(f"{first.place} and {second.place} both describe the data. Give the path of one.")
    first.images, first.ids = first.images + second.images, first.ids + second.ids
    first.labels = np.concatenate([first.labels, second.labels])
    shared = first.columns.keys() & second.columns.keys()
    first.columns = {name: np.concatenate([first.columns[name], second.columns[name]]) for name in shared}
    return first


def _with_folders(parts: Parts, files: Files, options: LoadOptions) -> Parts:
    """A split that no table speaks of is read from its folders. Test images with no class are for prediction."""
    listing, main = files.listing, parts.get("train") or parts.get("all")
    if all(part.labels is None for part in parts.values()):
        return read_folders(listing, options, labelled=True)
    unlisted = _unlisted(parts, listing)
    sides = " and ".join(f"{split} from {Path(part.place).name}" for split, part in parts.items())
    known = set() if main is None or main.labels is None or not unlisted else set(map(str, main.labels))
    for split in ("val", "test") if main else ("train", "val", "test"):
        paths = [path for path in unlisted if (split_of(path) or "train") == split]
        sorted_in = [] if options.format_1 else [path for path in paths if path in files.classes]
        labels = [files.classes[path] for path in sorted_in]
        if split in parts or not paths:
            continue
        if labels and (not main or known.intersection(labels)):
            parts[split] = Part(f"{listing.folder}: {split}", sorted_in, labels, sorted_in, listing.root)
            parts[split].read_as = {"labels": f"labels from the folders' names, and for {sides}"}
        elif split == "test":
            parts[split] = Part(listing.root + paths[0].rpartition("/")[0], paths, None, paths, listing.root)
            parts[split].ids_are_stems = first_of(parts).ids_are_stems
    return note_unlisted(parts, listing)


def _unlisted(parts: Parts, listing: Listing) -> list[str]:
    used = {path for part in parts.values() for path in part.images}
    return [path for paths in listing.images.values() for path in paths if path not in used]


def note_unlisted(parts: Parts, listing: Listing) -> Parts:
    """Images that no table lists are skipped: named if they lie among the others, or else by their folder."""
    unlisted = set(_unlisted(parts, listing))
    skipped: dict[str, str] = {}
    for folder, paths in listing.images.items() if unlisted else ():
        own = [path for path in paths if path in unlisted]
        skipped |= dict.fromkeys([folder] if folder and own == paths else own, "not in the labels")
    for part in parts.values():
        part.skipped = skipped
    return parts
