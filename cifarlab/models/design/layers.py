"""The one layer vocabulary: designs, SimpleCnn and problem files are all lists of these.

As data a layer is a mapping such as {"kind": "conv_block", "nout": 32}. Each kind is a function from its
input's shape to its operations. Its signature is both the schema of that mapping and ModelDesigner's call.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from cifarlab.checking import checked, one_of
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.models.design import ops
from cifarlab.models.design.ops import Op, Shape, Window


def _size_or_keep(value: int) -> int:
    if value < 1 and value != -1:
        raise ValueError("Use a positive size, or -1 to keep the size.")
    return value


Size = Annotated[int, Field(ge=1)]
Padding = Annotated[int, Field(ge=0)]
Outputs = Annotated[int, AfterValidator(_size_or_keep)]
Epsilon = Annotated[float, Field(gt=0)]
Slope = Annotated[float, Field(ge=0)]
Activation = Annotated[str, one_of(ops.ACTIVATIONS)]
Mode = Annotated[str, one_of(["max", "avg"])]


def conv_block(
    shape: Shape,
    nout: Size = 32,
    kw: Size = 3,
    kh: Size | None = None,
    sw: Size = 1,
    sh: Size | None = None,
    pw: Padding | None = None,
    ph: Padding | None = None,
    bnpar: Epsilon | None = 1e-3,
    leakyrelu: Slope = 0.1,
    activation: Activation = "leaky_relu",
    *,
    norm: Literal["after", "before", "none"] = "after",
) -> list[Op]:
    """Convolution, batch norm with epsilon `bnpar` (None for no norm), and activation.

    Kernel, stride and padding are given for the width, then the height. The height's follow the
    width's, and the padding keeps the size.
    """
    kh = kh or kw
    pw = (kw - 1) // 2 if pw is None else pw
    ph = ph if ph is not None else pw if kh == kw else (kh - 1) // 2
    conv = ops.convolution(shape, nout, (Window("h", kh, sh or sw, ph), Window("w", kw, sw, pw)))
    return [
        *ops.norm(shape, bnpar if norm == "before" else None),
        conv,
        *ops.norm(conv.after, bnpar if norm == "after" else None),
        *ops.activation(conv.after, activation, leakyrelu, inplace=True),
    ]


def residual_block(
    shape: Shape,
    nout: Outputs = -1,
    stride: Size = 1,
    bnpar: Epsilon | None = 1e-3,
    leakyrelu: Slope = 0.1,
    activation: Activation = "leaky_relu",
) -> list[Op]:
    """Two 3x3 convolutions and a shortcut, which is a 1x1 convolution if the shape changes (He et al. 2015)."""

    def normed(before: Shape, kernel: int, stride: int) -> list[Op]:
        down, across = (Window(axis, kernel, stride, kernel // 2) for axis in "hw")
        conv = ops.convolution(before, shape[0] if nout == -1 else nout, (down, across), floor=True)
        return [conv, *ops.norm(conv.after, bnpar)]

    first = normed(shape, 3, stride)
    if any(size % stride for size in shape[1:]):
        raise CifarlabError(f"{shape[2]}x{shape[1]} does not divide evenly by {stride}. Use stride=1.")
    after = first[0].after
    activated = ops.activation(after, activation, leakyrelu, inplace=True)
    body = [*first, *activated, *normed(after, 3, 1)]
    shortcut = [] if after == shape else normed(shape, 1, stride)
    return [
        Op("Residual", shape, after, cost=ops.total(body + shortcut), branches=(body, shortcut)),
        *activated,
    ]


def pool(
    shape: Shape,
    kw: Size = 2,
    kh: Size = 2,
    sw: Size = 2,
    sh: Size = 2,
    pw: Padding = 0,
    ph: Padding = 0,
    mode: Mode = "max",
    floor: bool = False,
) -> list[Op]:
    """'max' or 'avg' pooling. With `floor`, rows and columns that are left over are dropped."""
    windows = Window("h", kh, sh, ph), Window("w", kw, sw, pw)
    for window in windows:
        if 2 * window.padding > window.kernel:
            raise CifarlabError(
                f"the padding ({window.padding}) is more than half the kernel ({window.kernel}). "
                f"Use p{window.axis}={window.kernel // 2}."
            )
    return [ops.sliding(f"{mode.title()}Pool2d", shape, shape[0], windows, floor)]


def global_pool(shape: Shape, mode: Mode = "avg") -> list[Op]:
    """One flat value for each channel: its 'avg' or its 'max'."""
    ops.require_image(shape)
    return [Op(f"Adaptive{mode.title()}Pool2d", shape, (shape[0], 1, 1), (1,)), *view((shape[0], 1, 1))]


def drop(shape: Shape, p: Annotated[float, Field(ge=0, lt=1)] = 0.5) -> list[Op]:
    """Dropout."""
    return [Op("Dropout", shape, shape, (p,))]


def view(shape: Shape) -> list[Op]:
    """Flatten."""
    return [Op("Flatten", shape, (math.prod(shape),))]


def fc_block(
    shape: Shape,
    nout: Outputs = -1,
    bnpar: Epsilon | None = 1e-3,
    leakyrelu: Slope = 0.1,
    activation: Activation = "leaky_relu",
) -> list[Op]:
    """Linear layer, batch norm and activation. An `nout` of -1 keeps the size."""
    (linear,) = fc(shape, nout)
    activated = ops.activation(linear.after, activation, leakyrelu, inplace=True)
    return [linear, *ops.norm(linear.after, bnpar), *activated]


def fc(shape: Shape, nout: Outputs = 10) -> list[Op]:
    """A linear layer alone."""
    ops.require_flat(shape)
    inputs, outputs = shape[0], shape[0] if nout == -1 else nout
    return [
        Op("Linear", shape, (outputs,), (inputs, outputs), cost=((inputs + 1) * outputs, inputs * outputs))
    ]


def activation(shape: Shape, activation: Activation = "relu", leakyrelu: Slope = 0.1) -> list[Op]:
    """An activation alone."""
    return ops.activation(shape, activation, leakyrelu)


def softmax(shape: Shape) -> list[Op]:
    """Log-softmax."""
    ops.require_flat(shape)
    return [Op("LogSoftmax", shape, shape, options={"dim": 1})]


def block(shape: Shape, name: str = "block") -> list[Op]:
    """Start a named sequential block."""
    return []


def arguments_of(expand: Callable[..., list[Op]]) -> list[inspect.Parameter]:
    """What a design states for a layer."""
    _, *parameters = inspect.signature(expand).parameters.values()
    return [parameter for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY]


def _schema(expand: Callable[..., list[Op]]) -> type[BaseModel]:
    fields: dict[str, Any] = {p.name: (p.annotation, p.default) for p in arguments_of(expand)}
    return create_model(expand.__name__, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)


_SPATIAL: list[Any] = [conv_block, residual_block, pool, global_pool]
SPATIAL_KINDS = [expand.__name__ for expand in _SPATIAL]
KINDS = {
    expand.__name__: expand for expand in (*_SPATIAL, drop, view, fc_block, fc, activation, softmax, block)
}
SCHEMAS = {kind: _schema(expand) for kind, expand in KINDS.items()}


def parse_layer(layer: Mapping[str, Any], place: str) -> dict[str, Any]:
    """The layer's arguments, checked, with the defaults filled in."""
    if not isinstance(layer, Mapping):
        raise CifarlabError(f"{place} is {layer!r}. Use a mapping such as {{'kind': 'view'}}.")
    arguments = dict(layer)
    kind = str(arguments.pop("kind", None))
    if kind not in KINDS:
        remedy = did_you_mean(kind, KINDS) or f" Use one of {', '.join(KINDS)}."
        raise CifarlabError(f"{place}.kind is {kind!r}.{remedy}")
    return dict(checked(SCHEMAS[kind], arguments, f"{place}."))
