"""Convolution, batch norm and 2x2 max pooling in few passes over memory, for CPUs.

With few channels, torch's norm and pooling take longer than the convolution. Here the norm is applied after
pooling, to a quarter of the values, and every pass runs along whole rows of a channels-last image.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def has_shortcut(layers: Sequence[Any], images: Any) -> bool:
    """Whether `pooled_conv` may stand in for these layers, of which the first is the convolution."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(images) is not Tensor:
        return False
    if images.dim() != 4 or not images.is_cpu:
        return False
    if any(getattr(layer, hooks) for layer in layers for hooks in HOOKS):
        return False  # someone is watching the layers one by one
    if torch.is_grad_enabled() and not all(layer.training for layer in layers):
        return False
    conv = layers[0]
    if conv.weight.element_size() < 4 or getattr(layers[1], "momentum", 0) is None:
        return False
    if conv.stride != (1, 1) or conv.dilation != (1, 1):
        return False
    # Padding comes in pairs, so it cannot change whether a side is even.
    reaches = (1, 1) if conv.padding == "same" else conv.kernel_size
    return all((side - reach) % 2 for side, reach in zip(images.shape[2:], reaches, strict=True))


def pooled_conv(conv: Any, norm: Any, images: Tensor) -> Tensor:
    if norm is None:
        return _MaxPool.apply(_rows(conv(images))).permute(0, 3, 1, 2)
    # Pooling may come first only where the norm is increasing, so its sign moves into the filters.
    sign = torch.ones_like(norm.weight).copysign(norm.weight.detach())
    bias = None if conv.bias is None else conv.bias * sign
    full = _rows(conv._conv_forward(images, conv.weight * sign[:, None, None, None], bias))
    gain = norm.weight * sign
    if not norm.training:
        scale = gain * (norm.running_var + norm.eps).rsqrt()
        pooled = _affine(_MaxPool.apply(full), scale, norm.bias - scale * sign * norm.running_mean)
        return pooled.permute(0, 3, 1, 2)
    with torch.no_grad():
        mean, variance = _moments(full)
        count = full[..., 0].numel()
        # Through .data, since an earlier call of a shared norm may have saved these for its gradient.
        norm.running_mean.data.lerp_(mean * sign, norm.momentum)
        norm.running_var.data.lerp_(variance * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked += 1
    spread = (variance + norm.eps).sqrt()
    return _NormedMaxPool.apply(full, gain, norm.bias, mean, spread).permute(0, 3, 1, 2)


def _rows(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).contiguous()


def _wide(values: Tensor) -> Tensor:
    """(N, H, W, C) as (N * H, W * C): kernels are slow when their inner loop is only C long."""
    return values.view(-1, values.shape[2] * values.shape[3])


def _moments(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance."""
    wide = _wide(values)
    exact = torch.promote_types(values.dtype, torch.float32)
    unused = wide.new_zeros(wide.shape[1], dtype=exact)  # its type decides that of the results
    columns = torch.batch_norm_update_stats(wide, unused, unused.clone(), 0.0)
    means, variances = (column.view(values.shape[2:]) for column in columns)
    return means.mean(0), variances.mean(0) + means.var(0, correction=0)


def _affine(values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """values * scale + shift by channel, rounded once even in bfloat16."""
    scale, shift = scale.repeat(values.shape[2]), shift.repeat(values.shape[2])
    mean, variance = torch.zeros_like(scale), torch.ones_like(scale)
    result, *_ = torch.native_batch_norm(_wide(values), scale, shift, mean, variance, False, 0.0, 0.0)
    return result.view(values.shape)


def _pairs(values: Tensor, axis: int) -> tuple[Tensor, ...]:
    return values.unflatten(axis, (-1, 2)).unbind(axis + 1)


def _pool(values: Tensor, remember: bool) -> tuple[Tensor, list[Tensor]]:
    """The pooled values, and for rows then columns a 1 wherever the first of a pair won."""
    first_won = []
    for axis in (1, 2):
        first, second = _pairs(values, axis)
        if axis == 2:  # copying costs less than two passes in short strides
            first, second = first.contiguous(), second.contiguous()
        values = torch.maximum(first, second)
        if remember:
            first_won.append(torch.ge(first, second, out=torch.empty_like(values)))
    return values, first_won


def _spread_columns(gradient: Tensor, left_won: Tensor) -> Tensor:
    left = gradient * left_won
    return torch.stack([left, gradient - left], 3).flatten(2, 3)


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, full: Tensor) -> Tensor:
        pooled, first_won = _pool(full, remember=full.requires_grad)
        ctx.save_for_backward(*first_won)
        ctx.shape = full.shape
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        upper_won, left_won = ctx.saved_tensors
        gradient = _spread_columns(gradient.contiguous(), left_won)
        result = gradient.new_empty(ctx.shape)
        upper, lower = _pairs(result, 1)
        torch.mul(gradient, upper_won, out=upper)
        torch.sub(gradient, upper, out=lower)
        return result


def _plainly_normed_and_pooled(spread: Tensor, full: Tensor, gain: Tensor) -> Tensor:
    variance, mean = torch.var_mean(full.to(gain.dtype), (0, 1, 2), correction=0)
    normed = (full - mean) * gain * (variance - variance.detach() + spread**2).rsqrt()
    return functional.max_pool2d(normed.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)


class _NormedMaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, full: Tensor, gain: Tensor, bias: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
        pooled, first_won = _pool(full, remember=True)
        scale = gain / spread
        ctx.save_for_backward(full, gain, pooled, scale, mean, spread, *first_won)
        return _affine(pooled, scale, bias - scale * mean)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        full, gain, pooled, scale, mean, spread, upper_won, left_won = ctx.saved_tensors
        if torch.is_grad_enabled():  # The gradient is itself to be differentiated.
            pull_back = torch.func.vjp(partial(_plainly_normed_and_pooled, spread), full, gain)[1]
            gradient = gradient.to(gain.dtype)
            return *pull_back(gradient), gradient.sum((0, 1, 2)), None, None
        means, scales = mean.repeat(pooled.shape[2]), scale.repeat(pooled.shape[2])
        direct, *sums = torch.ops.aten.native_batch_norm_backward(
            _wide(gradient.contiguous()),
            _wide(pooled),
            scales,
            means,
            torch.ones_like(means),
            None,
            None,
            False,
            0.0,
            [True, True, True],
        )
        centred_sum, bias_gradient = (total.view(pooled.shape[2:]).sum(0) for total in sums)
        gain_gradient = centred_sum / spread
        # Every value, pooled away or not, also acts through the batch's mean and variance.
        share = scale / full[..., 0].numel()
        slope = -share * gain_gradient / spread
        result = _affine(full, slope, -share * bias_gradient - slope * mean)
        direct = _spread_columns(direct.view(pooled.shape), left_won)
        upper, lower = _pairs(result, 1)
        upper.addcmul_(direct, upper_won)
        lower.addcmul_(direct, 1 - upper_won)
        return result, gain_gradient, bias_gradient, None, None
