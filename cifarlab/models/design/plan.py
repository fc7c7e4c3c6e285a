"""Follows a shape through a list of layers: the one place where sizes are worked out."""

import keyword
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cifarlab.errors import CifarlabError
from cifarlab.models.design.layers import KINDS, parse_layer
from cifarlab.models.design.ops import Op, Shape, describe, total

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


@dataclass(frozen=True)
class Planned:
    """A layer with its sizes worked out."""

    kind: str
    block: str
    ops: list[Op]
    before: Shape
    after: Shape
    receptive_field: Shape | None  # height, width; None once every value sees the whole input
    parameters: int
    multiply_adds: int


def plan(layers: Sequence[Mapping[str, Any]], shape: Shape, bn_first: bool = False) -> Iterator[Planned]:
    """Yields the layers in turn, and raises LayerError at the first impossible one."""
    blocks: list[str] = []
    done: list[Op] = []
    for index, description in enumerate(layers):
        try:
            arguments = parse_layer(description, f"layers[{index}]")
        except CifarlabError as error:
            raise LayerError(str(error), index) from None
        kind = description["kind"]
        try:
            if kind == "block":
                blocks.append(_block_name(arguments["name"], blocks))
            elif not blocks:
                blocks.append("layers")
            if bn_first and kind == "conv_block":
                first = not any(op.name in ("Conv2d", "Residual") for op in done)
                arguments["norm"] = "none" if first else "before"
            ops = KINDS[kind](shape, **arguments)
            done += ops
            if (count := total(done)[0]) > MAX_PARAMETERS:
                raise CifarlabError(
                    f"it brings the network to {count:,} parameters, and the limit is "
                    f"{MAX_PARAMETERS:,}. Make it or its input smaller."
                )
        except CifarlabError as error:
            raise LayerError(f"layers[{index}] ({kind}): {error}", index, str(error)) from None
        after = ops[-1].after if ops else shape
        field = _receptive_field(done) if len(after) > 1 else None
        yield Planned(kind, blocks[-1], ops, shape, after, field, *total(ops))
        shape = after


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


def _block_name(name: str, taken: list[str]) -> str:
    if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name) or name in RESERVED:
        raise CifarlabError(
            f"{name!r} cannot name a variable in the rendered code. Use a name such as 'features'."
        )
    if name in taken:
        raise CifarlabError(f"there is already a block named {name!r}. Choose another name.")
    return name


def _receptive_field(ops: list[Op], field: Shape = (1, 1)) -> Shape:
    for op in reversed(ops):
        if op.branches:
            field = _receptive_field(op.branches[0], field)
        elif op.windows:
            field = tuple(
                (size - 1) * window.stride + window.kernel
                for size, window in zip(field, op.windows, strict=True)
            )
    return field
