"""Work in one background thread, so that the kernel stays free."""

import math
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, Literal

from cifarlab import errors
from cifarlab.progress_bar import now_and_then
from cifarlab.stored.interrupts import Uninterrupted

State = Literal["idle", "running", "pausing", "paused", "stopped", "finished", "failed"]
# Held to change what a panel shows, and to draw it. One for all, as panels share workers and two locks could cross.
TURN = threading.RLock()
STATE_CHANGED = threading.Condition(TURN)
# Drawing takes half a percent of the time, but is seconds apart at most.
WORK_PER_DRAWING, LONGEST_REST = 200, 3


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

    @property
    def busy(self) -> bool:
        return self.state in ("running", "pausing")

    @property
    def is_open(self) -> bool:
        return self.busy or self.state == "paused"

    def start(self) -> None:
        """Start or resume. Returns at once, unless the worker is in the foreground."""
        with TURN:
            if self.busy:
                return
            self._enter("running")
        if self.background:
            if "torch" in sys.modules:  # Otherwise there are none, and a panel opens sooner without it.
                from cifarlab.training.hardware import release_cpu_threads

                release_cpu_threads()
            threading.Thread(target=self._drive, name="cifarlab", daemon=True).start()
        else:
            self._drive()

    def halt(self, state: Literal["paused", "stopped"] = "paused") -> None:
        """Halt after the step in hand. What is stopped has no plan to go on."""
        with TURN:
            if self.is_open:
                self._halted = state
                self._enter("pausing" if self.busy else state)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the job halts, and say whether it has. An interrupt pauses it."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with STATE_CHANGED:
            try:
                while self.busy and (left := deadline - time.monotonic()) > 0:
                    STATE_CHANGED.wait(min(left, 0.25))  # Windows cannot interrupt a wait.
            except KeyboardInterrupt:
                self.halt()
                raise
            return not self.busy

    def notify(self) -> None:
        # Under the lock, so that a slow listener never paints an old state over a new one.
        with TURN:
            for listener in list(self.listeners):
                listener()

    def _enter(self, state: State, error: str = "") -> None:
        with TURN:
            self.state, self.error = state, error
            STATE_CHANGED.notify_all()
            self.notify()

    def _hear(self, message: str) -> None:
        self.messages.append(message)
        self.notify()

    def _drive(self) -> None:
        tell_progress = now_and_then(self.notify, WORK_PER_DRAWING, LONGEST_REST)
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
