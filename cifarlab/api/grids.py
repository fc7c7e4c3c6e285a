"""The grid that users hold, and opening a stored one. Its table needs no torch, no data and none of their code."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cifarlab import markup
from cifarlab.analysis.chart import charts_html
from cifarlab.analysis.comparison import Comparison, Entry, check_split, pooled
from cifarlab.analysis.document import Section, save_document
from cifarlab.analysis.grid_rows import FINISHED, find_row, name_of
from cifarlab.analysis.grid_table import GridTable
from cifarlab.api.compare import RunGroup
from cifarlab.api.grid_reader import GridReader
from cifarlab.errors import CifarlabError
from cifarlab.files import Root
from cifarlab.stored.grid_store import GridStore
from cifarlab.stored.store import RunStore

if TYPE_CHECKING:
    import pandas as pd

    from cifarlab.analysis.report import Report

MOST_CURVES = 8  # Combinations; there are no more colours.
MOST_NOTES = 12


def open_grid(name: str, root: Root = None) -> "Grid":
    """A stored grid, even while it runs. To go on with it, call `cl.grid` as you first did."""
    store = GridStore.named(name, root)
    return Grid(GridReader(store, store.record()))


class Grid:
    """Every combination of some settings, each trained with the same seeds."""

    def __init__(self, reader: GridReader) -> None:
        self._reader, self.folder, self.record = reader, reader.folder, reader.record
        self.name = self.folder.name

    def compare(
        self, baseline: Any = None, *, split: str | None = None, paired: bool | None = None
    ) -> GridTable:
        """The table against another baseline, on another split, or paired by seed. Nothing is trained."""
        record, split = self.record, check_split(split or self.record.split)
        row = find_row(record.labels, record.baseline if baseline is None else baseline)
        validated = self._reader.repeats("validation")
        cells = self._reader.repeats("test") if split == "test" else validated
        pairs = record.paired if paired is None else paired
        return GridTable(self.name, cells, validated, split, row, pairs, self._notes())

    def test(self) -> GridTable:
        """The table on the test split, which scores any run that has not been tested."""
        return self.compare(split="test")

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each combination: its mean, interval and difference from the baseline."""
        return self.compare().table

    @property
    def scores(self) -> "pd.DataFrame":
        """A row for each run, with its validation score."""
        import pandas as pd

        rows = []
        for cell, repeats in zip(self.record.cells, self._reader.repeats("validation"), strict=True):
            entries = {entry.name: entry.scores for entry in repeats.entries}
            for member, seed, state in zip(cell.members, self.record.seeds, repeats.states, strict=True):
                found = {f"val_{key}": values[0] for key, values in entries.get(member.name, {}).items()}
                rows.append(cell.labels | {"seed": seed, "run": member.name, "status": state} | found)
                rows[-1]["error"] = member.error
        return pd.DataFrame(rows)

    def runs(self, row: Any = None, /, **values: Any) -> RunGroup:
        """The runs of one combination, given by its row's number or by its values."""
        at = find_row(self.record.labels, values if row is None else row, "The combination")
        return RunGroup(self._reader.run(at, member) for member in self.record.cells[at].members)

    @property
    def best(self) -> RunGroup:
        """The runs of the combination with the best mean on the validation images."""
        if (row := self.compare(split="validation").best) is None:
            raise CifarlabError(f"{self.folder} has no combination with a validation score for every seed.")
        return self.runs(row)

    def to_latex(
        self,
        path: str | Path | None = None,
        *,
        caption: str | None = None,
        label: str | None = None,
        booktabs: bool = False,
        **view: Any,
    ) -> str:
        """The table as LaTeX, which is also written to `path`. `view` is for `compare`, as in the next two."""
        return self.compare(**view).to_latex(path, caption=caption, label=label, booktabs=booktabs)

    def to_markdown(self, path: str | Path | None = None, **view: Any) -> str:
        return self.compare(**view).to_markdown(path)

    def to_csv(self, path: str | Path | None = None, **view: Any) -> str:
        return self.compare(**view).to_csv(path)

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        return self.compare().summary()

    def entries(self, split: str, notes: list[str]) -> list[Entry]:
        """What a comparison shows: each combination whose seeds have all finished."""
        found = []
        for repeats in self._reader.repeats(split):
            name = name_of(repeats.labels)
            if repeats.status == FINISHED:
                found.append(replace(pooled(name, repeats.entries), scored_on=repeats.scored_on))
            else:
                notes.append(f"{name} is left out: {repeats.status}.")
        return found

    def finished(self) -> dict[str, list[RunStore]]:
        """The runs of each combination whose seeds have all finished."""
        cells = (cell for cell in self.record.cells if {*map(self._reader.state, cell.members)} == {FINISHED})
        root = self.folder.root
        return {name_of(cell.labels): [RunStore(root, each.name) for each in cell.members] for cell in cells}

    def save_report(self, path: str | Path = "report.html", **view: Any) -> Path:
        """Write one HTML file with the table, curves, mistakes, settings and command. `view` is for `compare`."""
        return save_document(path, self.name, self._sections(view))

    def delete(self) -> None:
        """Remove the grid and the runs that it made. Those that it found, or that another grid uses, stay."""
        members = self.folder.record().members
        self.folder.delete()
        self.folder.delete_runs(members)

    def __repr__(self) -> str:
        return repr(self.compare())

    def _repr_html_(self) -> markup.Html:
        return markup.page(self.compare()._repr_html_(), self._curves(MOST_CURVES))

    def _curves(self, most: float) -> markup.Html:
        entries = self.entries("validation", [])
        is_shown = 0 < len(entries) <= most
        return charts_html(Comparison(entries, "validation").charts()) if is_shown else markup.Html()

    def _sections(self, view: dict[str, Any]) -> Iterator[Section]:
        from cifarlab.analysis.run_report import shown_report
        from cifarlab.api.reports import of_groups

        table = self.compare(**view)

        def scored() -> "Report":
            """Of the best combination by validation or, without ranks, of the baseline."""
            run = self.runs(table.baseline if table.best is None else table.best)[0]
            return shown_report(run.loop, run.predictor, table.split)

        yield "Results", markup.page(table._repr_html_(), self._curves(math.inf))
        call = markup.page(*(markup.tag("pre", text) for text in self.record.call))
        repeat = ("To repeat it", call) if self.record.call else None
        yield from of_groups(self.finished(), repeat, scored)

    def _notes(self) -> list[str]:
        notes, firsts = [], dict[tuple[str, str], str]()
        for cell in self.record.cells:
            name = name_of(cell.labels)
            if (first := firsts.setdefault((cell.members[0].id, cell.test_fingerprint), name)) != name:
                notes.append(f"{name} is the same experiment as {first}, and has the same runs.")
            notes += dict.fromkeys(f"{name} failed: {each.error}" for each in cell.members if each.error)
        return [*self.record.notes, *notes[:MOST_NOTES]]
