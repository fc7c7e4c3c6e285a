"""Small widgets that panels share, written for both ipywidgets 7 and 8."""

import html
from collections.abc import Callable, Sequence

import ipywidgets as widgets

from cifarlab import markup

PANEL_WIDTH = "780px"
YES_NO = [("yes", True), ("no", False)]


def labelled(label: str, field: widgets.Widget, hint: str = "") -> widgets.Widget:
    """A field under its label, which is never cut short as a widget's own description is."""
    field.layout = widgets.Layout(width="100%", margin="0")
    field.add_class(f"cifarlab-{label.replace(' ', '-')}")
    style = "font-size:12px;line-height:20px;opacity:.8;white-space:nowrap"
    caption = f'<div title="{html.escape(hint)}" style="{style}">{markup.text(label)}</div>'
    return widgets.VBox([widgets.HTML(caption, layout={"margin": "0"}), field], layout={"overflow": "hidden"})


def field_grid(fields: Sequence[widgets.Widget], narrowest: int, **more: str) -> widgets.Widget:
    columns = f"repeat(auto-fit, minmax({narrowest}px, 1fr))"
    layout = widgets.Layout(grid_template_columns=columns, grid_gap="4px 10px", margin="0 2px 4px", **more)
    return widgets.GridBox(fields, layout=layout)


def button(label: str, action: Callable[[], object], **options: str) -> widgets.Button:
    made = widgets.Button(description=label, layout={"width": "auto", "min_width": "84px"}, **options)
    made.on_click(lambda _: action())
    return made


def set_enabled(widget: widgets.Widget, enabled: bool) -> None:
    """For a box, all that it holds."""
    if hasattr(widget, "disabled"):
        widget.disabled = not enabled
    for child in getattr(widget, "children", ()):
        set_enabled(child, enabled)


def set_visible(widget: widgets.Widget, visible: bool) -> None:
    widget.layout.display = None if visible else "none"
