"""Which layers of a network give a picture, and how its places are laid out. All is read off one forward pass."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

Grid = tuple[int, int]  # Height and width.
Call = tuple[str, int]  # A layer's name, and how often it has run before in this pass.
MOST_EXTRA_TOKENS = 8
CHANNELS_FIRST: tuple[int, ...] = (0, 2, 3, 1)
CHANNELS_LAST = (0, 1, 2, 3)


@dataclass(frozen=True)
class Picture:
    """`axes` orders a tensor as images, places and channels. Of tokens, `patches` are those with a place."""

    grid: Grid
    axes: tuple[int, ...]
    patches: tuple[int, ...] | None = None

    def of(self, tensor: Tensor) -> Tensor:
        """As (images, height, width, channels)."""
        ordered = tensor.permute(self.axes)
        return ordered if self.patches is None else ordered[:, list(self.patches)].unflatten(1, self.grid)


@contextmanager
def tapping(
    layers: Mapping[str, nn.Module], tap: Callable[[Call, Any, Tensor], Tensor | None]
) -> Iterator[None]:
    """For one pass, `tap` gets each call with its first input and its output, which it may replace."""
    counts = dict.fromkeys(layers, -1)

    def hook(name: str, _layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> Any:
        counts[name] += 1
        is_several = type(output) in (tuple, list) and len(output)
        if (
            not isinstance(first := output[0] if is_several else output, Tensor)
            or not first.is_floating_point()
        ):
            return None
        new = tap((name, counts[name]), inputs[0] if inputs else None, first)
        return type(output)([new, *output[1:]]) if is_several and new is not None else new

    with ExitStack() as hooks:
        for name, layer in layers.items():
            if not isinstance(layer, torch.jit.ScriptModule):  # It takes no hooks.
                hooks.callback(layer.register_forward_hook(partial(hook, name)).remove)
        yield


def probe_images(shape: tuple[int, ...]) -> Tensor:
    """Two unrelated images, and the first again with its top right corner changed."""
    images = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    images[2] = images[0]
    images[2, :, 0, -1] += 10
    return images


class PictureFinder:
    """Is shown the tensors that `probe_images` turn into, in the order that they are made."""

    def __init__(self, size: Grid) -> None:
        self.grid, self.axes = size, CHANNELS_FIRST  # Of the latest picture, and the latest with four axes.
        self._sequences: dict[int, tuple[Grid, tuple[int, ...]] | None] = {}

    def read(self, tensor: Any, layer: nn.Module | None = None) -> Picture | None:
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            return None
        found = None
        if tensor.ndim == 4 and len(tensor) == 3:
            found = self._planes(tensor.shape, layer)
        elif tensor.ndim == 3 and 3 in tensor.shape[:2]:
            found = self._tokens(tensor.detach(), (0, 1, 2) if len(tensor) == 3 else (1, 0, 2))
        if found is None or min(found.grid) < 2:
            return None
        self.grid, self.axes = found.grid, found.axes if found.patches is None else self.axes
        return found

    def _planes(self, shape: torch.Size, layer: nn.Module | None) -> Picture | None:
        first, last = (
            Picture((shape[2], shape[3]), CHANNELS_FIRST),
            Picture((shape[1], shape[2]), CHANNELS_LAST),
        )
        is_2d = any(kind.__name__.endswith("2d") for kind in type(layer).__mro__)
        if is_2d and last != Picture(self.grid, self.axes):  # A subclass may keep the channels last.
            return first
        readings = [last, first] if self.axes == CHANNELS_LAST else [first, last]
        height, width = self.grid
        same = [each for each in readings if each.grid == (height, width)]
        # Attention has four axes too, but none that keep the proportions of the picture before.
        shrunk = [
            each
            for each in readings
            if each.grid[0] <= height
            and abs(each.grid[0] * width - each.grid[1] * height) < max(height, width)
        ]
        return next(iter(same + shrunk), None)

    def _tokens(self, tensor: Tensor, axes: tuple[int, ...]) -> Picture | None:
        tokens = tensor.permute(axes)
        if (length := tokens.shape[1]) not in self._sequences:  # Attention has yet to mix them.
            self._sequences[length] = self._places(tokens)
        known = self._sequences[length]
        return known and Picture(known[0], axes, known[1])

    def _places(self, tokens: Tensor) -> tuple[Grid, tuple[int, ...]] | None:
        # Class and register tokens start the same for every image.
        varies = ~torch.isclose(tokens[0], tokens[1], rtol=1e-4, atol=1e-6).all(1)
        patches, (height, width) = tuple(varies.nonzero()[:, 0].tolist()), self.grid
        extra = len(patches) - height * width
        if extra == 0 or (0 < extra <= MOST_EXTRA_TOKENS and varies.all() and self._sequences):
            return (height, width), patches[extra:]
        rows = round(math.sqrt(len(patches) * height / width))
        if extra > 0 or not rows or len(patches) % rows:
            return None
        columns = len(patches) // rows
        if any(self._sequences.values()) and (rows, columns) == (-(-height // 2), -(-width // 2)):
            return (rows, columns), patches  # Neighbouring patches were merged.
        # Cut up by hand. The count alone would also fit a sequence of rows, so the corner must be in its place.
        moved = (tokens[2] - tokens[0])[list(patches)].norm(dim=1)
        return ((rows, columns), patches) if moved.argmax() == columns - 1 else None
