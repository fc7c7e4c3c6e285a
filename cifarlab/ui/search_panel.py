"""A panel that runs a search while the kernel stays free, and then trains its winner."""

import time
from collections.abc import Generator
from typing import Any

import ipywidgets as widgets
from IPython.display import DisplayHandle, display

from cifarlab import markup
from cifarlab.analysis.live import LiveView
from cifarlab.api.run import Run
from cifarlab.api.search import prepare_search
from cifarlab.api.study import Study
from cifarlab.errors import CifarlabError
from cifarlab.files import Root, project_root
from cifarlab.tuning.display import overview
from cifarlab.ui.parts import PANEL_WIDTH, button
from cifarlab.ui.search_form import SearchForm
from cifarlab.ui.session import data_name
from cifarlab.ui.worker import Worker

WORK_PER_DRAWING = 20  # The board is drawn less often as it grows, so that it takes a twentieth of the time.


class Job:
    """A search and then its winner's training. It outlives its panel, so that a new one can attach."""

    def __init__(self) -> None:
        self.worker = Worker(self._steps)
        self.arguments: dict[str, Any] = {}
        self.trains_winner = False
        self.study: Study | None = None
        self.run: Run | None = None
        self.view: LiveView | None = None

    def _steps(self) -> Generator[Any]:
        if self.trains_winner and self.study is not None:
            self.run = self.study.full_run()
            self.view = LiveView(self.run.name, self.run.loop.record)
            yield from self.run.loop.steps([*self.run.observers, self.view])
        else:
            self.study = self.run = self.view = None
            self.study = prepare_search(**self.arguments)
            yield from self.study.steps()


_jobs: dict[tuple[Any, ...], Job] = {}


class SearchPanel:
    """Takes the arguments of `cl.search`, as the form's first values.

    If a panel's search is going under this name or, with no name, on this data, the new panel attaches to it.
    """

    def __init__(
        self,
        data: Any = None,
        *,
        config: Any = None,
        name: str | None = None,
        root: Root = None,
        device: str | None = None,
        cluster: Any = None,
        overwrite: bool = False,
        log_to: Any = None,
        **given: Any,
    ) -> None:
        self.form = SearchForm(config, name, given)
        self._place = {
            "data": data,
            "root": project_root(root),
            "device": device,
            "cluster": cluster,
            "log_to": log_to,
        }
        self._overwrite = overwrite
        self._key = self._place["root"], name or data_name(data)
        self._job = going if (going := _jobs.get(self._key)) and going.worker.busy else Job()
        self._saved_output: DisplayHandle | None = None
        self._drawn: tuple[Any, ...] = ()
        self._draw_at, self._complaint = 0.0, ""
        self.buttons = {
            "Start": button("Start", self.start, icon="play", button_style="primary"),
            "Pause": button("Pause", self.pause, icon="pause"),
            "Train": button("Train the winner fully", self.train_winner, icon="trophy"),
        }
        self.notices, self.winner, self.board = widgets.HTML(), widgets.HTML(), widgets.HTML()
        controls = widgets.HBox(list(self.buttons.values()), layout={"margin": "6px 0 2px"})
        parts = [self.form.widget, controls, self.notices, self.winner, self.board]
        self.widget = widgets.VBox(parts, layout={"max_width": PANEL_WIDTH})
        self.worker.listeners.append(self._paint)
        self.worker.notify()

    def _ipython_display_(self) -> None:
        display(self.widget)
        # Widgets are not saved with a notebook, so a plain output gets the result whenever the search halts.
        self._saved_output, self._drawn = DisplayHandle(), ()
        self._saved_output.display(markup.page())
        self.worker.notify()

    @property
    def worker(self) -> Worker:
        return self._job.worker

    @property
    def study(self) -> Study | None:
        return self._job.study

    @property
    def run(self) -> Run | None:
        """The winner's full training, once it has been started."""
        return self._job.run

    def start(self) -> None:
        """Search as the form says. The same search again resumes, and more trials extend it."""
        if self.worker.busy:
            return
        try:
            self._job.arguments = self.form.arguments() | self._place | {"overwrite": self._overwrite}
        except CifarlabError as error:
            self._complaint = str(error)
            self.worker.notify()
            return
        self._overwrite = False  # Or else resuming would start afresh.
        self._go(trains_winner=False)

    def pause(self) -> None:
        self.worker.pause()

    def train_winner(self) -> None:
        """Train the leading design as `Study.train_best` does, or go on with that."""
        if self.study is not None and not self.worker.busy:
            self._go(trains_winner=True)

    def wait(self, timeout: float | None = None) -> Study | None:
        """Block until the work halts, and return the study. A failure is raised here."""
        if self.worker.wait(timeout) and (problem := self._complaint or self.worker.error):
            raise CifarlabError(problem)
        return self.study

    def _go(self, trains_winner: bool) -> None:
        _jobs[self._key], self._complaint = self._job, ""
        self._job.trains_winner = trains_winner
        self.worker.messages.clear()
        self.worker.start()

    def _paint(self) -> None:
        job, worker = self._job, self.worker
        self.form.enable(not worker.busy)
        self.buttons["Start"].disabled = worker.busy
        resumes = worker.state == "paused" and not job.trains_winner
        self.buttons["Start"].description = "Resume" if resumes else "Start"
        self.buttons["Pause"].disabled = worker.state != "running" or not worker.background
        alarms = [markup.note(problem, alarm=True) for problem in (worker.error, self._complaint) if problem]
        name = job.study.name if job.study else ""
        status = "" if worker.state == "idle" else markup.heading(name, self._status())
        self.notices.value = markup.page(status, *map(markup.note, worker.messages[-1:]), *alarms)
        self.winner.value = job.view.html(worker.state, job.run.loop.progress) if job.view and job.run else ""
        if job.study is not None:
            self._paint_board(job.study)
        self.buttons["Train"].disabled = worker.busy or job.study is None

    def _status(self) -> str:
        job, worker = self._job, self.worker
        if job.trains_winner:
            return f"training the winner: {worker.state}"
        training = list(job.study.driver.training) if job.study else []
        hint = "" if worker.background or not worker.busy else "; interrupt the kernel to pause"
        return worker.state + (f", at trial {', '.join(map(str, training))}" if training else "") + hint

    def _paint_board(self, study: Study) -> None:
        busy, version = self.worker.busy, (study, study.driver.commits, self.worker.busy)
        if version == self._drawn or (busy and time.monotonic() < self._draw_at):
            return
        began, results = time.thread_time(), study.results
        importance = results.importance()
        self.board.value, self._drawn = overview(results, importance, live=True), version
        self._draw_at = time.monotonic() + min(5, WORK_PER_DRAWING * (time.thread_time() - began))
        if self._saved_output and not busy:
            title = " ".join(str(study).splitlines()[:2])
            self._saved_output.update(markup.page(markup.folded(title, overview(results, importance))))
