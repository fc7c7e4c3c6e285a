"""What the panels are built from, written for both ipywidgets 7 and 8."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import ipywidgets as widgets
from IPython.display import DisplayHandle, display

from cifarlab import markup
from cifarlab.errors import CifarlabError

PANEL_WIDTH = "780px"
YES_NO = [("yes", True), ("no", False)]


def panel_box(*children: widgets.Widget) -> widgets.Widget:
    """The outermost box of a panel. It brings the style sheet that the other parts rely on."""
    sheet = Path(__file__).with_name("panels.css").read_text(encoding="utf-8")
    style = widgets.HTML(f"<style>{sheet}</style>", layout={"display": "none"})
    return widgets.VBox([style, *children]).add_class("cifarlab")


def labelled(label: str, field: widgets.Widget, hint: str = "", key: str = "") -> widgets.Widget:
    """The field, under its label. It gets the CSS class cifarlab-`key`, or else one made of the label."""
    field.description = label
    setattr(field, "tooltip" if field.has_trait("tooltip") else "description_tooltip", hint or label)
    name = key or label.lower().replace(" ", "-")
    return field.add_class("cifarlab-field").add_class(f"cifarlab-{name}")


def titled(container: widgets.Widget, titles: Iterable[str]) -> widgets.Widget:
    """Name the pages of a Tab or an Accordion."""
    for position, title in enumerate(titles):
        container.set_title(position, title)
    return container


def row(*children: widgets.Widget) -> widgets.Widget:
    layout = {"flex_flow": "row wrap", "align_items": "flex-end", "margin": "6px 0 2px"}
    return widgets.HBox(children, layout=layout)


def field_grid(fields: Sequence[widgets.Widget], narrowest: int, **more: str) -> widgets.Widget:
    columns = f"repeat(auto-fill, minmax({narrowest}px, 1fr))"
    layout = {"grid_template_columns": columns, "grid_gap": "2px 10px", "margin": "0 2px 4px"} | more
    return widgets.GridBox(fields, layout=layout)


def button(label: str, action: Callable[[], object], **options: Any) -> widgets.Button:
    made = widgets.Button(description=label, **{"layout": {"width": "auto", "min_width": "84px"}} | options)
    made.on_click(lambda _: action())
    return made


def set_enabled(widget: widgets.Widget, enabled: bool) -> None:
    """For a box, all that it holds."""
    if hasattr(widget, "disabled"):
        widget.disabled = not enabled
    for child in getattr(widget, "children", ()):
        set_enabled(child, enabled)


class JobPanel:
    """A form and buttons over a worker. A subclass has `start`, and `_paint` to show how the worker stands."""

    form: Any
    worker: Any = None
    start: Callable[[], None]
    _paint: Callable[[], None]

    def _lay_out(self, buttons: dict[str, Any], beside: list, above: list, below: list) -> None:
        """`buttons` follow Start and Pause. The rest go `beside` them, and `above` and `below` the notices."""
        start = button("Start", self.start, icon="play", button_style="primary")
        self.buttons = {"Start": start, "Pause": button("Pause", self.pause, icon="pause"), **buttons}
        self.notices = widgets.HTML()
        self._output: DisplayHandle | None = None
        controls = row(*self.buttons.values(), *beside)
        self.widget = panel_box(self.form.widget, controls, *above, self.notices, *below)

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

    def _show(self, enabled: dict[str, bool], notices: list[markup.Html], result: str) -> None:
        """The form is free whenever Start is."""
        if self.buttons["Start"].disabled == enabled["Start"]:  # Only on a change, as it has many fields.
            set_enabled(self.form.widget, enabled["Start"])
        for label, control in self.buttons.items():
            control.disabled = not enabled[label]
        self.notices.value = markup.page(*notices, markup.alarm(self.worker.error))
        if self._output and result != self._saved:
            self._output.update(markup.page(result))
            self._saved = result
