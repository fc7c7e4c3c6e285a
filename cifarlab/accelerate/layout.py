"""Channels-last activations, which convolutions prefer. Weights keep their layout, as users' code expects."""

import torch
from torch import Tensor, nn

from cifarlab.accelerate.shortcut import Scope, Shortcut, is_plain

NAME = "channels-last"


def laid_out(images: Tensor, channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    # One channel passes for contiguous in both layouts, so `to` has to settle the strides first.
    return images.to(memory_format=layout).contiguous(memory_format=layout)


def is_channels_last(maps: Tensor) -> bool:
    return maps.dim() == 4 and maps.stride(1) == 1 and maps.is_contiguous(memory_format=torch.channels_last)


def _suits(scope: Scope) -> bool:
    return scope.device.type != "mps" and any(isinstance(layer, nn.Conv2d) for layer in scope.model.modules())


def _drop_out(layer: nn.Dropout, maps: Tensor, scope: Scope) -> Tensor | None:
    """Dropout draws in the order of memory, so its mask is made in the plain layout."""
    if not (layer.training and layer.p and is_channels_last(maps)):
        return None
    mask = laid_out(layer.forward(maps.new_ones(maps.shape)), True)
    return maps.mul_(mask) if layer.inplace else maps * mask


SHORTCUT = Shortcut(NAME, _suits, lambda layer: is_plain(layer, nn.Dropout), _drop_out)
