"""Single operations and their shape arithmetic, as data: nothing here needs torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from cifarlab.errors import CifarlabError

Shape = tuple[int, ...]  # (channels, height, width), or (features,)

ACTIVATIONS = {
    "leaky_relu": "LeakyReLU",
    "relu": "ReLU",
    "gelu": "GELU",
    "silu": "SiLU",
    "elu": "ELU",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "softmax": "Softmax",
    "sparse_field": "SparseField",
    "sparse_range": "SparseRange",
    "none": "Identity",
}


class Window(NamedTuple):
    """A sliding window along one axis: "w" for the width, "h" for the height."""

    axis: str
    kernel: int
    stride: int = 1
    padding: int = 0

    def slide(self, size: int, floor: bool) -> int:
        travel = size + 2 * self.padding - self.kernel
        side = "width" if self.axis == "w" else "height"
        if travel < 0:
            raise CifarlabError(
                f"the kernel ({self.kernel}) is larger than the {side} ({size}, with padding "
                f"{self.padding}). Use k{self.axis}={size + 2 * self.padding}, or pool less before."
            )
        if travel % self.stride and not floor:
            raise CifarlabError(
                f"the {side} does not divide evenly: ({size} + 2*{self.padding} - {self.kernel}) "
                f"/ {self.stride} + 1 = {travel / self.stride + 1:g}. "
                f"Use {' or '.join(self._fixes(travel))}."
            )
        return travel // self.stride + 1

    def _fixes(self, travel: int) -> list[str]:
        # Pooling allows no more padding than half its kernel, and more is useless in a convolution.
        paddings = [
            padding
            for padding in range(self.kernel // 2 + 1)
            if (moved := travel + 2 * (padding - self.padding)) >= 0 and moved % self.stride == 0
        ]
        stride = max(s for s in range(1, min(self.stride, travel + 1)) if travel % s == 0)
        return [
            *(f"p{self.axis}={padding}" for padding in paddings[:1]),
            f"s{self.axis}={stride}",
            f"k{self.axis}={self.kernel + travel % self.stride}",
        ]


@dataclass(frozen=True)
class Op:
    """One torch module: its class, the arguments that make it, and what it does to the shape."""

    name: str
    before: Shape
    after: Shape
    args: tuple[Any, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    cost: tuple[int, int] = (0, 0)  # parameters, multiply-adds
    windows: tuple[Window, ...] = ()  # height, width
    branches: tuple[list["Op"], ...] = ()  # of a Residual: body, shortcut


def describe(shape: Shape) -> str:
    """Channels x width x height, the order in which a designer is given them."""
    return "x".join(map(str, (shape[0], *reversed(shape[1:]))))


def total(ops: Sequence[Op]) -> tuple[int, int]:
    return sum(op.cost[0] for op in ops), sum(op.cost[1] for op in ops)


def sliding(name: str, shape: Shape, channels: int, windows: tuple[Window, Window], floor: bool) -> Op:
    require_image(shape)
    down, across = windows
    width = across.slide(shape[2], floor)
    pairs = zip(("kernel_size", "stride", "padding"), down[1:], across[1:], strict=True)
    options = {key: high if high == wide else (high, wide) for key, high, wide in pairs}
    return Op(name, shape, (channels, down.slide(shape[1], floor), width), options=options, windows=windows)


def convolution(shape: Shape, channels: int, windows: tuple[Window, Window], *, floor: bool = False) -> Op:
    op = sliding("Conv2d", shape, channels, windows, floor)
    inputs = shape[0] * windows[0].kernel * windows[1].kernel
    return replace(
        op, args=(shape[0], channels), cost=((inputs + 1) * channels, inputs * math.prod(op.after))
    )


def require_image(shape: Shape) -> None:
    if len(shape) == 1:
        raise CifarlabError(
            f"it needs an image, but its input is {shape[0]} flat values. Move it before the view, or remove it."
        )


def require_flat(shape: Shape) -> None:
    if len(shape) > 1:
        raise CifarlabError(
            f"it needs flat values, but its input is a {describe(shape)} image. "
            "Put add_view() or add_global_pool() before it."
        )


def norm(shape: Shape, epsilon: float | None) -> list[Op]:
    if epsilon is None:
        return []
    name = "BatchNorm1d" if len(shape) == 1 else "BatchNorm2d"
    return [Op(name, shape, shape, shape[:1], {"eps": epsilon}, cost=(2 * shape[0], 0))]


def activation(shape: Shape, name: str, slope: float, *, inplace: bool = False) -> list[Op]:
    if name == "none":
        return []
    module = "ReLU" if name == "leaky_relu" and slope == 0 else ACTIVATIONS[name]
    args: tuple[Any, ...] = (slope,) if module == "LeakyReLU" else ()
    options: dict[str, Any] = {"inplace": True} if inplace and module.endswith("ReLU") else {}
    if name in ("softmax", "sparse_field", "sparse_range"):
        require_flat(shape)
    if name == "softmax":
        options = {"dim": 1}
    if name == "sparse_field":
        args = _field(shape[0])
    return [Op(module, shape, shape, args, options)]


def _field(units: int) -> tuple[int, int]:
    """The side of a SparseField's grid and the radius that a winner silences."""
    side = math.isqrt(units)
    if side**2 != units:
        raise CifarlabError(
            f"a sparse field is a square grid, but {units} is not a square number. "
            f"Use a size of {side**2} or {(side + 1) ** 2}."
        )
    radius = math.isqrt(units // 20) // 2
    if radius == 0:
        raise CifarlabError(
            f"in a sparse field of {units} units no winner silences another. Use a size of 81 or more."
        )
    return side, radius
