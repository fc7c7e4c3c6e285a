"""Which column of a table holds the labels, when the folders' names may be the labels too."""

import re
from collections.abc import Sequence
from typing import Any

from cifarlab.data.ingest.class_folders import BY_FOLDER
from cifarlab.data.ingest.part import words_of
from cifarlab.data.ingest.tables.table import (
    LABEL_NAMES,
    Table,
    agree,
    distinct,
    named,
    plain_name,
    undecided,
)
from cifarlab.data.labels import NUMBER
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError

SURE_NAMES = LABEL_NAMES[:3]
# Facts about a file, or about where it came from. Beside class folders they are not taken for rival labels.
FACTS = re.compile(
    r"(file|image|img)?(width|height|size|byte|channel|format|resolution|url|source|folder|batch|group|session"
    r"|date|time|year|author|photographer|annotator|licen[cs]e|credit|copyright|remark|note|comment|caption"
    r"|camera|device|weather|lighting|location|site|hospital|patient|subject|age|sex|gender)(s|d|id|name|stamp|time)?"
)
REMARKS = re.compile(r"(remark|note|comment)s?")
MOST_CLASSES_SHARE = 0.5


def is_one_hot(table: Table, names: list[str]) -> bool:
    marks = {"0", "1", "0.0", "1.0", "False", "True"}
    return len(names) > 1 and all(marks.issuperset(map(str, table.columns[name])) for name in names)


def marked_classes(table: Table, names: list[str], row: int) -> list[str]:
    return [name for name in names if str(table.columns[name][row])[0] in "1T"]


def from_one_hot(table: Table, names: list[str]) -> list[str]:
    marked = [marked_classes(table, names, row) for row in range(len(table.columns[names[0]]))]
    for row, classes in enumerate(marked):
        if len(classes) != 1:
            raise CifarlabError(
                f"{table.place}, {table.at(row)} is multi-hot ({len(classes)} marked). "
                "Mark one class, or set label_column to one column."
            )
    return [classes[0] for classes in marked]


def is_fact(name: str) -> bool:
    """By whole words: a 'parasite' is no site."""
    return any(map(FACTS.fullmatch, words_of(name)))


def stated_column(table: Table, names: list[str], format_1: bool) -> str | None:
    """The column whose name says that it holds the labels, or for which the file names classes."""
    is_coordinate = table.named("x") and not format_1
    stated = named(names, *(name for name in LABEL_NAMES if name != "y" or not is_coordinate))
    stated = stated or [name for name in names if name in table.class_names]
    if not stated:
        return None
    if len(named(stated, stated[0])) > 1:
        raise CifarlabError(f"{table.place} has two columns named {stated[0]!r}. Rename or remove one.")
    is_sure = format_1 or plain_name(stated[0]) in SURE_NAMES
    if not is_sure and not all(agree(table.columns[stated[0]], table.columns[name]) for name in stated[1:]):
        raise undecided(table.place, stated, "labels", "label_column")
    return stated[0]


def only_column(table: Table, names: list[str], classes: set[str]) -> str:
    """The one column left, or the one whose words are all names of class folders."""
    words = {name for name in classes if not NUMBER.fullmatch(name)}
    likely = [name for name in names if words.issuperset(map(str, table.columns[name]))] or names
    likely = [name for name in likely if not REMARKS.fullmatch(plain_name(name))] or likely
    if len(likely) > 1:
        raise undecided(table.place, likely, "labels", "label_column")
    return likely[0]


def check_folders_win(table: Table, names: list[str], folders: Sequence[str]) -> None:
    """Refuses if a column could be the classes just as well, and none bears the folders out."""
    columns = {name: table.columns[name] for name in names if not is_fact(name)}
    if not any(agree(cells, folders) for cells in columns.values()):
        most = MOST_CLASSES_SHARE * len(folders)
        if rivals := [name for name, cells in columns.items() if 1 < distinct(cells) <= most]:
            raise _two_readings(
                table, rivals, f"the folders {listed(dict.fromkeys(folders))} do not follow it"
            )


def check_column_wins(table: Table, name: str, folders: Sequence[str]) -> None:
    """Refuses if the folders are named after this column's classes, but sort some images otherwise."""
    pairs = list(zip(map(_spelling, table.columns[name]), map(_spelling, folders), strict=True))
    labels = {label for label, _ in pairs}
    if len(labels & {folder for _, folder in pairs}) > 1:
        for row, (label, folder) in enumerate(pairs):
            if label != folder and folder in labels:
                cell = table.columns[name][row]
                raise _two_readings(
                    table, [name], f"{table.at(row)} has {cell!r} for a file in {folders[row]!r}"
                )


def _spelling(label: Any) -> str:
    return str(label).casefold().lstrip("0")


def _two_readings(table: Table, columns: list[str], why: str) -> CifarlabError:
    return CifarlabError(
        f"{table.place}: the labels could be in column {listed(columns, 12)} or in the folders' names, and {why}. "
        f"Set label_column (--label-column) to the column, or to {BY_FOLDER!r}."
    )
