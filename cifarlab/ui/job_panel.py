"""What the train and search panels share: they draw a `Desk`, and hand it every click."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.analysis.chart import charts_svg
from cifarlab.errors import CifarlabError
from cifarlab.ui.desk import Desk
from cifarlab.ui.parts import button, panel_box, row, set_enabled
from cifarlab.ui.saved_output import SavedOutput, linked_picture
from cifarlab.ui.subject_list import SubjectList
from cifarlab.ui.worker import TURN

FOREGROUND = "Here training keeps the kernel busy. To pause, interrupt it (Runtime > Interrupt execution)."
ELSEWHERE = "It is being trained elsewhere."


class JobPanel:
    """A subclass builds its `form` and its own parts, and draws its kind of subject in them."""

    kind: ClassVar[str]
    messages_shown: ClassVar[int]
    form: Any

    @classmethod
    def of(cls, desk: Desk) -> Self:
        """A view of this desk. It hides itself while the subject is of another kind."""
        panel = cls.__new__(cls)
        panel._attach(desk)
        return panel

    def _build(self) -> tuple[list[Any], list[Any], list[Any]]:
        """The widgets that go beside the buttons, under them, and at the foot."""
        raise NotImplementedError

    def _draw_subject(self) -> None:
        raise NotImplementedError

    def _draw_progress(self) -> None:
        raise NotImplementedError

    def _at_rest(self) -> str:
        """The stored subject as static HTML."""
        raise NotImplementedError

    def _attach(self, desk: Desk) -> None:
        self.desk, self._outputs, self._is_locked = desk, list[SavedOutput](), False
        self.buttons = {
            "Start": button("Start", self._start, icon="play"),
            "Pause": button("Pause", self.pause, icon="pause"),
            "Resume": button("Resume", self.resume, icon="step-forward"),
            "Stop": button("Stop", self.stop, icon="stop"),
        }
        self.list = SubjectList(desk, self.kind)
        self.show_code = widgets.ToggleButton(
            description="Show as code", icon="code", layout={"width": "auto"}
        )
        self.show_code.observe(lambda _: self._draw(), "value")
        self.code, self.notices, self._asked = widgets.HTML(), widgets.HTML(), widgets.HTML()
        self.yes = button("Yes", partial(desk.answer, True), button_style="danger")
        self.no = button("Keep it", partial(desk.answer, False))
        self._question = widgets.VBox([self._asked, row(self.yes, self.no)])
        beside, under, foot = self._build()
        controls = row(*self.buttons.values(), self.show_code, *beside)
        parts = [
            self.list.widget,
            self.form.widget,
            controls,
            *under,
            self._question,
            self.notices,
            self.code,
        ]
        self.widget = panel_box(*parts, *foot)
        desk.listeners.append(self._draw)
        desk.painters.append(self._paint)
        with TURN:
            self._draw()
            self._paint()

    def _ipython_display_(self) -> None:
        with TURN:
            self._outputs.append(SavedOutput(self.widget, self.result))

    @property
    def job(self) -> Any:
        return self.desk.job

    @property
    def state(self) -> str:
        return self.desk.job.status

    @property
    def run(self) -> Any:
        """The run on screen, or None. A search's is its winner's full training."""
        return self.job.run

    @property
    def result(self) -> str:
        """What a saved notebook shows. Until the work has ended, that is first a file which follows it."""
        job = self.desk.job
        if job.kind != self.kind:
            return ""
        if (
            not job.store
        ):  # The page may be reloaded before Start. With no text, a missing picture is not seen.
            return linked_picture(self._picture, alt="")
        so_far = self._at_rest()
        if not job.busy and job.stored_status() != "unfinished":
            return so_far
        picture = linked_picture(self._picture, alt="The latest curves, from the project folder")
        return markup.page(picture, so_far and markup.folded("When this was saved", so_far))

    @property
    def _picture(self) -> Path:
        return self.desk.shelf.drafts.folder / f"{self.desk.shelf.slot}.svg"

    def start(self) -> None:
        """Start the draft, or go on with what is stored."""
        self._start(unasked=True)

    def _start(self, unasked: bool = False) -> None:
        self.desk.start(unasked)

    def pause(self) -> None:
        self.desk.pause()

    def resume(self) -> None:
        self.desk.resume()

    def stop(self) -> None:
        """Halt. What has been learnt is kept, and Start goes on from there."""
        self.desk.stop()

    def open(self, name: str) -> None:
        """Show the stored run or search of this name."""
        self.desk.open(self.kind, name)
        if self.desk.hint:
            raise CifarlabError(self.desk.hint)

    def wait(self, timeout: float | None = None) -> Any:
        """Block until the work halts, and return the run. A failure is raised here."""
        job = self.desk.job
        if job.wait(timeout) and job.state == "failed":
            raise CifarlabError(job.error)
        return self.run

    def _draw(self) -> None:
        with TURN:
            desk, job = self.desk, self.desk.job
            self.widget.layout.display = None if job.kind == self.kind else "none"
            if job.kind != self.kind:
                return
            allowed = desk.allowed
            for label in ("Start", "Pause", "Resume", "Stop"):
                self.buttons[label].disabled = label.lower() not in allowed
            likeliest = "Start" if "start" in allowed else "Resume" if job.status == "paused" else ""
            for label in ("Start", "Resume"):
                self.buttons[label].button_style = "primary" if label == likeliest else ""
            resumed = desk.origin if desk.origin and "resume" in allowed else ""
            self.buttons["Resume"].description = f"Resume {resumed}".strip()
            self.buttons["Stop"].description = "Stop watching" if job.watching and job.busy else "Stop"
            self._question.layout.display = None if desk.question else "none"
            if desk.question:
                self._asked.value, self.yes.description = markup.alarm(desk.question.text), desk.question.verb
            self.list.draw()
            self._draw_subject()
            if self._is_locked != job.busy:  # Only on a change, as it has many fields.
                self._is_locked = job.busy
                set_enabled(self.form.widget, not job.busy)
            self._draw_code()
            if job.store:
                picture = charts_svg(f"{job.store.name}: {job.picture_line()}", job.picture_charts())
                with suppress(OSError):
                    self._picture.write_text(picture, encoding="utf-8")
            for output in self._outputs:
                output.update(self.result)

    def _draw_code(self) -> None:
        try:
            texts = self.desk.code() if self.show_code.value else ()
        except CifarlabError as error:
            texts = (f"# There is no code for this yet. {error}",)
        self.code.value = markup.page(*(markup.tag("pre", text) for text in texts)) if texts else ""

    def _paint(self) -> None:
        desk, job = self.desk, self.desk.job
        if job.kind != self.kind:
            return
        said = job.messages[-self.messages_shown :]
        said += [FOREGROUND] * (job.busy and not job.background) + [ELSEWHERE] * (job.busy and job.watching)
        mistakes = [] if desk.question else [desk.hint, job.error]
        notes = [*map(markup.note, said), *map(markup.alarm, filter(None, mistakes))]
        self.notices.value = markup.page(*notes) if notes else ""
        self._draw_progress()
