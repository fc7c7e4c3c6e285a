"""A panel that runs a search while the kernel stays free, and then trains its winner."""

from collections.abc import Callable, Generator
from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.analysis.views import RunView
from cifarlab.api.run import Run
from cifarlab.api.search import prepare_search
from cifarlab.api.study import Study
from cifarlab.files import project_root
from cifarlab.progress_bar import now_and_then
from cifarlab.tuning.display import overview
from cifarlab.ui.job_panel import JobPanel
from cifarlab.ui.parts import button
from cifarlab.ui.search_form import SearchForm
from cifarlab.ui.session import data_name
from cifarlab.ui.worker import STARTED, Worker

BESIDE_THE_FORM = ("root", "device", "cluster", "overwrite", "log_to")
WORK_PER_DRAWING = 20  # The board is drawn less often as it grows, so that it takes a twentieth of the time.


class SearchJob(Worker):
    """The search that `prepare` gives or, while that is None, the training of the last search's winner."""

    def __init__(self, key: object) -> None:
        super().__init__(self._work)
        self.key = key
        self.prepare: Callable[[], Study] | None = None
        self.study: Study | None = None
        self.run: Run | None = None
        self.view: RunView | None = None

    def _work(self) -> Generator[Any]:
        self.messages.clear()
        if self.prepare:
            self.study, self.run, self.view = self.prepare(), None, None
            yield from self.study.steps()
        elif self.study:
            self.run = self.study.full_run()
            self.view = RunView(self.run.loop)
            yield from self.run.loop.steps([*self.run.observers, self.view])


class SearchPanel(JobPanel):
    """Takes the arguments of `cl.search`, as the form's first values.

    If a panel's search is going under this name or, with no name, on this data, the new panel attaches to it.
    """

    worker: SearchJob

    def __init__(
        self, data: Any = None, *, config: Any = None, name: str | None = None, **given: Any
    ) -> None:
        self._place = {key: given.pop(key) for key in BESIDE_THE_FORM if key in given}
        self._place |= {"data": data, "root": project_root(self._place.get("root"))}
        self.form = SearchForm(config, name, given)
        self.buttons = {
            "Start": button("Start", self.start, icon="play", button_style="primary"),
            "Pause": button("Pause", self.pause, icon="pause"),
            "Train": button("Train the winner fully", self.train_winner, icon="trophy"),
        }
        self.winner, self.board = widgets.HTML(), widgets.HTML()
        self._drawn: tuple[Any, ...] = ()
        self._result, self._paint_board_if_due = "", now_and_then(self._paint_board, WORK_PER_DRAWING, 5)
        self._lay_out([], [], [self.winner, self.board])
        key = self._place["root"], name or data_name(data)
        going = (job for job in STARTED if isinstance(job, SearchJob) and job.busy and job.key == key)
        self._attach(next(going, SearchJob(key)))

    @property
    def study(self) -> Study | None:
        return self.worker.study

    def start(self) -> None:
        """Search as the form says. The same search again resumes, and more trials extend it."""
        if not self.worker.busy:
            self.worker.prepare = self._prepare
            self.worker.start()

    def train_winner(self) -> None:
        """Train the leading design as `Study.train_best` does, or go on with that."""
        if self.study and not self.worker.busy:
            self.worker.prepare = None
            self.worker.start()

    def wait(self, timeout: float | None = None) -> Study | None:
        """Block until the work halts, and return the study. A failure is raised here."""
        super().wait(timeout)
        return self.study

    def _prepare(self) -> Study:
        study = prepare_search(**self.form.arguments() | self._place)
        self._place.pop("overwrite", None)  # Or else resuming would start afresh.
        return study

    def _paint(self) -> None:
        job, study = self.worker, self.worker.study
        self.buttons["Start"].description = "Resume" if job.state == "paused" and job.prepare else "Start"
        self.winner.value = job.view.html(job.state) if job.view else ""
        if study and self._drawn != (study, study.driver.commits, job.busy):
            (self._paint_board_if_due if job.busy else self._paint_board)(study)
        can_pause = job.state == "running" and job.background
        enabled = {"Start": not job.busy, "Pause": can_pause, "Train": bool(study) and not job.busy}
        status = [] if job.state == "idle" else [markup.heading(study.name if study else "", self._status())]
        self._show(enabled, [*status, *map(markup.note, job.messages[-1:])], self._result)

    def _status(self) -> str:
        job = self.worker
        if not job.prepare:
            return f"training the winner: {job.state}"
        trials = ", ".join(map(str, list(job.study.driver.training))) if job.study else ""
        hint = "; interrupt the kernel to pause" if job.busy and not job.background else ""
        return job.state + (f", at trial {trials}" if trials else "") + hint

    def _paint_board(self, study: Study) -> None:
        self._drawn, results = (study, study.driver.commits, self.worker.busy), study.results
        importance = results.importance()
        self.board.value = overview(results, importance, live=True)
        if not self.worker.busy:
            self._result = markup.folded(" ".join(str(study).splitlines()[:2]), overview(results, importance))
