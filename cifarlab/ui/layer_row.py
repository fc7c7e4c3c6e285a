"""One layer of a design as a row of fields, in plain words."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.models.design.drawing import KIND_NAMES, colour_of
from cifarlab.models.design.ops import ACTIVATIONS
from cifarlab.ui.parts import YES_NO, button, labelled

ARGUMENTS = {  # Each has a label and a hint. The style sheet gives it its column.
    "nout": ("Outputs", "Channels or values; -1 keeps the size. Several, such as 16, 32, make a search."),
    "kw": ("Kernel width", "The window's width in pixels."),
    "kh": ("Kernel height", "The window's height in pixels."),
    "sw": ("Stride across", "Pixels from one window to the next."),
    "sh": ("Stride down", "Pixels from one row of windows to the next."),
    "pw": ("Padding across", "Columns added on each side."),
    "ph": ("Padding down", "Rows added above and below."),
    "stride": ("Stride", "2 halves the width and the height."),
    "bnpar": ("Norm epsilon", "Of the batch norm. Leave it empty for no norm."),
    "leakyrelu": ("Leaky slope", "The slope of leaky_relu below zero."),
    "activation": ("Activation", "The function that is applied to each output."),
    "mode": ("Keep", "The maximum or the average of each window."),
    "floor": ("Drop leftovers", "Drop rows and columns that no window reaches."),
    "p": ("Share dropped", "From 0 to below 1."),
    "name": ("Name", "The block's name in the code."),
}
OPTIONS: dict[str, Any] = {
    "activation": ACTIVATIONS,
    "mode": [("maximum", "max"), ("average", "avg")],
    "floor": YES_NO,
}
INPUT_NAMES = {"channels": "Input channels", "imsize[0]": "Input width", "imsize[1]": "Input height"}
ICONS = {"up": "arrow-up", "down": "arrow-down", "remove": "times"}
# The designer's errors speak of its calls.
REWORDINGS = {
    r"layers\[\d+\]\.(\w+)": lambda found: ARGUMENTS.get(found[1], [found[1]])[0],
    r"ModelDesigner: (channels|imsize\[0\]|imsize\[1\])": lambda found: INPUT_NAMES[found[1]],
    r"drop what is left over with floor=True": "set Drop leftovers to yes",
    r"\b([ksp][wh])=": lambda found: f"{ARGUMENTS[found[1]][0].lower()} ",
    r"add_(\w+)\((\d*)\)": lambda found: f"{KIND_NAMES[found[1]]}{found[2] and f' with {found[2]} outputs'}",
    r"the view; if there is none, call set_imsize.*": "Flatten, or give the input a width and a height.",
    r"Start it with ModelDesigner\(.*?\)+": "Give the input those sizes",
}


def in_plain_words(mistake: str) -> str:
    for pattern, words in REWORDINGS.items():
        mistake = re.sub(pattern, words, mistake)  # type: ignore[call-overload]
    return mistake[:1].upper() + mistake[1:]


class LayerRow:
    """`on_action` hears of an 'edit', with the argument as it was typed, and of the ICONS by their names."""

    def __init__(self, layer: dict[str, Any], on_action: Callable[["LayerRow", str, dict], None]) -> None:
        self.layer, self._on_action = layer, on_action
        self._being_typed: str | None = None
        self.fields = {name: self._field(name, value) for name, value in layer.items() if name in ARGUMENTS}
        self.buttons = {
            action: button("", partial(on_action, self, action, {}), icon=icon, tooltip=action, layout={})
            for action, icon in ICONS.items()
        }
        self.title, self.shape, self.mistake = (
            widgets.HTML().add_class(f"cifarlab-layer-{part}") for part in ("title", "shape", "mistake")
        )
        actions = widgets.HBox([*self.buttons.values()]).add_class("cifarlab-layer-actions")
        parts = [self.title, *self.fields.values(), self.shape, actions, self.mistake]
        self.widget = widgets.Box(parts).add_class("cifarlab-layer")

    def take(self, layer: dict[str, Any]) -> bool:
        """Show this layer instead, if these fields can."""
        differing = (name for name in layer if layer[name] != self.layer.get(name))
        changed = [name for name in differing if name != self._being_typed]
        for name in changed:
            if not (isinstance(self.fields.get(name), widgets.Text) or _is_offered(name, layer[name])):
                return False
        self.layer = layer
        for name in changed:
            field = self.fields[name]
            field.value = _as_text(layer[name]) if isinstance(field, widgets.Text) else layer[name]
        return True

    def show(self, index: int, shape: str, mistake: str) -> None:
        kind = str(self.layer.get("kind"))  # A cell may have put anything in the designer.
        stripe = f"border-left:4px solid {colour_of(kind)};padding-left:5px"
        self.title.value = markup.tag(
            "div", f"{index} ", markup.tag("b", KIND_NAMES.get(kind, kind)), style=stripe
        )
        self.shape.value = markup.text(shape)
        self.mistake.value = markup.alarm(in_plain_words(mistake))

    def _field(self, name: str, value: Any) -> widgets.Widget:
        if _is_offered(name, value):
            field = widgets.Dropdown(options=OPTIONS[name], value=value)
        else:
            is_optional = self.layer.get("kind") == "conv_block" and name in ("kh", "sh", "pw", "ph")
            unset = "none" if name == "bnpar" else "auto" if is_optional else ""
            field = widgets.Text(_as_text(value), placeholder=unset)
        field.observe(partial(self._edited, name), "value")
        label, hint = ARGUMENTS[name]
        return labelled(label, field, f"{name}: {hint}", key=f"layer-{name}")

    def _edited(self, name: str, change: dict[str, Any]) -> None:
        value = change["new"]
        if isinstance(value, str) and name != "name":
            words = value.strip("[] ").replace(",", " ").split()
            values = [None if word == "None" else word for word in words] or [None]
            value = values if len(values) > 1 else values[0]
        self._being_typed = name
        try:
            self._on_action(self, "edit", {name: value})
        finally:
            self._being_typed = None


def _is_offered(name: str, value: Any) -> bool:
    return any(value == (each if isinstance(each, str) else each[1]) for each in OPTIONS.get(name, ()))


def _as_text(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
