"""Runs side by side: curves, the settings that differ, and whether a difference is real."""

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from cifarlab import markup
from cifarlab.analysis import curves, intervals
from cifarlab.analysis.chart import Chart, charts_html
from cifarlab.analysis.document import Section, save_document
from cifarlab.analysis.table_text import as_plain
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.stored.records import FIRST_WEIGHTS
from cifarlab.training.sampling import Ends, wilson

if TYPE_CHECKING:
    import pandas as pd

LONGEST_SETTING = 70
SPLITS = ("validation", "test")
BY_SEED = ("seed", f"{FIRST_WEIGHTS} digest")  # What repeats of one experiment may differ in.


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
    intervals: Mapping[str, Ends] = field(default_factory=dict)  # Of one run's scores, by measure.
    is_skewed: bool = False

    def grain(self, measure: str) -> float:
        """About what one image changes in a score."""
        return max(1, abs(self.scores[measure][0])) / (self.images or 10_000)

    def estimate(self, measure: str) -> tuple[float | None, ...]:
        """With its interval: over seeds for a group, and over the sampling of images for one run."""
        values = self.scores.get(measure, ())
        if len(values) > 1:
            value, low, high = intervals.mean(values, grain=self.grain(measure))
            return (value, max(low, 0.0), min(high, 1.0)) if measure in markup.SHARES else (value, low, high)
        if values and measure in self.intervals:
            return values[0], *self.intervals[measure]
        if values and self.images and measure in ("accuracy", "top5"):
            return values[0], *wilson(values[0], self.images)
        return values[0] if values else None, None, None


def pooled(name: str, entries: Sequence[Entry]) -> Entry:
    """One entry for those of single runs that are repeats of one experiment."""
    first = entries[0]
    scores = {key: [value for each in entries for value in each.scores.get(key, ())] for key in first.scores}
    settings = {key: value for key, value in first.settings.items() if key not in BY_SEED}
    settings["seed"] = [each.settings["seed"] for each in entries]
    return replace(
        first, name=name, histories=[each.histories[0] for each in entries], scores=scores, settings=settings
    )


def leading_measure(entries: Sequence[Entry], notes: list[str]) -> tuple[str, int]:
    """What these are compared by, and the factor that makes greater values better."""
    scored = [entry for entry in entries if entry.scores]
    metric = scored[0].metric if scored else None
    if metric and all(entry.metric == metric and metric["name"] in entry.scores for entry in scored):
        return metric["name"], 1 if metric["higher_is_better"] else -1
    if any(entry.is_skewed for entry in scored):
        if all("balanced_accuracy" in entry.scores for entry in scored):
            return "balanced_accuracy", 1
        notes.append("Accuracy flatters where classes are skewed, but not all have a balanced one.")
    return "accuracy", 1


def check_split(split: str) -> str:
    if split not in SPLITS:
        raise CifarlabError(f"split is {split!r}.{did_you_mean(split, SPLITS)} Use validation or test.")
    return split


class Comparison:
    """What `compare` returns. It goes by the runs' own metric if they share one, and else by accuracy,
    balanced if the classes are skewed.

    `differing` names the settings that are not the same in every run. `differences` sets the best group of
    seeds against each other group that was scored on the same images.
    `details` gives the further sections of its report.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        split: str,
        notes: Sequence[str] = (),
        details: Callable[[], Iterable[Section]] = tuple,
    ) -> None:
        self._details = details
        self.entries, self.split, self.notes = list(entries), split, list(notes)
        scored, known = [e for e in entries if e.scores], [e.settings for e in entries if e.settings]
        self.measure, self._sign = leading_measure(entries, self.notes)
        keys = dict.fromkeys(key for settings in known for key in settings)
        self.differing = [key for key in keys if any(each.get(key) != known[0].get(key) for each in known)]
        self.differences, self._rows = list(self._gaps()), [self._row(entry) for entry in entries]
        if split == "validation" and any(entry.images == 0 for entry in entries):
            self.notes.append(
                "A run that trains on every image has no validation score. "
                "Compare with split='test', or train with val_fraction=0.1."
            )
        if len({entry.scored_on for entry in scored}) > 1:
            self.notes.append(f"These were scored on different {split} images, so accuracies do not compare.")
        elif len(scored) > 1 and any(row["runs"] == 1 for row in self._rows):
            has_folds = any(entry.settings.get("folds") for entry in scored)
            advice = (
                "Repeat each with another seed."
                if has_folds
                else "Train each with seeds=5 and compare those."
            )
            self.notes.append(f"One run cannot tell a real difference from luck. {advice}")

    def _merits(self, entry: Entry) -> list[float]:
        """Its scores, signed so that greater is better."""
        return [self._sign * value for value in entry.scores.get(self.measure, ())]

    def _gaps(self) -> Iterator[dict[str, Any]]:
        groups = [entry for entry in self.entries if len(self._merits(entry)) > 1]
        groups.sort(key=lambda entry: -fmean(self._merits(entry)))
        for images in dict.fromkeys(entry.scored_on for entry in groups):
            best, *others = (entry for entry in groups if entry.scored_on == images)
            for other in others:
                pairs, grain = math.comb(len(others) + 1, 2), best.grain(self.measure)
                gap, low, high = intervals.mean(self._merits(best), self._merits(other), pairs, grain)
                names = {"better": best.name, "worse": other.name}
                yield names | {"difference": gap, "low": low, "high": high, "exceeds_noise": low > 0}

    def _row(self, entry: Entry) -> dict[str, Any]:
        value, low, high = entry.estimate(self.measure)
        row = {"name": entry.name, "split": self.split, self.measure: value, "low": low, "high": high}
        row |= {"accuracy": entry.estimate("accuracy")[0], "runs": len(self._merits(entry))}
        settings = {key: entry.settings[key] for key in self.differing if key in entry.settings}
        return row | {"images": entry.images, "settings": settings}

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        rows = [row | row["settings"] for row in self._rows]
        return pd.DataFrame(rows).drop(columns="settings").set_index("name")

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        found = {"runs": self._rows, "differences": self.differences, "notes": self.notes}
        return {"name": " vs ".join(entry.name for entry in self.entries), "split": self.split} | found

    def charts(self) -> list[Chart]:
        shown = [*curves.MEASURES, *[self.measure] * (self.measure == "balanced_accuracy")]
        lines = {
            f"validation {markup.spoken(measure)}": [
                curves.overlay_line(entry.name, rows, measure, index, faint=len(entry.histories) > 2)
                for index, entry in enumerate(self.entries)
                for rows in entry.histories
            ]
            for measure in shown
        }
        return curves.charts(lines)

    def save(self, path: str | Path) -> Path:
        """Write the overlaid curves as a picture."""
        return curves.save_charts(self.charts(), path)

    def save_report(self, path: str | Path = "report.html") -> Path:
        """Write one HTML file with the results, curves, data, settings, versions and commands."""
        parts = itertools.chain([("Results", self._repr_html_())], self._details())
        return save_document(path, self.summary()["name"], parts)

    def __repr__(self) -> str:
        lines = []
        for block in filter(None, (self._score_cells(), self._setting_cells())):
            lines += [*as_plain(block), ""]
        return "\n".join(lines + self._remarks()).rstrip()

    def _repr_html_(self) -> markup.Html:
        scores, settings = self._score_cells(), [[*map(_shortened, row)] for row in self._setting_cells()]
        return markup.page(
            charts_html(self.charts()),
            markup.table(scores[0], scores[1:]),
            *map(markup.note, self._remarks()),
            markup.table(settings[0], settings[1:], left=len(settings[0])) if settings else "",
        )

    def _remarks(self) -> list[str]:
        scale, form, unit = (100, ".2f", "points of") if self.measure in markup.SHARES else (1, ".3g", "in")
        measure = markup.spoken(self.measure)
        verdicts = [
            f"{gap['better']} leads {gap['worse']} by {gap['difference'] * scale:{form}} {unit} {self.split} "
            f"{measure} (95% interval {gap['low'] * scale:{form}} to {gap['high'] * scale:{form}}): "
            f"that {'exceeds' if gap['exceeds_noise'] else 'is within'} the noise between seeds."
            for gap in self.differences
        ]
        return verdicts + self.notes

    def _score_cells(self) -> list[list[str]]:
        cells = [["run", f"{self.split} {markup.spoken(self.measure)}", "95% interval", "over"]]
        for row in self._rows:
            value, low, high = (markup.score(self.measure, row[key]) for key in (self.measure, "low", "high"))
            count = row["runs"]
            over = f"{count} seeds" if count > 1 else f"{row['images']:,} images" if count else "-"
            cells.append([row["name"], value, "-" if low == "-" else f"{low} to {high}", over])
        return cells

    def _setting_cells(self) -> list[list[str]]:
        runs = [entry for entry in self.entries if entry.settings]
        rows = [[key, *(setting_text(entry.settings.get(key)) for entry in runs)] for key in self.differing]
        return [["settings that differ", *(entry.name for entry in runs)], *rows] if rows else []


def _shortened(text: str) -> str:
    """A long value, such as a design's layers, opens on a click."""
    return markup.folded(f"{text[:LONGEST_SETTING]}...", text) if len(text) > LONGEST_SETTING + 10 else text


def setting_text(value: Any) -> str:
    if value is None:
        return "-"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
