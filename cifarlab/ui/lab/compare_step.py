"""Put runs side by side."""

from typing import Any

import ipywidgets as widgets

from cifarlab.ui.lab.step import LabStep
from cifarlab.ui.parts import labelled
from cifarlab.ui.worker import TURN

LATEST = 5


class CompareStep(LabStep):
    about = "See which run did best, and whether the gap is more than chance. Ctrl-click picks several."
    doing, needs = "Comparing", "runs"

    def controls(self) -> list[widgets.Widget]:
        self.picker, self._filling = widgets.SelectMultiple(), False
        self.picker.observe(self._picked, "value")
        return [labelled("Runs, the latest first", self.picker, key="compared")]

    @property
    def names(self) -> list[str]:
        runs, chosen = self.state.runs, self.state.choices.compared or ()
        return [name for name in chosen if name in runs] or list(runs)[:LATEST]

    def _picked(self, change: dict[str, Any]) -> None:
        with TURN:  # A worker's thread may be drawing.
            if not self._filling:
                self.state.choose(compared=list(change["new"]))

    def refresh(self) -> None:
        self._filling = True
        if self.picker.options != (runs := tuple(self.state.runs)):
            self.picker.options, self.picker.rows = runs, min(max(len(runs), 2), 6)
        self.picker.value, self._filling = self.names, False
        super().refresh()

    def subject(self) -> Any:
        return [(name, self.state.runs[name]) for name in self.names]

    def work(self) -> str:
        from cifarlab.api.compare import compare

        return compare(self.names, root=self.state.root)._repr_html_()

    def lines(self) -> list[str]:
        return [self.state.call("compare", self.names)]
