"""The one form that a table takes in memory, whether it was text, parquet or a DataFrame."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError, did_you_mean

LABEL_NAMES = ("label", "labels", "finelabel", "class", "classname", "category", "target", "classid", "y")
ID_NAMES = (
    *("filename", "filepath", "file", "imagepath", "path", "imagename", "image", "img", "imageid"),
    *("id", "name"),
)
ROW_NUMBER = re.compile(r"|unnamed\d+|index|level\d|row(number)?")


@dataclass
class Table:
    place: str
    columns: dict[str, Sequence[Any]]  # An empty cell is '' or None.
    # The columns that hold the images themselves, as a Part does.
    images: dict[str, Any] = field(default_factory=dict)
    lines: Sequence[int] = ()  # Each row's line, in a text file.
    layout: str | None = None
    # For the columns that number their classes.
    class_names: dict[str, list[str]] = field(default_factory=dict)
    encoding: str = ""

    def at(self, row: int) -> str:
        return f"line {self.lines[row]}" if self.lines else f"row {row}"

    def named(self, *names: Any) -> list[str]:
        """The columns with any of these names, in the order of the names."""
        return named(self.columns, *names)


def plain_name(header: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", header).casefold())


def named(headers: Iterable[str], *names: Any) -> list[str]:
    """Case, spaces and punctuation make no difference. A name that is not text matches nothing."""
    plain = {header: plain_name(header) for header in headers}
    wanted = dict.fromkeys(plain_name(name) for name in names if isinstance(name, str))
    return [header for name in wanted for header in plain if plain[header] == name]


def titles(headers: Iterable[Any]) -> list[str]:
    """A name of its own for each column. A repeated one gains a prime, and a blank one is named as by pandas."""
    names: dict[str, None] = {}
    for at, header in enumerate(headers):
        name = str(header) or f"Unnamed: {at}"
        while name in names:
            name += "'"
        names[name] = None
    return list(names)


def asked_column(headers: Sequence[str], wanted: str, keyword: str, place: str) -> str:
    if not (found := [wanted] if wanted in headers else named(headers, wanted)):
        raise CifarlabError(
            f"{place} has no column {wanted!r}.{did_you_mean(wanted, headers)} Set {keyword} to one of "
            f"{listed(headers, 12)}."
        )
    return found[0]


def image_column_among(headers: list[str], options: LoadOptions, place: str) -> str:
    """Of the columns that hold images: the one asked for, the only one, or the only one named so."""
    if options.image_column is not None:
        return asked_column(headers, options.image_column, "image_column", place)
    likely = named(headers, *ID_NAMES) or headers
    if len(likely) > 1:
        raise undecided(place, likely, "images", "image_column")
    return likely[0]


def undecided(place: str, rivals: Iterable[str], what: str, keyword: str) -> CifarlabError:
    return CifarlabError(
        f"{place}: any of the columns {listed(rivals, 12)} could hold the {what}. "
        f"Set {keyword} (--{keyword.replace('_', '-')}) to the right one."
    )


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell)


def distinct(*columns: Sequence[Any]) -> int:
    """How many different rows these columns have."""
    return len(set(zip(*(map(str, column) for column in columns), strict=True)))


def agree(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two columns sort the rows alike, as the names and the numbers of the same classes do."""
    return distinct(first) == distinct(second) == distinct(first, second)
