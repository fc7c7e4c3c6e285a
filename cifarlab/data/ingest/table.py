"""CSV files as people save them: any common separator, title and blank rows, headers in any case."""

import csv
import gzip
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from cifarlab.data.ingest.archive import check_expansion
from cifarlab.data.messages import listed, naming_damage
from cifarlab.errors import CifarlabError, did_you_mean

SEPARATORS = "\t;|,"
LABEL_NAMES = ("label", "labels", "finelabel", "class", "classname", "category", "target", "classid", "y")
ID_NAMES = (
    *("filename", "filepath", "file", "imagepath", "path", "imagename", "image", "img", "imageid"),
    *("id", "name"),
)


class Row(NamedTuple):
    line: int
    cells: list[str]


def plain_name(header: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", header).casefold())


@contextmanager
def opened(path: Path) -> Iterator[IO[str]]:
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "rt", encoding="utf-8-sig", newline="") as file, naming_damage(path, "CSV file"):
        try:
            yield file
        except UnicodeError:
            raise CifarlabError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from None


def check_packed_size(path: Path) -> None:
    with opened(path) as file:
        size = 0
        while path.suffix == ".gz" and (text := file.read(2**22)):
            check_expansion(path, size := size + len(text))


def separator_of(path: Path) -> str:
    """The one that cuts the most lines into the same number of cells."""
    with opened(path) as file:
        lines = list(islice(file, 50))
        rows = ((mark, cells) for mark in SEPARATORS for cells in csv.reader(lines, delimiter=mark))
        widths = Counter((mark, len(cells)) for mark, cells in rows if len(cells) > 1)
    return next((mark for (mark, _), _ in widths.most_common(1)), SEPARATORS[0])


def read_rows(path: Path, most: int | None = None) -> list[Row]:
    """The rows that hold something, with their cells trimmed."""
    separator = separator_of(path)
    with opened(path) as file:
        return list(islice((row for row in parse(file, separator) if any(row.cells)), most))


def parse(lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)


def named_column(headers: Sequence[str], names: Sequence[str]) -> int | None:
    plain = [plain_name(header) for header in headers]
    return next((plain.index(name) for name in names if name in plain), None)


def choose_label_column(headers: Sequence[str], wanted: str | None, path: Path) -> int | None:
    """Among columns that are neither ids nor images: the one asked for, the one named so, or the only one."""
    column = named_column(headers, LABEL_NAMES if wanted is None else [plain_name(wanted)])
    if column is not None and list(map(plain_name, headers)).count(plain_name(headers[column])) > 1:
        raise CifarlabError(f"{path} has two columns named {headers[column]!r}. Rename or remove one.")
    if column is not None or not headers:
        return column
    if wanted is not None:
        raise CifarlabError(
            f"{path} has no column {wanted!r}.{did_you_mean(wanted, headers)} Set label_column to one of "
            f"{listed(headers, 12)}."
        )
    if len(headers) > 1:
        raise CifarlabError(
            f"{path}: any of the columns {listed(headers, 12)} could hold the labels. "
            "Name one 'label', or set label_column (--label-column)."
        )
    return 0
