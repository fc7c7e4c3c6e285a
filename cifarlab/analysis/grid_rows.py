"""The numbers of a grid: each combination's mean over its seeds, and its difference from the baseline."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from cifarlab.analysis import intervals
from cifarlab.analysis.comparison import Entry, pooled
from cifarlab.data.labels import NUMBER
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.stored.grid_store import label_for

Labels = Mapping[str, Any]
Row = dict[str, Any]
FINISHED = "finished"
ESTIMATE = ("mean", "low", "high")
SPREAD = ("std", "margin")  # The margin is half the interval, before that is cut off at 0 and 1.
DIFFERENCE = ("difference", "difference_low", "difference_high")


@dataclass(frozen=True)
class Repeats:
    """One combination, with a state for each seed and an entry for each that has finished."""

    labels: Labels
    states: Sequence[str]
    entries: Sequence[Entry]
    scored_on: str

    @property
    def status(self) -> str:
        others = Counter(state for state in self.states if state != FINISHED)
        return ", ".join(f"{n} of {len(self.states)} {state}" for state, n in others.items()) or FINISHED

    def pooled(self, measure: str) -> Entry | None:
        """None unless every seed has a score: the mean of those that survived would flatter."""
        values = [value for entry in self.entries for value in entry.scores.get(measure, ())]
        if sum(map(math.isfinite, values)) < len(self.states):
            return None
        return pooled(name_of(self.labels), self.entries)


def grid_rows(cells: Sequence[Repeats], measure: str, baseline: int, paired: bool) -> list[Row]:
    """A difference is judged only if it was scored on the baseline's images, with two or more seeds."""
    pools = [cell.pooled(measure) for cell in cells]
    base, has_repeats = pools[baseline], len(cells[baseline].states) > 1
    is_judged = [
        bool(base and pool and has_repeats and at != baseline and cell.scored_on == cells[baseline].scored_on)
        for at, (cell, pool) in enumerate(zip(cells, pools, strict=True))
    ]
    rows = []
    for at, (cell, pool) in enumerate(zip(cells, pools, strict=True)):
        row: Row = {"status": cell.status, "seeds": len(cell.states)}
        row |= dict.fromkeys((*ESTIMATE, *SPREAD, *DIFFERENCE, "exceeds_noise"))
        if pool and has_repeats:
            mean, _, high = intervals.mean(pool.scores[measure], grain=pool.grain(measure))
            row |= dict(zip(ESTIMATE, pool.estimate(measure), strict=True))
            row |= {"std": stdev(pool.scores[measure]), "margin": high - mean}
        elif pool:
            row["mean"] = pool.scores[measure][0]
        if pool and base:
            row["difference"] = row["mean"] - fmean(base.scores[measure])
        if pool and base and is_judged[at]:
            _, low, high = _difference(pool, base, measure, sum(is_judged), paired)
            row |= {"difference_low": low, "difference_high": high, "exceeds_noise": low > 0 or high < 0}
        rows.append(row | {"baseline": at == baseline})
    return rows


def _difference(own: Entry, base: Entry, measure: str, pairs: int, paired: bool) -> intervals.Interval:
    values, minus = own.scores[measure], base.scores[measure]
    if paired:
        values, minus = [value - other for value, other in zip(values, minus, strict=True)], []
    return intervals.mean(values, minus, pairs, base.grain(measure))


def ranks(cells: Sequence[Repeats], measure: str, sign: int, baseline: int) -> list[int | None]:
    """From 1, among those that were scored on the baseline's images. Equal means share a rank."""
    pools = [cell.pooled(measure) if cell.scored_on == cells[baseline].scored_on else None for cell in cells]
    merits = [round(sign * fmean(pool.scores[measure]), 12) if pool else None for pool in pools]
    known = [merit for merit in merits if merit is not None]
    return [None if merit is None else 1 + sum(other > merit for other in known) for merit in merits]


def find_row(rows: Sequence[Labels], wanted: Any, role: str = "baseline") -> int:
    """The first row that has these values, or this one label; or the row of this number."""
    if isinstance(wanted, int) and not isinstance(wanted, bool) and 0 <= wanted < len(rows):
        return wanted
    if isinstance(wanted, Mapping):
        for key in wanted.keys() - rows[0].keys():
            axes = f"{did_you_mean(key, rows[0])} Its axes: {', '.join(rows[0])}."
            raise CifarlabError(f"{role} names '{key}', which the grid does not vary.{axes}")
        fits = [
            all(row[key] == label_for(_as_typed(value, row[key])) for key, value in wanted.items())
            for row in rows
        ]
    else:
        fits = [isinstance(wanted, str) and wanted in (*row.values(), name_of(row)) for row in rows]
    if True not in fits:
        raise CifarlabError(
            f"{role} is {wanted!r}, which is not in the grid. Give values such as {dict(rows[-1])}, "
            f"or a row's number from 0 to {len(rows) - 1}."
        )
    return fits.index(True)


def _as_typed(value: Any, label: Any) -> Any:
    """YAML takes 1e-3 for text."""
    return (
        float(value)
        if isinstance(label, float) and isinstance(value, str) and NUMBER.fullmatch(value)
        else value
    )


def label_text(label: Any) -> str:
    return f"{label:.12g}" if isinstance(label, float) else str(label)


def name_of(labels: Labels) -> str:
    return ", ".join(f"{key}={label_text(label)}" for key, label in labels.items())
