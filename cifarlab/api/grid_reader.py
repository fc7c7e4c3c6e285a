"""What a grid's runs hold now. Validation scores need no torch, no data and none of the user's code."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cifarlab.analysis.comparison import Entry
from cifarlab.analysis.grid_rows import FINISHED, Repeats
from cifarlab.analysis.run_table import state_of, stored_entries
from cifarlab.errors import CifarlabError, listening, say
from cifarlab.progress_bar import bar
from cifarlab.stored.grid_store import GridRecord, GridStore, Member, is_changed
from cifarlab.stored.store import RunStore

if TYPE_CHECKING:
    from cifarlab.api.grid_runs import Materials
    from cifarlab.api.run import Run


class GridReader:
    """`materials` holds the data and code of each combination's runs, if they are in memory."""

    def __init__(
        self, folder: GridStore, record: GridRecord, materials: Sequence[dict[str, "Materials"]] = ()
    ) -> None:
        self.folder, self.record, self._materials = folder, record, materials

    def repeats(self, split: str) -> list[Repeats]:
        """Runs that have not been tested are scored now. They all give the same notices, so each is said once."""
        found, notices = [], list[str]()
        with bar("Scoring", len(self.record.cells), delay=3, leave=False) as meter, listening(notices.append):
            for at, cell in enumerate(self.record.cells):
                states = list(map(self.state, cell.members))
                pairs = zip(cell.members, states, strict=True)
                entries = [self._entry(at, member, split) for member, state in pairs if state == FINISHED]
                found.append(Repeats(cell.labels, states, entries, cell.scored_on[split]))
                meter.update()
        for notice in dict.fromkeys(notices):
            say(notice)
        return found

    def state(self, member: Member) -> str:
        if (store := self.folder.run_of(member)) is None:
            return "deleted"
        if is_changed(store):
            return "changed"
        state = state_of(store, store.progress())
        if state == "unfinished" and member.error:
            return "failed"
        return FINISHED if state == "stopped early" else state

    def run(self, at: int, member: Member) -> "Run":
        from cifarlab.api.run import Run
        from cifarlab.stored.loop import RunLoop

        if (store := self.folder.run_of(member)) is None:
            raise CifarlabError(f"The run '{member.name}' is gone. The same call of cl.grid trains another.")
        return Run.of(self._materials[at][member.name].loop(store) if self._materials else RunLoop(store))

    def _entry(self, at: int, member: Member, split: str) -> Entry:
        store = RunStore(self.folder.root, member.name)
        (validated,) = stored_entries(member.name, [store], "validation", [])
        if split == "validation":
            return validated
        if store.record().data["test_fingerprint"] == self.record.cells[at].test_fingerprint:
            (tested,) = stored_entries(
                member.name, [self.run(at, member) if self._materials else store], split, []
            )
        else:  # One run serves all the combinations that differ in their test images alone.
            result = self.run(at, member).test(self._data(at, member)).summary()
            found = {key: result.get(key) for key in ("accuracy", "balanced_accuracy")}
            found[result["metric"]] = result["score"]
            scores = {key: [value] for key, value in found.items() if value is not None}
            tested = replace(validated, scores=scores, images=result["examples"], intervals={})
        if not tested.scores:
            raise CifarlabError(
                f"A test of {self.folder.name}'s runs gives no accuracy and no metric to tabulate. "
                "Give the grid a metric of your own, or test each run."
            )
        return tested

    def _data(self, at: int, member: Member) -> Any:
        from cifarlab.data.load import reopen

        if self._materials:
            return self._materials[at][member.name].data
        if (source := self.record.cells[at].data_source) is None:
            raise CifarlabError(
                f"{self.folder} had its test images in memory. Call cl.grid as you first did."
            )
        return reopen(source)
