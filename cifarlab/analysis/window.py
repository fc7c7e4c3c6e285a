"""Live plots of cost and error outside a notebook: in a window or, with no display, in a picture file."""

from dataclasses import replace
from typing import Any

from matplotlib import pyplot

from cifarlab.analysis import curves, figures
from cifarlab.analysis.chart import Chart
from cifarlab.errors import say
from cifarlab.progress_bar import now_and_then

WORK_PER_DRAWING = 15  # Drawings are spaced out so that they take a fifteenth of the time.
FILE = "live.png"


class CurveWindow:
    """An observer of a run. The last plots stay in the run's folder, with a window or without."""

    def start(self, run: Any) -> None:
        self._figure, self._rows_drawn = pyplot.figure(figsize=(9.6, 4.5)), 0
        self._draw_if_due = now_and_then(self._draw, WORK_PER_DRAWING)
        if self._figure.canvas.required_interactive_framework:
            self._figure.show()
        else:
            pyplot.close(self._figure)
            say(f"There is no display, so the plots are kept up to date in {run.store.folder / FILE}.")

    def after_step(self, run: Any, step: Any) -> None:
        self._draw_if_due(run)

    def close(self, run: Any) -> None:
        pyplot.close(self._figure)
        if run.progress.rows:
            curves.save_charts(_charts(run), run.store.folder / FILE, run.name)

    def _draw(self, run: Any) -> None:
        is_new, self._rows_drawn = len(run.progress.rows) > self._rows_drawn, len(run.progress.rows)
        # Asked each time, since the user may have closed the window.
        if self._figure.canvas.required_interactive_framework and pyplot.fignum_exists(self._figure.number):
            if is_new:
                figures.line_charts(_charts(run), run.name, self._figure).canvas.draw_idle()
            self._figure.canvas.flush_events()
        elif is_new:
            curves.save_charts(_charts(run), run.store.folder / FILE, run.name)


def _charts(run: Any) -> list[Chart]:
    """The run's curves in the terms of problem files: the loss is a cost, and accuracy becomes error."""
    lines = curves.run_lines(run.progress.rows)
    wrong = [replace(line, y=[1 - y for y in line.y]) for line in lines.pop("accuracy")]
    errors = [replace(chart, percent=True) for chart in curves.charts({"error": wrong})]
    cost = curves.charts({"cost": lines.pop("loss")})
    return cost + (errors if run.record.data["classes"] else []) + curves.charts(lines)
