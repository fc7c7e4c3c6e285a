"""Modules that torch lacks. Rendered designs quote them, so each needs only `torch` and `nn`."""

import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.shortcut = shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + self.shortcut(x)


class SparseField(nn.Module):
    """On a square grid, the largest positive unit fires and silences its neighbours, repeatedly."""

    def __init__(self, side: int, radius: int) -> None:
        super().__init__()
        self.side = side
        self.radius = radius

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        line = torch.arange(self.side, device=x.device)
        near = ((line[:, None] - line).abs() <= self.radius).to(x.dtype)
        remaining = x.detach().clamp(min=0)
        fired = torch.zeros_like(remaining)
        most_winners = ((self.side + self.radius) // (self.radius + 1)) ** 2
        for _ in range(most_winners):  # each round finds one winner for every example
            value, unit = remaining.max(1, keepdim=True)
            if x.is_cpu and not torch.compiler.is_compiling() and not value.any():
                break
            fired = fired.scatter_add(1, unit, value.sign())
            square = near[unit // self.side].mT * near[unit % self.side]
            remaining = remaining * (1 - square.flatten(1))
        # The bracket is exactly zero, and carries the gradient to the winners.
        return fired * (1 + (x - x.detach()))


class SparseRange(nn.Module):
    """After a sigmoid, units in the top 30% of their example's range output 1, and others 0."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        squashed = torch.sigmoid(x)
        values = squashed.detach()
        low, high = values.amin(1, keepdim=True), values.amax(1, keepdim=True)
        # The bracket is exactly zero, and carries the sigmoid's slope to the units that fire.
        return (values >= low + (high - low) * 0.7) * (1 + (squashed - values))
