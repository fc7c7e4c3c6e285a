"""Reads a history CSV, the classic script's or our own, into history rows."""

import re
from pathlib import Path

from cifarlab.data.ingest.tables.text import Row, Text
from cifarlab.errors import CifarlabError

LARGEST_FILE = 20_000_000
COLUMNS = {"loss": "train_loss", "train_accuracy_history": "train_accuracy"} | {
    name: name for name in ("epoch", "train_loss", "train_accuracy", "val_loss", "val_accuracy")
}


def read_history(path: Path) -> list[dict[str, float]]:
    """Rows in epoch order. The classic file counts epochs from 0, in a column with no name."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise CifarlabError(f"{path} is over {LARGEST_FILE:,} bytes. Give a file with one row an epoch.")
        lines = Text(path).rows()
    except OSError as error:
        raise CifarlabError(f"Cannot read {path}: {error}. Give a history file saved as CSV.") from None
    start, columns = _header(path, lines)
    rows: list[dict[str, float]] = []
    for line, cells in lines[start + 1 :]:
        place = f"{path}, line {line}"
        if cells[0].startswith("#") or _names(cells) == columns:
            continue
        if len(cells) < len(columns) or any(cells[len(columns) :]):
            raise CifarlabError(
                f"{place} has {len(cells)} values under {len(columns)} headings. Mend or remove the line."
            )
        named = zip(columns, cells, strict=False)
        row = {key: _number(cell, key, place) for key, cell in named if key and cell}
        rows.append({"epoch": row.pop("index", len(rows)) + 1} | row)
    if not rows:
        raise CifarlabError(f"{path} has headings but no epochs. Give the file of a run that has trained.")
    return sorted(rows, key=lambda row: row["epoch"])


def _names(cells: list[str]) -> list[str]:
    """Our name for each heading, or nothing for a column that is not plotted."""
    keys = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
    return ["index" if i == 0 and k in ("", "unnamed:_0") else COLUMNS.get(k, "") for i, k in enumerate(keys)]


def _header(path: Path, lines: list[Row]) -> tuple[int, list[str]]:
    for position, (line, cells) in enumerate(lines[:20]):
        known = list(filter(None, columns := _names(cells)))
        if len(known) > len(set(known)):
            raise CifarlabError(f"{path}, line {line} repeats a heading: {', '.join(cells)}. Keep one.")
        if len(known) > 1 and set(known) - {"index", "epoch"}:
            return position, columns
    raise CifarlabError(
        f"{path} has no history headings. It needs loss and train_accuracy_history, or epoch with "
        "train_loss, train_accuracy, val_loss or val_accuracy."
    )


def _number(cell: str, column: str, place: str) -> float:
    # No value in a history reaches the thousands with a separator, so a comma is a decimal mark.
    digits = cell.replace(",", ".")
    try:
        value = float(digits.removesuffix("%")) / (100 if digits.endswith("%") else 1)
    except ValueError:
        raise CifarlabError(f"{place}: {column} is {cell!r}. Write a number there.") from None
    if column.endswith("accuracy") and (value < 0 or value > 1):
        raise CifarlabError(f"{place}: {column} is {cell!r}. Write a fraction, as 0.93, or add a % sign.")
    return value
