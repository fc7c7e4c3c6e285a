"""One layer of a design, as a row of fields."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.models.design.design_view import COLOURS
from cifarlab.models.design.layers import SCHEMAS
from cifarlab.models.design.ops import ACTIVATIONS
from cifarlab.ui.parts import labelled, set_visible

OPTIONS = {"activation": list(ACTIVATIONS), "mode": ["max", "avg"], "floor": [False, True]}
WINDOW = {
    letter + side[0]: f"{part} along the {side}."
    for letter, part in (("k", "Kernel"), ("s", "Stride"), ("p", "Padding"))
    for side in ("width", "height")
}
HINTS = WINDOW | {
    "nout": "Outputs; -1 keeps the size. Several values, such as 16, 32, make a search.",
    "bnpar": "The batch norm's epsilon; leave it empty for no norm.",
    "leakyrelu": "The slope of leaky_relu below zero.",
    "floor": "Drop rows and columns that are left over.",
}
WIDTHS = dict.fromkeys(WINDOW, 46) | {"activation": 104, "name": 140}  # In pixels; the others have 68.
ICONS = {"up": "arrow-up", "down": "arrow-down", "remove": "times"}


class LayerRow:
    """`layer` holds what the fields say, right or wrong. `on_action` hears 'edit', 'up', 'down' and 'remove'."""

    def __init__(self, layer: dict[str, Any], on_action: Callable[["LayerRow", str], None]) -> None:
        self.layer, self._on_action = dict(layer), on_action
        self.fields = {name: self._field(name, value) for name, value in layer.items() if name != "kind"}
        self.buttons = {action: self._button(action) for action in ICONS}
        self.title = widgets.HTML(layout={"flex": "0 0 132px"})
        self.shape = widgets.HTML(layout={"flex": "0 0 78px"})
        self.mistake = widgets.HTML()
        boxes = [labelled(name, field, HINTS.get(name, "")) for name, field in self.fields.items()]
        for name, box in zip(self.fields, boxes, strict=True):
            box.layout.width, box.layout.margin = f"{WIDTHS.get(name, 68)}px", "0 3px 3px 0"
        arguments = widgets.HBox(boxes, layout={"flex": "1 1 0", "flex_flow": "row wrap"})
        line = [self.title, arguments, self.shape, *self.buttons.values()]
        self.widget = widgets.VBox([widgets.HBox(line, layout={"align_items": "flex-end"}), self.mistake])
        self.widget.add_class("cifarlab-layer")

    def show(self, index: int, shape: str, mistake: str) -> None:
        kind = self.layer["kind"]
        stripe = f"border-left:4px solid {COLOURS.get(kind, '#a8a8a8')};padding-left:5px;white-space:nowrap"
        self.title.value = markup.tag("div", f"{index} ", markup.tag("b", kind), style=stripe)
        self.shape.value = markup.tag("div", shape, style="text-align:right;white-space:nowrap")
        self.mistake.value = markup.alarm(
            mistake[:1].upper() + mistake[1:] if "[" not in mistake else mistake
        )
        set_visible(self.mistake, bool(mistake))

    def _field(self, name: str, value: Any) -> widgets.Widget:
        if name in OPTIONS and not isinstance(value, list):
            field = widgets.Dropdown(options=OPTIONS[name], value=value)
        else:
            values = value if isinstance(value, list) else [] if value is None else [value]
            is_optional = SCHEMAS[self.layer["kind"]].model_fields[name].default is None
            unset = "none" if name == "bnpar" else "auto" if is_optional else ""
            field = widgets.Text(", ".join(map(str, values)), placeholder=unset)
        field.observe(partial(self._edited, name), "value")
        return field

    def _edited(self, name: str, change: dict[str, Any]) -> None:
        value = change["new"]
        if isinstance(value, str) and name != "name":
            words = value.strip("[] ").replace(",", " ").split()
            values = [None if word == "None" else word for word in words] or [None]
            value = values if len(values) > 1 else values[0]
        self.layer[name] = value
        self._on_action(self, "edit")

    def _button(self, action: str) -> widgets.Button:
        layout = {"flex": "0 0 26px", "padding": "0", "margin": "0 0 3px 2px"}
        button = widgets.Button(icon=ICONS[action], tooltip=action, layout=layout)
        button.on_click(lambda _: self._on_action(self, action))
        return button
