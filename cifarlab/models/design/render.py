"""A design as it is shown: as source (PyTorch, Torch7 or its designer's calls), as a table and as a diagram."""

import base64
import inspect
import math
from collections.abc import Mapping, Sequence
from textwrap import indent
from typing import Any

from cifarlab import markup
from cifarlab.errors import CifarlabError
from cifarlab.markup import Html
from cifarlab.models.design.layers import OWN_MODULES, SCHEMAS, by_block
from cifarlab.models.design.ops import Op, Planned, Shape, describe

LUA_NAMES = {
    "Conv2d": "SpatialConvolution",
    "MaxPool2d": "SpatialMaxPooling",
    "AvgPool2d": "SpatialAveragePooling",
    "BatchNorm2d": "SpatialBatchNormalization",
    "BatchNorm1d": "BatchNormalization",
    "LogSoftmax": "LogSoftMax",
    "Softmax": "SoftMax",
} | {name: name for name in ("Linear", "Dropout", "ReLU", "LeakyReLU", "ELU", "Tanh", "Sigmoid")}
HEADER = ("#", "block", "layer", "output", "parameters", "multiply-adds", "receptive field")
WORD_COLUMNS = 4
GREY = "#858585"  # readable on light and dark pages
COLOURS = {
    "conv_block": "#2f7ed8",
    "residual_block": "#8a63d2",
    "pool": "#e8913a",
    "global_pool": "#e8913a",
    "fc_block": "#2fa67a",
    "fc": "#2fa67a",
}
COLUMN, TALLEST, HEIGHT = 58, 90, 150


class Source(str):
    """Text that shows as itself, without quotes, at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def source(planned: Sequence[Planned], language: str, notes: str) -> Source:
    """`notes` follow the code as comments."""
    if language.lower() in ("pytorch", "python"):
        code, comment = _python(by_block(planned)), "# "
    elif language.lower() in ("lua", "torch7"):
        code, comment = _lua(by_block(planned)), "-- "
    else:
        raise CifarlabError(f"language is {language!r}. Use 'pytorch' or 'lua'.")
    return Source(f"{code}\n\n{indent(notes, comment)}".rstrip() + "\n")


def calls(design: Mapping[str, Any]) -> Source:
    """The ModelDesigner calls that make this design."""
    channels, *size = design["shape"]
    start = [channels, *([tuple(size[::-1])] if size else []), *["bn_first=True"] * design["bn_first"]]
    lines = [f"designer = cl.ModelDesigner({', '.join(map(str, start))})"]
    for layer in design["layers"]:
        fields = SCHEMAS[layer["kind"]].model_fields
        stated = [key for key in fields if key in ("nout", "name", "p") or layer[key] != fields[key].default]
        arguments = [f"{name}={layer[name]!r}" for name in stated]
        lines.append(f"designer.add_{layer['kind']}({', '.join(arguments)})")
    return Source("\n".join(lines) + "\n")


def _sizes(op: Op, comment: str) -> str:
    if op.name == "Flatten":
        return f"{comment} {describe(op.before)} -> {op.after[0]}"
    if op.name.endswith(("Conv2d", "Pool2d", "Residual")):
        return f"{comment} {op.before[2]}x{op.before[1]} -> {op.after[2]}x{op.after[1]}"
    return ""


def _python(blocks: dict[str, list[Op]]) -> str:
    used = {op.name for ops in blocks.values() for op in ops}
    parts = ["from collections import OrderedDict", "from torch import nn"]
    if own := [name for name in OWN_MODULES if name in used]:
        from cifarlab.models.design import modules

        parts[1] = "import torch\nfrom torch import nn"
        parts += [f"\n{inspect.getsource(getattr(modules, name))}" for name in own]
    parts += [f"{name} = {_python_sequence(ops)}" for name, ops in blocks.items()]
    named = ", ".join(f"{name}={name}" for name in blocks)
    return "\n\n".join([*parts, f"model = nn.Sequential(OrderedDict({named}))"])


def _python_sequence(ops: list[Op]) -> str:
    lines = ""
    for op in ops:
        if op.name == "Residual":
            branches = "".join(f"{_python_sequence(branch)},\n" for branch in op.args)
            lines += f"Residual({_sizes(op, '  #')}\n{indent(branches, '    ')}),\n"
        else:
            call = op.name if op.name in OWN_MODULES else f"nn.{op.name}"
            arguments = [*map(repr, op.args), *(f"{name}={value!r}" for name, value in op.options.items())]
            lines += f"{call}({', '.join(arguments)}),{_sizes(op, '  #')}\n"
    return f"nn.Sequential(\n{indent(lines, '    ')})" if ops else "nn.Sequential()"


def _lua(blocks: dict[str, list[Op]]) -> str:
    parts = ["require 'nn'"]
    for name, ops in blocks.items():
        added = "".join(f"\n{name}:add({_lua_module(op)}){_sizes(op, ' --')}" for op in ops)
        parts.append(f"local {name} = nn.Sequential(){added}")
    return "\n\n".join([*parts, "model = nn.Sequential()" + "".join(f":add({name})" for name in blocks)])


def _lua_module(op: Op) -> str:
    if op.name == "Residual":
        body, shortcut = ("".join(f"\n    :add({_lua_module(inner)})" for inner in ops) for ops in op.args)
        shortcut = f"nn.Sequential(){shortcut}" if shortcut else "nn.Identity()"
        branches = f"nn.ConcatTable():add(nn.Sequential(){body})\n  :add({shortcut})"
        return f"nn.Sequential():add({branches}):add(nn.CAddTable())"
    if op.name == "Flatten":
        return f"nn.View({op.after[0]})"
    if op.name.startswith("Adaptive"):  # One window covers the whole image.
        return f"nn.{LUA_NAMES[op.name.removeprefix('Adaptive')]}({op.before[2]}, {op.before[1]}, 1, 1)"
    if op.name not in LUA_NAMES:
        raise CifarlabError(f"Torch7 has no {op.name}. Choose another activation, or render PyTorch.")
    arguments = [*op.args, *([op.options["eps"]] if "eps" in op.options else [])]
    for pair in op.options.values() if "stride" in op.options else ():  # Torch7 takes the width first.
        arguments += reversed(pair) if isinstance(pair, tuple) else (pair, pair)
    written = ", ".join(map(str, arguments)) + (",true" if "inplace" in op.options else "")
    return f"nn.{LUA_NAMES[op.name]}({written.lstrip(',')})"


def _rows(planned: Sequence[Planned]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("", "", "input", describe(planned[0].before), "", "", "")]
    for index, layer in enumerate(planned):
        if layer.kind != "block":
            counts = (f"{count:,}" if count else "" for count in (layer.parameters, layer.multiply_adds))
            seen = "{1}x{0}".format(*layer.receptive_field) if len(layer.after) > 1 else "all"
            rows.append((str(index), layer.block, layer.kind, describe(layer.after), *counts, seen))
    parameters = sum(layer.parameters for layer in planned)
    multiply_adds = sum(layer.multiply_adds for layer in planned)
    return [*rows, ("", "", "total", "", f"{parameters:,}", f"{multiply_adds:,}", "")]


def table(planned: Sequence[Planned]) -> Html:
    return markup.table(HEADER, _rows(planned), left=WORD_COLUMNS)


def text_table(planned: Sequence[Planned]) -> str:
    columns = []
    for number, cells in enumerate(zip(HEADER, *_rows(planned), strict=True)):
        pad = str.ljust if number < WORD_COLUMNS else str.rjust
        columns.append([pad(cell, max(map(len, cells))) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def diagram(planned: Sequence[Planned]) -> Html:
    """A slab for each layer's output: as tall as the image is large, and as thick as it has channels."""
    slabs = [("input", planned[0].before, "")]
    slabs += [(layer.kind, layer.after, layer.block) for layer in planned if layer.kind != "block"]
    largest = max((max(shape[1:]) for _, shape, _ in slabs if len(shape) > 1), default=1)
    width, middle = COLUMN * len(slabs), 22 + TALLEST / 2
    parts = [f'<path d="M{COLUMN / 2} {middle}H{width - COLUMN / 2}" stroke="{GREY}" opacity=".5"/>']
    for place, (kind, shape, block) in enumerate(slabs):
        centre = COLUMN * (place + 0.5)
        thick, tall = _slab_size(shape, largest)
        if place and block != slabs[place - 1][2]:
            left = COLUMN * place
            parts.append(f'<path d="M{left} 2V{HEIGHT}" stroke="{GREY}" opacity=".3"/>')
            parts.append(f'<text x="{left + 5}" y="12" text-anchor="start">{block}</text>')
        parts += [
            f'<rect x="{centre - thick / 2:.1f}" y="{middle - tall / 2:.1f}" width="{thick:.1f}" '
            f'height="{tall:.1f}" rx="2" fill="{COLOURS.get(kind, "#a8a8a8")}"/>',
            f'<text x="{centre}" y="{HEIGHT - 20}" font-weight="bold">{kind.removesuffix("_block")}</text>',
            f'<text x="{centre}" y="{HEIGHT - 6}">{describe(shape)}</text>',
        ]
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {HEIGHT}" font-family="sans-serif" '
        f'font-size="10" text-anchor="middle" fill="{GREY}">{"".join(parts)}</svg>'
    )
    # As an image it still shows in a notebook that is not trusted.
    source = "data:image/svg+xml;base64," + base64.b64encode(picture.encode()).decode()
    return Html(f'<img alt="diagram of the layers" width="{width}" src="{source}">')


def _slab_size(shape: Shape, largest: int) -> tuple[float, float]:
    if len(shape) == 1:
        return 5, min(TALLEST, 6 + 7 * math.log2(shape[0]))
    return min(COLUMN - 10, 3 + 2.6 * math.sqrt(shape[0])), max(6, TALLEST * max(shape[1:]) / largest)
