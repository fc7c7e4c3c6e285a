"""One panel that leads from a folder of pictures to a model."""

import math
import time
from functools import partial
from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.errors import CifarlabError
from cifarlab.files import Root
from cifarlab.ui.errand import Errand, waiting
from cifarlab.ui.lab.compare_step import CompareStep
from cifarlab.ui.lab.data_step import DataStep
from cifarlab.ui.lab.export_step import ExportStep
from cifarlab.ui.lab.predict_step import PredictStep
from cifarlab.ui.lab.report_step import ReportStep
from cifarlab.ui.lab.state import LabState
from cifarlab.ui.lab.train_step import TrainStep
from cifarlab.ui.parts import button, labelled, panel_box, row, show_if
from cifarlab.ui.saved_output import SavedOutput
from cifarlab.ui.worker import TURN

STEPS = {
    "Data": DataStep,
    "Train": TrainStep,
    "Report": ReportStep,
    "Compare": CompareStep,
    "Predict": PredictStep,
    "Export": ExportStep,
}


class Lab:
    """Choose data, train, read the report, compare, predict and export, with no other code.

    `data` is what `load_data` takes, and `settings` are the first values of the training form. The Lab comes
    back as it was left, also in a new kernel.
    """

    def __init__(self, data: Any = None, *, root: Root = None, **settings: Any) -> None:
        self.state = state = LabState(data, root, settings)
        self.steps: dict[str, Any] = {title: kind(state) for title, kind in STEPS.items()}
        self.buttons = {
            title: button(f"{number}  {title}", partial(self.go, title))
            for number, title in enumerate(STEPS, 1)
        }
        self.run_picker = labelled(
            "Trained model", widgets.Dropdown(), "The runs on this data, the latest first.", "run"
        )
        self.run_picker.observe(self._picked, "value")
        self.about, self.obstacle, self._page = widgets.HTML(), widgets.HTML(), widgets.VBox()
        self.next_button = button("", lambda: self.go(self._next), icon="arrow-right")
        self._finder, self._filling = Errand(), False
        self._sought: object = None  # The state's edition when the runs were last looked for.
        self._output: SavedOutput | None = None
        navigation = widgets.HBox([*self.buttons.values()]).add_class("cifarlab-steps")
        top = navigation, self.about, self.run_picker, self._finder.widget, self.obstacle
        self.widget = panel_box(*top, self._page, row(self.next_button)).add_class("cifarlab-lab")
        state.listeners.append(self._paint)
        self.steps["Data"].errand.listeners.append(self._paint)
        state.notify()

    def _ipython_display_(self) -> None:
        self._output = SavedOutput(self.widget)
        self.state.notify()

    @property
    def data(self) -> Any:
        """The data in hand, once it is loaded."""
        return self.state.data

    @property
    def run(self) -> Any:
        """The run that is chosen as the model, if there is one."""
        return self.state.run and self.state.open_run(self.state.run, with_data=True)

    def go(self, step: str) -> None:
        if step not in STEPS:
            raise CifarlabError(f"The Lab has no step {step!r}. It has {', '.join(STEPS)}.")
        self.state.choose(step=step)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until nothing is loading, training or drawing, and say whether that is so."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while (is_busy := self._is_busy()) and time.monotonic() < deadline:
            time.sleep(0.02)
        return not is_busy

    def _picked(self, change: dict[str, Any]) -> None:
        with TURN:  # A worker's thread may be drawing.
            if not self._filling:
                self.state.choose(run=change["new"])

    def _is_busy(self) -> bool:
        with TURN:
            jobs = [panel.desk.job for panel in list(self.steps["Train"].panels.values())]
            errands = [errand for step in self.steps.values() for errand in step.errands]
            return any(each.busy for each in (self._finder, *errands, *jobs))

    @property
    def _next(self) -> str:
        titles = [*STEPS, ""]
        return titles[titles.index(self.state.choices.step) + 1]

    def _paint(self) -> None:
        state, title = self.state, self.state.choices.step
        self.steps["Data"].refresh()
        if self.steps["Data"].errand.busy and not state.data:
            self._sought = None
            self._finder.drop()
        elif self._sought != state.edition:
            self._sought = state.edition
            self._finder.start("", state.trained_runs, state.use_runs)
        step = self.steps[title]
        for name, control in self.buttons.items():
            control.button_style = "primary" if name == title else ""
        self.about.value = markup.page(markup.tag("div", step.about, style="margin:8px 0 2px"))
        obstacle = self._obstacle(step.needs)
        self.obstacle.value = markup.page(obstacle) if obstacle else ""
        self._page.children = [] if obstacle else [step.widget]
        self._filling = True
        if self.run_picker.options != tuple(state.runs):
            self.run_picker.options = tuple(state.runs)
        self.run_picker.value, self._filling = state.run, False
        show_if(self.run_picker, step.needs == "run" and not obstacle)
        self.next_button.description = f"Next: {self._next}"
        show_if(self.next_button, bool(self._next) and not self._obstacle(self.steps[self._next].needs))
        if self._output:
            self._output.update(self._summary())
        if not obstacle:
            step.refresh()

    def _obstacle(self, needs: str) -> markup.Html | None:
        state, loading = self.state, self.steps["Data"].errand
        if needs == "nothing":
            return None
        if loading.busy and not state.data:
            return waiting(DataStep.doing)
        if needs == "data":
            return None if state.data else markup.note(loading.error or "First load your data, in step 1.")
        if not state.has_runs_listed:
            return waiting("Looking for trained runs")
        return None if state.runs else markup.note("There is no model yet. Train one in step 2.")

    def _summary(self) -> markup.Html:
        """What a saved notebook shows in place of the Lab."""
        data, run = self.state.data, self.state.run
        facts = [f"data: {data.name}"] if data else []
        report = getattr(self.steps["Report"], "report", None)
        result = markup.Html(report._repr_html_()) if report and report.name == run else ""
        if not result and (panel := self.steps["Train"].panel):
            result = markup.Html(getattr(panel, "training", panel).result)
        title = markup.heading("Lab", " · ".join([*facts, *[f"model: {run}"] * bool(run)]))
        return markup.page(title, result, markup.note("Run this cell to open the Lab as it was left."))
