"""Curves that grow while a run trains."""

import math
import time
from collections import deque
from collections.abc import Mapping

from cifarlab import markup
from cifarlab.analysis import curves, views
from cifarlab.analysis.svg import charts_html
from cifarlab.markup import Html
from cifarlab.progress_bar import in_words
from cifarlab.stored.loop import RunLoop, Step
from cifarlab.stored.records import Record
from cifarlab.training.history import Progress

SECONDS_BETWEEN_DRAWINGS = 0.4
WORK_PER_DRAWING = 200  # A long history is drawn less often, so that it takes half a percent of the time.
MOST_BATCH_LOSSES = 600


class LiveView:
    """A run's progress, speed and curves. `note` it now and then, and it draws what it has."""

    def __init__(self, name: str, record: Record) -> None:
        self.name, self.record = name, record
        self._times: deque[tuple[float, int]] = deque(maxlen=100)
        self._losses: list[tuple[int, float]] = []

    def note(self, step: int, loss: float) -> None:
        self._times.append((time.monotonic(), step))
        if len(self._losses) >= MOST_BATCH_LOSSES:
            self._losses = self._losses[::2]
        if math.isfinite(loss):
            self._losses.append((step, loss))

    def after_step(self, run: RunLoop, step: Step) -> None:
        """As an observer, for a panel that draws in its own time."""
        if not self._times or time.monotonic() >= self._times[-1][0] + SECONDS_BETWEEN_DRAWINGS:
            self.note(step.step, step.loss)

    def forget_pace(self) -> None:
        """Time spent paused says nothing about speed."""
        self._times.clear()

    def html(
        self,
        state: str,
        progress: Progress,
        earlier: Mapping[str, curves.Rows] | None = None,
        *,
        live: bool = True,
    ) -> Html:
        times, running = list(self._times), state in ("running", "watching")
        step = max(progress.step, times[-1][1] if times and running else 0)
        parts = [markup.heading(self.name, views.result_text(state, self.record, progress, step))]
        if live:
            pace = self._pace_text(times, progress) if running else ""
            batch = f" · batches of {self.record.settings['batch_size']}"
            parts.append(_progress_bar(step, progress.total_steps, batch + pace))
        losses = [point for point in self._losses if point[0] <= step]
        charts = views.progress_charts(self.record, progress, losses, earlier)
        return markup.page(*parts, charts_html(charts, live=live))

    def _pace_text(self, times: list[tuple[float, int]], progress: Progress) -> str:
        if len(times) < 2 or times[-1][1] <= times[0][1] or not progress.steps_per_epoch:
            return ""
        (began, first), (now, last) = times[0], times[-1]
        per_second = (last - first) / (now - began)
        images = per_second * self.record.data["train_images"] / progress.steps_per_epoch
        left = in_words((progress.total_steps - last) / per_second)
        return f" · {images:,.{0 if images >= 10 else 1}f} images/s · {left} left"


def _progress_bar(step: int, total: int, detail: str) -> Html:
    done = markup.tag("div", style=f"width:{step / max(total, step, 1):.1%};height:100%;background:#2f7ed8")
    track = "height:5px;max-width:740px;background:rgba(128,128,128,.25);border-radius:3px;overflow:hidden"
    words = markup.tag("div", f"step {step:,} of {total:,}{detail}", style="font-size:12px;opacity:.75")
    return markup.tag("div", markup.tag("div", done, style=track), words)


class LiveCurves:
    """One notebook output, updated in place. It is no widget, so it stays in the saved notebook."""

    def start(self, run: RunLoop) -> None:
        from IPython.display import DisplayHandle

        self._view, self._output, self._due = LiveView(run.name, run.record), DisplayHandle(), 0.0
        self._output.display(self._view.html("starting", run.progress))

    def after_step(self, run: RunLoop, step: Step) -> None:
        if time.monotonic() < self._due:
            return
        self._view.note(step.step, step.loss)
        began = time.thread_time()
        self._output.update(self._view.html("running", run.progress))
        cost = time.thread_time() - began
        self._due = time.monotonic() + max(SECONDS_BETWEEN_DRAWINGS, WORK_PER_DRAWING * cost)

    def close(self, run: RunLoop) -> None:
        self._output.update(self._view.html(run.progress.status, run.progress, live=False))
