"""A patch embedding as one matrix product, which is quicker than a convolution with so few channels."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from cifarlab.accelerate.layout import is_channels_last
from cifarlab.accelerate.shortcut import Scope, Shortcut, is_plain

NAME = "patch-embedding"
SMALLEST_PATCH = 16


def _matches(layer: Any) -> bool:
    return (
        is_plain(layer, nn.Conv2d)
        and layer.stride == layer.weight.shape[2:]
        and min(layer.stride) >= SMALLEST_PATCH
        and (layer.padding, layer.dilation, layer.groups) == ((0, 0), (1, 1), 1)
    )


def _embed(layer: nn.Conv2d, images: Tensor, scope: Scope) -> Tensor | None:
    if not is_channels_last(images):
        return None
    scope.taken.add(NAME)
    height, width = layer.stride
    patches = images.unfold(2, height, height).unfold(3, width, width).movedim(1, 3).flatten(3)
    return functional.linear(patches, layer.weight.flatten(1), layer.bias).movedim(3, 1)


SHORTCUT = Shortcut(NAME, lambda scope: scope.device.type == "cpu", _matches, _embed)
