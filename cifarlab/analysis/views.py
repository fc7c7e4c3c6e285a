"""A run as HTML: its state, speed and curves, at rest or as they grow."""

import math
import time
from collections import deque
from collections.abc import Mapping

from cifarlab import markup
from cifarlab.analysis import curves, run_table
from cifarlab.analysis.chart import GREY, Chart, Line, charts_html
from cifarlab.analysis.comparison import setting_text
from cifarlab.experiment import COMMON_SETTINGS
from cifarlab.markup import Html
from cifarlab.progress_bar import in_words, now_and_then
from cifarlab.stored import scores
from cifarlab.stored.loop import RunLoop, Step
from cifarlab.stored.store import RunStore

WORK_PER_DRAWING = 200  # A long history is drawn less often, so that it takes half a percent of the time.
MOST_BATCH_LOSSES = 600


class RunView:
    """Draws a run as it stands. The steps that it is told of add the speed, and losses of single batches."""

    def __init__(self, run: RunLoop) -> None:
        self.run = run
        self._times: deque[tuple[float, int]] = deque(maxlen=100)
        self._losses: list[tuple[int, float]] = []
        # As an observer. Reading a step's loss waits for the device, so few are read.
        self.after_step = now_and_then(lambda _run, step: self.note(step.step, step.loss))

    def note(self, step: int, loss: float) -> None:
        self._times.append((time.monotonic(), step))
        if len(self._losses) >= MOST_BATCH_LOSSES:
            self._losses = self._losses[::2]
        if math.isfinite(loss):
            self._losses.append((step, loss))

    def close(self, run: RunLoop) -> None:
        """Time spent paused says nothing about speed."""
        self._times.clear()

    @property
    def step(self) -> int:
        """A run in another process is ahead of its last save."""
        return max([self.run.progress.step, *(step for _, step in list(self._times)[-1:])])

    def result(self, state: str) -> str:
        """For example: 'paused · epoch 2.5 of 10 · best validation accuracy 97.20% (epoch 2)'."""
        done, total = (round(self._epoch(step), 2) for step in (self.step, self.run.progress.total_steps))
        epochs = f"epoch {done:g} of {total:g}" if total else ""
        best = run_table.best_text(self.run.record, self.run.progress)
        return " · ".join(filter(None, [state, epochs, best]))

    def html(self, state: str, earlier: Mapping[str, curves.Rows] | None = None, live: bool = True) -> Html:
        """`earlier` holds the histories of runs to draw behind this one."""
        title = markup.heading(self.run.name, self.result(state))
        return markup.page(title, self._bar() if live else "", charts_html(self.charts(earlier), live=live))

    def charts(self, earlier: Mapping[str, curves.Rows] | None = None) -> list[Chart]:
        lines, reached = curves.run_lines(list(self.run.progress.rows)), self.step
        if not self.run.record.data["classes"]:
            del lines["accuracy"]
        others = list(enumerate((earlier or {}).items(), 2))  # The run itself has the first two colours.
        for measure, drawn in lines.items():
            drawn[:0] = [curves.overlay_line(*other, measure, number, faint=True) for number, other in others]
        # Losses of single batches fill the wait for the next row.
        batches = {self._epoch(step): loss for step, loss in self._losses if step <= reached}
        if len(batches) > 1:
            lines["loss"].insert(0, Line("single batches", [*batches], [*batches.values()], GREY, faint=True))
        # Early in a long run the whole length would squash the curves, so the axis doubles as they grow.
        room = 2.0 ** math.ceil(math.log2(3 * self._epoch(max(reached, 1))))
        epochs = min(self._epoch(self.run.progress.total_steps) or room, room)
        return curves.charts(lines, epochs, curves.change_marks(self.run.progress))

    def _epoch(self, step: float) -> float:
        return step / (self.run.progress.steps_per_epoch or 1)

    def _bar(self) -> Html:
        record, step, total = self.run.record, self.step, self.run.progress.total_steps
        words = f"step {step:,} of {total:,} · batches of {record.settings['batch_size']}"
        if (times := list(self._times)) and times[-1][1] > times[0][1]:
            per_second = (times[-1][1] - times[0][1]) / (times[-1][0] - times[0][0])
            images, left = self._epoch(per_second) * record.data["train_images"], (total - step) / per_second
            words += f" · {images:,.{0 if images >= 10 else 1}f} images/s · {in_words(left)} left"
        fill = f"linear-gradient(to right,#2f7ed8 {step / max(total, step, 1):.1%},rgba(128,128,128,.25) 0)"
        track = markup.tag("div", style=f"height:5px;max-width:740px;border-radius:3px;background:{fill}")
        return markup.tag("div", track, markup.tag("div", words, style="font-size:12px;opacity:.75"))


class LiveCurves:
    """One notebook output, updated in place. It is no widget, so it stays in the saved notebook."""

    def start(self, run: RunLoop) -> None:
        from IPython.display import DisplayHandle

        self._view, self._output = RunView(run), DisplayHandle()
        self._output.display(self._view.html("starting"))
        self._draw = now_and_then(lambda: self._output.update(self._view.html("running")), WORK_PER_DRAWING)

    def after_step(self, run: RunLoop, step: Step) -> None:
        self._view.after_step(run, step)
        self._draw()

    def close(self, run: RunLoop) -> None:
        self._view.close(run)
        self._output.update(self._view.html(run.progress.status, live=False))


def run_html(store: RunStore) -> Html:
    """A stored run, with its settings and its test score."""
    if not store.exists():
        return markup.page(markup.heading(store.name, "deleted"))
    view = RunView(RunLoop(store))
    record, progress = view.run.record, view.run.progress
    settings = run_table.settings_of(record, progress)
    facts = [f"{settings['model']}, {record.parameters:,} parameters, on {record.data['name']}"]
    facts += [f"{key} {settings[key]}" for key in COMMON_SETTINGS if settings[key] is not None]
    if "accuracy" in (tested := scores.kept(store, record, progress, {}) or {}):
        method = f"{tested['precision']}, {'with' if tested['tta'] else 'without'} test-time augmentation"
        measure = tested.get("measure", "accuracy")
        facts += [f"test {markup.spoken(measure)} {tested[measure]:.2%} ({method})"]
    table = markup.table(("setting", "value"), [(k, setting_text(v)) for k, v in settings.items()], left=2)
    return markup.page(
        markup.heading(store.name, view.result(run_table.state_of(store, progress))),
        markup.tag("div", " · ".join(facts)),
        charts_html(view.charts()) if progress.rows else "",
        markup.folded("All settings", table),
    )
