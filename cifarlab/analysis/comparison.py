"""Runs side by side: curves, the settings that differ, and whether a difference is real."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from cifarlab import markup
from cifarlab.analysis import curves, intervals
from cifarlab.analysis.chart import Chart, colour
from cifarlab.analysis.svg import charts_html

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Entry:
    """One run, one group of seeds, or one history file.

    `scores` has a value for each scored run, by measure. Entries with equal `scored_on` saw the same images.
    """

    name: str
    histories: Sequence[curves.Rows]
    scores: Mapping[str, Sequence[float]] = field(default_factory=dict)
    images: int | None = None
    scored_on: object = None
    settings: dict[str, Any] = field(default_factory=dict)
    metric: dict[str, Any] | None = None  # The name and direction of one that was asked for.

    def estimate(self, measure: str) -> tuple[float | None, ...]:
        """With its interval: over seeds for a group, and over the sampling of images for one run's accuracy."""
        values = self.scores.get(measure, ())
        if len(values) > 1:
            value, low, high = intervals.mean(values)
            return (value, max(low, 0.0), min(high, 1.0)) if measure == "accuracy" else (value, low, high)
        if values and self.images and measure == "accuracy":
            return intervals.proportion(values[0], self.images)
        return values[0] if values else None, None, None


class Comparison:
    """What `compare` returns. It goes by the runs' own metric if they share one, and else by accuracy."""

    def __init__(self, entries: Sequence[Entry], split: str, notes: Sequence[str] = ()) -> None:
        self.entries, self.split, self.notes = list(entries), split, list(notes)
        scored = [entry for entry in entries if entry.scores]
        metric = scored[0].metric if scored else None
        if not (
            metric and all(entry.metric == metric and metric["name"] in entry.scores for entry in scored)
        ):
            metric = {"name": "accuracy", "higher_is_better": True}
        self.measure, self._sign = metric["name"], 1 if metric["higher_is_better"] else -1
        if len({entry.scored_on for entry in scored}) > 1:
            self.notes.append(f"These were scored on different {split} images, so accuracies do not compare.")
        elif len(scored) > 1 and any(len(self._values(entry)) == 1 for entry in scored):
            self.notes.append(
                "One run cannot tell a real difference from luck. Train each with seeds=5 and compare those."
            )

    def _values(self, entry: Entry) -> list[float]:
        """Signed so that greater is better."""
        return [self._sign * value for value in entry.scores.get(self.measure, ())]

    @property
    def differing(self) -> list[str]:
        """The settings that are not the same in every run."""
        known = [entry.settings for entry in self.entries if entry.settings]
        keys = dict.fromkeys(key for settings in known for key in settings)
        return [key for key in keys if any(settings.get(key) != known[0].get(key) for settings in known)]

    @property
    def differences(self) -> list[dict[str, Any]]:
        """The best group of seeds against each other group that was scored on the same images."""
        groups = [entry for entry in self.entries if len(self._values(entry)) > 1]
        groups.sort(key=lambda entry: -fmean(self._values(entry)))
        found = []
        for images in dict.fromkeys(entry.scored_on for entry in groups):
            best, *others = (entry for entry in groups if entry.scored_on == images)
            for other in others:
                pairs = math.comb(len(others) + 1, 2)
                gap = intervals.difference_of_means(self._values(best), self._values(other), pairs)
                names = {"better": best.name, "worse": other.name}
                ends = {"difference": gap.value, "low": gap.low, "high": gap.high}
                found.append(names | ends | {"exceeds_noise": gap.excludes_zero})
        return found

    @property
    def verdicts(self) -> list[str]:
        scale, form, unit = (100, ".2f", "points of") if self.measure == "accuracy" else (1, ".3g", "in")
        return [
            f"{gap['better']} leads {gap['worse']} by {gap['difference'] * scale:{form}} {unit} {self.split} "
            f"{self.measure} (95% interval {gap['low'] * scale:{form}} to {gap['high'] * scale:{form}}): "
            f"that {'exceeds' if gap['exceeds_noise'] else 'is within'} the noise between seeds."
            for gap in self.differences
        ]

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        rows = [row | row["settings"] for row in self._rows()]
        return pd.DataFrame(rows).drop(columns="settings").set_index("name")

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        name = " vs ".join(entry.name for entry in self.entries)
        found = {"runs": self._rows(), "differences": self.differences, "notes": self.notes}
        return {"name": name, "split": self.split} | found

    def charts(self) -> list[Chart]:
        lines = {
            measure: [
                curves.overlay_line(entry.name, rows, measure, colour(index), faint=len(entry.histories) > 2)
                for index, entry in enumerate(self.entries)
                for rows in entry.histories
            ]
            for measure in curves.MEASURES
        }
        return [chart for chart in curves.charts(lines, title="Validation {}") if chart.lines]

    def save(self, path: str | Path) -> Path:
        """Write the overlaid curves as a picture."""
        from cifarlab.analysis import figures

        return figures.save(figures.line_charts(self.charts(), ""), path)

    def __str__(self) -> str:
        lines = []
        for block in (self._score_cells(), self._setting_cells()):
            widths = [max(map(len, column)) for column in zip(*block, strict=True)]
            rows = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in block]
            lines += [*rows, ""] if block else []
        return "\n".join([*lines, *self.verdicts, *self.notes]).rstrip()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        scores, settings = self._score_cells(), self._setting_cells()
        return markup.page(
            charts_html(self.charts()),
            markup.table(scores[0], scores[1:]),
            *map(markup.note, [*self.verdicts, *self.notes]),
            markup.table(settings[0], settings[1:], left=len(settings[0])) if settings else "",
        )

    def _rows(self) -> list[dict[str, Any]]:
        differing = self.differing
        return [
            {"name": entry.name, "split": self.split, "accuracy": entry.estimate("accuracy")[0]}
            | dict(zip((self.measure, "low", "high"), entry.estimate(self.measure), strict=True))
            | {"runs": len(self._values(entry)), "images": entry.images}
            | {"settings": {key: entry.settings[key] for key in differing if key in entry.settings}}
            for entry in self.entries
        ]

    def _score_cells(self) -> list[list[str]]:
        cells = [["run", f"{self.split} {self.measure}", "95% interval", "over"]]
        for entry in self.entries:
            value, low, high = (markup.score(self.measure, each) for each in entry.estimate(self.measure))
            count = len(self._values(entry))
            over = f"{count} seeds" if count > 1 else f"{entry.images:,} images" if count else "-"
            cells.append([entry.name, value, "-" if low == "-" else f"{low} to {high}", over])
        return cells

    def _setting_cells(self) -> list[list[str]]:
        runs = [entry for entry in self.entries if entry.settings]
        rows = [[key, *(setting_text(entry.settings.get(key)) for entry in runs)] for key in self.differing]
        return [["settings that differ", *(entry.name for entry in runs)], *rows] if rows else []


def setting_text(value: Any) -> str:
    if value is None:
        return "-"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
