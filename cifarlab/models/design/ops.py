"""Single operations and their shape arithmetic, as data: nothing here needs torch."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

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


@dataclass(frozen=True)
class Window:
    """A sliding window along one axis: "w" for the width, "h" for the height."""

    axis: str
    kernel: int
    stride: int = 1
    padding: int = 0

    def slide(self, size: int, *, floor: bool = False) -> int:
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
    parameters: int = 0
    multiply_adds: int = 0
    windows: tuple[Window, ...] = ()  # height, width
    branches: tuple[list[Op], ...] = ()  # of a Residual: body, shortcut


def describe(shape: Shape) -> str:
    """Channels x width x height, the order in which a designer is given them."""
    return "x".join(map(str, (shape[0], *reversed(shape[1:]))))


def _spatial(shape: Shape) -> Shape:
    if len(shape) == 1:
        raise CifarlabError(
            f"it needs an image, but its input is {shape[0]} flat values. "
            "Move it before the view, or remove it."
        )
    return shape[1:]


def _slide(shape: Shape, windows: tuple[Window, Window], floor: bool) -> Shape:
    height, width = _spatial(shape)
    across = windows[1].slide(width, floor=floor)
    return windows[0].slide(height, floor=floor), across


def _window_options(windows: tuple[Window, Window]) -> dict[str, Any]:
    def pair(part: str) -> int | tuple[int, int]:
        down, across = (getattr(window, part) for window in windows)
        return down if down == across else (down, across)

    return {"kernel_size": pair("kernel"), "stride": pair("stride"), "padding": pair("padding")}


def convolution(shape: Shape, channels: int, windows: tuple[Window, Window], *, floor: bool = False) -> Op:
    size = _slide(shape, windows, floor)
    weights = shape[0] * channels * windows[0].kernel * windows[1].kernel
    return Op(
        "Conv2d",
        shape,
        (channels, *size),
        (shape[0], channels),
        _window_options(windows),
        parameters=weights + channels,
        multiply_adds=weights * math.prod(size),
        windows=windows,
    )


def pooling(name: str, shape: Shape, windows: tuple[Window, Window], *, floor: bool) -> Op:
    for window in windows:
        if 2 * window.padding > window.kernel:
            raise CifarlabError(
                f"the padding ({window.padding}) is more than half the kernel ({window.kernel}). "
                f"Use p{window.axis}={window.kernel // 2}."
            )
    after = (shape[0], *_slide(shape, windows, floor))
    return Op(name, shape, after, options=_window_options(windows), windows=windows)


def global_pooling(name: str, shape: Shape) -> Op:
    _spatial(shape)
    return Op(name, shape, (shape[0], 1, 1), (1,))


def flatten(shape: Shape) -> Op:
    return Op("Flatten", shape, (math.prod(shape),))


def linear(shape: Shape, outputs: int) -> Op:
    require_flat(shape)
    inputs = shape[0]
    outputs = inputs if outputs == -1 else outputs
    return Op(
        "Linear",
        shape,
        (outputs,),
        (inputs, outputs),
        parameters=(inputs + 1) * outputs,
        multiply_adds=inputs * outputs,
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
    return [Op(name, shape, shape, shape[:1], {"eps": epsilon}, parameters=2 * shape[0])]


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
