"""What the train and search panels share: a form and buttons over a worker, its notices, and a saved result."""

from typing import Any

import ipywidgets as widgets
from IPython.display import DisplayHandle, display

from cifarlab import markup
from cifarlab.errors import CifarlabError
from cifarlab.ui.parts import PANEL_WIDTH, set_enabled


class JobPanel:
    """A subclass makes the `form` and the `buttons`, and its `_paint` shows the `worker` as it now stands."""

    form: Any
    worker: Any = None
    buttons: dict[str, widgets.Button]

    def _lay_out(self, controls: list[widgets.Widget], above: list, below: list) -> None:
        """More `controls` go beside the buttons, and the rest `above` and `below` the notices."""
        self.notices = widgets.HTML()
        self._output: DisplayHandle | None = None
        layout = {"flex_flow": "row wrap", "margin": "6px 0 2px"}
        row = widgets.HBox([*self.buttons.values(), *controls], layout=layout)
        parts = [self.form.widget, row, *above, self.notices, *below]
        self.widget = widgets.VBox(parts, layout={"max_width": PANEL_WIDTH})

    def _ipython_display_(self) -> None:
        display(self.widget)
        # Widgets are not saved with a notebook, so a plain output gets the result whenever the work halts.
        self._output, self._saved = DisplayHandle(), ""
        self._output.display(markup.page())
        self.worker.notify()

    @property
    def run(self) -> Any:
        """The run that was last started here, once it exists. A search's is its winner's full training."""
        return self.worker.run

    def pause(self) -> None:
        self.worker.halt()

    def wait(self, timeout: float | None = None) -> Any:
        """Block until the work halts, and return the run. A failure is raised here."""
        if self.worker.wait(timeout) and self.worker.state == "failed":
            raise CifarlabError(self.worker.error)
        return self.run

    def _attach(self, worker: Any) -> None:
        if self.worker:
            self.worker.listeners.remove(self._paint)
        self.worker = worker
        worker.listeners.append(self._paint)
        worker.notify()

    def _paint(self) -> None:
        raise NotImplementedError

    def _show(self, enabled: dict[str, bool], notices: list[markup.Html], result: str) -> None:
        """The form is free whenever Start is."""
        for label, button in self.buttons.items():
            button.disabled = not enabled[label]
        set_enabled(self.form.widget, enabled["Start"])
        self.notices.value = markup.page(*notices, markup.alarm(self.worker.error))
        if self._output and result != self._saved:
            self._output.update(markup.page(result))
            self._saved = result
