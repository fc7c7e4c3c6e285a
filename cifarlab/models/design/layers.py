"""The one layer vocabulary: designs, SimpleCnn and problem files are all lists of these.

As data a layer is a mapping such as {"kind": "conv_block", "nout": 32}. Each kind is a function that adds
its operations to a `Planned`. Its signature is both the schema of that mapping and ModelDesigner's call.
"""

import inspect
import keyword
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from cifarlab.checking import checked, one_of
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.models.design.ops import ACTIVATIONS, Op, Planned, Shape, Window, describe

MAX_PARAMETERS = 1_000_000_000
OWN_MODULES = ("Residual", "SparseField", "SparseRange")
# Names that the rendered Python or Lua needs for itself.
RESERVED = {"model", "nn", "torch", "OrderedDict", *OWN_MODULES, "end", "local", "function", "then", "do"}
RESERVED |= {"nil", "repeat", "until", "true", "false", "elseif", "goto"}


def _size_or_keep(value: int) -> int:
    if value < 1 and value != -1:
        raise ValueError("Use a positive size, or -1 to keep the size.")
    return value


Size = Annotated[int, Field(ge=1)]
Padding = Annotated[int, Field(ge=0)]
Outputs = Annotated[int, AfterValidator(_size_or_keep)]
Epsilon = Annotated[float, Field(gt=0)]
Slope = Annotated[float, Field(ge=0)]
Activation = Annotated[str, one_of(ACTIVATIONS)]
Mode = Annotated[str, one_of(["max", "avg"])]


def conv_block(
    layer: Planned,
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
) -> None:
    """Convolution, batch norm with epsilon `bnpar` (None for no norm), and activation.

    Kernel, stride and padding are given for the width, then the height. The height's follow the
    width's, and the padding keeps the size. A stride rounds the size down, as in torch.
    """
    kh = kh or kw
    pw = (kw - 1) // 2 if pw is None else pw
    ph = ph if ph is not None else pw if kh == kw else (kh - 1) // 2
    layer.convolve(nout, Window(kh, sh or sw, ph), Window(kw, sw, pw))
    layer.normalize(bnpar)
    layer.activate(activation, leakyrelu)


def residual_block(
    layer: Planned,
    nout: Outputs = -1,
    stride: Size = 1,
    bnpar: Epsilon | None = 1e-3,
    leakyrelu: Slope = 0.1,
    activation: Activation = "leaky_relu",
) -> None:
    """Two 3x3 convolutions and a shortcut, which is a 1x1 convolution if the shape changes (He et al. 2015)."""
    channels = layer.image()[0]

    def convolve(branch: Planned, window: Window) -> None:
        branch.convolve(channels if nout == -1 else nout, window, window)
        branch.normalize(bnpar)

    convolve(layer, Window(3, stride, 1))
    layer.activate(activation, leakyrelu)
    convolve(layer, Window(3, 1, 1))
    shortcut = Planned("shortcut", layer.block, layer.before, layer.before)
    if layer.after != layer.before:
        convolve(shortcut, Window(1, stride, 0))
    layer.ops = [Op("Residual", (layer.ops, shortcut.ops), {}, layer.before, layer.after)]
    layer.parameters += shortcut.parameters
    layer.multiply_adds += shortcut.multiply_adds
    layer.activate(activation, leakyrelu)


def pool(
    layer: Planned,
    kw: Size = 2,
    kh: Size = 2,
    sw: Size = 2,
    sh: Size = 2,
    pw: Padding = 0,
    ph: Padding = 0,
    mode: Mode = "max",
    floor: bool = False,
) -> None:
    """'max' or 'avg' pooling. With `floor`, rows and columns that are left over are dropped."""
    for name, padding, kernel in (("ph", ph, kh), ("pw", pw, kw)):
        if 2 * padding > kernel:
            raise CifarlabError(f"{name}={padding} is more than half the kernel. Use {name}={kernel // 2}.")
    layer.slide(f"{mode.title()}Pool2d", layer.after[0], Window(kh, sh, ph), Window(kw, sw, pw), floor)


def global_pool(layer: Planned, mode: Mode = "avg") -> None:
    """One flat value for each channel: its 'avg' or its 'max'."""
    layer.add(f"Adaptive{mode.title()}Pool2d", 1, after=(layer.image()[0], 1, 1))
    view(layer)


def drop(layer: Planned, p: Annotated[float, Field(ge=0, lt=1)] = 0.5) -> None:
    """Dropout."""
    layer.add("Dropout", p)


def view(layer: Planned) -> None:
    """Flatten."""
    layer.add("Flatten", after=(math.prod(layer.after),))


def fc_block(
    layer: Planned,
    nout: Outputs = -1,
    bnpar: Epsilon | None = 1e-3,
    leakyrelu: Slope = 0.1,
    activation: Activation = "leaky_relu",
) -> None:
    """Linear layer, batch norm and activation. An `nout` of -1 keeps the size."""
    fc(layer, nout)
    layer.normalize(bnpar)
    layer.activate(activation, leakyrelu)


def fc(layer: Planned, nout: Outputs = 10) -> None:
    """A linear layer alone."""
    inputs = layer.flat()
    outputs = inputs if nout == -1 else nout
    layer.add("Linear", inputs, outputs, after=(outputs,))
    layer.count_weights(inputs)


def activation(layer: Planned, activation: Activation = "relu", leakyrelu: Slope = 0.1) -> None:
    """An activation alone."""
    layer.activate(activation, leakyrelu)


def softmax(layer: Planned) -> None:
    """Log-softmax."""
    layer.add("LogSoftmax", dim=1, after=(layer.flat(),))


def block(layer: Planned, name: str = "block") -> None:
    """Start a named sequential block."""
    layer.block = name


def _schema(expand: Callable[..., None]) -> type[BaseModel]:
    _, *stated = inspect.signature(expand).parameters.values()
    fields: dict[str, Any] = {p.name: (p.annotation, p.default) for p in stated}
    return create_model(expand.__name__, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)


_SPATIAL: list[Any] = [conv_block, residual_block, pool, global_pool]
SPATIAL_KINDS = [kind.__name__ for kind in _SPATIAL]
KINDS = {kind.__name__: kind for kind in (*_SPATIAL, drop, view, fc_block, fc, activation, softmax, block)}
SCHEMAS = {name: _schema(kind) for name, kind in KINDS.items()}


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


class LayerError(CifarlabError):
    """A layer that cannot be built. `index` is its place and `reason` includes the fix."""

    def __init__(self, message: str, index: int = 0, reason: str = "") -> None:
        super().__init__(message)
        self.index = index
        self.reason = reason or message


def plan(layers: Sequence[Mapping[str, Any]], shape: Shape, bn_first: bool = False) -> list[Planned]:
    """The one place where sizes are worked out. Raises LayerError at the first impossible layer."""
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
