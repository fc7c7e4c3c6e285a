"""Max pooling before the batch norm and ReLU that precede it, which then see a quarter of the values.

With few channels, torch's norm takes longer than the convolution. Here its passes run along whole rows of a
channels-last image.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cifarlab.accelerate import spectral, winograd
from cifarlab.accelerate.layout import is_channels_last
from cifarlab.accelerate.shortcut import Scope, Shortcut, is_plain

NAME = "pool-first"
FEWEST_PIXELS = 2**16  # In a batch. Below this, torch's fewer calls make up for its slower passes.


def _block_at(layers: list[Any], start: int) -> list[Any]:
    """The convolution, norm if any, ReLU if any and 2x2 max pooling that begin at `start`, if they do."""
    block: list[Any] = []
    for kind in (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d):
        if (at := start + len(block)) < len(layers) and is_plain(layers[at], kind):
            block.append(layers[at])
        elif kind in (nn.Conv2d, nn.MaxPool2d):
            return []
    pool = block[-1]
    window = zip((pool.kernel_size, pool.stride, pool.padding, pool.dilation), (2, 2, 0, 1), strict=True)
    is_2x2 = all(value in (usual, (usual, usual)) for value, usual in window)
    return block if is_2x2 and not pool.return_indices and not pool.ceil_mode else []


def _matches(sequence: Any) -> bool:
    if not isinstance(sequence, nn.Sequential) or type(sequence).forward is not nn.Sequential.forward:
        return False
    layers = list(sequence)
    return is_plain(sequence, type(sequence)) and any(_block_at(layers, at) for at in range(len(layers)))


def _run(sequence: nn.Sequential, values: Any, scope: Scope) -> Any:
    layers, at = list(sequence), 0
    while at < len(layers):
        block = _block_at(layers, at) if type(values) is Tensor and is_channels_last(values) else []
        pooled = _pooled(block, values, scope) if block else None
        if pooled is None:
            values, at = layers[at](values), at + 1
        else:
            scope.taken.add(NAME)
            values, at = pooled, at + len(block)
    return values


def _pooled(block: list[Any], maps: Tensor, scope: Scope) -> Tensor | None:
    if not scope.forced and maps.numel() < FEWEST_PIXELS * maps.shape[1]:
        return None
    has_norm = type(block[1]) is nn.BatchNorm2d
    pooled = _normed(block[0], block[1], maps, scope) if has_norm else _max_pool(block[0](maps))
    # Unlike relu, threshold keeps its input for the gradient, so a later layer may change its output in place.
    return functional.threshold(pooled, 0, 0) if pooled is not None and type(block[-2]) is nn.ReLU else pooled


def _normed(conv: Any, norm: Any, maps: Tensor, scope: Scope) -> Tensor | None:
    if not norm.track_running_stats or None in (norm.weight, norm.bias, norm.running_mean, norm.momentum):
        return None
    # A weight of zero makes all four values tie, and torch then takes the first and not the largest.
    if norm.weight.element_size() < 4 or not norm.weight.all():
        return None
    # Pooling may come first only where the norm is increasing, so its sign moves into the filters.
    sign = norm.weight.detach().sign()
    weight, bias = conv.weight * sign[:, None, None, None], None if conv.bias is None else conv.bias * sign
    full = winograd.convolve(conv, maps, scope, (weight, bias))
    full = spectral.convolve(conv, maps, scope, (weight, bias)) if full is None else full
    full = conv._conv_forward(maps, weight, bias) if full is None else full
    mean, variance = norm.running_mean * sign, norm.running_var
    if norm.training:
        mean, variance = _Moments.apply(_rows(full))
        count = full.numel() // len(mean)
        # Through .data, since an earlier call of a shared norm may have saved these for its gradient.
        norm.running_mean.data.lerp_(mean.detach() * sign, norm.momentum)
        norm.running_var.data.lerp_(variance.detach() * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked.add_(1)
    scale = norm.weight * sign * (variance + norm.eps).rsqrt()
    return _affine(_rows(_max_pool(full)), scale, norm.bias - scale * mean).permute(0, 3, 1, 2)


def _max_pool(maps: Tensor) -> Tensor:
    if maps.requires_grad:
        return functional.max_pool2d(maps, 2)
    # torch also notes where each maximum was, which only a gradient needs.
    rows = torch.maximum(maps[:, :, :-1:2], maps[:, :, 1::2])
    return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


def _rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).contiguous()


def _wide(rows: Tensor) -> Tensor:
    """(N, H, W, C) as (N * H, W * C): kernels are slow when their inner loop is only C long."""
    return rows.view(-1, rows.shape[2] * rows.shape[3])


def _affine(rows: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """rows * scale + shift by channel, in one pass, and rounded once even in bfloat16."""
    scale, shift = scale.repeat(rows.shape[2]), shift.repeat(rows.shape[2])
    mean, variance = torch.zeros_like(scale), torch.ones_like(scale)
    result, *_ = torch.native_batch_norm(_wide(rows), scale, shift, mean, variance, False, 0.0, 0.0)
    return result.view(rows.shape)


class _Moments(torch.autograd.Function):
    """Each channel's mean and biased variance."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        exact = torch.promote_types(rows.dtype, torch.float32)
        unused = rows.new_zeros(_wide(rows).shape[1], dtype=exact)  # Its type decides that of the results.
        columns = torch.batch_norm_update_stats(_wide(rows), unused, unused.clone(), 0.0)
        means, variances = (column.view(rows.shape[2:]) for column in columns)
        ctx.save_for_backward(rows, mean := means.mean(0))
        return mean, variances.mean(0) + means.var(0, correction=0)

    @staticmethod
    def backward(ctx: Any, of_mean: Tensor, of_variance: Tensor) -> Tensor:  # type: ignore[override]
        rows, mean = ctx.saved_tensors
        share = len(mean) / rows.numel()
        slope = 2 * share * of_variance
        return _affine(rows, slope, share * of_mean - slope * mean)


SHORTCUT = Shortcut(NAME, lambda scope: scope.device.type == "cpu", _matches, _run)
