"""Opens a table's file, and finds among a folder's tables those that describe its images."""

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from cifarlab.data.ingest.class_folders import BY_FOLDER, read_folders
from cifarlab.data.ingest.folders import Listing, file_key
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import FROM_FOLDERS, Part, Parts, first_of, split_named
from cifarlab.data.ingest.tables.join import (
    Files,
    Finder,
    note_unlisted,
    split_of,
    unlisted_images,
)
from cifarlab.data.ingest.tables.label_table import LabelTable
from cifarlab.data.ingest.tables.labels import is_fact
from cifarlab.data.ingest.tables.opening import CSV_ENDINGS, TABLE_ENDINGS, read_table
from cifarlab.data.ingest.tables.side_tables import follow_splits, is_unrelated, lend_columns
from cifarlab.data.ingest.tables.table import LABEL_NAMES, Table, agree, named
from cifarlab.data.ingest.tables.text import NotATable
from cifarlab.errors import CifarlabError

MODEL_OUTPUT = re.compile("submission|prediction", re.IGNORECASE)
ABOUT_LABELS = re.compile("label|annotation|metadata|truth|split", re.IGNORECASE)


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
            reading = LabelTable(table, find, options)
            if reading.image_column and not is_unrelated(reading):
                readings.append(reading)
        except CifarlabError as error:
            has_labels = not isinstance(error, NotATable) and _states_labels(name, table, options)
            if has_labels or (not listing.images and split_named(name) and name.endswith(CSV_ENDINGS)):
                raise
            faults[name] = error
    parts, side_tables = _parts_of(readings, options, faults)
    if not listing.images:
        return parts
    if faults and not files.classes and all(part.labels is None for part in parts.values()):
        raise faults[max(faults, key=_is_evident)]
    parts = _with_folders(parts, files, options)
    first_of(parts).skipped |= {
        name: _reason(faults[name], listing.folder / name) for name in faults if ABOUT_LABELS.search(name)
    }
    for reading in side_tables:
        lend_columns(reading, parts)
    has_own_splits = any(
        reading.split_columns or reading.find.split in ("val", "test")
        for reading in readings
        if any(part.place == reading.table.place and part.labels is not None for part in parts.values())
    )
    return parts if has_own_splits or options.format_1 else follow_splits(side_tables, parts, options)


def _reason(fault: CifarlabError, path: Path) -> str:
    return "not used: " + str(fault).replace(str(path), "it").rstrip(".")


def _is_evident(name: str) -> bool:
    return bool(ABOUT_LABELS.search(Path(name).name) or split_named(Path(name).name))


def _states_labels(name: str, table: Table | None, options: LoadOptions) -> bool:
    has_column = table and table.named(*LABEL_NAMES, options.label_column)
    return bool(has_column or re.search("label|truth", Path(name).name, re.IGNORECASE))


def _candidates(listing: Listing, options: LoadOptions) -> list[str]:
    endings = CSV_ENDINGS if options.format_1 else TABLE_ENDINGS + (".parquet",) * bool(listing.images)
    names = [name for name in listing.others if name.lower().endswith(endings)]
    stems = {name.partition(".")[0] for name in names if name.lower().endswith(CSV_ENDINGS)}

    def is_wanted(name: str) -> bool:
        if MODEL_OUTPUT.search(Path(name).name):
            return False
        if name.lower().endswith(CSV_ENDINGS):
            return True
        # Text files are mostly notes, or captions and boxes named after one image.
        is_note = ".txt" in name.lower() and (not _is_evident(name) or file_key(name[:-4]) in listing.by_key)
        return not is_note and name.partition(".")[0] not in stems

    return list(filter(is_wanted, names))


def _parts_of(
    readings: list[LabelTable], options: LoadOptions, faults: dict[str, CifarlabError]
) -> tuple[Parts, list[LabelTable]]:
    """The parts that the tables give, and the tables that only say more about other parts' images."""

    def rank(reading: LabelTable) -> tuple[bool, ...]:
        """Training comes first, and so does a table whose names show that it has labels."""
        stated = _states_labels(reading.table.place, reading.table, options)
        only_facts = not stated and all(map(is_fact, reading.candidates))
        return reading.find.split in ("val", "test"), not stated, only_facts, not reading.find.split

    parts: Parts = {}
    taken: dict[str, tuple[bool, ...]] = {}  # The columns that have given labels, with their tables' ranks.
    side_tables = []
    for reading in sorted(readings, key=rank):
        main = parts.get("train") or parts.get("all")
        is_aside = bool(reading.found) and rank(reading)[1]
        if (
            is_aside
            and taken
            and rank(reading) not in taken.values()
            and _adds_nothing(reading, parts, taken)
        ):
            side_tables.append(reading)
            continue
        try:
            ruled_out = main.columns if main and is_aside else ()
            sources, cells = reading.labels(is_meant=False, ruled_out=ruled_out)
        except CifarlabError as error:
            if not is_aside or options.label_column in (None, BY_FOLDER):
                raise
            # It lacks the column asked for, which another table may have.
            faults[Path(reading.table.place).name] = error
            continue
        taken |= dict.fromkeys(sources, rank(reading))
        is_to_predict = taken and cells is None and reading.states_splits and not _is_known(reading, parts)
        if sources or not reading.found or is_to_predict:
            for split, part in reading.parts(sources, cells).items():
                parts[split] = _together(parts[split], part) if split in parts else part
        else:
            side_tables.append(reading)
    if "all" in parts and "train" in parts:
        rivals = f"{parts['all'].place} and {parts['train'].place}"
        raise CifarlabError(f"{rivals} could each be the training data. Give the path of one.")
    return parts, side_tables


def _adds_nothing(reading: LabelTable, parts: Parts, label_columns: Iterable[str]) -> bool:
    """Whether a table brings neither labels like those of the others nor a split of new images."""
    has_split = reading.states_splits or reading.find.split not in (None, "train", *parts)
    return not reading.table.named(*label_columns) and (not has_split or _is_known(reading, parts))


def _is_known(reading: LabelTable, parts: Parts) -> bool:
    named_files = set(chain(*reading.found))
    return any(part.root and not named_files.isdisjoint(part.images) for part in parts.values())


def _together(first: Part, second: Part) -> Part:
    """Each folder may have a table of its own."""
    are_apart = Path(first.place).parent != Path(second.place).parent and first.root and second.root
    are_labelled = first.labels is not None and second.labels is not None
    if not (are_apart and are_labelled and set(first.images).isdisjoint(second.images)):
        raise CifarlabError(f"{first.place} and {second.place} both describe the data. Give the path of one.")
    first.extend(second)
    return first


def _with_folders(parts: Parts, files: Files, options: LoadOptions) -> Parts:
    """A split that no table speaks of is read from its folders. Test images with no class are for prediction."""
    listing, main = files.listing, parts.get("train") or parts.get("all")
    if all(part.labels is None for part in parts.values()):
        return read_folders(listing, options, labelled=True)
    unlisted = unlisted_images(parts, listing)
    sides = " and ".join(f"{split} from {Path(part.place).name}" for split, part in parts.items())
    known = set() if main is None or main.labels is None or not unlisted else set(map(str, main.labels))
    label_of = _labels_of_folders(main, files.classes) if main and known else {}
    for split in ("val", "test") if main else ("train", "val", "test"):
        paths = [path for path in unlisted if (split_of(path) or "train") == split]
        sorted_in = [] if options.format_1 else [path for path in paths if path in files.classes]
        labels = [label_of.get(files.classes[path], files.classes[path]) for path in sorted_in]
        if split in parts or not paths:
            continue
        if labels and (not main or known.intersection(map(str, labels))):
            parts[split] = Part(f"{listing.folder}: {split}", sorted_in, labels, sorted_in, listing.root)
            parts[split].read_as = {"labels": f"{FROM_FOLDERS}, and for {sides}"}
            parts[split].is_ordered = False
        elif split == "test":
            parts[split] = Part(listing.root + paths[0].rpartition("/")[0], paths, None, paths, listing.root)
            parts[split].ids_are_stems = first_of(parts).ids_are_stems
    return note_unlisted(parts, listing)


def _labels_of_folders(part: Part, classes: dict[str, str]) -> dict[str, Any]:
    """What a table calls each class folder, if it sorts the images as they do."""
    folders = [classes.get(path, "") for path in part.images]
    return dict(zip(folders, part.labels, strict=True)) if agree(folders, part.labels) else {}
