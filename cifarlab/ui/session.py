"""A run that panels drive or watch. It outlives them, so that a new panel can attach to it."""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cifarlab.analysis.live import SECONDS_BETWEEN_DRAWINGS, LiveView
from cifarlab.api.run import Run
from cifarlab.data import named
from cifarlab.data.dataset import Data
from cifarlab.stored.records import Record
from cifarlab.stored.store import RunStore
from cifarlab.training.history import Progress
from cifarlab.ui.form import departures
from cifarlab.ui.worker import Worker

_SESSIONS: list["Session"] = []


@dataclass
class Call:
    """The arguments of one `cl.train` call. `options` holds root, device, overwrite and log_to."""

    data: Any
    recipe: str | None
    name: str | None
    settings: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)


def data_name(data: Any) -> str | None:
    """The set's name, the full path, or else the fingerprint; plain names such as 'train' are shared."""
    if isinstance(data, str) and named.canonical(data) in named.SETS and not Path(data).exists():
        return named.canonical(data)
    if isinstance(data, str | Path):
        return str(Path(data).expanduser().resolve())
    return (_source_name(data.source) or data.fingerprint) if isinstance(data, Data) else None


def recorded_data_name(record: Record) -> str:
    """The `data_name` of a run's data."""
    return _source_name(record.data["source"]) or record.data["fingerprint"]


def _source_name(source: dict[str, Any] | None) -> str | None:
    if source is None:
        return None
    return source["what"]["set"] if isinstance(source["what"], dict) else str(source["what"])


class Session:
    def __init__(self, request: Call, root: Path, watched: RunStore | None = None) -> None:
        self.request, self.root, self.store = request, root, watched
        self.run: Run | None = None
        self.view: LiveView | None = None
        self.progress = Progress()
        self.watching = watched is not None
        self.change: dict[str, Any] = {}  # To be made when training next starts.
        self.worker = Worker(self._steps)
        _SESSIONS[:] = [*(session for session in _SESSIONS if session.is_open), self]

    @property
    def is_open(self) -> bool:
        return self.worker.busy or self.worker.state == "paused"

    @property
    def state(self) -> str:
        """The worker's state, in the run's own words once it has ended."""
        state = self.worker.state
        if state == "running":
            return "watching" if self.watching else state if self.view else "starting"
        if self.watching and state in ("paused", "stopped"):
            return "no longer watched"
        return self.progress.status if state == "finished" or self.progress.status == "diverged" else state

    @classmethod
    def find(cls, root: Path, name: str | None, data: Any) -> "Session | None":
        """The latest run that is going, in this kernel or elsewhere: the named one, or one on this data."""

        def matches(run_name: str | None, run_data: str | None) -> bool:
            return run_name == name if name else data is None or data_name(data) == run_data

        for session in reversed(_SESSIONS):
            run_name = session.store.name if session.store else session.request.name
            deleted = session.store is not None and not session.store.exists()
            here = session.is_open and session.root == root and not deleted
            if here and matches(run_name, data_name(session.request.data)):
                return session
        busy = [(store.record(), store) for store in RunStore.all(root) if store.is_busy()]
        for record, store in sorted(busy, key=lambda pair: -pair[0].created):
            if matches(store.name, recorded_data_name(record)):
                settings = departures(record.recipe, record.settings)
                return cls(Call(record.data["name"], record.recipe, name, settings), root, store)
        return None

    def _steps(self) -> Generator[None, None, None]:
        if self.store is None:
            request, options = self.request, self.request.options | {"root": self.root}
            self.run = Run(request.data, request.recipe, name=request.name, **options, **request.settings)
            self.store, self.watching = self.run.store, self.run.store.is_busy()
        self.view = self.view or LiveView(self.store.name, self.store.record())
        self.view.forget_pace()
        if self.run is None or self.watching:
            yield from self._watch(self.store, self.view)
        else:
            yield from self._train(self.run, self.view)

    def _train(self, run: Run, view: LiveView) -> Generator[None, None, None]:
        change, self.change = self.change, {}
        try:
            if change:
                run.change(**change)
            self.progress = run.loop.refresh()
            yield
            with closing(run.loop.steps([*run.observers, view])) as steps:
                yield from (None for _ in steps)
            run.save_curves()
        finally:
            self.progress = run.loop.progress

    def _watch(self, store: RunStore, view: LiveView) -> Generator[None, None, None]:
        seen = None
        while True:
            going = store.is_busy()
            progress, pulse = store.progress(), store.note("pulse")
            if going and pulse and pulse["step"] > progress.step:
                progress.total_steps, progress.steps_per_epoch = (
                    pulse["total_steps"],
                    pulse["steps_per_epoch"],
                )
            if going and pulse and pulse["step"] != seen:
                view.note(seen := pulse["step"], pulse["loss"])
            self.progress = progress
            if not going:
                return
            yield
            time.sleep(SECONDS_BETWEEN_DRAWINGS)
