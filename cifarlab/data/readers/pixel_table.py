"""A CSV with one image in each row and one pixel in each column, as Kaggle's MNIST has."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab.data.found import Part
from cifarlab.data.labels import typed_labels
from cifarlab.data.readers import table
from cifarlab.data.readers.archive import check_expansion
from cifarlab.data.readers.table import Row
from cifarlab.data.storage import CHUNK_VALUES, allocate
from cifarlab.errors import CifarlabError, say

FEWEST_PIXELS = 16
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def _is_pixel_row(row: Row) -> bool:
    return sum(NUMBER.fullmatch(cell) is not None for cell in row.cells) >= FEWEST_PIXELS


def holds_pixels(path: Path) -> bool:
    return any(map(_is_pixel_row, table.read_rows(path, 20)))


def read_pixel_table(path: Path, label_column: str | None) -> Part:
    header, sample = _header_and_sample(path)
    width = max(at + 1 for cells in (header, sample[0].cells) for at, cell in enumerate(cells) if cell)
    if header:
        identifier, label, pixels = _named_columns(header, sample, width, label_column, path)
    else:
        identifier, (label, pixels) = None, _bare_columns(list(range(width)), sample, label_column, path)
    count = size = 0
    with table.opened(path) as file:
        for line in file:
            count, size = count + 1, size + len(line)
            if size > 2**28 and count % 1024 == 0:
                check_expansion(path, size)
    images = allocate((count, len(pixels)), np.float32)
    lines: list[int] = []
    texts: dict[int, list[str]] = {at: [] for at in (identifier, label) if at is not None}
    for chunk in _chunks(path, sample, width, list(texts)):
        images[len(lines) : len(lines) + len(chunk)] = _numbers(chunk[pixels], path)
        lines += chunk.index.tolist()
        for at, cells in texts.items():
            cells += chunk[at].fillna("").str.strip().tolist()
    labels = None
    if label is not None and any(texts[label]):
        if "" in texts[label]:
            number = lines[texts[label].index("")]
            raise CifarlabError(f"{path}, line {number} has no label. Fill it in or remove the row.")
        labels = typed_labels(texts[label], str(path))
    return Part(str(path), images[: len(lines)], labels, None if identifier is None else texts[identifier])


def _header_and_sample(path: Path) -> tuple[list[str], list[Row]]:
    rows = [row for row in table.read_rows(path, 200) if sum(map(bool, row.cells)) >= FEWEST_PIXELS]
    numbers = [cell for cell in rows[0].cells if NUMBER.fullmatch(cell)]
    # pandas names columns 0, 1, 2 and on when nobody else has.
    counts_up = numbers[:FEWEST_PIXELS] in (
        [str(n + first) for n in range(FEWEST_PIXELS)] for first in (0, 1)
    )
    if len(rows) > 1 and (counts_up or not _is_pixel_row(rows[0])):
        return rows[0].cells, rows[1:]
    return [], rows


def _named_columns(
    header: list[str], sample: list[Row], width: int, wanted: str | None, path: Path
) -> tuple[int | None, int | None, list[int]]:
    names = [*header, *[""] * width][:width]
    unnamed = [at for at, name in enumerate(names) if table.plain_name(name) in ("", "unnamed0", "index")]
    identifier = table.named_column(names, table.ID_NAMES)
    rest = [at for at in range(width) if at != identifier and at not in unnamed]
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


def _chunks(path: Path, sample: list[Row], width: int, text_columns: list[int]) -> Any:
    """Frames of the rows that hold something, indexed by line number."""
    import pandas as pd

    separator = table.separator_of(path)
    has_decimal_commas = any("," in cell and NUMBER.fullmatch(cell) for row in sample for cell in row.cells)
    with table.opened(path) as file:
        for _ in range(sample[0].line - 1):
            file.readline()
        try:
            for chunk in pd.read_csv(
                file,
                sep=separator,
                decimal="," if has_decimal_commas else ".",
                names=range(max(width, *(len(row.cells) for row in sample)) + 1),
                index_col=False,
                dtype=dict.fromkeys(text_columns, str),
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                chunksize=max(1, CHUNK_VALUES // width),
            ):
                chunk.index += sample[0].line
                if (long := chunk.iloc[:, width:].notna().any(axis=1)).any():
                    raise CifarlabError(f"{path}, line {long.idxmax()} has too many cells. Mend it.")
                yield chunk.dropna(how="all")
        except pd.errors.ParserError as error:
            raise CifarlabError(f"{path} has uneven rows ({str(error).strip()}). Mend that row.") from None


def _numbers(cells: Any, path: Path) -> np.ndarray:
    import pandas as pd

    is_numeric = all(dtype.kind in "iuf" for dtype in cells.dtypes)
    values = (cells if is_numeric else cells.apply(pd.to_numeric, errors="coerce")).to_numpy(np.float32)
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        cell = cells.iat[row, column]
        shown = "an empty cell" if pd.isna(cell) else f"'{cell}'"
        raise CifarlabError(
            f"{path}, line {cells.index[row]}, column {cells.columns[column] + 1}: "
            f"{shown} is not a pixel value. Mend or remove the row."
        )
    return values
