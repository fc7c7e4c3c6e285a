"""The fast CNN's optimiser: Muon (Jordan et al., 2024) for the filters, Nesterov SGD for the rest."""

import math
from typing import Any

import torch
from torch import Tensor, nn

# The quintic that pushes singular values towards 1 in few steps.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def orthogonalize(matrices: Tensor, steps: int = 3) -> Tensor:
    """A batch of matrices with their singular values brought near 1."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    wide = matrices.mT if tall else matrices
    wide = wide / (wide.norm(dim=(-2, -1), keepdim=True) + 1e-7)
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(steps):
        gram = wide @ wide.mT
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        wide = torch.baddbmm(wide, factor, wide, beta=linear)
    return wide.mT if tall else wide


class FilterMuon(torch.optim.Optimizer):
    """Keeps each filter bank at a fixed norm, which batch norm makes harmless, and steps orthogonally.

    Biases and the head learn at `bias_rate` and `head_rate` times `lr` times the root of the batch size,
    and shrink by `shrink` times the same factor; `weight_decay` acts on them alone.
    Rates may be tensors, so that a CUDA graph can hold a step.
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float,
        momentum: float,
        batch_size: int,
        half_type: torch.dtype | None,
        weight_decay: float = 0.0,
        bias_rate: float = 10.0,
        head_rate: float = 125.0,
        side_momentum: float = 0.85,
        shrink: float = 3.7e-4,
    ) -> None:
        self.half_type, self.weight_decay = half_type, weight_decay
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        filters = [parameter for parameter in trained if parameter.ndim == 4]
        groups: list[dict[str, Any]] = [{"params": filters, "momentum": momentum, "gain": None}]
        for dimensions, rate in ((1, bias_rate), (2, head_rate)):
            members = [parameter for parameter in trained if parameter.ndim == dimensions]
            groups.append({"params": members, "gain": rate * math.sqrt(batch_size), "decay": shrink / rate})
        super().__init__(groups, {"lr": lr, "momentum": side_momentum, "gain": 1.0, "decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            updates = [weight.grad for weight in weights]
            for weight in weights:
                if "velocity" not in self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
            velocities = [self.state[weight]["velocity"] for weight in weights]
            if group["decay"]:
                torch._foreach_add_(updates, weights, alpha=group["decay"])
            torch._foreach_mul_(velocities, group["momentum"])
            torch._foreach_add_(velocities, updates)
            torch._foreach_add_(updates, velocities, alpha=group["momentum"])
            if group["gain"] is None:
                self._orthogonalize_in_place(updates)
                norms = torch._foreach_norm(weights)
                torch._foreach_div_(norms, [math.sqrt(len(weight)) for weight in weights])
                torch._foreach_div_(weights, norms)
            elif self.weight_decay:
                torch._foreach_mul_(weights, 1 - group["lr"] * self.weight_decay)
            torch._foreach_mul_(updates, group["lr"] * (group["gain"] or 1.0))
            torch._foreach_sub_(weights, updates)

    def _orthogonalize_in_place(self, updates: list[Tensor]) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for update in updates:
            by_shape.setdefault(update.shape, []).append(update)
        for banks in by_shape.values():
            stacked = torch.stack(banks).to(self.half_type or banks[0].dtype)
            torch._foreach_copy_(banks, orthogonalize(stacked.flatten(2)).reshape(stacked.shape).unbind())
