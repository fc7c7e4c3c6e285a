"""A design as text: PyTorch or Torch7 source, and the table of its shapes."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from cifarlab.errors import CifarlabError
from cifarlab.models.design.layers import SCHEMAS
from cifarlab.models.design.ops import Op, describe
from cifarlab.models.design.plan import OWN_MODULES, Planned, by_block

HEADER = ("#", "block", "layer", "output", "parameters", "multiply-adds", "receptive field")
WORD_COLUMNS = 4
LUA_NAMES = {
    "Conv2d": "SpatialConvolution",
    "MaxPool2d": "SpatialMaxPooling",
    "AvgPool2d": "SpatialAveragePooling",
    "AdaptiveMaxPool2d": "SpatialMaxPooling",
    "AdaptiveAvgPool2d": "SpatialAveragePooling",
    "BatchNorm2d": "SpatialBatchNormalization",
    "BatchNorm1d": "BatchNormalization",
    "Flatten": "View",
    "LogSoftmax": "LogSoftMax",
    "Softmax": "SoftMax",
} | {name: name for name in ("Linear", "Dropout", "ReLU", "LeakyReLU", "ELU", "Tanh", "Sigmoid")}


class Source(str):
    """Text that shows as itself, without quotes, at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def source(planned: Sequence[Planned], language: str, *, table: bool, remark: str = "") -> Source:
    if language.lower() in ("pytorch", "python"):
        lines, comment = _python(by_block(planned)), "#"
    elif language.lower() in ("lua", "torch7"):
        lines, comment = _lua(by_block(planned)), "--"
    else:
        raise CifarlabError(f"language is {language!r}. Use 'pytorch' or 'lua'.")
    notes = (table_lines(planned) if table and planned else []) + ([remark] if remark else [])
    if notes:
        lines += ["", *(f"{comment} {note}" for note in notes)]
    return Source("\n".join(lines) + "\n")


def calls(design: Mapping[str, Any]) -> Source:
    """The ModelDesigner calls that make this design."""
    channels, *size = design["shape"]
    start = [channels, *([tuple(size[::-1])] if size else []), *["bn_first=True"] * design["bn_first"]]
    lines = [f"designer = cl.ModelDesigner({', '.join(map(str, start))})"]
    for layer in design["layers"]:
        arguments = [
            f"{name}={layer[name]!r}"
            for name, field in SCHEMAS[layer["kind"]].model_fields.items()
            if name in ("nout", "name", "p") or layer[name] != field.default
        ]
        lines.append(f"designer.add_{layer['kind']}({', '.join(arguments)})")
    return Source("\n".join(lines) + "\n")


def table_rows(planned: Sequence[Planned]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("", "", "input", describe(planned[0].before), "", "", "")]
    for index, layer in enumerate(planned):
        if layer.kind != "block":
            counts = (f"{count:,}" if count else "" for count in (layer.parameters, layer.multiply_adds))
            rows.append(
                (str(index), layer.block, layer.kind, describe(layer.after), *counts, _field_of(layer))
            )
    parameters = sum(layer.parameters for layer in planned)
    multiply_adds = sum(layer.multiply_adds for layer in planned)
    return [*rows, ("", "", "total", "", f"{parameters:,}", f"{multiply_adds:,}", "")]


def _field_of(layer: Planned) -> str:
    return "x".join(map(str, reversed(layer.receptive_field))) if layer.receptive_field else "all"


def table_lines(planned: Sequence[Planned]) -> list[str]:
    rows = [HEADER, *table_rows(planned)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[column]) if column < WORD_COLUMNS else cell.rjust(widths[column])
            for column, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]


def _sizes(op: Op, comment: str) -> str:
    if op.name == "Flatten":
        return f"{comment} {describe(op.before)} -> {op.after[0]}"
    if op.windows or op.branches or op.name.startswith("Adaptive"):
        return f"{comment} {op.before[2]}x{op.before[1]} -> {op.after[2]}x{op.after[1]}"
    return ""


def _python(blocks: dict[str, list[Op]]) -> list[str]:
    lines = ["from collections import OrderedDict", "", "import torch", "from torch import nn", ""]
    used = {op.name for ops in blocks.values() for op in ops}
    for name in (name for name in OWN_MODULES if name in used):
        from cifarlab.models.design import modules

        lines += ["", inspect.getsource(getattr(modules, name)), ""]
    if used.isdisjoint(OWN_MODULES):
        lines.remove("import torch")
    for name, ops in blocks.items():
        lines += [f"{name} = nn.Sequential(", *_python_ops(ops), ")", ""]
    return [*lines, f"model = nn.Sequential(OrderedDict({', '.join(f'{name}={name}' for name in blocks)}))"]


def _python_ops(ops: list[Op]) -> list[str]:
    lines = []
    for op in ops:
        call = op.name if op.name in OWN_MODULES else f"nn.{op.name}"
        if op.branches:
            lines.append(f"{call}({_sizes(op, '  #')}")
            for branch in op.branches:
                inner = ["nn.Sequential(", *_python_ops(branch), "),"] if branch else ["nn.Sequential(),"]
                lines += _indented(inner)
            lines.append("),")
        else:
            arguments = [*map(repr, op.args), *(f"{name}={value!r}" for name, value in op.options.items())]
            lines.append(f"{call}({', '.join(arguments)}),{_sizes(op, '  #')}")
    return _indented(lines)


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _lua(blocks: dict[str, list[Op]]) -> list[str]:
    lines = ["require 'nn'", ""]
    for name, ops in blocks.items():
        lines.append(f"local {name} = nn.Sequential()")
        for op in ops:
            lines.append(f"{name}:add({_lua_module(op)}){_sizes(op, ' --')}")
        lines.append("")
    return [*lines, "model = nn.Sequential()" + "".join(f":add({name})" for name in blocks)]


def _lua_module(op: Op) -> str:
    if op.branches:
        body, shortcut = (
            "nn.Sequential()" + "".join(f"\n    :add({_lua_module(inner)})" for inner in branch)
            if branch
            else "nn.Identity()"
            for branch in op.branches
        )
        return f"nn.Sequential():add(nn.ConcatTable():add({body})\n  :add({shortcut})):add(nn.CAddTable())"
    if op.name not in LUA_NAMES:
        raise CifarlabError(f"Torch7 has no {op.name}. Choose another activation, or render PyTorch.")
    arguments = [*op.args, *([op.options["eps"]] if "eps" in op.options else [])]
    for part in ("kernel", "stride", "padding"):
        arguments += [getattr(window, part) for window in reversed(op.windows)]
    if op.name.startswith("Adaptive"):
        arguments = [op.before[2], op.before[1], 1, 1]
    if op.name == "Flatten":
        arguments = [op.after[0]]
    written = ", ".join(map(str, arguments))
    if op.options.get("inplace"):
        written = f"{written},true".lstrip(",")
    return f"nn.{LUA_NAMES[op.name]}({written})"
