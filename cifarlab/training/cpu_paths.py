"""Finds the layers of a channels-last model that a CPU can run in a quicker way, with the same result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cifarlab.models import pooled_conv, spectral_conv
from cifarlab.models.spectral_conv import FEWEST_CHANNELS
from cifarlab.models.zoo.fast_cnn import Stage
from cifarlab.training.hardware import onednn_linear, packed_for_onednn

Path = tuple[nn.Module, str, Callable[..., Any]]  # A layer, one of its methods, and what stands in for it.
BLOCKS = [
    (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d),
    (nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d, nn.ReLU),
]
SMALLEST_PATCH = 16
FEWEST_POOLED_PIXELS = 2**16  # In a batch. Below this, torch's fewer calls make up for its slower passes.


def find_paths(model: nn.Module, spectra: bool) -> list[Path]:
    pooled = {stage.widen[0] for stage in model.modules() if isinstance(stage, Stage) and stage.pools}
    paths: list[Path] = []
    layer: Any
    for layer in model.modules():
        if type(layer) is nn.Sequential and any(_block_at(list(layer), at) for at in range(len(layer))):
            paths.append((layer, "forward", partial(_run_sequence, layer)))
        elif spectra and _is_plain_conv(layer) and (layer in pooled or layer.in_channels >= FEWEST_CHANNELS):
            paths.append((layer, "_conv_forward", partial(_convolve, layer, layer in pooled)))
        elif _cuts_patches(layer):
            paths.append((layer, "_conv_forward", partial(_embed_patches, layer)))
    return paths


def packed_paths(model: nn.Module) -> list[Path]:
    """Linear layers for scoring in bfloat16, with their weights as they are now, converted and laid out once."""

    def apply(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
        return onednn_linear(inputs.bfloat16(), weight, bias)

    paths: list[Path] = []
    for layer in model.modules():
        # A hook may yet change the weight, as pruning does.
        if type(layer) is nn.Linear and not layer._forward_pre_hooks:
            bias = None if layer.bias is None else layer.bias.detach().bfloat16()
            paths.append(
                (layer, "forward", partial(apply, packed_for_onednn(layer.weight.detach().bfloat16()), bias))
            )
    return paths


@contextmanager
def taking(paths: list[Path]) -> Iterator[None]:
    """Only for a while, so that the model which a user copies, saves or traces is a plain one."""
    # Another library, or the user, may have replaced a method already.
    paths = [(layer, method, path) for layer, method, path in paths if method not in vars(layer)]
    try:
        for layer, method, path in paths:
            vars(layer)[method] = path
        yield
    finally:
        for layer, method, _ in paths:
            vars(layer).pop(method, None)


def _block_at(layers: list[Any], start: int) -> list[Any]:
    """The convolution, norm, ReLU and 2x2 max pooling that begin at `start`, if they do."""
    block = layers[start : start + 4]
    return block if tuple(map(type, block)) in BLOCKS and all(map(_has_usual_options, block)) else []


def _has_usual_options(layer: Any) -> bool:
    if "forward" in vars(layer):
        return False
    if isinstance(layer, nn.MaxPool2d):
        window = (layer.kernel_size, layer.stride, layer.padding, layer.dilation)
        is_2x2 = all(
            value in (usual, (usual, usual)) for value, usual in zip(window, (2, 2, 0, 1), strict=True)
        )
        return is_2x2 and not layer.return_indices
    if isinstance(layer, nn.BatchNorm2d):
        return layer.track_running_stats and layer.weight is not None and layer.bias is not None
    return True


def _run_sequence(sequence: nn.Sequential, values: Any) -> Any:
    layers, at = list(sequence), 0
    while at < len(layers):
        block = _block_at(layers, at)
        if block and pooled_conv.has_shortcut(block, values) and values[:, 0].numel() >= FEWEST_POOLED_PIXELS:
            pooled = pooled_conv.pooled_conv(block[0], block[1], values)
            # This ReLU keeps its input for the gradient, so a later layer may change its output in place.
            values, at = functional.threshold(pooled, 0, 0), at + len(block)
        else:
            values, at = layers[at](values), at + 1
    return values


def _cuts_patches(layer: Any) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.stride == layer.kernel_size
        and min(layer.stride) >= SMALLEST_PATCH
        and (layer.padding, layer.dilation, layer.groups) == ((0, 0), (1, 1), 1)
    )


def _embed_patches(layer: Any, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As one matrix product, which takes half the time of a convolution with so few channels."""
    if not _cuts_patches(layer) or weight.shape[2:] != layer.stride:
        return nn.Conv2d._conv_forward(layer, images, weight, bias)
    height, width = layer.stride
    patches = images.unfold(-2, height, height).unfold(-2, width, width).movedim(-5, -1).flatten(-3)
    return functional.linear(patches, weight.movedim(1, -1).flatten(1), bias).movedim(-1, -3)


def _is_plain_conv(layer: Any) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.stride == layer.dilation == (1, 1)
        and (layer.groups, layer.padding_mode) == (1, "zeros")
        and isinstance(layer.padding, tuple)
        and min(layer.kernel_size) > 1
    )


def _convolve(layer: Any, pooled: bool, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # The layer is looked at on each call, since a model may change it as it trains.
    is_usual = _is_plain_conv(layer) and not torch.compiler.is_compiling()
    if not is_usual or not maps.is_contiguous(memory_format=torch.channels_last):
        return nn.Conv2d._conv_forward(layer, maps, weight, bias)
    padding = layer.padding
    sides = zip(maps.shape[2:], padding, weight.shape[2:], strict=True)
    whole = tuple(side + 2 * pad - reach + 1 for side, pad, reach in sides)
    # Pooling ignores an odd last row and column, so they need not be made.
    wanted = tuple(side - side % 2 for side in whole) if pooled else whole
    if spectral_conv.is_quicker(maps, weight, padding, wanted):
        result = spectral_conv.spectral_conv(maps, weight, padding, wanted)
        return result if bias is None else result + bias.to(result.dtype)[:, None, None]
    if wanted == whole:
        return functional.conv2d(maps, weight, bias, padding=padding)
    below, right = (pad + side - full for pad, side, full in zip(padding, wanted, whole, strict=True))
    return functional.conv2d(functional.pad(maps, (padding[1], right, padding[0], below)), weight, bias)
