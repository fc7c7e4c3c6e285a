"""A run that panels train or watch, and finding one that is going."""

import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

from cifarlab.analysis.views import RunView
from cifarlab.api.run import Run
from cifarlab.api.train import open_run
from cifarlab.data import named
from cifarlab.data.dataset import Data
from cifarlab.progress_bar import SECONDS_BETWEEN_DRAWINGS
from cifarlab.stored.records import Record
from cifarlab.stored.store import RunStore
from cifarlab.ui.form import departures
from cifarlab.ui.worker import STARTED, Worker


def data_name(data: Any) -> str | None:
    """Of data or a run's record: the set's name, the full path, or else the fingerprint; 'train' is shared."""
    if isinstance(data, str) and named.canonical(data) in named.SETS and not Path(data).exists():
        return named.canonical(data)
    if isinstance(data, str | Path):
        return str(Path(data).expanduser().resolve())
    if not isinstance(data, Data | Record):
        return None
    source = data.data["source"] if isinstance(data, Record) else data.source
    if source is None:
        return data.data["fingerprint"] if isinstance(data, Record) else data.fingerprint
    return source["what"]["set"] if isinstance(source["what"], dict) else str(source["what"])


class Session(Worker):
    """`typed` holds a form's keywords of `cl.train`, and `place` the others, such as the data and the root."""

    def __init__(self, typed: dict[str, Any], place: dict[str, Any], watched: Run | None = None) -> None:
        super().__init__(self._work)
        self.typed, self.place, self.run, self.watching = typed, place, watched, watched is not None
        self.view: RunView | None = None
        self.change: dict[str, Any] = {}  # To be made when training next starts.

    @property
    def status(self) -> str:
        """The state, in the run's own words once it has ended."""
        if self.state == "running":
            return "watching" if self.watching else "running" if self.view else "starting"
        if self.watching and self.state in ("paused", "stopped"):
            return "no longer watched"
        own = self.run.loop.progress.status if self.run else self.state
        return own if self.state == "finished" or own == "diverged" else self.state

    def _work(self) -> Generator[Any]:
        if self.run is None:
            self.run = Run(**self.place, **self.typed)
            self.watching = self.run.store.is_busy()
        self.view = self.view or RunView(self.run.loop)
        if self.watching:
            yield from _watch(self.run, self.view)
            return
        change, self.change = self.change, {}
        if change:
            self.run.change(**change)
        yield
        yield from self.run.loop.steps([*self.run.observers, self.view])
        self.run.save_curves()


def _watch(run: Run, view: RunView) -> Generator[None]:
    """Follow the saves and the pulse of a run that is being trained elsewhere."""
    seen = None
    try:
        while run.store.is_busy():
            run.loop.refresh()
            if (pulse := run.store.note("pulse")) and pulse != seen:
                view.note(pulse["step"], pulse["loss"])
            seen = pulse
            yield
            time.sleep(SECONDS_BETWEEN_DRAWINGS)
        run.loop.refresh()
    finally:
        view.close(run.loop)


def find_going(root: Path, name: str | None, data: Any) -> Session | None:
    """The latest run that is going, in this kernel or elsewhere: the named one, or one on this data."""

    def matches(its_name: str | None, its_data: Any) -> bool:
        return its_name == name if name else data is None or data_name(data) == data_name(its_data)

    for session in (worker for worker in STARTED if isinstance(worker, Session) and worker.is_open):
        run, place = session.run, session.place
        is_here = place["root"] == root and (run is None or run.store.exists())
        if is_here and matches(run.name if run else session.typed.get("name"), place["data"]):
            return session
    busy = [(store.record(), store) for store in RunStore.all(root) if store.is_busy()]
    for record, store in sorted(busy, key=lambda pair: -pair[0].created):
        if matches(store.name, record):
            typed = {"recipe": record.recipe, "name": name} | departures(record.recipe, record.settings)
            return Session(typed, {"data": record.data["name"], "root": root}, open_run(store.name, root))
    return None
