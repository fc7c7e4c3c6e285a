"""A design as source code: PyTorch, Torch7, or the designer's own calls."""

import inspect
from collections.abc import Mapping, Sequence
from textwrap import indent
from typing import Any

from cifarlab.errors import CifarlabError
from cifarlab.models.design.layers import OWN_MODULES, SCHEMAS, by_block
from cifarlab.models.design.ops import Op, Planned, describe

LUA_NAMES = {
    "Conv2d": "SpatialConvolution",
    "MaxPool2d": "SpatialMaxPooling",
    "AvgPool2d": "SpatialAveragePooling",
    "BatchNorm2d": "SpatialBatchNormalization",
    "BatchNorm1d": "BatchNormalization",
    "LogSoftmax": "LogSoftMax",
    "Softmax": "SoftMax",
} | {name: name for name in ("Linear", "Dropout", "ReLU", "LeakyReLU", "ELU", "Tanh", "Sigmoid")}


class Source(str):
    """Text that shows as itself, without quotes, at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def rendered(planned: Sequence[Planned], language: str, notes: str) -> Source:
    """`notes` follow the code as comments."""
    if language.lower() in ("pytorch", "python"):
        code, comment = _python(by_block(planned)), "# "
    elif language.lower() in ("lua", "torch7"):
        code, comment = _lua(by_block(planned)), "-- "
    else:
        raise CifarlabError(f"language is {language!r}. Use 'pytorch' or 'lua'.")
    return Source(f"{code}\n\n{indent(notes, comment)}".rstrip() + "\n")


def calls(design: Mapping[str, Any]) -> Source:
    """The ModelDesigner calls that make this design in a fresh kernel."""
    channels, *size = design["shape"]
    start = [channels, *([tuple(size[::-1])] if size else []), *["bn_first=True"] * design["bn_first"]]
    lines = ["import cifarlab as cl\n", f"designer = cl.ModelDesigner({', '.join(map(str, start))})"]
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
