"""Text files as people save them: Excel's encodings, any common separator, title rows and blank rows."""

import csv
import gzip
import io
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from cifarlab.data.ingest.archive import check_expansion
from cifarlab.data.ingest.folders import is_image
from cifarlab.data.ingest.tables.table import ID_NAMES, Table, named, titles
from cifarlab.data.messages import listed, naming_damage
from cifarlab.errors import CifarlabError

# Only those that Excel writes: left to guess freely, the library turns "crème" into "crčme".
ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}
# Other alphabets fit Windows-1252 too, as runs of accented letters or as words of nothing else.
GARBLED = re.compile(r"[À-ÿ]{3}|^(?=.*[À-ÿ])[^ -~]{2,}$")
SEPARATORS = "\t;|,"
CONTENT = re.compile(r"\w")  # Blank rows have none, and neither have rules drawn with dashes.
TOTAL = re.compile(r"(grand )?total\b", re.IGNORECASE)
SAMPLED_ROWS = 200


class NotATable(CifarlabError):
    """Nothing shows that the file speaks of the images, so a folder's load may go on without it."""


class Row(NamedTuple):
    line: int
    cells: list[str]


class Text:
    """The lines of a file, which may be gzipped, and the rows that they make."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, content = path, _content(path)
        codec = encoding or _encoding_of(content)
        try:
            self.lines = io.TextIOWrapper(io.BytesIO(content), codec, newline="").readlines() or [""]
        except (UnicodeError, LookupError):
            raise NotATable(
                f"{path} is not {encoding or ', '.join(ENCODINGS.values())} text. Save it again as 'CSV UTF-8', "
                "or set encoding (--encoding) to its own, such as 'cp1251'."
            ) from None
        self.encoding = ENCODINGS.get(codec, codec)
        self.lines[0] = self.lines[0].removeprefix("\ufeff")

    @cached_property
    def separator(self) -> str:
        """The one that Excel's first line states, or that cuts the most lines into the same number of cells."""
        if stated := re.fullmatch(r'"?sep=(.)"?\s*', self.lines[0], re.IGNORECASE):
            return stated[1]
        widths: Counter[tuple[str, int]] = Counter()
        for mark in SEPARATORS + " " * (".txt" in self.path.suffixes):
            for row in self.parse(self.lines[:50], mark):
                # Spaces also stand between words, so they must cut twice as many lines to count.
                widths[mark, len(row.cells)] += (len(row.cells) > 1) * (1 if mark == " " else 2)
        return next((mark for (mark, _), _ in widths.most_common(1)), SEPARATORS[0])

    def parse(self, lines: Iterable[str], separator: str = "") -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=separator or self.separator, skipinitialspace=True)
        with naming_damage(self.path, "CSV file"):
            for cells in reader:
                yield Row(reader.line_num, list(map(str.strip, cells)))

    def rows(self, most: int | None = None) -> list[Row]:
        """Those that hold something, with their cells trimmed."""
        rows = (row for row in self.parse(self.lines) if CONTENT.search("".join(row.cells)))
        return list(islice(rows, most))

    def table(self, gives_image: Callable[[str], Any]) -> Table | None:
        """None if no column gives images. It is those cells that tell the data from the titles above it."""
        if not (start := _find_start(self.rows(SAMPLED_ROWS), gives_image)):
            return None
        header, column, first = start
        rows = [row for row in self.rows()[first:] if row.cells != header]
        while (
            rows and TOTAL.match(rows[-1].cells[0]) and not gives_image("".join(rows[-1].cells[column:][:1]))
        ):
            rows.pop()
        if header and (long := next((row for row in rows if any(row.cells[len(header) :])), None)):
            raise CifarlabError(
                f"{self.path}, line {long.line}: {listed(long.cells)} has more cells than the header. "
                "Put quotes around text that holds the separator."
            )
        columns = list(zip_longest(*(row.cells for row in rows), fillvalue=""))
        names = titles(header) or [f"column {at + 1}" for at in range(len(columns))]
        return self.table_of(dict(zip(names, columns, strict=False)), [row.line for row in rows])

    def records(self) -> Table:
        """JSON lines: an object for each row."""
        with naming_damage(self.path, "file of JSON lines"):
            rows = {number: json.loads(line) for number, line in enumerate(self.lines, 1) if line.strip()}
            names = dict.fromkeys(name for row in rows.values() for name in row)
            return self.table_of(
                {name: [row.get(name) for row in rows.values()] for name in names}, list(rows)
            )

    def table_of(self, columns: dict[str, Any], lines: list[int]) -> Table:
        return Table(str(self.path), columns, lines=lines, encoding=self.encoding)


def _encoding_of(content: bytes) -> str:
    """The first of ENCODINGS that fits. The library's own ranking is for prose, and garbles some UTF-8 tables."""
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=list(ENCODINGS), threshold=math.inf)
    return min((match.encoding for match in matches), key=list(ENCODINGS).index, default="")


def refuse_garbled(table: Table, labels: Iterable[str]) -> None:
    """For a table whose encoding was not stated."""
    if table.encoding == ENCODINGS["cp1252"] and (odd := next(filter(GARBLED.search, labels), None)):
        raise CifarlabError(
            f"{table.place} is not UTF-8, and in Windows-1252 it has the label {odd!r}. Set encoding (--encoding) to "
            "its own: cp1251 (Cyrillic), cp1253 (Greek), cp932 (Japanese), cp936 (Chinese), or cp1252 if that is right."
        )


def _content(path: Path) -> bytes:
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with gzip.open(path) as file, naming_damage(path, "gzip file"):
        content = io.BytesIO()
        while content.write(file.read(2**22)):
            check_expansion(path, content.tell())
        return content.getvalue()


def _find_start(rows: list[Row], gives_image: Callable[[str], Any]) -> tuple[list[str], int, int] | None:
    """The header, which is empty if there is none; the column of images; and the position of the first row of data."""
    cells = {(at, cell) for row in rows for at, cell in enumerate(row.cells) if cell}
    hits = Counter(at for at, cell in cells if gives_image(cell))
    for position, (row, below) in enumerate(zip(rows, rows[1:], strict=False)):
        is_title = sum(map(bool, row.cells)) == 1 < len(below.cells)
        ids = [name for name in named(row.cells, *ID_NAMES) if hits[row.cells.index(name)]]
        if ids and not is_title and not gives_image(ids[0]):
            return row.cells, row.cells.index(ids[0]), position + 1
    column = max(sorted(hits), key=hits.__getitem__, default=0)
    if not hits or hits[column] < len(rows) / 4:
        return None
    own = (row.cells[column] if column < len(row.cells) else "" for row in rows)
    first = next(at for at, cell in enumerate(own) if gives_image(cell) or is_image(cell) or cell.isdigit())
    above = rows[first - 1].cells if first else []
    # pandas leaves the heading of its index blank.
    is_header = sum(map(bool, above)) > 1 or (len(above) == 2 and column == 0 and not above[0])
    return above if is_header else [], column, first
