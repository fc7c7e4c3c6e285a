"""A form that trains: start, pause, change, resume and stop, while the kernel stays free."""

from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.ui.desk import Desk
from cifarlab.ui.form import FIELDS, SettingsForm
from cifarlab.ui.job_panel import JobPanel
from cifarlab.ui.overlay import OverlayPicker
from cifarlab.ui.parts import field_grid, labelled

PREPARING = "Preparing the data and the model…"
CHOOSING = "Choosing a network and its settings for this data, which takes a share of the budget…"


class TrainPanel(JobPanel):
    """Takes the arguments of `cl.train`, as its first draft. Run again, it opens on what it last showed."""

    kind, messages_shown = "run", 3

    def __init__(self, data: Any = None, recipe: str | None = None, **settings: Any) -> None:
        self._attach(Desk(data, settings | {"recipe": recipe}))

    def resume(self) -> None:
        """Go on, with the new rate and the added epochs if there are any."""
        self.desk.resume(**self._change)

    @property
    def _change(self) -> dict[str, str]:
        typed = {"lr": self.new_lr.value.strip(), "epochs": self.more_epochs.value.strip()}
        return {key: text for key, text in typed.items() if text}

    def _start(self, unasked: bool = False) -> None:
        """What is typed for Resume is not dropped by the button beside it."""
        if self._change:
            self.resume()
        else:
            super()._start(unasked)

    def as_code(self) -> tuple[str, ...]:
        """The Python and the command line that repeat what is on screen."""
        return self.desk.code()

    def _build(self) -> tuple[list[Any], list[Any], list[Any]]:
        self.form, self.overlay = SettingsForm(), OverlayPicker(self.desk.shelf)
        self.form.on_edit = self._edited
        self.overlay.widget.observe(lambda _: self._paint(), "value")
        self.new_lr, self.more_epochs = widgets.Text(placeholder="unchanged"), widgets.Text(placeholder="0")
        hint = "Made when you resume, and recorded so that the run still replays."
        lr = labelled("New learning rate", self.new_lr, hint, key="new-lr")
        self._changes = field_grid([lr, labelled("Add epochs", self.more_epochs, hint)], 130)
        self.curves = widgets.HTML()
        self._shown: Any = None
        self._data: Any = None
        self._is_naming = False
        return [self.overlay.widget], [self._changes], [self.curves]

    def _edited(self) -> None:
        if self._is_naming:
            return
        fieldless = {
            key: value for key, value in self.desk.typed.items() if key not in ("recipe", "name", *FIELDS)
        }
        self.desk.edit(fieldless | self.form.typed)

    def _draw_subject(self) -> None:
        desk, job = self.desk, self.job
        data = desk.data if not job.store or desk.arguments.is_on_data(job.store) else None
        if self._data is not data:
            self._data = data
            self.form.use_data(data)
        if not desk.typed.get("name") and self.form.name_field.value.strip():
            self._is_naming = True  # By itself, so that the field whose edit began this draft is left alone.
            self.form.name_field.value = ""
            self._is_naming = False
        self.form.show(desk.typed, job.settings)
        if job.busy or self._shown is not job.store:
            self.new_lr.value = self.more_epochs.value = ""
        if self._shown is not job.store:
            self._shown = job.store
            if job.store:
                self.overlay.reload()
        self.overlay.widget.layout.display = None if job.store else "none"
        self._changes.layout.display = None if job.store and "resume" in desk.allowed else "none"

    def _draw_progress(self) -> None:
        job = self.job
        if job.store:
            self.curves.value = job.view.html(job.status, self.overlay.histories(but=job.store.name))
        else:
            waiting = CHOOSING if job.typed.get("recipe") == "auto" else PREPARING
            self.curves.value = markup.page(markup.heading("", waiting)) if job.busy else ""

    def _at_rest(self) -> str:
        return self.job.view.html(self.state, live=False)
