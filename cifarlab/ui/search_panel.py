"""A panel that runs a search while the kernel stays free, and then trains its winner."""

from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.tuning.display import overview
from cifarlab.ui.desk import Desk
from cifarlab.ui.job_panel import JobPanel
from cifarlab.ui.parts import button
from cifarlab.ui.search_form import SearchForm


class SearchPanel(JobPanel):
    """Takes the arguments of `cl.search`, as its first draft. Run again, it opens on what it last showed."""

    kind, messages_shown = "search", 1

    def __init__(self, data: Any = None, **given: Any) -> None:
        self._attach(Desk(data, given, kinds=("search",)))

    @property
    def study(self) -> Any:
        """The search on screen, or None."""
        return self.job.study

    def train_winner(self) -> None:
        """Train the leading design as `Study.train_best` does, or go on with that."""
        if self.desk.stored:
            self.desk.resume(winner=True)

    def wait(self, timeout: float | None = None) -> Any:
        """Block until the work halts, and return the study. A failure is raised here."""
        super().wait(timeout)
        return self.study

    def _build(self) -> tuple[list[Any], list[Any], list[Any]]:
        self.form = SearchForm(self.desk.edit)
        self.buttons["Train"] = button("Train the winner fully", self.train_winner, icon="trophy")
        self.winner, self.board = widgets.HTML(), widgets.HTML()
        return [], [], [self.winner, self.board]

    def _draw_subject(self) -> None:
        job = self.job
        self.form.show(self.desk.typed)
        self.buttons["Train"].disabled = job.busy or not (job.store and job.results.scored)

    def _draw_progress(self) -> None:
        job = self.job
        state = job.status if job.trains_winner else job.run and job.run.loop.progress.status
        self.winner.value = job.view.html(f"training the winner: {state}") if job.view else ""
        waiting = "Preparing the data and the space…" if job.busy else ""
        heading = (
            markup.heading(job.store.name, job.picture_line()) if job.store else markup.heading("", waiting)
        )
        hint = markup.note("To go on, raise Trials or the Time limit.") if job.status == "finished" else ""
        self.board.value = markup.page(heading, hint, job.board) if job.store or waiting else ""

    def _at_rest(self) -> str:
        job = self.job
        winner = job.view.html(f"the winner: {job.run.loop.progress.status}", live=False) if job.view else ""
        title = markup.heading(job.store.name, job.picture_line())
        return markup.page(title, overview(job.results, job.importance), winner)
