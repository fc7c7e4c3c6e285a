"""What the panels are built from, written for both ipywidgets 7 and 8."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import ipywidgets as widgets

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


def show_if(widget: widgets.Widget, shown: bool) -> None:
    widget.layout.display = None if shown else "none"


def set_enabled(widget: widgets.Widget, enabled: bool) -> None:
    """For a box, all that it holds."""
    if hasattr(widget, "disabled"):
        widget.disabled = not enabled
    for child in getattr(widget, "children", ()):
        set_enabled(child, enabled)
