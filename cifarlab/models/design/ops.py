"""Single operations and their shape arithmetic, as data: a search counts them far sooner than torch could."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cifarlab.errors import CifarlabError

Shape = tuple[int, ...]  # (channels, height, width), or (features,)

PLAIN = {"gelu": "GELU", "silu": "SiLU", "elu": "ELU", "tanh": "Tanh", "sigmoid": "Sigmoid"}  # no arguments
ACTIVATIONS = ("leaky_relu", "relu", *PLAIN, "softmax", "sparse_field", "sparse_range", "none")


class Window(NamedTuple):
    """A sliding window along one axis."""

    kernel: int
    stride: int
    padding: int

    def slide(self, size: int, side: str, floor: bool) -> int:
        """The number of its positions along the "width" or the "height"."""
        kernel, stride, padding = self
        travel, axis = size + 2 * padding - kernel, side[0]
        if travel < 0:
            raise CifarlabError(
                f"the kernel ({kernel}) is larger than the {side} ({size}, with padding {padding}). "
                f"Use k{axis}={size + 2 * padding}, or pool less before."
            )
        if travel % stride and not floor:
            # Only pooling is refused, and it allows no more padding than half its kernel.
            travels = {other: size + 2 * other - kernel for other in range(kernel // 2 + 1)}
            paddings = [f"p{axis}={p} or " for p, way in travels.items() if way >= 0 and way % stride == 0]
            divisor = max(s for s in range(1, min(stride, travel + 1)) if travel % s == 0)
            raise CifarlabError(
                f"the {side} does not divide evenly: ({size} + 2*{padding} - {kernel}) / {stride} + 1 = "
                f"{travel / stride + 1:g}. Use {''.join(paddings[:1])}s{axis}={divisor} or "
                f"k{axis}={kernel + travel % stride}, or drop what is left over with floor=True."
            )
        return travel // stride + 1


class Op(NamedTuple):
    """One torch module: its class, the arguments that make it, and what it does to the shape."""

    name: str
    args: tuple[Any, ...]  # of a Residual: the operations of its body, and those of its shortcut
    options: dict[str, Any]
    before: Shape
    after: Shape


@dataclass
class Planned:
    """A layer with its sizes worked out. Each operation that is added carries them on."""

    kind: str
    block: str
    before: Shape
    after: Shape
    receptive_field: Shape = (1, 1)  # height, width; flat values see the whole input, whatever it says
    spacing: Shape = (1, 1)  # the input's pixels from one output to the next
    ops: list[Op] = field(default_factory=list)
    parameters: int = 0
    multiply_adds: int = 0

    def add(self, name: str, *args: Any, after: Shape = (), **options: Any) -> None:
        self.ops.append(Op(name, args, options, self.after, after or self.after))
        self.after = after or self.after

    def count_weights(self, inputs: int) -> None:
        """Of the operation just added, whose every output has that many inputs and a bias."""
        self.parameters += (inputs + 1) * self.after[0]
        self.multiply_adds += inputs * math.prod(self.after)

    def slide(self, name: str, channels: int, down: Window, across: Window, floor: bool, *args: int) -> None:
        """Add a pooling or a convolution."""
        _, height, width = self.image()
        width, height = across.slide(width, "width", floor), down.slide(height, "height", floor)
        pairs = zip(("kernel_size", "stride", "padding"), down, across, strict=True)
        options: dict[str, Any] = {key: high if high == wide else (high, wide) for key, high, wide in pairs}
        self.add(name, *args, after=(channels, height, width), **options)
        axes = list(zip((down, across), self.receptive_field, self.spacing, strict=True))
        self.receptive_field = tuple(seen + (window.kernel - 1) * gap for window, seen, gap in axes)
        self.spacing = tuple(gap * window.stride for window, _, gap in axes)

    def convolve(self, channels: int, down: Window, across: Window) -> None:
        inputs = self.after[0]
        self.slide("Conv2d", channels, down, across, True, inputs, channels)
        self.count_weights(inputs * down.kernel * across.kernel)

    def normalize(self, epsilon: float | None) -> None:
        if epsilon is not None:
            self.add("BatchNorm1d" if len(self.after) == 1 else "BatchNorm2d", self.after[0], eps=epsilon)
            self.parameters += 2 * self.after[0]

    def activate(self, name: str, slope: float) -> None:
        # A ReLU may overwrite what its own layer has computed, but not the layer's input.
        inplace: dict[str, Any] = {"inplace": True} if self.ops else {}
        if name == "leaky_relu" and slope:
            self.add("LeakyReLU", slope, **inplace)
        elif name in ("leaky_relu", "relu"):
            self.add("ReLU", **inplace)
        elif name in PLAIN:
            self.add(PLAIN[name])
        elif name == "softmax":
            self.add("Softmax", dim=1, after=(self.flat(),))
        elif name == "sparse_field":
            self.add("SparseField", *_field(self.flat()))
        elif name == "sparse_range":
            self.add("SparseRange", after=(self.flat(),))

    def image(self) -> Shape:
        """The shape so far, which must be an image's."""
        if len(self.after) == 1:
            raise CifarlabError(
                f"it needs an image, but its input is {self.after[0]} flat values. Move it before the view; "
                "if there is none, call set_imsize((width, height))."
            )
        return self.after

    def flat(self) -> int:
        """The number of values so far, which must be flat."""
        if len(self.after) > 1:
            raise CifarlabError(
                f"it needs flat values, but its input is a {describe(self.after)} image. "
                "Put add_view() or add_global_pool() before it."
            )
        return self.after[0]


def describe(shape: Shape) -> str:
    """Channels x width x height, the order in which a designer is given them."""
    return "x".join(map(str, (shape[0], *reversed(shape[1:]))))


def _field(units: int) -> tuple[int, int]:
    """The side of a SparseField's grid and the radius that a winner silences."""
    side = max(9, math.isqrt(units))
    if side**2 != units:
        raise CifarlabError(
            f"a sparse field is a square grid, 9x9 or larger so that winners silence others, but {units} "
            f"units make none. Use a size of {side**2} or {(side + 1) ** 2}."
        )
    return side, math.isqrt(units // 20) // 2
