"""Curves of loss, accuracy and a run's own metrics by epoch, and of loss against learning rate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cifarlab import markup
from cifarlab.analysis.chart import COLOURS, Chart, Line, charts_html
from cifarlab.training.history import Progress

if TYPE_CHECKING:
    import pandas as pd

Rows = Sequence[Mapping[str, Any]]
MEASURES = ("loss", "accuracy")
SMOOTHING_WINDOW = 7
LEAST_CHANGE = 0.03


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


@dataclass(frozen=True, repr=False)
class LrCurve:
    """The loss at each step of a sweep from small rates to large."""

    rates: list[float]
    losses: list[float]

    @property
    def smoothed(self) -> np.ndarray:
        """A centred mean: a running average would lag, and move the suggestion towards divergence."""
        reach = SMOOTHING_WINDOW // 2
        windows = (self.losses[max(0, i - reach) : i + reach + 1] for i in range(len(self.losses)))
        return np.array([np.mean(window) for window in windows])

    @property
    def suggestion(self) -> float | None:
        """The rate at which the loss has made three quarters of its fall.

        A pretrained model starts low and may never fall. It gets a third of the rate at which its loss
        starts to rise. A loss that does neither gives None.
        """
        losses, first = self.smoothed, self.losses[: 2 * SMOOTHING_WINDOW]
        start = float(np.mean(first))
        noise = max(1.5 * float(np.std(first)), LEAST_CHANGE * abs(start))
        if (fall := start - losses.min()) > noise:
            rate = self.rates[np.flatnonzero(losses <= start - 0.75 * fall)[0]]
        elif losses[-1] > start + 2 * noise:
            rate = self.rates[np.flatnonzero(losses <= start + noise).max(initial=0)] / 3
        else:
            return None
        return float(f"{rate:.2g}")

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame({"lr": self.rates, "loss": self.losses, "smoothed": self.smoothed})

    def chart(self) -> Chart:
        # The last, exploding losses would flatten the part that matters.
        ceiling = self.losses[0] + abs(self.losses[0]) / 2
        raw, smooth = (np.minimum(losses, ceiling).tolist() for losses in (self.losses, self.smoothed))
        lines = [Line("", self.rates, raw, faint=True), Line("loss", self.rates, smooth)]
        if rate := self.suggestion:
            ends = [min(raw), max(raw)]
            lines.append(Line(f"suggested {rate:g}", [rate, rate], ends, COLOURS[1], dashed=True))
        return Chart("Loss as the rate rises", "learning rate", lines, log_x=True)

    def save(self, path: str | Path) -> Path:
        return save_charts([self.chart()], path)

    def __repr__(self) -> str:
        if self.suggestion:
            return f"Suggested lr: {self.suggestion:g}"
        return "The loss never clearly moved, so there is no suggestion. Try more points or another range."

    def _repr_html_(self) -> str:
        return markup.page(markup.heading(repr(self)), charts_html([self.chart()]))
