"""Live plots of cost and error outside a notebook: in a window or, with no display, in a picture file."""

import time
from dataclasses import replace
from typing import Any

from matplotlib import pyplot

from cifarlab.analysis import curves, figures
from cifarlab.analysis.chart import Chart
from cifarlab.errors import say

WINDOW_SECONDS, FILE_SECONDS = 0.5, 3.0  # Between drawings.
FILE = "live.png"


class CurveWindow:
    """An observer of a run. The last plots stay in the run's folder, with a window or without."""

    def __init__(self) -> None:
        self._figure: Any = None
        self._due, self._rows_drawn = 0.0, 0

    def start(self, run: Any) -> None:
        self._figure, self._rows_drawn = pyplot.figure(figsize=(9.6, 4.5)), 0
        if self._figure.canvas.required_interactive_framework:
            self._figure.show()
        else:
            pyplot.close(self._figure)
            say(f"There is no display, so the plots are kept up to date in {run.store.folder / FILE}.")

    def after_step(self, run: Any, step: Any) -> None:
        if time.monotonic() < self._due:
            return
        is_new, self._rows_drawn = len(run.progress.rows) > self._rows_drawn, len(run.progress.rows)
        canvas = self._figure.canvas
        # Asked each time, since the user may have closed the window.
        if is_open := canvas.required_interactive_framework and pyplot.fignum_exists(self._figure.number):
            if is_new:
                figures.line_charts(_charts(run), run.name, self._figure)
                canvas.draw_idle()
            canvas.flush_events()
        elif is_new:
            _save(run)
        self._due = time.monotonic() + (WINDOW_SECONDS if is_open else FILE_SECONDS)

    def close(self, run: Any) -> None:
        if self._figure is not None:
            pyplot.close(self._figure)
        if run.progress.rows:
            _save(run)


def _charts(run: Any) -> list[Chart]:
    """The run's curves in the terms of problem files: the loss is a cost, and accuracy becomes error."""
    lines = curves.run_lines(run.progress.rows)
    errors = [replace(line, y=[1 - y for y in line.y]) for line in lines.pop("accuracy")]
    cost, error = curves.charts({"cost": lines.pop("loss"), "error": errors})
    return [
        cost,
        *([replace(error, percent=True)] if run.record.data["classes"] else []),
        *curves.charts(lines),
    ]


def _save(run: Any) -> None:
    figures.save(figures.line_charts(_charts(run), run.name), run.store.folder / FILE)
