"""oneDNN's matrix product, which torch does not choose by itself.

As a shortcut it scores a ViT's linear layers in bfloat16, with weights converted and laid out once a sweep.
"""

import torch
from torch import Tensor, nn

from cifarlab.accelerate.shortcut import Scope, Shortcut, is_plain
from cifarlab.accelerate.vit import is_timm

NAME = "packed-weights"


def has_onednn_linear(inputs: Tensor) -> bool:
    return inputs.is_cpu and inputs.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` without a gradient. On AMD CPUs it takes half the time of torch's float32 default."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def packed_for_onednn(weight: Tensor) -> Tensor:
    """A weight in the layout into which `onednn_linear` would otherwise copy it on every call."""
    rows_expected = 1024
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows_expected)


def _suits(scope: Scope) -> bool:
    has_bfloat16 = scope.device.type == "cpu" and scope.precision == "bfloat16" and scope.native_precision
    return has_bfloat16 and not scope.int8 and is_timm(scope.model, "VisionTransformer")


def _run(layer: nn.Linear, inputs: Tensor, scope: Scope) -> Tensor | None:
    if scope.prepared is None or torch.is_grad_enabled() or not torch.is_autocast_enabled("cpu"):
        return None
    source, weight = scope.prepared.get(layer, (None, None))
    if source is not layer.weight:  # functional_call swaps in other weights.
        weight = packed_for_onednn(layer.weight.detach().bfloat16())
        scope.prepared[layer] = (layer.weight, weight)
    scope.taken.add(NAME)
    return onednn_linear(inputs.bfloat16(), weight, None if layer.bias is None else layer.bias.bfloat16())


SHORTCUT = Shortcut(NAME, _suits, lambda layer: is_plain(layer, nn.Linear), _run)
