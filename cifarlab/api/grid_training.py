"""Training the unfinished runs of a grid, on the workers that a search has."""

from collections import deque
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from cifarlab.analysis.grid_rows import name_of
from cifarlab.analysis.run_table import best_text
from cifarlab.api.grid_runs import GridRuns, Materials
from cifarlab.errors import say
from cifarlab.progress_bar import bar, now_and_then
from cifarlab.resolving import Resolved
from cifarlab.stored.folder import FORMAT_VERSION
from cifarlab.stored.grid_store import GridRecord, GridStore
from cifarlab.stored.store import RunStore
from cifarlab.tuning.pool import Life, advance, open_workers
from cifarlab.tuning.task import Task, Workshop

if TYPE_CHECKING:
    from cifarlab.tuning.pool import Workers


class GridTraining:
    """A run that fails is noted in the record, and the others go on."""

    def __init__(self, folder: GridStore, record: GridRecord, runs: GridRuns) -> None:
        self.folder, self.record, self.device = folder, record, runs.device
        self._titles: dict[str, str] = {}
        self._materials: dict[str, Materials] = {}
        for cell, materials in zip(record.cells, runs.materials, strict=True):
            for member, seed in zip(cell.members, record.seeds, strict=True):
                self._titles.setdefault(member.name, f"{name_of(cell.labels)}, seed {seed}")
                self._materials.setdefault(member.name, materials[member.name])
        stores = [RunStore(folder.root, name) for name in self._titles]
        self._waiting = deque(store for store in stores if store.progress().status == "unfinished")
        self._going: dict[RunStore, Life] = {}

    def run(self, count: int | None, cluster: Any, log_to: Any) -> None:
        total = len(self._titles)
        done = total - len(self._waiting)
        say(f"{self.folder} has {total} runs" + (f", of which {done} have ended already." if done else "."))
        if not self._waiting:
            return
        needed = (self._materials[store.name] for store in self._waiting)
        data: dict[Any, Any] = {each.data_key: each.data for each in needed}
        workshop = Workshop(data, self.folder.root, self.device, None, log_to, FORMAT_VERSION)
        with ExitStack() as stack:
            workers = stack.enter_context(open_workers(workshop, count, cluster, str(self.record.created)))
            shape = "{l_bar}{bar}| {n:.1f} of {total} runs [{elapsed}<{remaining}]"
            meter = stack.enter_context(
                bar(self.folder.name, total, initial=done, leave=False, smoothing=0, bar_format=shape)
            )
            draw = now_and_then(lambda: meter.update(max(0, total - self._runs_left() - meter.n)))
            while self._waiting or self._going:
                while self._waiting and len(self._going) < workers.slots:
                    store = self._waiting.popleft()
                    self._going[store] = stack.enter_context(closing(self._life(store, workers)))
                advance(self._going.values())
                draw()

    def _life(self, store: RunStore, workers: "Workers") -> Life:
        materials = self._materials[store.name]
        resolved = Resolved(store.record().experiment, materials.code)
        outcome = yield from workers.train(Task(store.name, resolved, data_key=materials.data_key))
        del self._going[store]
        progress, error = store.progress(), outcome.notes.get("error")
        if progress.rows and not store.history_file.exists():  # A cluster sends back the run's folder alone.
            store.write_history(progress.rows)
        if error and progress.status != "diverged":
            for member in self.record.members:
                member.error = error if member.name == store.name else member.error
            self.folder.write_record(self.record)
        say(f"{self._titles[store.name]}: {error or best_text(store.record(), progress) or progress.status}")

    def _runs_left(self) -> float:
        pulses = [store.note("pulse") or {"step": 0, "total_steps": 1} for store in self._going]
        return len(self._waiting) + sum(
            1 - min(each["step"] / (each["total_steps"] or 1), 1) for each in pulses
        )
