"""Curves of loss, accuracy and a run's own metrics, from history rows."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cifarlab.analysis.chart import COLOURS, Chart, Line

Rows = Sequence[Mapping[str, Any]]
MEASURES = ("loss", "accuracy")


def points(rows: Rows, column: str) -> tuple[list[float], list[float]]:
    """Epochs and values of the rows that hold a finite number in this column."""
    kept = [row for row in rows if row.get(column) is not None and math.isfinite(row[column])]
    return [row["epoch"] for row in kept], [row[column] for row in kept]


def run_lines(rows: Rows) -> dict[str, list[Line]]:
    """One run's training and validation lines, for each measure and each further column `val_NAME`."""
    own = [column.removeprefix("val_") for row in rows for column in row if column.startswith("val_")]
    return {
        measure: [
            Line("training", *points(rows, f"train_{measure}"), COLOURS[0]),
            Line("validation", *points(rows, f"val_{measure}"), COLOURS[1]),
        ]
        for measure in dict.fromkeys([*MEASURES, *own])
    }


def overlay_line(label: str, rows: Rows, measure: str, colour: str, *, faint: bool = False) -> Line:
    """A run's validation line or, dashed and labelled so, its training line if it has none."""
    x, y = points(rows, f"val_{measure}")
    if x:
        return Line(label, x, y, colour, faint=faint)
    x, y = points(rows, f"train_{measure}")
    return Line(f"{label} (training)", x, y, colour, dashed=True, faint=faint)


def charts(
    lines: Mapping[str, Sequence[Line]], epochs: float | None = None, title: str = "{}"
) -> list[Chart]:
    """One chart for each measure in `lines`, without the lines that have no points."""
    return [
        Chart(
            title.format(measure).capitalize(),
            "epoch",
            [line for line in drawn if len(line.x)],
            percent=measure == "accuracy",
            x_end=epochs,
        )
        for measure, drawn in lines.items()
    ]


def save_curves(rows: Rows, path: str | Path, title: str) -> Path:
    """Write a run's curves as a picture."""
    from cifarlab.analysis import figures

    drawn = [chart for chart in charts(run_lines(rows)) if chart.lines]
    return figures.save(figures.line_charts(drawn, title), path)
