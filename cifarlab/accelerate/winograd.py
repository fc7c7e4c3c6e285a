"""3x3 convolutions by Winograd's method (Lavin and Gray, 2016), on a CPU in float32.

Pixels and filters are read as polynomials, whose values are multiplied. A tile of 8x8 results then takes 100 products
for each pair of channels, where the direct way takes 576. Half precision has too few digits for this.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.accelerate.layout import is_channels_last
from cifarlab.accelerate.shortcut import Scope, Shortcut, is_plain
from cifarlab.accelerate.spectral import FILTER_COST_IN_IMAGES, has_few_products

NAME = "winograd-convolution"
LONGEST_TILE = 8  # Longer ones would lose more than two of float32's seven digits.
SHORTEST_SIDE = 6  # Below this, the spectral way takes as few products.
FEWEST_CHANNELS = 32
MOST_FILTER_VALUES = 2**25  # They are kept for the gradient.
CACHED_VALUES = 2**19
# What a multiplication costs in the two kinds of work, against one of the direct way.
PRODUCT_COST, TRANSFORM_COST, TRANSFORM_COST_WITH_GRADIENTS = 2.0, 3.0, 1.6


def _tiling(side: int) -> tuple[int, int]:
    """How many tiles lie along a side, and their length."""
    tiles = math.ceil(side / LONGEST_TILE)
    return tiles, math.ceil(side / tiles)


@cache
def _transforms(side: int, dtype: torch.dtype) -> list[Tensor]:
    """Matrices M, F and B for a line of pixels, with rows for each point and, within it, each tile.

    B.T @ ((M @ line) * (F @ taps)) is the line's convolution, with a zero added at each end.
    """
    tiles, length = _tiling(side)
    # The points are slopes at even angles, which lose far fewer digits than the usual whole numbers.
    angles = np.pi * np.arange(length + 2)[:, None] / (length + 2)

    def values(terms: int) -> np.ndarray:
        return np.sin(angles) ** np.arange(terms) * np.cos(angles) ** np.arange(terms)[::-1]

    def tiled(matrix: np.ndarray, start: int) -> np.ndarray:
        places = (np.eye(matrix.shape[1], side, start + tile * length) for tile in range(tiles))
        return np.stack([matrix @ place for place in places], 1).reshape(-1, side)

    of_line, back = tiled(np.linalg.inv(values(length + 2)).T, -1), tiled(values(length), 0)
    with torch.inference_mode(False):  # What is cached may later be saved for a gradient.
        return [torch.tensor(matrix, dtype=dtype) for matrix in (of_line, values(3).repeat(tiles, 0), back)]


def winograd_conv(maps: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(maps, weight, padding=1)`, with channels last."""
    (_, inputs, height, width), outputs = maps.shape, len(weight)
    down, taps_down, up = _transforms(height, maps.dtype)
    across, taps_across, back = _transforms(width, maps.dtype)
    # The tiles of a row share their filters, and go through one product.
    of_filter = torch.kron(taps_down, taps_across[:: _tiling(width)[0]].contiguous())
    filters = (of_filter @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(-1, inputs, outputs)
    across, back = across.expand(len(down), -1, -1), back.T.expand(len(down), -1, -1)
    # A few images at a time stay in the cache. Wider filters need more images, to be worth loading.
    count = max(inputs, outputs, CACHED_VALUES // maps[0].numel()) * torch.get_num_threads()
    results = []
    for images in maps.permute(0, 2, 3, 1).split(count):
        lines = down @ images.permute(1, 2, 0, 3).reshape(height, -1)
        points = across.bmm(lines.view(len(down), width, -1)).view(len(filters), -1, inputs)
        lines = back.bmm(points.bmm(filters).view(len(down), back.shape[2], -1))
        results.append((up.T @ lines.flatten(1)).view(height, width, -1, outputs).permute(2, 0, 1, 3))
    return torch.cat(results).permute(0, 3, 1, 2)


def _is_quicker(maps: Tensor, outputs: int, forced: bool) -> bool:
    count, inputs, height, width = maps.shape
    if min(height, width) < SHORTEST_SIDE or not count:
        return False
    down, across = (tiles * (length + 2) for tiles, length in map(_tiling, (height, width)))
    filters = down * across / _tiling(width)[0] * inputs * outputs
    products = down * across * inputs * outputs + (0 if forced else filters * FILTER_COST_IN_IMAGES / count)
    transforms = (inputs + outputs) * down * width * (height + across)
    cost = TRANSFORM_COST_WITH_GRADIENTS if torch.is_grad_enabled() else TRANSFORM_COST
    cost *= 2 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 1  # They wait on memory.
    direct = 9 * height * width * inputs * outputs
    return filters <= MOST_FILTER_VALUES and PRODUCT_COST * products + cost * transforms < direct


def convolve(layer: Any, maps: Tensor, scope: Scope, weights: tuple[Any, ...] = ()) -> Tensor | None:
    """What `layer` would give with its own weight and bias, or with `weights`. None unless that is quicker."""
    if NAME not in scope.on or not is_channels_last(maps) or not _matches(layer):
        return None
    weight, bias = weights or (layer.weight, layer.bias)
    is_exact = maps.element_size() >= 4 and not torch.is_autocast_enabled("cpu")
    if not is_exact or not _is_quicker(maps, len(weight), scope.forced):
        return None
    scope.taken.add(NAME)
    result = winograd_conv(maps, weight)
    return result if bias is None else result.add_(bias[:, None, None])


def _suits(scope: Scope) -> bool:
    return has_few_products(scope) and scope.precision in ("float32", "float64")


def _matches(layer: Any) -> bool:
    return (
        is_plain(layer, nn.Conv2d)
        and (layer.kernel_size, layer.padding, layer.padding_mode) == ((3, 3), (1, 1), "zeros")
        and (layer.stride, layer.dilation, layer.groups) == ((1, 1), (1, 1), 1)
        and min(layer.in_channels, layer.out_channels) >= FEWEST_CHANNELS
    )


SHORTCUT = Shortcut(NAME, _suits, _matches, convolve)
