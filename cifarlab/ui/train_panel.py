"""A form that trains: start, pause, change, resume and stop, while the kernel stays free."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.analysis.curves import Rows
from cifarlab.api.preparing import data_of
from cifarlab.checking import checked
from cifarlab.data.ingest.options import is_request
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Change
from cifarlab.files import project_root
from cifarlab.resolving import resolve
from cifarlab.stored.store import RunStore
from cifarlab.ui.as_code import command_line, python_code
from cifarlab.ui.form import SettingsForm
from cifarlab.ui.parts import JobPanel, button, field_grid, labelled
from cifarlab.ui.worker import Session, data_name, find_going

MESSAGES_SHOWN = 3
OFFERED, LATEST = 20, 3  # Runs to overlay.
FOREGROUND = "Here training keeps the kernel busy. To pause, interrupt it (Runtime > Interrupt execution)."


class TrainPanel(JobPanel):
    """Takes the arguments of `cl.train`, as the form's first values.

    If a run is going under this name or, with no name, on this data, the panel attaches to it.
    """

    worker: Session

    def __init__(self, data: Any = None, recipe: str | None = None, **settings: Any) -> None:
        name, root = settings.pop("name", None), settings.pop("root", None)
        options = {key: settings.pop(key, None) for key in ("device", "overwrite")}
        self.form = SettingsForm(recipe, name, **settings)
        asked = resolve(settings | {"recipe": recipe, "data": data})
        data = data_of(asked, root) if is_request(asked.data) else asked.data
        self._root, self._waiting = project_root(root), None
        options = {"root": root and str(self._root)} | options | {"log_to": asked.log_to}
        if going := find_going(self._root, name, data):
            data = going.place["data"] if data is None else data
            # Arguments that were edited since that run began get the form back when it ends.
            its, mine = going.typed | {"name": name}, self.form.typed
            self._waiting = None if its | mine == its else mine
            self.form.load(going.typed)
        self._place = {"data": data} | {key: value for key, value in options.items() if value}
        self._build()
        self._attach(going or self._new_session())
        if going and going.state == "idle" and going.background:
            going.start()

    def _build(self) -> None:
        buttons = {"Resume": button("Resume", self.resume, icon="step-forward")}
        buttons["Stop"] = button("Stop", self.stop, icon="stop")
        self._toggle = widgets.ToggleButton(description="Show as code", icon="code", layout={"width": "auto"})
        self.overlay = OverlayPicker(self._root, self._place["data"])
        self.new_lr, self.more_epochs = widgets.Text(placeholder="unchanged"), widgets.Text(placeholder="0")
        hint = "Made when you resume, and recorded so that the run still replays."
        changes = [labelled("new lr", self.new_lr, hint), labelled("add epochs", self.more_epochs, hint)]
        self._changes = field_grid(changes, 100, max_width="254px")
        self.code, self.curves = widgets.HTML(), widgets.HTML()
        self._lay_out(buttons, [self._toggle, self.overlay.widget], [self._changes, self.code], [self.curves])
        self.form.on_edit = self._paint_code
        for control in (self._toggle, self.overlay.widget):
            control.observe(lambda _: self.worker.notify(), "value")

    @property
    def state(self) -> str:
        return self.worker.status

    def start(self) -> None:
        """Train what the form says. The same experiment again goes on from where it stopped."""
        if self.worker.is_open:
            self.worker.complain("This run is still open. Stop it to start another.")
            return
        self.overlay.reload()
        self._attach(self._new_session())
        self.worker.start()

    def resume(self) -> None:
        """Go on, with the new rate and the added epochs if there are any."""
        if self.worker.busy or not (self.run or self.worker.is_open):
            return
        typed = {"lr": self.new_lr.value.strip(), "epochs": self.more_epochs.value.strip()}
        try:
            change = checked(Change, {"step": 0} | {key: text for key, text in typed.items() if text})
        except CifarlabError as error:
            self.worker.complain(error)
            return
        self.worker.change = change.model_dump(exclude={"step"}, exclude_defaults=True)
        self.new_lr.value = self.more_epochs.value = ""
        self.worker.start()

    def stop(self) -> None:
        """End the run here and free the form. What it has learnt is kept."""
        self.worker.halt("stopped")

    def as_code(self) -> tuple[str, str]:
        """The Python and the command line that repeat the form, with any changes made to its run."""
        typed, run = self.form.typed, self.run
        if run and typed == self.worker.typed and run.settings["changes"]:
            keys = ("changes", "budget", "steps") if run.experiment.budget else ("changes",)
            typed |= {key: run.settings[key] for key in keys}
        return python_code(typed | self._place), command_line(typed | self._place)

    def _new_session(self) -> Session:
        return Session(self.form.typed, self._place | {"root": self._root})

    def _paint(self) -> None:
        session, state, watching = self.worker, self.worker.state, self.worker.watching
        can_change = self.run is not None and not watching and state in ("paused", "finished")
        can_halt = state == "running" and session.background
        enabled = {
            "Start": not session.is_open,
            "Pause": can_halt and not watching,
            "Resume": can_change or state == "paused" or (state == "idle" and watching),
            "Stop": can_halt or state == "paused",
        }
        self.buttons["Stop"].description = "Stop watching" if watching and session.is_open else "Stop"
        self._changes.layout.display = None if can_change else "none"
        if self._waiting and not session.is_open and state != "idle":
            typed, self._waiting = self._waiting, None
            self.form.load(typed)
        said = session.messages[-MESSAGES_SHOWN:] + [FOREGROUND] * (session.busy and not session.background)
        if watching and state in ("idle", "running"):
            said.append("This run is being trained elsewhere. " + "Resume watches it." * (not session.busy))
        if session.view:
            self.curves.value = session.view.html(self.state, self.overlay.histories(but=self.run.name))
        else:
            waiting = "Preparing the data and the model…" if session.busy else ""
            self.curves.value = markup.page(markup.heading("", waiting))
        self._show(enabled, [*map(markup.note, said)], self._result())
        self._paint_code()

    def _result(self) -> str:
        if self.worker.busy or not (view := self.worker.view):
            return ""
        words = f"Saved with the notebook · {self.run.name}: {view.result(self.state)}"
        title = markup.tag("span", words, style="opacity:.7;font-size:12px")
        return markup.folded(title, view.html(self.state, live=False))

    def _paint_code(self) -> None:
        texts: tuple[str, ...] = ()
        with suppress(CifarlabError):  # The form says what is wrong.
            texts = self.as_code() if self._toggle.value else ()
        style = "margin:4px 0;padding:8px 10px;background:rgba(128,128,128,.12);white-space:pre-wrap;line-height:1.4"
        self.code.value = markup.page(*(markup.tag("pre", text, style=style) for text in texts))


class OverlayPicker:
    """The choice of earlier runs to draw behind the one that is training."""

    def __init__(self, root: Path, data: object) -> None:
        self._root, self._data_name = root, data_name(data)
        self.widget = widgets.Dropdown(layout={"width": "210px", "margin": "2px 2px 2px auto"})
        self.reload()

    def reload(self) -> None:
        """Offer the latest runs on the same data."""
        histories: dict[str, Rows] = {}
        for store in sorted(RunStore.all(self._root), key=lambda store: -store.folder.stat().st_mtime):
            with suppress(CifarlabError):  # A damaged run has no curve to draw.
                if self._data_name in (None, data_name(store.record())) and (rows := store.progress().rows):
                    histories[store.name] = rows
            if len(histories) == OFFERED:
                break
        self._histories, chosen = histories, self.widget.value
        names = [(f"overlay {name}", name) for name in histories]
        self.widget.options = [(f"overlay the latest {LATEST} runs", LATEST), ("overlay nothing", 0), *names]
        self.widget.value = chosen if chosen == 0 or chosen in histories else LATEST

    def histories(self, but: str) -> dict[str, Rows]:
        others, chosen = [name for name in self._histories if name != but], self.widget.value
        shown = others[:chosen] if isinstance(chosen, int) else [name for name in others if name == chosen]
        return {name: self._histories[name] for name in shown}
