"""The grid that users hold, and opening a stored one. Its table needs no torch, no data and none of their code."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cifarlab import markup
from cifarlab.analysis.chart import charts_html
from cifarlab.analysis.comparison import Comparison, Entry, check_split, pooled
from cifarlab.analysis.document import Section, save_document
from cifarlab.analysis.grid_rows import FINISHED, Repeats, find_row, name_of
from cifarlab.analysis.grid_table import GridTable
from cifarlab.analysis.run_table import state_of, stored_entries
from cifarlab.api.compare import RunGroup
from cifarlab.errors import CifarlabError
from cifarlab.files import Root
from cifarlab.stored.grid_store import Cell, GridRecord, GridStore, Member, is_changed
from cifarlab.stored.store import RunStore

if TYPE_CHECKING:
    import pandas as pd

    from cifarlab.api.grid_runs import Materials
    from cifarlab.api.run import Run

MOST_CURVES = 8  # Combinations; there are no more colours.
MOST_NOTES = 12


def open_grid(name: str, root: Root = None) -> "Grid":
    """A stored grid, even while it runs. To go on with it, call `cl.grid` as you first did."""
    store = GridStore.named(name, root)
    return Grid(store, store.record())


class Grid:
    """Every combination of some settings, each trained with the same seeds.

    `materials` holds the data and code of each combination's runs, if they are in memory.
    """

    def __init__(
        self, folder: GridStore, record: GridRecord, materials: Sequence[dict[str, "Materials"]] = ()
    ) -> None:
        self.folder, self.name, self.record, self._materials = folder, folder.name, record, materials

    def compare(
        self, baseline: Any = None, *, split: str | None = None, paired: bool | None = None
    ) -> GridTable:
        """The table against another baseline, on another split, or paired by seed. Nothing is trained."""
        record, split = self.record, check_split(split or self.record.split)
        row = (
            record.baseline
            if baseline is None
            else find_row([cell.labels for cell in record.cells], baseline)
        )
        validated = self._repeats("validation")
        cells = self._repeats("test") if split == "test" else validated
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
        for cell, repeats in zip(self.record.cells, self._repeats("validation"), strict=True):
            entries = {entry.name: entry.scores for entry in repeats.entries}
            for member, seed, state in zip(cell.members, self.record.seeds, repeats.states, strict=True):
                found = {f"val_{key}": values[0] for key, values in entries.get(member.name, {}).items()}
                rows.append(cell.labels | {"seed": seed, "run": member.name, "status": state} | found)
                rows[-1]["error"] = member.error
        return pd.DataFrame(rows)

    def runs(self, row: Any = None, /, **values: Any) -> RunGroup:
        """The runs of one combination, given by its row's number or by its values."""
        at = find_row([cell.labels for cell in self.record.cells], values if row is None else row)
        return RunGroup(self._run(at, member) for member in self.record.cells[at].members)

    @property
    def best(self) -> RunGroup:
        """The runs of the combination with the best mean on the validation images."""
        ranks = [row["rank"] for row in self.compare(split="validation").rows]
        if 1 not in ranks:
            raise CifarlabError(f"{self.folder} has no combination with a validation score for every seed.")
        return self.runs(ranks.index(1))

    def to_latex(self, path: str | Path | None = None, **options: Any) -> str:
        """The table as LaTeX, which is also written to `path`. Options: caption, label and booktabs."""
        return self.compare().to_latex(path, **options)

    def to_markdown(self, path: str | Path | None = None) -> str:
        return self.compare().to_markdown(path)

    def to_csv(self, path: str | Path | None = None) -> str:
        return self.compare().to_csv(path)

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        return self.compare().summary()

    def entries(self, split: str, notes: list[str]) -> list[Entry]:
        """What a comparison shows: each combination whose seeds have all finished."""
        found = []
        for repeats in self._repeats(split):
            if repeats.status == FINISHED:
                found.append(
                    replace(pooled(name_of(repeats.labels), repeats.entries), scored_on=repeats.scored_on)
                )
            else:
                notes.append(f"{name_of(repeats.labels)} is left out: {repeats.status}.")
        return found

    def finished(self) -> dict[str, list[RunStore]]:
        """The runs of each combination whose seeds have all finished."""
        cells = (cell for cell in self.record.cells if {*map(self._state, cell.members)} == {FINISHED})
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
        return (
            charts_html(Comparison(entries, "validation").charts())
            if 0 < len(entries) <= most
            else markup.Html()
        )

    def _sections(self, view: dict[str, Any]) -> Iterator[Section]:
        from cifarlab.api.reports import of_groups

        yield "Results", markup.page(self.compare(**view)._repr_html_(), self._curves(math.inf))
        call = markup.page(*(markup.tag("pre", text) for text in self.record.call))
        repeat = ("To repeat it", call) if self.record.call else None
        yield from of_groups(self.finished(), repeat, lambda: self.best[0].validate())

    def _notes(self) -> list[str]:
        notes, firsts = [], dict[tuple[str, str], str]()
        for cell in self.record.cells:
            name = name_of(cell.labels)
            if (first := firsts.setdefault((cell.members[0].id, cell.test_fingerprint), name)) != name:
                notes.append(f"{name} is the same experiment as {first}, and has the same runs.")
            notes += dict.fromkeys(f"{name} failed: {each.error}" for each in cell.members if each.error)
        return [*self.record.notes, *notes[:MOST_NOTES]]

    def _repeats(self, split: str) -> list[Repeats]:
        found = []
        for at, cell in enumerate(self.record.cells):
            states = list(map(self._state, cell.members))
            finished = (
                member for member, state in zip(cell.members, states, strict=True) if state == FINISHED
            )
            entries = [self._entry(at, cell, member, split) for member in finished]
            found.append(Repeats(cell.labels, states, entries, cell.scored_on[split]))
        return found

    def _state(self, member: Member) -> str:
        if (store := self.folder.run_of(member)) is None:
            return "deleted"
        if is_changed(store):
            return "changed"
        state = state_of(store, store.progress())
        return {"stopped early": FINISHED, "unfinished": "failed" if member.error else state}.get(
            state, state
        )

    def _entry(self, at: int, cell: Cell, member: Member, split: str) -> Entry:
        store = RunStore(self.folder.root, member.name)
        if split == "validation" or store.record().data["test_fingerprint"] == cell.test_fingerprint:
            scored = self._run(at, member) if split == "test" and self._materials else store
            return stored_entries(member.name, [scored], split, [])[0]
        # One run serves all the combinations that differ in their test images alone.
        result = self._run(at, member).test(self._data(at, cell)).summary()
        (entry,) = stored_entries(member.name, [store], "validation", [])
        found = {key: result.get(key) for key in ("accuracy", "balanced_accuracy")} | {
            result["metric"]: result["score"]
        }
        scores = {key: [value] for key, value in found.items() if value is not None}
        return replace(entry, scores=scores, images=result["examples"], intervals=result.get("intervals", {}))

    def _data(self, at: int, cell: Cell) -> Any:
        from cifarlab.data.load import reopen

        if not self._materials and cell.data_source is None:
            raise CifarlabError(
                f"{self.folder} had its test images in memory. Call cl.grid as you first did."
            )
        return (
            self._materials[at][cell.members[0].name].data
            if self._materials
            else reopen(cell.data_source or {})
        )

    def _run(self, at: int, member: Member) -> "Run":
        from cifarlab.api.run import Run
        from cifarlab.stored.loop import RunLoop

        if (store := self.folder.run_of(member)) is None:
            raise CifarlabError(
                f"The run '{member.name}' is gone. Call cl.grid as you first did to train it again."
            )
        return Run.of(self._materials[at][member.name].loop(store) if self._materials else RunLoop(store))
