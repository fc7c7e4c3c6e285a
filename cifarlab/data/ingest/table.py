"""CSV files as people save them: any common separator, title and blank rows, headers in any case.

A pixel table has one image in each row and one pixel in each column, as Kaggle's MNIST has.
"""

import csv
import gzip
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from cifarlab.data.ingest.archive import check_expansion
from cifarlab.data.ingest.arrays import UNORDERED
from cifarlab.data.ingest.part import Part
from cifarlab.data.labels import NUMBER, natural_order, typed_labels
from cifarlab.data.messages import listed, naming_damage
from cifarlab.data.storage import CHUNK_VALUES, allocate
from cifarlab.errors import CifarlabError, did_you_mean, say

SEPARATORS = "\t;|,"
LABEL_NAMES = ("label", "labels", "finelabel", "class", "classname", "category", "target", "classid", "y")
ID_NAMES = (
    *("filename", "filepath", "file", "imagepath", "path", "imagename", "image", "img", "imageid"),
    *("id", "name"),
)
FEWEST_PIXELS = 16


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


def _first_numbers(row: Row) -> list[str]:
    return list(islice(filter(NUMBER.fullmatch, row.cells), FEWEST_PIXELS))


def holds_pixels(path: Path) -> bool:
    return any(len(_first_numbers(row)) == FEWEST_PIXELS for row in read_rows(path, 20))


def read_pixel_table(path: Path, label_column: str | None) -> Part:
    sample = [row for row in read_rows(path, 100) if sum(map(bool, row.cells)) >= FEWEST_PIXELS]
    numbers = _first_numbers(sample[0])
    # pandas names columns 0, 1, 2 and on when nobody else has.
    counts_up = any(numbers == [str(n + first) for n in range(FEWEST_PIXELS)] for first in (0, 1))
    header = sample.pop(0).cells if len(sample) > 1 and (counts_up or len(numbers) < FEWEST_PIXELS) else []
    width = max(at + 1 for cells in (header, sample[0].cells) for at, cell in enumerate(cells) if cell)
    names = [*header, *[""] * width][:width] if header else list(map(str, range(width)))
    wanted = label_column if header or label_column in ("first", "last") else None
    identifier, label, pixels = _columns(names, [row.cells for row in sample], wanted, path)
    # Columns sorted as text, with pixel10 before pixel2, would scramble the image.
    if len({re.sub(r"\d+", "", names[at], count=1) for at in pixels}) == 1:
        pixels.sort(key=lambda at: natural_order(names[at]))
    with opened(path) as file:
        count = sum(1 for _ in file)
    images, separator = allocate((count, len(pixels)), np.float32), separator_of(path)
    lines: list[int] = []
    texts: dict[int, list[str]] = {at: [] for at in (identifier, label) if at is not None}
    with opened(path) as file:
        numbered = islice(enumerate(file, 1), sample[0].line - 1, None)
        filled = ((number, line) for number, line in numbered if line.strip(separator + ' "\t\r\n'))
        while batch := dict(islice(filled, max(1, CHUNK_VALUES // 4 // width))):
            values, rows = _parse_pixels(batch, separator, width, pixels, max(texts, default=0), path)
            images[len(lines) : len(lines) + len(batch)] = values
            lines += batch
            for at, cells in texts.items():
                cells += [row[at].strip() for row in rows]
    labels = typed_labels(texts[label], lines, str(path)) if label is not None and any(texts[label]) else None
    ids = None if identifier is None else texts[identifier]
    is_picture = plain_name(names[pixels[0]]).startswith(("pix", "px"))
    return Part(str(path), images[: len(lines)], labels, ids, layout=UNORDERED if is_picture else None)


def _columns(names: list[str], sample: list[list[str]], wanted: str | None, path: Path) -> tuple:
    """The column of ids and that of labels, or None for each, and a list of those of pixels."""
    identifier = named_column(names, ID_NAMES)
    unnamed = [at for at, name in enumerate(names) if plain_name(name) in ("", "unnamed0", "index")]
    rest = [at for at in range(len(names)) if at != identifier and at not in unnamed]
    words = [at for at in rest if not re.search(r"\d", names[at])]
    label = None
    if words or wanted not in (None, "first", "last"):
        options = words if wanted is None else rest
        label = options[choose_label_column([names[at] for at in options], wanted, path) or 0]
    elif len(rest) not in (math.isqrt(len(rest)) ** 2, 3 * math.isqrt(len(rest) // 3) ** 2):
        # Without names, a column more than makes a square is the label: the first or the last.
        ends = {"first": rest[:2], "last": rest[:-3:-1]}
        likely = [wanted] if wanted else [end for end in ends if _could_be_labels(sample, *ends[end])]
        if len(likely) != 1:
            raise CifarlabError(
                f"{path} does not name its label column, which could be the first or the last. "
                "Add a header with 'label', or set label_column (--label-column) to first or last."
            )
        say(f"{path}: the {likely[0]} column is read as the labels.")
        label = ends[likely[0]][0]
    return identifier, label, [at for at in rest if at != label and at not in words]


def _could_be_labels(sample: list[list[str]], column: int, neighbour: int) -> bool:
    """A corner pixel is either nearly always background, or follows the pixel beside it."""
    pairs = [(cells[column], cells[neighbour]) for cells in sample if len(cells) > max(column, neighbour)]
    if not all(NUMBER.fullmatch(cell) for pair in pairs for cell in pair):
        return not all(NUMBER.fullmatch(own) for own, _ in pairs)
    own, beside = np.char.replace(pairs, ",", ".").astype(float).T
    if (own == 0).mean() > 0.85 or own.std() == 0 or (own != own.round()).any():
        return False
    return bool(beside.std() == 0 or np.corrcoef(own, beside)[0, 1] < 0.7)


def _parse_pixels(
    lines: dict[int, str], separator: str, width: int, pixels: list[int], last_text: int, path: Path
) -> tuple[np.ndarray, list[list[str]]]:
    """The pixels of these lines, and their cells up to `last_text`. Tidy lines are parsed all at once."""
    if all(line.count(separator) == width - 1 and '"' not in line for line in lines.values()):
        with suppress(ValueError):
            values = np.loadtxt(lines.values(), np.float32, None, separator, usecols=pixels, ndmin=2)
            if np.isfinite(values).all():
                return values, [line.split(separator, last_text + 1) for line in lines.values()]
    rows = [next(parse([line], separator)).cells + [""] * width for line in lines.values()]
    for number, cells in zip(lines, rows, strict=True):
        if any(cells[width:]):
            raise CifarlabError(f"{path}, line {number} has too many cells. Mend or remove the row.")
        if wrong := [at for at in pixels if not NUMBER.fullmatch(cells[at])]:
            place = f"{path}, line {number}, column {wrong[0] + 1}"
            shown = repr(cells[wrong[0]]) if cells[wrong[0]] else "an empty cell"
            raise CifarlabError(f"{place}: {shown} is not a pixel value. Mend or remove the row.")
    return np.array([[float(cells[at].replace(",", ".")) for at in pixels] for cells in rows]), rows
