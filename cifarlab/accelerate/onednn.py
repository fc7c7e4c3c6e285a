"""oneDNN's matrix product, which torch does not choose by itself."""

import torch
from torch import Tensor


def has_onednn_linear(inputs: Tensor) -> bool:
    return inputs.is_cpu and inputs.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` without a gradient. On AMD CPUs it takes half the time of torch's float32 default."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def packed_for_onednn(weight: Tensor) -> Tensor:
    """A weight in the layout into which `onednn_linear` would otherwise copy it on every call."""
    rows_expected = 1024
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows_expected)
