"""Apple's MPS can silently get attention wrong if its inputs are permuted views (pytorch/pytorch#181133)."""

from typing import Any

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode


class ContiguousAttention(TorchFunctionMode):
    """Inside, attention gets contiguous tensors, whether the model is ours, timm's or the user's."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not scaled_dot_product_attention:
            return function(*args, **kwargs or {})
        named = {key: _contiguous(value) for key, value in (kwargs or {}).items()}
        return function(*map(_contiguous, args), **named)


def _contiguous(value: Any) -> Any:
    return value.contiguous() if isinstance(value, Tensor) else value
