"""A CSV with one image in each row and one pixel in each column, as Kaggle's MNIST has."""

import math
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from cifarlab.data.ingest import table
from cifarlab.data.ingest.layouts import UNORDERED
from cifarlab.data.ingest.part import Part
from cifarlab.data.ingest.table import Row
from cifarlab.data.labels import NUMBER, natural_order, typed_labels
from cifarlab.data.storage import CHUNK_VALUES, allocate
from cifarlab.errors import CifarlabError, say

FEWEST_PIXELS = 16


def _is_pixel_row(row: Row) -> bool:
    return len(list(islice(filter(NUMBER.fullmatch, row.cells), FEWEST_PIXELS))) == FEWEST_PIXELS


def holds_pixels(path: Path) -> bool:
    return any(map(_is_pixel_row, table.read_rows(path, 20)))


def read_pixel_table(path: Path, label_column: str | None) -> Part:
    header, sample = _header_and_sample(path)
    width = max(at + 1 for cells in (header, sample[0].cells) for at, cell in enumerate(cells) if cell)
    if header:
        header = [*header, *[""] * width][:width]
        identifier, label, pixels = _named_columns(header, sample, label_column, path)
    else:
        identifier, (label, pixels) = None, _bare_columns(list(range(width)), sample, label_column, path)
    # Columns sorted as text, with pixel10 before pixel2, would scramble the image.
    if header and len({re.sub(r"\d+", "", header[at], count=1) for at in pixels}) == 1:
        pixels.sort(key=lambda at: natural_order(header[at]))
    with table.opened(path) as file:
        count = sum(1 for _ in file)
    images = allocate((count, len(pixels)), np.float32)
    lines: list[int] = []
    texts: dict[int, list[str]] = {at: [] for at in (identifier, label) if at is not None}
    separator = table.separator_of(path)
    with table.opened(path) as file:
        numbered = islice(enumerate(file, 1), sample[0].line - 1, None)
        filled = ((number, line) for number, line in numbered if line.strip(separator + ' "\t\r\n'))
        while batch := dict(islice(filled, max(1, CHUNK_VALUES // 4 // width))):
            values, rows = _parse(batch, separator, width, pixels, max(texts, default=0), path)
            images[len(lines) : len(lines) + len(batch)] = values
            lines += batch
            for at, cells in texts.items():
                cells += [row[at].strip() for row in rows]
    labels = typed_labels(texts[label], lines, str(path)) if label is not None and any(texts[label]) else None
    ids = None if identifier is None else texts[identifier]
    is_picture = bool(header) and table.plain_name(header[pixels[0]]).startswith(("pix", "px"))
    return Part(str(path), images[: len(lines)], labels, ids, layout=UNORDERED if is_picture else None)


def _header_and_sample(path: Path) -> tuple[list[str], list[Row]]:
    rows = [row for row in table.read_rows(path, 100) if sum(map(bool, row.cells)) >= FEWEST_PIXELS]
    numbers = [cell for cell in rows[0].cells if NUMBER.fullmatch(cell)]
    # pandas names columns 0, 1, 2 and on when nobody else has.
    counts_up = numbers[:FEWEST_PIXELS] in (
        [str(n + first) for n in range(FEWEST_PIXELS)] for first in (0, 1)
    )
    if len(rows) > 1 and (counts_up or not _is_pixel_row(rows[0])):
        return rows[0].cells, rows[1:]
    return [], rows


def _named_columns(
    names: list[str], sample: list[Row], wanted: str | None, path: Path
) -> tuple[int | None, int | None, list[int]]:
    unnamed = [at for at, name in enumerate(names) if table.plain_name(name) in ("", "unnamed0", "index")]
    identifier = table.named_column(names, table.ID_NAMES)
    rest = [at for at in range(len(names)) if at != identifier and at not in unnamed]
    words = [at for at in rest if not re.search(r"\d", names[at])]
    if not words and wanted in (None, "first", "last"):
        return identifier, *_bare_columns(rest, sample, wanted, path)
    options = words if wanted is None else rest
    label = options[table.choose_label_column([names[at] for at in options], wanted, path) or 0]
    return identifier, label, [at for at in rest if at != label and at not in words]


def _bare_columns(
    columns: list[int], sample: list[Row], wanted: str | None, path: Path
) -> tuple[int | None, list[int]]:
    """Without names, a column more than makes a square is the label: the first or the last."""
    count = len(columns)
    if count in (math.isqrt(count) ** 2, 3 * math.isqrt(count // 3) ** 2):
        return None, columns
    ends = {"first": columns[:2], "last": columns[:-3:-1]}
    if wanted not in ends:
        likely = [end for end, pair in ends.items() if _could_be_labels(sample, *pair)]
        if len(likely) != 1:
            raise CifarlabError(
                f"{path} does not name its label column, which could be the first or the last. "
                "Add a header with 'label', or set label_column (--label-column) to first or last."
            )
        wanted = likely[0]
        say(f"{path}: the {wanted} column is read as the labels.")
    return ends[wanted][0], [at for at in columns if at != ends[wanted][0]]


def _could_be_labels(sample: list[Row], column: int, neighbour: int) -> bool:
    """A corner pixel is either nearly always background, or follows the pixel beside it."""
    pairs = [
        (row.cells[column], row.cells[neighbour]) for row in sample if len(row.cells) > max(column, neighbour)
    ]
    if not all(NUMBER.fullmatch(cell) for pair in pairs for cell in pair):
        return not all(NUMBER.fullmatch(own) for own, _ in pairs)
    own, beside = np.array([[float(cell.replace(",", ".")) for cell in pair] for pair in pairs]).T
    if (own == 0).mean() > 0.85 or own.std() == 0 or (own != own.round()).any():
        return False
    return bool(beside.std() == 0 or np.corrcoef(own, beside)[0, 1] < 0.7)


def _parse(
    lines: dict[int, str], separator: str, width: int, pixels: list[int], last_text: int, path: Path
) -> tuple[np.ndarray, list[list[str]]]:
    """The pixels of these lines, and their cells up to `last_text`. Tidy lines are parsed all at once."""
    if all(line.count(separator) == width - 1 and '"' not in line for line in lines.values()):
        with suppress(ValueError):
            values = np.loadtxt(lines.values(), np.float32, None, separator, usecols=pixels, ndmin=2)
            if np.isfinite(values).all():
                return values, [line.split(separator, last_text + 1) for line in lines.values()]
    values, rows = np.empty((len(lines), len(pixels)), np.float32), []
    for own, (number, line) in zip(values, lines.items(), strict=True):
        cells = next(table.parse([line], separator)).cells
        if any(cells[width:]):
            raise CifarlabError(f"{path}, line {number} has too many cells. Mend or remove the row.")
        rows.append(cells := cells + [""] * (width - len(cells)))
        for at in (at for at in pixels if not NUMBER.fullmatch(cells[at])):
            shown = repr(cells[at]) if cells[at] else "an empty cell"
            raise CifarlabError(
                f"{path}, line {number}, column {at + 1}: {shown} is not a pixel value. Mend or remove the row."
            )
        own[:] = [float(cells[at].replace(",", ".")) for at in pixels]
    return values, rows
