"""Train a recipe, design a network, or search for one, in the panels that also stand alone."""

from functools import partial
from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError
from cifarlab.models.design.editing import starter
from cifarlab.ui.lab.step import LabStep

METHODS = {"Use a recipe": "train", "Design a network": "design", "Search for a network": "search"}
LARGEST_SMALL_SIDE = 32
ADVICE = {
    "auto": "For photos, the recipe auto is the place to start. It picks a pretrained network that suits your "
    "time limit, and downloads it once.",
    "cnn": "For small images, the recipe cnn is the place to start. It trains a small network from scratch.",
    "design": "Edit the layers, and the sizes follow. Several values in a field, such as 16, 32, make a search.",
    "search": "A search trains many networks briefly, and then you train its winner in full.",
}


def suggested_recipe(data: Data) -> str | None:
    """None for rows of numbers, which no recipe suits."""
    if data.train.are_features:
        return None
    return "auto" if max(data.shape[1:]) > LARGEST_SMALL_SIDE and data.classes else "cnn"


class TrainStep(LabStep):
    about = (
        "Train a model. The first settings are a good first try: press Start, and pause whenever you like."
    )
    doing, needs = "Getting ready", "data"

    def controls(self) -> list[widgets.Widget]:
        self.panels: dict[str, Any] = {}  # By method, for the data in hand.
        self._data: Data | None = None
        self._ended: dict[str, Any] = {}
        self.method = widgets.ToggleButtons(options=[*METHODS.items()], style={"button_width": "auto"})
        self.advice = widgets.HTML()
        return [self.bound(self.method, "method"), self.advice]

    @property
    def panel(self) -> Any:
        return self.panels.get(self.state.choices.method)

    def refresh(self) -> None:
        if self._data is not self.state.data:
            self._data, self.panels = self.state.data, {}
        method = self.state.choices.method
        advice = ADVICE.get(str(suggested_recipe(self._data)) if method == "train" and self._data else method)
        self.advice.value = markup.page(markup.note(advice)) if advice else ""
        super().refresh()

    def subject(self) -> Any:
        return self._data, self.state.choices.method

    def work(self) -> Any:
        """On the errand's thread, since importing torch takes seconds."""
        panels, data, method = self.panels, self._data, self.state.choices.method
        if method not in panels and data:
            panels[method] = panel = self._build(method, data)
            self._ended[method] = self._outcome(panel.desk)
            panel.desk.listeners.append(partial(self._heard, method, panel.desk))
        return panels.get(method)

    def draw(self, outcome: Any) -> None:
        self.result.children = [outcome.widget]
        self.refresh()

    def _build(self, method: str, data: Data) -> Any:
        from cifarlab.training.setup import output_count
        from cifarlab.ui.desk import Desk

        keywords = self.state.settings | {"root": self.state.root}
        place = {"panel": f"{self.state.slot}-{method}", "cell": ""}
        if method == "train":
            from cifarlab.ui.train_panel import TrainPanel

            if keywords.keys().isdisjoint(("recipe", "model", "config")):
                recipe = suggested_recipe(data)
                keywords |= (
                    {"recipe": recipe} if recipe else {"model": starter(data.shape, output_count(data))}
                )
            return TrainPanel.of(Desk(data, keywords, ("run",), **place))
        keywords = {
            key: value for key, value in keywords.items() if key not in ("name", "model", "model_args")
        }
        if method == "design":
            from cifarlab.ui.design_desk import DesignDesk
            from cifarlab.ui.designer_panel import DesignerPanel

            return DesignerPanel.of(DesignDesk(data, None, keywords, **place))
        from cifarlab.ui.search_panel import SearchPanel

        return SearchPanel.of(Desk(data, keywords, ("search",), **place))

    @staticmethod
    def _outcome(desk: Any) -> Any:
        return desk.job.run.fingerprint if desk.job.run and not desk.job.busy else None

    def _heard(self, method: str, desk: Any) -> None:
        """The later steps turn to a run when it halts here, or is opened here."""
        outcome, before = self._outcome(desk), self._ended[method]
        self._ended[method] = outcome
        if outcome and outcome != before:
            self.state.turn_to(desk.job.run.name)
        else:
            self.state.notify()

    @property
    def code(self) -> str:
        try:
            return self.panel.desk.code()[0] if self.panel else ""
        except CifarlabError:  # The form says what is wrong.
            return ""
