"""Showing progress without slowing the work: bars, a limit on redrawing, and durations in words."""

import math
import sys
import time
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from cifarlab.errors import in_notebook, is_overheard

SECONDS_BETWEEN_DRAWINGS = 0.4


def bar(label: str, total: int, **options: Any) -> Any:
    # A log file gets a line now and then rather than ten a second.
    interval = 0.2 if in_notebook() or sys.stderr.isatty() else 10
    stream = sys.stdout if in_notebook() else sys.stderr
    return tqdm(desc=label, total=total, mininterval=interval, file=stream, disable=is_overheard(), **options)


def slow_work(label: str, images: int) -> Any:
    """A bar that appears only if the work turns out to take a while."""
    return bar(label, images, unit="image", delay=3, leave=False)


def now_and_then(draw: Callable[..., object], rest: float = 0, longest: float = math.inf) -> Callable:
    """`draw`, skipped if it ran a moment ago, or within `rest` times the time it took (at most `longest`)."""
    due = 0.0

    def draw_if_due(*arguments: Any) -> None:
        nonlocal due
        if time.monotonic() >= due:
            began = time.thread_time()
            draw(*arguments)
            earned = min(rest * (time.thread_time() - began), longest)
            due = time.monotonic() + max(SECONDS_BETWEEN_DRAWINGS, earned)

    return draw_if_due


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
