"""A form that trains: start, pause, change, resume and stop, while the kernel stays free."""

from contextlib import suppress
from typing import Any

import ipywidgets as widgets
from IPython.display import DisplayHandle, display

from cifarlab import markup
from cifarlab.analysis.views import result_text
from cifarlab.api.preparing import data_of
from cifarlab.api.run import Run
from cifarlab.checking import checked
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Change
from cifarlab.files import Root, project_root
from cifarlab.resolving import resolve
from cifarlab.ui.as_code import command_line, python_code
from cifarlab.ui.form import SettingsForm
from cifarlab.ui.overlay import OverlayPicker
from cifarlab.ui.parts import PANEL_WIDTH, button, field_grid, labelled, set_visible
from cifarlab.ui.session import Call, Session, data_name
from cifarlab.ui.worker import Worker

MESSAGES_SHOWN = 3
FOREGROUND = "Here training keeps the kernel busy. To pause, interrupt it (Runtime > Interrupt execution)."


class TrainPanel:
    """Takes the arguments of `cl.train`, as the form's first values.

    If a run is going under this name or, with no name, on this data, the panel attaches to it.
    """

    def __init__(
        self,
        data: Any = None,
        recipe: str | None = None,
        *,
        name: str | None = None,
        root: Root = None,
        device: str | None = None,
        overwrite: bool = False,
        log_to: Any = None,
        **settings: Any,
    ) -> None:
        self._root = project_root(root)
        self.form = SettingsForm(recipe, name, **settings)
        asked = resolve(settings | {"recipe": recipe, "data": data, "log_to": log_to})
        self._data = data = (
            data_of(asked, root) if isinstance(asked.data, dict) and data is None else asked.data
        )
        self._options = {
            "root": root and self._root,
            "device": device,
            "overwrite": overwrite,
            "log_to": asked.log_to,
        }
        self.session: Session | None = None
        self._saved_output: DisplayHandle | None = None
        self._saved = self._complaint = ""
        self._waiting: Call | None = None
        self._build()
        if going := Session.find(self._root, name, data):
            self._data = going.request.data if data is None else data
            # Arguments that were edited since that run began get the form back when it ends.
            mine, its = self._request(), going.request
            if mine.recipe not in (None, its.recipe) or its.settings | mine.settings != its.settings:
                self._waiting = mine
            self.form.load(going.request.recipe, going.request.name, going.request.settings)
            self._attach(going)
            if going.worker.state == "idle" and going.worker.background:
                going.worker.start()
        self._paint()

    def _build(self) -> None:
        self.buttons = {
            "Start": button("Start", self.start, icon="play", button_style="primary"),
            "Pause": button("Pause", self.pause, icon="pause"),
            "Resume": button("Resume", self.resume, icon="step-forward"),
            "Stop": button("Stop", self.stop, icon="stop"),
        }
        self.code_toggle = widgets.ToggleButton(
            description="Show as code", icon="code", layout={"width": "auto"}
        )
        self.overlay = OverlayPicker(self._root, data_name(self._data))
        self.new_lr = widgets.Text(placeholder="unchanged")
        self.more_epochs = widgets.Text(placeholder="0")
        hint = "Made when you resume, and recorded so that the run still replays."
        changes = [labelled("new lr", self.new_lr, hint), labelled("add epochs", self.more_epochs, hint)]
        self._changes = field_grid(changes, 100)
        self._changes.layout.max_width = "254px"
        self.code, self.notices, self.curves = widgets.HTML(), widgets.HTML(), widgets.HTML()
        controls = widgets.HBox(
            [*self.buttons.values(), self.code_toggle, self.overlay.widget],
            layout={"flex_flow": "row wrap", "margin": "6px 0 2px"},
        )
        self.widget = widgets.VBox(
            [self.form.widget, controls, self._changes, self.code, self.notices, self.curves],
            layout={"max_width": PANEL_WIDTH},
        )
        self.form.on_edit = self._paint_code
        self.code_toggle.observe(lambda _: self._paint_code(), "value")
        self.overlay.widget.observe(lambda _: self._repaint(), "value")

    def _ipython_display_(self) -> None:
        display(self.widget)
        # Widgets are not saved with a notebook, so a plain output gets the result whenever training halts.
        self._saved_output, self._saved = DisplayHandle(), ""
        self._saved_output.display(markup.page())
        self._repaint()

    @property
    def run(self) -> Run | None:
        """The run that was last started here, once it exists."""
        return self.session.run if self.session else None

    @property
    def worker(self) -> Worker | None:
        return self.session.worker if self.session else None

    @property
    def state(self) -> str:
        return self.session.state if self.session else "idle"

    def start(self) -> None:
        """Train what the form says. The same experiment again goes on from where it stopped."""
        if self.session and self.session.is_open:
            self._complaint = "This run is still open. Stop it to start another."
            self._repaint()
            return
        session = Session(self._request(), self._root)
        self.overlay.reload()
        self._attach(session)
        session.worker.start()

    def pause(self) -> None:
        if self.session:
            self.session.worker.pause()

    def resume(self) -> None:
        """Go on, with the new rate and the added epochs if there are any."""
        if self.session is None or self.session.worker.busy:
            return
        typed = {"lr": self.new_lr.value.strip(), "epochs": self.more_epochs.value.strip()}
        try:
            change = checked(Change, {"step": 0} | {key: text for key, text in typed.items() if text})
        except CifarlabError as error:
            self._complaint = str(error)
            self._repaint()
            return
        self.session.change = change.model_dump(exclude={"step"}, exclude_defaults=True)
        self.new_lr.value = self.more_epochs.value = self._complaint = ""
        self.session.worker.start()

    def stop(self) -> None:
        """End the run here and free the form. What it has learnt is kept."""
        if self.session:
            self._complaint = ""
            self.session.worker.stop()

    def wait(self, timeout: float | None = None) -> Run | None:
        """Block until training halts, and return the run. A failure is raised here."""
        if self.session and self.session.worker.wait(timeout) and self.session.worker.error:
            raise CifarlabError(self.session.worker.error)
        return self.run

    def as_code(self) -> tuple[str, str]:
        """The Python and the command line that repeat the form, with any changes made to its run."""
        request, run = self._request(), self.run
        if self.session and run and request.settings == self.session.request.settings:
            settings = run.settings
            if settings["changes"] and request.recipe == self.session.request.recipe:
                keys = ("changes", "budget", "steps") if run.experiment.budget else ("changes",)
                request.settings |= {key: settings[key] for key in keys}
        return python_code(request), command_line(request)

    def _request(self) -> Call:
        return Call(self._data, self.form.recipe, self.form.name, dict(self.form.settings), self._options)

    def _attach(self, session: Session) -> None:
        if self.session:
            self.session.worker.listeners.remove(self._paint)
        self.session, self._complaint = session, ""
        session.worker.listeners.append(self._paint)

    def _repaint(self) -> None:
        """Paint from outside the worker, yet in turn with it."""
        if self.session:
            self.session.worker.notify()

    def _paint(self) -> None:
        session = self.session
        state = session.worker.state if session else "idle"
        is_open, watching = bool(session and session.is_open), bool(session and session.watching)
        can_change = self.run is not None and not watching and state in ("paused", "finished")
        clickable = bool(session and session.worker.background)
        enabled = {
            "Start": not is_open,
            "Pause": state == "running" and clickable and not watching,
            "Resume": can_change or state == "paused" or (state == "idle" and watching),
            "Stop": state == "paused" or (state == "running" and clickable),
        }
        for label, control in self.buttons.items():
            control.disabled = not enabled[label]
        self.buttons["Stop"].description = "Stop watching" if watching and is_open else "Stop"
        self.form.enable(not is_open)
        if self._waiting and not is_open and state != "idle":
            request, self._waiting = self._waiting, None
            self.form.load(request.recipe, request.name, request.settings)
        set_visible(self._changes, can_change)
        if session:
            self._paint_run(session)
        self._paint_code()

    def _paint_run(self, session: Session) -> None:
        worker, view = session.worker, session.view
        said = worker.messages[-MESSAGES_SHOWN:] + [FOREGROUND] * (worker.busy and not worker.background)
        if session.watching and worker.state in ("idle", "running"):
            said.append("This run is being trained elsewhere. " + "Resume watches it." * (not worker.busy))
        alarms = [markup.note(problem, alarm=True) for problem in (worker.error, self._complaint) if problem]
        self.notices.value = markup.page(*map(markup.note, said), *alarms)
        if view is None:
            self.curves.value = markup.page(
                markup.heading("", "Preparing the data and the model…" * worker.busy)
            )
            return
        earlier = self.overlay.histories(but=view.name)
        self.curves.value = view.html(session.state, session.progress, earlier)
        if self._saved_output and (self._saved or not worker.busy):
            result_line = f"Saved with the notebook · {view.name}: "
            result_line += result_text(session.state, view.record, session.progress)
            title = markup.tag("span", result_line, style="opacity:.7;font-size:12px")
            result = (
                ""
                if worker.busy
                else markup.folded(title, view.html(session.state, session.progress, live=False))
            )
            if result != self._saved:
                self._saved_output.update(markup.page(result))
                self._saved = result

    def _paint_code(self) -> None:
        texts: tuple[str, ...] = ()
        with suppress(CifarlabError):  # The form says what is wrong.
            texts = self.as_code() if self.code_toggle.value else ()
        style = "margin:4px 0;padding:8px 10px;background:rgba(128,128,128,.12);white-space:pre-wrap;line-height:1.4"
        self.code.value = markup.page(*(markup.tag("pre", text, style=style) for text in texts))
