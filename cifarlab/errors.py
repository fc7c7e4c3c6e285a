"""What cifarlab tells its users: errors they can act on, and plain notices."""

import difflib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class CifarlabError(Exception):
    """A mistake that the user can mend. The message names the place, the value and the remedy."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through our own frames.
        return [f"{type(self).__name__}: {self}"]


class DivergedError(CifarlabError):
    """The loss stopped being a finite number."""


def did_you_mean(word: object, options: Iterable[object]) -> str:
    """A sentence to append that offers the nearest spelling, or nothing if none is near."""
    spellings = {str(option).lower(): str(option) for option in options}
    nearest = difflib.get_close_matches(str(word).lower(), spellings, n=1)
    return f" Did you mean '{spellings[nearest[0]]}'?" if nearest else ""


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


_listener: ContextVar[Callable[[str], object] | None] = ContextVar("listener", default=None)


def is_follower() -> bool:
    """Whether torchrun started this process as one of the ranks that stay silent."""
    return "LOCAL_RANK" in os.environ and os.environ.get("RANK", "0") != "0"


def say(text: str) -> None:
    """Tell the user something. Terminals get it on stderr, which keeps stdout for results."""
    listener = _listener.get()
    if listener is not None:
        listener(text)
    elif not is_follower():
        from tqdm import tqdm

        tqdm.write(text, file=sys.stdout if in_notebook() else sys.stderr)


def is_overheard() -> bool:
    """Whether this thread's notices are redirected, in which case it must not print either."""
    return _listener.get() is not None or is_follower()


@contextmanager
def listening(listener: Callable[[str], object]) -> Iterator[None]:
    """Send this thread's notices to `listener` and print none."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
