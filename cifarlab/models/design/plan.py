"""Follows a shape through a list of layers: the one place where sizes are worked out."""

import keyword
import math
from collections.abc import Mapping, Sequence
from typing import Any

from cifarlab.errors import CifarlabError
from cifarlab.models.design.layers import KINDS, parse_layer
from cifarlab.models.design.ops import Op, Planned, Shape, describe

MAX_PARAMETERS = 1_000_000_000
OWN_MODULES = ("Residual", "SparseField", "SparseRange")
# Names that the rendered Python or Lua needs for itself.
RESERVED = {"model", "nn", "torch", "OrderedDict", *OWN_MODULES, "end", "local", "function", "then", "do"}
RESERVED |= {"nil", "repeat", "until", "true", "false", "elseif", "goto"}


class LayerError(CifarlabError):
    """A layer that cannot be built. `index` is its place and `reason` includes the fix."""

    def __init__(self, message: str, index: int = 0, reason: str = "") -> None:
        super().__init__(message)
        self.index = index
        self.reason = reason or message


def plan(layers: Sequence[Mapping[str, Any]], shape: Shape, bn_first: bool = False) -> list[Planned]:
    """Raises LayerError at the first impossible layer."""
    planned: list[Planned] = []
    layer, total = Planned("input", "layers", shape, shape), 0
    for index, description in enumerate(layers):
        arguments, kind = parse_layer(description, f"layers[{index}]"), description["kind"]
        layer = Planned(kind, layer.block, layer.after, layer.after, layer.receptive_field, layer.spacing)
        try:
            if kind == "block":
                _check_name(arguments["name"], planned)
            if bn_first and kind == "conv_block":
                layer.normalize(arguments["bnpar"] if total else None)  # The images themselves need none.
                arguments["bnpar"] = None
            KINDS[kind](layer, **arguments)
            total += layer.parameters
            if total > MAX_PARAMETERS:
                raise CifarlabError(
                    f"it brings the network to {total:,} parameters, and the limit is "
                    f"{MAX_PARAMETERS:,}. Make it or its input smaller."
                )
        except CifarlabError as error:
            raise LayerError(f"layers[{index}] ({kind}): {error}", index, str(error)) from None
        planned.append(layer)
    return planned


def by_block(planned: Sequence[Planned]) -> dict[str, list[Op]]:
    blocks: dict[str, list[Op]] = {}
    for layer in planned:
        blocks.setdefault(layer.block, []).extend(layer.ops)
    return blocks


def check_fit(takes: Shape, gives: Shape, data_shape: Shape, num_classes: int | None) -> None:
    """Refuse a design whose input or output does not suit the data."""
    if takes not in (data_shape, (math.prod(data_shape),)):
        channels, height, width = data_shape
        start = f"{channels}, ({width}, {height})" if len(takes) > 1 else math.prod(data_shape)
        resizable = len(takes) > 1 and takes[0] == channels and takes[1] == takes[2]
        resize = f", or resize the images with image_size={takes[1]}" if resizable else ""
        raise CifarlabError(
            f"The design takes {describe(takes)} values, but the data is {describe(data_shape)}. "
            f"Start it with ModelDesigner({start}){resize}."
        )
    if num_classes and gives != (num_classes,):
        view = "add_view() and " if len(gives) > 1 else ""
        raise CifarlabError(
            f"The design ends with {describe(gives)} values, but the data needs {num_classes}. "
            f"End it with {view}add_fc({num_classes})."
        )


def _check_name(name: str, earlier: list[Planned]) -> None:
    if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name) or name in RESERVED:
        raise CifarlabError(
            f"{name!r} cannot name a variable in the rendered code. Use a name such as 'features'."
        )
    if any(layer.block == name for layer in earlier):
        raise CifarlabError(f"there is already a block named {name!r}. Choose another name.")
