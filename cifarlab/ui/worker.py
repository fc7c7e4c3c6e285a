"""Work in one background thread, so that the kernel stays free: any steps, and a run to train or watch."""

import math
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from cifarlab import errors
from cifarlab.analysis.views import RunView
from cifarlab.api.run import Run
from cifarlab.api.train import open_run
from cifarlab.data import named
from cifarlab.data.dataset import Data
from cifarlab.progress_bar import SECONDS_BETWEEN_DRAWINGS, now_and_then
from cifarlab.stored.interrupts import Uninterrupted
from cifarlab.stored.records import Record
from cifarlab.stored.store import RunStore
from cifarlab.training.hardware import release_cpu_threads
from cifarlab.ui.form import departures

State = Literal["idle", "running", "pausing", "paused", "stopped", "finished", "failed"]
STARTED: list["Worker"] = []  # The latest first. They outlive their panels, so that a new panel can attach.


class Worker:
    """Start, pause and stop for any job written as a generator.

    `steps()` is called anew at each start, and its generator is closed at each pause, so the job
    must keep its own state. Listeners hear of every change of state, and of progress a few times
    a second. They may be called on the worker's thread: they should only assign to widgets.
    """

    def __init__(self, steps: Callable[[], Generator[Any]]) -> None:
        # Colab shows a thread's updates only while a cell is running.
        self.background = "google.colab" not in sys.modules
        self.state: State = "idle"
        self.messages: list[str] = []
        self.error = ""
        self.listeners: list[Callable[[], None]] = []
        self._steps, self._lock = steps, threading.RLock()

    @property
    def busy(self) -> bool:
        return self.state in ("running", "pausing")

    @property
    def is_open(self) -> bool:
        return self.busy or self.state == "paused"

    def start(self) -> None:
        """Start or resume. Returns at once, unless the worker is in the foreground."""
        with self._lock:
            if self.busy:
                return
            STARTED[:] = [self, *(other for other in STARTED if other.is_open and other is not self)]
            self._enter("running")
        if self.background:
            release_cpu_threads()
            threading.Thread(target=self._drive, name="cifarlab", daemon=True).start()
        else:
            self._drive()

    def halt(self, state: Literal["paused", "stopped"] = "paused") -> None:
        """Halt after the step in hand. What is stopped has no plan to go on."""
        with self._lock:
            if self.is_open:
                self._halted = state
                self._enter("pausing" if self.busy else state)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the job halts, and say whether it has. An interrupt pauses it."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        try:
            while self.busy and time.monotonic() < deadline:  # Windows cannot interrupt a join.
                time.sleep(0.02)
        except KeyboardInterrupt:
            self.halt()
            raise
        with self._lock:  # Until the listeners have heard.
            return not self.busy

    def complain(self, mistake: object) -> None:
        """Show a mistake of the user's, until the state next changes."""
        self.error = str(mistake)
        self.notify()

    def notify(self) -> None:
        # Under the lock, so that a slow listener never paints an old state over a new one.
        with self._lock:
            for listener in list(self.listeners):
                listener()

    def _enter(self, state: State, error: str = "") -> None:
        with self._lock:
            self.state, self.error = state, error
            self.notify()

    def _hear(self, message: str) -> None:
        self.messages.append(message)
        self.notify()

    def _drive(self) -> None:
        tell_progress = now_and_then(self.notify)
        try:
            with errors.listening(self._hear), closing(self._steps()) as steps:
                while True:
                    with Uninterrupted():  # An interrupt pauses between steps; a second one breaks in.
                        next(steps)
                    if self.state == "pausing":
                        break
                    tell_progress()
        except StopIteration:
            self._enter("finished")
        except KeyboardInterrupt:
            self._enter("paused")
        except errors.CifarlabError as error:
            self._enter("failed", str(error))
        except (Exception, SystemExit):
            self._enter("failed", traceback.format_exc(limit=-6))
        else:
            self._enter(self._halted)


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
