"""The update rule of problem files."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from cifarlab.formats.layered.dense import Tying, as_matrices


class ProblemSGD(torch.optim.Optimizer):
    """v = g + momentum * v; w = (w - lr * v) * (1 - weight_decay), with tied slices of v averaged."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.1,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        weight_tying: Sequence[Sequence[str]] = (),
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        weights = self.param_groups[0]["params"]
        self.tying = Tying(as_matrices(weights), weight_tying) if weight_tying else None

    def velocities(self) -> list[Tensor]:
        weights = self.param_groups[0]["params"]
        if not self.state:
            with torch.inference_mode(False):
                self.state.update({weight: {"velocity": torch.zeros_like(weight)} for weight in weights})
        return [self.state[weight]["velocity"] for weight in weights]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        group, velocities = self.param_groups[0], self.velocities()
        for weight, velocity in zip(group["params"], velocities, strict=True):
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            torch.add(gradient, velocity, alpha=group["momentum"], out=velocity)
        self.move(velocities)

    def move(self, velocities: list[Tensor]) -> None:
        group = self.param_groups[0]
        moves = self.tying(velocities) if self.tying else velocities
        torch._foreach_add_(group["params"], moves, alpha=-float(group["lr"]))
        if group["weight_decay"]:
            torch._foreach_mul_(group["params"], 1 - group["weight_decay"])
