"""Ctrl-C waits for the end of a step or a save, so that what is saved is whole."""

import _signal as signal  # `signal` wraps this in enum look-ups, which cost a tenth of a very small step.
import threading
from types import FrameType
from typing import Any


class Uninterrupted:
    """Holds back the first Ctrl-C until the block ends. A second one goes through at once."""

    def __enter__(self) -> None:
        self._pressed = False
        self._previous: Any = None
        # Only the main thread gets signals, and a program may have put its own plans in place.
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and callable(signal.getsignal(signal.SIGINT)):
            self._previous = signal.signal(signal.SIGINT, self._hold)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        if self._pressed:
            self._previous(number, frame)
        self._pressed = True

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._previous is not None:
            signal.signal(signal.SIGINT, self._previous)
            if self._pressed and kind is None:
                self._previous(signal.SIGINT, None)
