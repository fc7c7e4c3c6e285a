"""The one layer vocabulary: designs, SimpleCnn and problem files are all lists of these.

As data a layer is a mapping such as {"kind": "conv_block", "nout": 32}.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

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
ActivationName = Annotated[str, one_of(ops.ACTIVATIONS)]


class Layer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def expand(self, shape: Shape) -> list[Op]:
        """The operations that this layer stands for, on an input of that shape."""
        return []


class Block(Layer):
    """Starts a named sequential block."""

    name: str = "block"


class ConvBlock(Layer):
    """Convolution, batch norm and activation."""

    nout: Size = 32
    kw: Size = 3
    kh: Size | None = None
    sw: Size = 1
    sh: Size | None = None
    pw: Padding | None = None
    ph: Padding | None = None
    bnpar: Epsilon | None = 1e-3
    leakyrelu: Slope = 0.1
    activation: ActivationName = "leaky_relu"

    def expand(self, shape: Shape, norm: Literal["after", "before", "none"] = "after") -> list[Op]:
        kh = self.kh or self.kw
        pw = (self.kw - 1) // 2 if self.pw is None else self.pw
        ph = self.ph if self.ph is not None else pw if kh == self.kw else (kh - 1) // 2
        windows = Window("h", kh, self.sh or self.sw, ph), Window("w", self.kw, self.sw, pw)
        conv = ops.convolution(shape, self.nout, windows)
        return [
            *ops.norm(shape, self.bnpar if norm == "before" else None),
            conv,
            *ops.norm(conv.after, self.bnpar if norm == "after" else None),
            *ops.activation(conv.after, self.activation, self.leakyrelu, inplace=True),
        ]


class ResidualBlock(Layer):
    """Two 3x3 convolutions with a shortcut around them (He et al. 2015)."""

    nout: Outputs = -1
    stride: Size = 1
    bnpar: Epsilon | None = 1e-3
    leakyrelu: Slope = 0.1
    activation: ActivationName = "leaky_relu"

    def expand(self, shape: Shape) -> list[Op]:
        channels = shape[0] if self.nout == -1 else self.nout

        def normed(before: Shape, kernel: int, stride: int) -> list[Op]:
            down, across = (Window(axis, kernel, stride, kernel // 2) for axis in "hw")
            conv = ops.convolution(before, channels, (down, across), floor=True)
            return [conv, *ops.norm(conv.after, self.bnpar)]

        first = normed(shape, 3, self.stride)
        if any(size % self.stride for size in shape[1:]):
            raise CifarlabError(
                f"{shape[2]}x{shape[1]} does not divide evenly by {self.stride}. Use stride=1."
            )
        after = first[0].after
        activation = ops.activation(after, self.activation, self.leakyrelu, inplace=True)
        body = [*first, *activation, *normed(after, 3, 1)]
        shortcut = [] if after == shape else normed(shape, 1, self.stride)
        residual = Op(
            "Residual",
            shape,
            after,
            parameters=sum(op.parameters for op in body + shortcut),
            multiply_adds=sum(op.multiply_adds for op in body + shortcut),
            branches=(body, shortcut),
        )
        return [residual, *activation]


class Pool(Layer):
    """Max or average pooling."""

    kw: Size = 2
    kh: Size = 2
    sw: Size = 2
    sh: Size = 2
    pw: Padding = 0
    ph: Padding = 0
    mode: Annotated[str, one_of(["max", "avg"])] = "max"
    floor: bool = False

    def expand(self, shape: Shape) -> list[Op]:
        windows = Window("h", self.kh, self.sh, self.ph), Window("w", self.kw, self.sw, self.pw)
        return [ops.pooling(f"{self.mode.title()}Pool2d", shape, windows, floor=self.floor)]


class GlobalPool(Layer):
    """One flat value for each channel."""

    mode: Annotated[str, one_of(["max", "avg"])] = "avg"

    def expand(self, shape: Shape) -> list[Op]:
        pool = ops.global_pooling(f"Adaptive{self.mode.title()}Pool2d", shape)
        return [pool, ops.flatten(pool.after)]


class Drop(Layer):
    """Dropout."""

    p: Annotated[float, Field(ge=0, lt=1)] = 0.5

    def expand(self, shape: Shape) -> list[Op]:
        return [Op("Dropout", shape, shape, (self.p,))]


class View(Layer):
    """Flattens an image."""

    def expand(self, shape: Shape) -> list[Op]:
        return [ops.flatten(shape)]


class FcBlock(Layer):
    """Linear layer, batch norm and activation."""

    nout: Outputs = -1
    bnpar: Epsilon | None = 1e-3
    leakyrelu: Slope = 0.1
    activation: ActivationName = "leaky_relu"

    def expand(self, shape: Shape) -> list[Op]:
        linear = ops.linear(shape, self.nout)
        return [
            linear,
            *ops.norm(linear.after, self.bnpar),
            *ops.activation(linear.after, self.activation, self.leakyrelu, inplace=True),
        ]


class Fc(Layer):
    """A linear layer alone."""

    nout: Outputs = 10

    def expand(self, shape: Shape) -> list[Op]:
        return [ops.linear(shape, self.nout)]


class Activation(Layer):
    """An activation alone."""

    activation: ActivationName = "relu"
    leakyrelu: Slope = 0.1

    def expand(self, shape: Shape) -> list[Op]:
        return ops.activation(shape, self.activation, self.leakyrelu)


class Softmax(Layer):
    """Log-softmax."""

    def expand(self, shape: Shape) -> list[Op]:
        ops.require_flat(shape)
        return [Op("LogSoftmax", shape, shape, options={"dim": 1})]


KINDS: dict[str, type[Layer]] = {
    "conv_block": ConvBlock,
    "residual_block": ResidualBlock,
    "pool": Pool,
    "global_pool": GlobalPool,
    "drop": Drop,
    "view": View,
    "fc_block": FcBlock,
    "fc": Fc,
    "activation": Activation,
    "softmax": Softmax,
    "block": Block,
}
SPATIAL_KINDS = ("conv_block", "residual_block", "pool", "global_pool")


def parse_layer(layer: Mapping[str, Any], place: str) -> Layer:
    if not isinstance(layer, Mapping):
        raise CifarlabError(f"{place} is {layer!r}. Use a mapping such as {{'kind': 'view'}}.")
    arguments = dict(layer)
    kind = str(arguments.pop("kind", None))
    if kind not in KINDS:
        remedy = did_you_mean(kind, KINDS) or f" Use one of {', '.join(KINDS)}."
        raise CifarlabError(f"{place}.kind is {kind!r}.{remedy}")
    return checked(KINDS[kind], arguments, f"{place}.")
