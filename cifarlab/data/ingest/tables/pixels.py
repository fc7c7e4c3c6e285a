"""Tables that hold pixels: one in each column, as Kaggle's MNIST does, or all in one cell, as FER2013 does."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from cifarlab.data.ingest.arrays import UNORDERED
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.tables.table import ID_NAMES, ROW_NUMBER, Table, named, plain_name, titles
from cifarlab.data.ingest.tables.text import CONTENT, Row, Text
from cifarlab.data.labels import NUMBER, natural_order
from cifarlab.data.storage import CHUNK_VALUES, allocate
from cifarlab.errors import CifarlabError

FEWEST_PIXELS = 16
PIXELS = "pixels"  # The name of all the columns of pixels together.
ENDS = ("first", "last")
PIXEL_CELL = re.compile(rf"\[?\s*(\d[\d.]*[\s,]+){{{FEWEST_PIXELS - 1}}}\d")
Sampler = Callable[[str], Sequence[str]]  # Gives cells from all through a column.


def pixel_columns(names: list[str], sample: Sampler, options: LoadOptions, place: str) -> tuple[list, dict]:
    """The columns of pixels, which are those with a number in their names, and the others by their titles."""
    apart = named(names, *ID_NAMES, options.label_column, options.split_column, options.groups)
    rest = [name for name in names if not ROW_NUMBER.fullmatch(plain_name(name))]
    pixels = [name for name in rest if re.search(r"\d", name) and name not in apart]
    if (count := len(pixels)) < FEWEST_PIXELS:
        return [], {name: name for name in names}
    others = {name: name for name in sorted(set(names) - set(pixels), key=names.index)}
    is_square = count in (math.isqrt(count) ** 2, 3 * math.isqrt(count // 3) ** 2)
    is_shaped = options.image_shape and count % math.prod(options.image_shape[:2]) == 0
    if not is_square and not is_shaped and count + len(named(rest, *ID_NAMES)) == len(rest):
        # Without names, a column more than makes a square is the label.
        end = _label_end({"first": sample(pixels[0]), "last": sample(pixels[-1])}, options, place)
        others[end] = pixels.pop(0 if end == "first" else -1)
    # Columns sorted as text, with pixel10 before pixel2, would scramble the image.
    if len({re.sub(r"\d+", "", name, count=1) for name in pixels}) == 1:
        pixels.sort(key=natural_order)
    return pixels, others


def layout_of(column: str) -> str | None:
    return UNORDERED if plain_name(column).startswith(("pix", "px")) else None


def _label_end(ends: dict[str, Sequence[str]], options: LoadOptions, place: str) -> str:
    if options.label_column in ENDS:
        return str(options.label_column)
    counts = {end: Counter(cells) for end, cells in ends.items()}
    for end, other in (ENDS, ENDS[::-1]):
        # Classes are several, and each has several images.
        is_ruled_out = len(counts[other]) == 1 or 1 in counts[other].values()
        is_numbered = _are_classes(counts[end]) and not _are_classes(counts[other]) and not options.regression
        if (is_numbered and is_ruled_out) or not any(map(NUMBER.fullmatch, counts[end])):
            return end
    if options.format_1:  # The run's fingerprint tells whether this is right.
        return min(
            ENDS, key=lambda end: (not _are_classes(counts[end]), len(counts[end]) < 2, len(counts[end]))
        )
    raise CifarlabError(
        f"{place} does not name its label column, which could be the first or the last. "
        "Add a header with 'label', or set label_column (--label-column) to first or last."
    )


def _are_classes(cells: Counter[str]) -> bool:
    """Whether they count up from 0 or 1 with no gap."""
    numbers = sorted(float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell))
    return len(numbers) > 1 and any(numbers == list(range(n, n + len(numbers))) for n in (0, 1))


def read_pixel_table(text: Text, options: LoadOptions) -> Table | None:
    """None if the file holds no pixels."""
    top = text.rows(20)
    if any(PIXEL_CELL.match(cell) for row in top for cell in row.cells):
        return (table := text.table(PIXEL_CELL.match)) and with_pixel_cells(table)
    top = [row for row in top if sum(map(bool, row.cells)) >= FEWEST_PIXELS]
    if not any(len(_first_numbers(row)) == FEWEST_PIXELS for row in top):
        return None
    numbers = _first_numbers(top[0])
    # pandas names columns 0, 1, 2 and on when nobody else has.
    counts_up = any(numbers == [str(n + first) for n in range(FEWEST_PIXELS)] for first in (0, 1))
    header = top.pop(0) if len(top) > 1 and (counts_up or len(numbers) < FEWEST_PIXELS) else Row(0, [])
    width = max(at + 1 for row in (header, top[0]) for at, cell in enumerate(row.cells) if cell)
    names = titles([*header.cells, *[""] * width][:width] if header.line else range(width))
    repeated = text.lines[header.line - 1].strip() if header.line else None
    numbered = islice(enumerate(text.lines, 1), top[0].line - 1, None)
    lines = [n for n, line in numbered if CONTENT.search(line) and line.strip() != repeated]
    position = {name: at for at, name in enumerate(names)}

    def sample(name: str) -> list[str]:
        rows = (text.lines[number - 1].split(text.separator) for number in lines[:: len(lines) // 2000 + 1])
        return [cell.strip(' "\r\n') for row in rows for cell in row[position[name] :][:1]]

    pixels, others = pixel_columns(names, sample, options, str(text.path))
    if not pixels:
        return None
    images, step = allocate((len(lines), len(pixels)), np.float32), max(1, CHUNK_VALUES // 4 // width)
    columns: dict[str, list[str]] = {title: [] for title in others}
    last_text = max((position[name] for name in others.values()), default=0)
    for start in range(0, len(lines), step):
        batch = {number: text.lines[number - 1] for number in lines[start : start + step]}
        images[start : start + step], rows = _parse(
            text, batch, width, [position[n] for n in pixels], last_text
        )
        for title, name in others.items():
            columns[title] += [row[position[name]].strip() for row in rows]
    table = text.table_of(columns, lines)
    table.images, table.layout = {PIXELS: images}, layout_of(pixels[0])
    return table


def _first_numbers(row: Row) -> list[str]:
    return list(islice(filter(NUMBER.fullmatch, row.cells), FEWEST_PIXELS))


def _parse(
    text: Text, lines: dict[int, str], width: int, pixels: list[int], last_text: int
) -> tuple[Any, list]:
    """The pixels of these lines, and their cells up to `last_text`. Tidy lines are parsed all at once."""
    separator = text.separator
    if all(line.count(separator) == width - 1 and '"' not in line for line in lines.values()):
        with suppress(ValueError):
            values = np.loadtxt(lines.values(), np.float32, None, separator, usecols=pixels, ndmin=2)
            if np.isfinite(values).all():
                return values, [line.split(separator, last_text + 1) for line in lines.values()]
    rows = [next(text.parse([line])).cells + [""] * width for line in lines.values()]
    for number, cells in zip(lines, rows, strict=True):
        if any(cells[width:]):
            raise CifarlabError(f"{text.path}, line {number} has too many cells. Mend or remove the row.")
        if wrong := [at for at in pixels if not NUMBER.fullmatch(cells[at])]:
            place = f"{text.path}, line {number}, column {wrong[0] + 1}"
            shown = repr(cells[wrong[0]]) if cells[wrong[0]] else "an empty cell"
            raise CifarlabError(f"{place}: {shown} is not a pixel value. Mend or remove the row.")
    return [[float(cells[at].replace(",", ".")) for at in pixels] for cells in rows], rows


def with_pixel_cells(table: Table) -> Table:
    """Columns whose cells spell out a whole image become images."""
    for name, cells in list(table.columns.items()):
        if len(cells) and isinstance(cells[0], str) and PIXEL_CELL.match(cells[0]):
            images = allocate((len(cells), len(_numbers_in(cells[0]))), np.float32)
            for row, cell in enumerate(table.columns.pop(name)):
                if len(values := _numbers_in(str(cell))) != images.shape[1]:
                    raise CifarlabError(
                        f"{table.place}, {table.at(row)}: {name!r} does not hold {images.shape[1]:,} numbers, "
                        "as the first row does. Mend or remove the row."
                    )
                images[row] = values
            table.images[name], table.layout = images, UNORDERED
    return table


def _numbers_in(cell: str) -> np.ndarray:
    with suppress(ValueError):
        return np.loadtxt([" ".join(cell.strip("[]").replace(",", " ").split()) or "?"], np.float32, ndmin=1)
    return np.empty(0)
