"""Curves of loss, accuracy and a run's own metrics by epoch."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cifarlab import markup
from cifarlab.analysis.chart import COLOURS, Chart, Line
from cifarlab.training.history import Progress

Rows = Sequence[Mapping[str, Any]]
MEASURES = ("loss", "accuracy")


def _line(label: str, rows: Rows, column: str, colour: str, **style: bool) -> Line:
    """Through the rows that hold a finite number in this column."""
    kept = [row for row in rows if row.get(column) is not None and math.isfinite(row[column])]
    return Line(label, [row["epoch"] for row in kept], [row[column] for row in kept], colour, **style)


def run_lines(rows: Rows) -> dict[str, list[Line]]:
    """One run's training and validation lines, for each measure and each further column `val_NAME`."""
    own = [column.removeprefix("val_") for row in rows for column in row if column.startswith("val_")]
    sides = (("training", "train", COLOURS[0]), ("validation", "val", COLOURS[1]))
    return {
        measure: [_line(label, rows, f"{side}_{measure}", colour) for label, side, colour in sides]
        for measure in dict.fromkeys([*MEASURES, *own])
    }


def overlay_line(label: str, rows: Rows, measure: str, number: int, *, faint: bool) -> Line:
    """A run's validation line or, dashed and labelled so, its training line if it has none."""
    colour = COLOURS[number % len(COLOURS)]
    if (validation := _line(label, rows, f"val_{measure}", colour, faint=faint)).x:
        return validation
    return _line(f"{label} (training)", rows, f"train_{measure}", colour, dashed=True, faint=faint)


def change_marks(progress: Progress) -> list[tuple[float, str]]:
    """The epoch of each change that the run has reached, and what changed."""
    marks = []
    for change in (change for change in progress.changes if change["step"] <= progress.step):
        words = [f"lr {change['lr']:g}"] if change["lr"] else []
        words += [f"+{change['epochs']} epoch{'s' * (change['epochs'] > 1)}"] if change["epochs"] else []
        marks.append((change["step"] / (progress.steps_per_epoch or 1), ", ".join(words)))
    return marks


def charts(
    lines: Mapping[str, Sequence[Line]], epochs: float | None = None, marks: Sequence[tuple[float, str]] = ()
) -> list[Chart]:
    """A chart under each title, without the lines that have no points. Given `epochs`, it may be empty as yet."""
    drawn = {markup.spoken(title): [line for line in some if line.x] for title, some in lines.items()}
    shares = {side + markup.spoken(measure) for side in ("", "validation ") for measure in markup.SHARES}
    return [
        Chart(title.capitalize(), "epoch", some, percent=title in shares, x_end=epochs, marks=marks)
        for title, some in drawn.items()
        if some or epochs
    ]


def save_charts(drawn: Sequence[Chart], path: str | Path, title: str = "") -> Path:
    from cifarlab.analysis import figures

    return figures.save(figures.line_charts(drawn, title), path)


def save_curves(rows: Rows, path: str | Path, title: str) -> Path:
    """Write a run's curves as a picture."""
    return save_charts(charts(run_lines(rows)), path, title)
