"""A slow call that a panel makes without holding up its buttons."""

import threading
from collections.abc import Callable, Generator
from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.ui.parts import button, show_if
from cifarlab.ui.worker import TURN, Worker

NOTICES_SHOWN = 3
SPINNER = markup.Html('<span class="cifarlab-spinner"></span>')


def waiting(doing: str) -> markup.Html:
    return markup.tag("div", SPINNER, f"{doing}…", style="margin:6px 0")


class Errand:
    """`widget` says what is being done, and shows its notices and its error. Only the latest call counts."""

    def __init__(self) -> None:
        self.worker: Worker | None = None
        self.status, self.retry = widgets.HTML(), button("Try again", lambda: self._again(), icon="refresh")
        self.widget = widgets.VBox([self.status, self.retry])
        self.listeners: list[Callable[[], None]] = []
        self._one_at_a_time = threading.Lock()
        self._paint()

    @property
    def busy(self) -> bool:
        return bool(self.worker and self.worker.busy)

    @property
    def error(self) -> str:
        return self.worker.error if self.worker else ""

    def start(self, doing: str, work: Callable[[], Any], then: Callable[[Any], object]) -> None:
        """`then` gets the result of `work`, unless another call has been started or this one dropped."""

        def steps() -> Generator[None]:
            with self._one_at_a_time:
                result = work() if worker is self.worker else None
            with TURN:
                if worker is self.worker:
                    then(result)
            yield from ()

        self._doing, self._again = doing, lambda: self.start(doing, work, then)
        self.worker = worker = Worker(steps)
        worker.listeners.append(self._paint)
        worker.start()

    def forget_notices(self) -> None:
        if self.worker:
            self.worker.messages.clear()

    def drop(self) -> None:
        self.worker = None
        self._paint()

    def _paint(self) -> None:
        state = self.worker.state if self.worker else "idle"
        parts = [markup.note(each) for each in self.worker.messages[-NOTICES_SHOWN:]] if self.worker else []
        if self.busy and self._doing:
            parts.insert(0, waiting(self._doing))
        if state in ("failed", "paused"):
            parts.append(markup.alarm(self.error or "It was interrupted."))
        self.status.value = markup.page(*parts) if parts else ""
        show_if(self.retry, state in ("failed", "paused"))
        for listener in self.listeners:
            listener()
