"""The rows of a grid as cells of text: in full for a screen, and narrow enough for a page."""

from collections.abc import Sequence
from dataclasses import dataclass

from cifarlab import markup
from cifarlab.analysis.grid_rows import FINISHED, Row, label_text
from cifarlab.analysis.table_text import Strong

TITLE_ROWS = 3  # Of the narrow table.
VERDICTS = {True: "yes", False: "no", None: "-"}


@dataclass(frozen=True)
class GridText:
    rows: Sequence[Row]
    axes: Sequence[str]
    split: str
    measure: str

    def in_full(self, with_ranks: bool = False) -> list[list[str]]:
        """A row of titles, then the combinations."""
        columns = [
            [f"{self.split} {self._measure}", *map(self._mean, self.rows)],
            ["95% interval", *(self._span(row["low"], row["high"]) for row in self.rows)],
            ["difference", *map(self._difference, self.rows)],
            [
                "95% interval",
                *(self._span(row["difference_low"], row["difference_high"], "+") for row in self.rows),
            ],
            ["exceeds noise", *(VERDICTS[row["exceeds_noise"]] for row in self.rows)],
        ]
        columns = columns if self._has_intervals else [columns[0], columns[2]]
        if with_ranks:
            title = "rank" if self.split == "validation" else "validation rank"
            columns.append([title, *(str(row["rank"] or "-") for row in self.rows)])
        return self._beside_axes(columns)

    def narrow(self) -> list[list[str]]:
        """Rows of titles, then the combinations, with each interval as its half-width."""
        if not self._has_intervals:
            means = ["", self.split, self._measure, *map(self._mean, self.rows)]
            return self._beside_axes([means, ["", "", "difference", *map(self._difference, self.rows)]])
        means, differences = [self.split, self._measure, "± 95% CI"], ["", "difference", "± 95% CI"]
        for row in self.rows:
            mean, high = self._mean(row), row["difference_high"]
            means.append(type(mean)(mean + self._margin(row["margin"])))
            differences.append(
                self._difference(row) + self._margin(None if high is None else high - row["difference"])
            )
        verdicts = ["", "exceeds", "noise", *(VERDICTS[row["exceeds_noise"]] for row in self.rows)]
        return self._beside_axes([means, differences, verdicts])

    def _beside_axes(self, columns: list[list[str]]) -> list[list[str]]:
        above = [""] * (len(columns[0]) - len(self.rows) - 1)
        labels = [[*above, axis, *(label_text(row[axis]) for row in self.rows)] for axis in self.axes]
        return [list(cells) for cells in zip(*labels, *columns, strict=True)]

    @property
    def _has_intervals(self) -> bool:
        return self.rows[0]["seeds"] > 1

    @property
    def _measure(self) -> str:
        return markup.spoken(self.measure) + " (%)" * (self.measure in markup.SHARES)

    def _number(self, value: float | None, sign: str = "") -> str:
        if value is None:
            return "-"
        return f"{100 * value:{sign}z.2f}" if self.measure in markup.SHARES else f"{value:{sign}z.4g}"

    def _mean(self, row: Row) -> str:
        text = self._number(row["mean"]) if row["status"] == FINISHED else row["status"]
        return Strong(text) if row["rank"] == 1 else text

    def _difference(self, row: Row) -> str:
        return "baseline" if row["baseline"] else self._number(row["difference"], "+")

    def _span(self, low: float | None, high: float | None, sign: str = "") -> str:
        return "-" if low is None else f"{self._number(low, sign)} to {self._number(high, sign)}"

    def _margin(self, margin: float | None) -> str:
        return "" if margin is None else f" ± {self._number(margin)}"
