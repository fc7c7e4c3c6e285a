"""Live plots of cost and error outside a notebook: in a window or, with no display, in a picture file."""

import time
from pathlib import Path

from matplotlib import pyplot
from matplotlib.ticker import PercentFormatter

from cifarlab.analysis import figures
from cifarlab.analysis.curves import Rows, run_lines
from cifarlab.errors import say

SECONDS_BETWEEN_DRAWS = {True: 0.5, False: 3.0}  # in a window; in a file


class ProblemPlots:
    def __init__(self, title: str, file: Path, classifies: bool) -> None:
        self.figure, axes = pyplot.subplots(1 + classifies, sharex=True, squeeze=False, layout="constrained")
        self.figure.suptitle(title, parse_math=False)
        self.axes, self.file = dict(zip(("loss", "accuracy"), axes[:, 0], strict=False)), file
        self.has_window = self.figure.canvas.required_interactive_framework is not None
        self._due, self._rows_drawn = 0.0, 0
        if self.has_window:
            self.figure.show()
        else:
            say(f"There is no display, so the plots are kept up to date in {file}.")

    def update(self, rows: Rows) -> None:
        if time.monotonic() < self._due:
            return
        if len(rows) > self._rows_drawn:
            self._draw(rows)
        self.figure.canvas.flush_events()
        self._due = time.monotonic() + SECONDS_BETWEEN_DRAWS[self.has_window]

    def close(self, rows: Rows) -> None:
        """The last plots stay in the file."""
        self.has_window = False
        if rows:
            self._draw(rows)
        pyplot.close(self.figure)

    def _draw(self, rows: Rows) -> None:
        lines, self._rows_drawn = run_lines(rows), len(rows)
        for measure, axes in self.axes.items():
            axes.clear()
            for line in (line for line in lines[measure] if line.x):
                values = line.y if measure == "loss" else [1 - accuracy for accuracy in line.y]
                axes.plot(line.x, values, ".-", color=line.colour, label=line.label)
            axes.set(ylabel="cost" if measure == "loss" else "error", ylim=(0, None))
            axes.grid(alpha=0.3)
            if measure == "accuracy":
                axes.yaxis.set_major_formatter(PercentFormatter(1))
        self.axes["loss"].legend(frameon=False)
        axes.set_xlabel("epoch")
        if self.has_window:
            self.figure.canvas.draw_idle()
        else:
            figures.save(self.figure, self.file)
