"""A grid's results on one split, for the screen and for a paper."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cifarlab import markup
from cifarlab.analysis import table_text
from cifarlab.analysis.comparison import leading_measure
from cifarlab.analysis.grid_rows import (
    DIFFERENCE,
    ESTIMATE,
    FINISHED,
    SPREAD,
    Repeats,
    grid_rows,
    name_of,
    ranks,
)
from cifarlab.analysis.grid_text import TITLE_ROWS, GridText
from cifarlab.analysis.outputs import claim
from cifarlab.analysis.table_text import Strong
from cifarlab.files import replacing

if TYPE_CHECKING:
    import pandas as pd

# What a file of each kind holds if it is nothing but one of these tables.
EARLIER = {
    ".tex": r"(\\begin\{table\}\n(.+\n){2,3})?\\begin\{tabular\}.+\n"
    r".+\n(.+\n){1,2}.+& difference .+\n(.+\\\\\n|\\\w+\n)+(\\end\{tab\w+\}\n)+",
    ".md": r"\|.+\| difference .+\n(\|.+\n)+",
    ".csv": r".+,baseline,rank,measure\n(?s:.*)",
}


class GridTable:
    """`cells` are scored on `split`. The ranks come from `validated`, so that no choice rests on test images."""

    def __init__(
        self,
        name: str,
        cells: Sequence[Repeats],
        validated: Sequence[Repeats],
        split: str,
        baseline: int,
        paired: bool,
        notes: Sequence[str],
    ) -> None:
        self.name, self.split, self.baseline, self.paired = name, split, baseline, paired
        self.axes, self.notes, self._cells = list(cells[0].labels), list(notes), cells
        self.measure, _ = leading_measure([entry for cell in cells for entry in cell.entries], self.notes)
        ranked_by = leading_measure([entry for cell in validated for entry in cell.entries], [])
        measure = f"{'val' if split == 'validation' else split}_{self.measure}"
        found = zip(
            cells,
            grid_rows(cells, self.measure, baseline, paired),
            ranks(validated, *ranked_by, baseline),
            strict=True,
        )
        self.rows = [{**cell.labels, **row, "rank": rank, "measure": measure} for cell, row, rank in found]
        self.best = next((at for at, row in enumerate(self.rows) if row["rank"] == 1), None)
        self._text = GridText(self.rows, self.axes, split, self.measure)

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each combination. Accuracies are shares, from 0 to 1."""
        import pandas as pd

        kinds = dict.fromkeys((*ESTIMATE, *SPREAD, *DIFFERENCE), "float") | {"rank": "Int64"}
        return pd.DataFrame(self.rows).astype(kinds | {"exceeds_noise": "boolean"})

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        return {
            "name": self.name,
            "split": self.split,
            "axes": self.axes,
            "rows": self.rows,
            "notes": self.remarks(),
        }

    def to_latex(
        self,
        path: str | Path | None = None,
        *,
        caption: str | None = None,
        label: str | None = None,
        booktabs: bool = False,
    ) -> str:
        """The table as LaTeX, which is also written to `path`. It needs no package, unless `booktabs` is set."""
        text = table_text.as_latex(self._text.narrow(), TITLE_ROWS, len(self.axes), caption, label, booktabs)
        return _written(path, ".tex", text)

    def to_markdown(self, path: str | Path | None = None) -> str:
        return _written(path, ".md", table_text.as_markdown(self._text.in_full(), len(self.axes)))

    def to_csv(self, path: str | Path | None = None) -> str:
        """The columns of `table`, unrounded."""
        text = table_text.as_csv([self.rows[0], *(row.values() for row in self.rows)])
        return _written(path, ".csv", text)

    def remarks(self) -> list[str]:
        """How the differences were judged, and why any was not."""
        base, remarks = self._cells[self.baseline], []
        if judged := sum(row["exceeds_noise"] is not None for row in self.rows):
            method = "paired by seed" if self.paired else "Welch's"
            widened = f", widened to hold for all {judged} at once" if judged > 1 else ""
            remarks.append(
                f"A difference exceeds the noise between seeds if its interval ({method}{widened}) leaves out zero."
            )
        if len(base.states) == 1:
            remarks.append("One seed cannot tell a real difference from luck. Give seeds=3 or more.")
        if any(cell.status != FINISHED for cell in self._cells):
            remarks.append("A combination has a mean only if all its seeds have finished.")
        if base.status != FINISHED:
            remarks.append(
                f"So the baseline, {name_of(base.labels)}, has none. grid.compare(baseline) takes another."
            )
        if others := sum(cell.scored_on != base.scored_on for cell in self._cells):
            shared = " grid.test() may give them the same." if self.split == "validation" else ""
            remarks.append(
                f"{others} of these had other {self.split} images or labels than the baseline, "
                f"so their differences are not judged.{shared}"
            )
        return remarks + self.notes

    @property
    def title(self) -> str:
        seeds = len(self._cells[0].states)
        return (
            f"{len(self.rows)} combination{'s' * (len(self.rows) > 1)}, {seeds} seed{'s' * (seeds > 1)} each"
        )

    def __repr__(self) -> str:
        lines = table_text.as_plain(self._text.in_full(with_ranks=True))
        return "\n".join([f"Grid '{self.name}': {self.title}", *lines, "", *self.remarks()]).rstrip()

    def _repr_html_(self) -> markup.Html:
        header, *rows = self._text.in_full(with_ranks=True)
        marked = [
            [markup.tag("b", cell) if isinstance(cell, Strong) else cell for cell in row] for row in rows
        ]
        table = markup.table(header, marked, left=len(self.axes))
        return markup.page(markup.heading(self.name, self.title), table, *map(markup.note, self.remarks()))


def claim_table(path: str | Path, kind: str) -> Path:
    """The file to write, unless it holds something else, such as the paper that the table is for."""

    def is_earlier(old: Path) -> bool:
        return bool(re.fullmatch(EARLIER[kind], old.read_text(encoding="utf-8", errors="replace")))

    return claim(path, "an earlier table of a grid", is_earlier)


def _written(path: str | Path | None, kind: str, text: str) -> str:
    if path is not None:
        needs_mark = kind == ".csv" and not text.isascii()  # Or Excel misreads accents.
        with replacing(claim_table(path, kind)) as draft:
            draft.write_bytes(text.encode("utf-8-sig" if needs_mark else "utf-8", "replace"))
    return text
