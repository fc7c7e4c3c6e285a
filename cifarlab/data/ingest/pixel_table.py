"""A CSV with one image in each row and one pixel in each column, as Kaggle's MNIST has."""

import math
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from cifarlab.data.ingest import table
from cifarlab.data.ingest.arrays import UNORDERED
from cifarlab.data.ingest.part import Part
from cifarlab.data.labels import NUMBER, natural_order, typed_labels
from cifarlab.data.storage import CHUNK_VALUES, allocate
from cifarlab.errors import CifarlabError, say

FEWEST_PIXELS = 16


def _first_numbers(row: table.Row) -> list[str]:
    return list(islice(filter(NUMBER.fullmatch, row.cells), FEWEST_PIXELS))


def holds_pixels(path: Path) -> bool:
    return any(len(_first_numbers(row)) == FEWEST_PIXELS for row in table.read_rows(path, 20))


def read_pixel_table(path: Path, label_column: str | None) -> Part:
    sample = [row for row in table.read_rows(path, 100) if sum(map(bool, row.cells)) >= FEWEST_PIXELS]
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
    with table.opened(path) as file:
        count = sum(1 for _ in file)
    images, separator = allocate((count, len(pixels)), np.float32), table.separator_of(path)
    lines: list[int] = []
    texts: dict[int, list[str]] = {at: [] for at in (identifier, label) if at is not None}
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
    is_picture = table.plain_name(names[pixels[0]]).startswith(("pix", "px"))
    return Part(str(path), images[: len(lines)], labels, ids, layout=UNORDERED if is_picture else None)


def _columns(names: list[str], sample: list[list[str]], wanted: str | None, path: Path) -> tuple:
    """The column of ids and that of labels, or None for each, and a list of those of pixels."""
    identifier = table.named_column(names, table.ID_NAMES)
    unnamed = [at for at, name in enumerate(names) if table.plain_name(name) in ("", "unnamed0", "index")]
    rest = [at for at in range(len(names)) if at != identifier and at not in unnamed]
    words = [at for at in rest if not re.search(r"\d", names[at])]
    label = None
    if words or wanted not in (None, "first", "last"):
        options = words if wanted is None else rest
        label = options[table.choose_label_column([names[at] for at in options], wanted, path) or 0]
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


def _parse(
    lines: dict[int, str], separator: str, width: int, pixels: list[int], last_text: int, path: Path
) -> tuple[np.ndarray, list[list[str]]]:
    """The pixels of these lines, and their cells up to `last_text`. Tidy lines are parsed all at once."""
    if all(line.count(separator) == width - 1 and '"' not in line for line in lines.values()):
        with suppress(ValueError):
            values = np.loadtxt(lines.values(), np.float32, None, separator, usecols=pixels, ndmin=2)
            if np.isfinite(values).all():
                return values, [line.split(separator, last_text + 1) for line in lines.values()]
    rows = [next(table.parse([line], separator)).cells + [""] * width for line in lines.values()]
    for number, cells in zip(lines, rows, strict=True):
        if any(cells[width:]):
            raise CifarlabError(f"{path}, line {number} has too many cells. Mend or remove the row.")
        if wrong := [at for at in pixels if not NUMBER.fullmatch(cells[at])]:
            place = f"{path}, line {number}, column {wrong[0] + 1}"
            shown = repr(cells[wrong[0]]) if cells[wrong[0]] else "an empty cell"
            raise CifarlabError(f"{place}: {shown} is not a pixel value. Mend or remove the row.")
    return np.array([[float(cells[at].replace(",", ".")) for at in pixels] for cells in rows]), rows
