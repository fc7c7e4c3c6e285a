"""Drives a generator of steps in one background thread, so that the kernel stays free."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any, Literal

from cifarlab import errors
from cifarlab.stored.interrupts import Uninterrupted
from cifarlab.training.hardware import release_cpu_threads

State = Literal["idle", "running", "pausing", "paused", "stopped", "finished", "failed"]
SECONDS_BETWEEN_UPDATES = 0.4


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
        self._steps = steps
        self._halt: State | None = None
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None

    @property
    def busy(self) -> bool:
        return self.state in ("running", "pausing")

    def start(self) -> None:
        """Start or resume. Returns at once, unless the worker is in the foreground."""
        with self._lock:
            if self.busy:
                return
            self.state, self._halt, self.error = "running", None, ""
            self.notify()
            if self.background:
                release_cpu_threads()
                self._thread = threading.Thread(target=self._drive, name="cifarlab", daemon=True)
                self._thread.start()
                return
        self._drive()

    def pause(self) -> None:
        """Halt after the step in hand."""
        self._ask("paused")

    def stop(self) -> None:
        """Halt after the step in hand, with no plan to go on."""
        self._ask("stopped")

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the job halts, and say whether it has. An interrupt pauses it."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        try:
            # Polled, because Windows cannot interrupt a join.
            while self._thread and self._thread.is_alive() and time.monotonic() < deadline:
                time.sleep(0.02)
        except KeyboardInterrupt:
            self.pause()
            raise
        return not self.busy

    def notify(self) -> None:
        # Under the lock, so that a slow listener never paints an old state over a new one.
        with self._lock:
            for listener in list(self.listeners):
                listener()

    def _ask(self, halt: State) -> None:
        with self._lock:
            if self.busy:
                self._halt, self.state = halt, "pausing"
            elif self.state == "paused":
                self.state = halt
            self.notify()

    def _hear(self, message: str) -> None:
        self.messages.append(message)
        self.notify()

    def _drive(self) -> None:
        try:
            with errors.listening(self._hear):
                outcome = self._drain()
        except KeyboardInterrupt:
            outcome = "paused"
        except errors.CifarlabError as error:
            outcome, self.error = "failed", str(error)
        except (Exception, SystemExit):
            outcome, self.error = "failed", traceback.format_exc(limit=-6)
        with self._lock:
            self.state = outcome
            self.notify()

    def _drain(self) -> State:
        next_update = 0.0
        with closing(self._steps()) as steps, suppress(StopIteration):
            while True:
                with Uninterrupted():  # An interrupt pauses between steps; a second one breaks in.
                    next(steps)
                if self._halt:
                    return self._halt
                if time.monotonic() >= next_update:
                    self.notify()
                    next_update = time.monotonic() + SECONDS_BETWEEN_UPDATES
        return "finished"
