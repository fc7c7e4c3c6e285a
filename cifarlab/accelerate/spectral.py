"""Convolutions that a CPU works out in the frequency domain, where the maps are small and the channels many.

A map with one row and one column of zeros added convolves circularly as it would with padding. So a 3x3 filter
on a 7x7 map takes 94 products for each pair of channels, where the direct way takes 441 (Mathieu et al., 2014).
The transforms are nearly orthogonal, so unlike Winograd's they lose little in bfloat16.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.accelerate.layout import is_channels_last
from cifarlab.accelerate.shortcut import Scope, Shortcut, is_plain

Size = tuple[int, ...]

NAME = "spectral-convolution"
MOST_PIXELS = 256
FEWEST_CHANNELS = 48
MOST_FILTER_VALUES = 2**24  # Transformed filters are kept for the gradient, and are many times the weights.
FILTER_COST_IN_IMAGES = 40  # Transforming the filters takes as long as this many more images would.
# The share of the direct way's products below which this way is quicker. Gradients are dearer the direct way.
BREAK_EVEN, BREAK_EVEN_WITH_GRADIENTS = 0.5, 1.0


@cache
def _transforms(size: Size, kernel: Size, padding: Size, wanted: Size, dtype: torch.dtype) -> list[Tensor]:
    """Matrices M, F and B for which B @ ((M @ map) * (F @ filter)) is the wanted corner of the result."""
    period = np.add(size, padding)

    def wave(frequency: Size, shape: Size, start: Size = (0, 0)) -> np.ndarray:
        return np.exp(2j * np.pi * np.subtract([*np.ndindex(shape)], start) @ (frequency / period))

    products = []
    for frequency in np.ndindex(*period):
        opposite = tuple(np.negative(frequency) % period)
        if frequency > opposite:
            continue
        # Three real products, along directions 120 degrees apart, make a complex one and its conjugate.
        turns, gain = ([1], 1) if frequency == opposite else (np.exp(2j * np.pi * np.arange(3) / 3), 8 / 3)
        back = wave(frequency, wanted) * gain / period.prod()
        parts = (wave(frequency, size).conj(), wave(frequency, kernel, padding), back)
        products += [[(part * turn).real for part in parts] for turn in turns]
    with torch.inference_mode(False):  # What is cached may later be saved for a gradient.
        matrices = map(np.stack, zip(*products, strict=True))
        of_map, of_filter, back_rows = (torch.from_numpy(matrix).to(dtype) for matrix in matrices)
        return [of_map, of_filter, back_rows.T.contiguous()]


def spectral_conv(maps: Tensor, weight: Tensor, padding: Size, wanted: Size) -> Tensor:
    """The first `wanted` rows and columns of `conv2d(maps, weight, padding=padding)`, with channels last."""
    count, channels = maps.shape[:2]
    of_map, of_filter, back = _transforms(maps.shape[2:], weight.shape[2:], padding, wanted, maps.dtype)
    # Passing through one dimension makes the gradient come back with channels last, which batch norm needs.
    pixels = maps.permute(0, 2, 3, 1).flatten().view(count, -1, channels)
    spectra = of_map @ pixels.transpose(0, 1).flatten(1)
    # Not `mm`, which would work out the gradient of this transposed view in a way several times slower.
    filters = of_filter[None].bmm(weight.to(maps.dtype).reshape(1, len(weight) * channels, -1).mT)
    products = spectra.view(-1, count, channels) @ filters.view(-1, len(weight), channels).mT
    result = (back @ products.flatten(1)).view(*wanted, count, -1)
    return result.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


def _is_quicker(maps: Tensor, weight: Tensor, padding: Size, wanted: Size, forced: bool) -> bool:
    (count, inputs, height, width), outputs = maps.shape, len(weight)
    products = 1.5 * (height + padding[0]) * (width + padding[1])
    if height * width > MOST_PIXELS or products * inputs * outputs > MOST_FILTER_VALUES:
        return False
    if min(inputs, outputs) < FEWEST_CHANNELS or min(count, *wanted) < 1:
        return False
    each = inputs * outputs * (1 + (0 if forced else FILTER_COST_IN_IMAGES / count))
    each += height * width * inputs + math.prod(wanted) * outputs
    limit = BREAK_EVEN_WITH_GRADIENTS if torch.is_grad_enabled() else BREAK_EVEN
    return products * each < limit * height * width * weight.numel()


def convolve(layer: Any, maps: Tensor, scope: Scope, weights: tuple[Any, ...] = ()) -> Tensor | None:
    """What `layer` would give with its own weight and bias, or with `weights`. None unless that is quicker."""
    if NAME not in scope.on or not is_channels_last(maps) or not _matches(layer):
        return None
    weight, bias = weights or (layer.weight, layer.bias)
    sides = zip(maps.shape[2:], layer.padding, weight.shape[2:], strict=True)
    wanted = tuple(side + 2 * pad - reach + 1 for side, pad, reach in sides)
    if maps.shape[2:] == wanted == (1, 1):  # A lone pixel meets only the middle of each filter.
        middle = weight[:, :, layer.padding[0], layer.padding[1]]
        result = nn.functional.linear(maps.flatten(1), middle)[:, :, None, None]
    elif _is_quicker(maps, weight, layer.padding, wanted, scope.forced):
        result = spectral_conv(maps, weight, layer.padding, wanted)
    else:
        return None
    scope.taken.add(NAME)
    return result if bias is None else result + bias.to(result.dtype)[:, None, None]


def has_few_products(scope: Scope) -> bool:
    """It trades products for passes over memory. GPUs and AMX CPUs have products to spare."""
    has_vectors = scope.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return has_vectors and scope.native_precision and not torch.cpu._is_amx_tile_supported()


def _matches(layer: Any) -> bool:
    """A plain, wide convolution that visits every pixel and pads with a number of zeros."""
    return (
        is_plain(layer, nn.Conv2d)
        and (layer.stride, layer.dilation, layer.groups) == ((1, 1), (1, 1), 1)
        and (layer.padding_mode, type(layer.padding)) == ("zeros", tuple)
        and layer.in_channels >= FEWEST_CHANNELS
        and min(layer.kernel_size) > 1
    )


SHORTCUT = Shortcut(NAME, has_few_products, _matches, convolve)
