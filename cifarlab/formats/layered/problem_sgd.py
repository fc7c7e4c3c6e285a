"""The update rule of problem files, and a step for their networks that needs no autograd."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cifarlab.formats.layered.costs import Cost, as_values
from cifarlab.formats.layered.dense import Tying
from cifarlab.models.design.modules import SparseField, SparseRange
from cifarlab.models.design.network import Network
from cifarlab.training.hardware import has_onednn_linear, onednn_linear

MANY_ROWS = 16  # Below this, oneDNN takes longer to start than it saves.
aten = torch.ops.aten
# From an activation's input, its output and the cost's slope at the output, to the slope at the input.
BACKWARD: dict[type, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    nn.ReLU: lambda _, after, slope: aten.threshold_backward.default(slope, after, 0),
    nn.Sigmoid: lambda _, after, slope: aten.sigmoid_backward.default(slope, after),
    nn.Softmax: lambda _, after, slope: torch._softmax_backward_data(slope, after, 1, after.dtype),
    SparseField: lambda _, after, slope: slope * after,
    SparseRange: lambda before, after, slope: aten.sigmoid_backward.default(slope * after, before.sigmoid()),
}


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
        self.tying = Tying(self.param_groups[0]["params"], weight_tying) if weight_tying else None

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
            torch.add(weight.grad, velocity, alpha=group["momentum"], out=velocity)
        self.move(velocities)

    def move(self, velocities: list[Tensor]) -> None:
        group = self.param_groups[0]
        moves = self.tying(velocities) if self.tying else velocities
        torch._foreach_add_(group["params"], moves, alpha=-float(group["lr"]))
        if group["weight_decay"]:
            torch._foreach_mul_(group["params"], 1 - group["weight_decay"])


class DirectStep:
    """Forward pass, backpropagation and update in one, with the result of autograd and `ProblemSGD.step`.

    At batch size 1 autograd's bookkeeping costs more than the arithmetic. With large layers, the time goes
    into storing gradients, so each is added to its velocity as it is computed.
    """

    def __init__(self, model: Network, cost: Cost, optimizer: ProblemSGD) -> None:
        self.cost, self.optimizer = cost, optimizer
        self.layers = _layers(model)
        self.forwards = [_forward(layer, nn.functional.linear) for layer in self.layers]
        self.forwards_of_many = [_forward(layer, onednn_linear) for layer in self.layers]
        self.first = next(index for index, layer in enumerate(self.layers) if type(layer) is nn.Linear)

    @classmethod
    def where_possible(cls, model: nn.Module, cost: Any, optimizer: Any) -> DirectStep | None:
        if not (type(model) is Network and isinstance(cost, Cost) and type(optimizer) is ProblemSGD):
            return None
        known = all(type(layer) in (nn.Linear, *BACKWARD) for layer in _layers(model))
        return cls(model, cost, optimizer) if known and model.takes_flat_values else None

    def __call__(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Train on one batch, and give its cost and outputs from before the update."""
        with torch.inference_mode():
            return self._train(inputs, targets)

    def _train(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        values, many = [inputs.flatten(1)], inputs.shape[0] >= MANY_ROWS and has_onednn_linear(inputs)
        for forward in self.forwards_of_many if many else self.forwards:
            values.append(forward(values[-1]))
        outputs, share = values[-1], 1 / inputs.shape[0]
        targets = as_values(targets, outputs)
        slope = self.cost.slope(outputs, targets)

        group = self.optimizer.param_groups[0]
        if at_once := not group["momentum"] and not self.optimizer.tying:
            # With no velocity to keep, the gradient goes straight into the weights.
            sums, keep = group["params"], 1 - group["weight_decay"]
            gain = -float(group["lr"]) * keep * share
        else:
            sums, keep, gain = self.optimizer.velocities(), group["momentum"], share
        ones, place = outputs.new_ones(inputs.shape[0]), len(sums)
        for index in range(len(self.layers) - 1, self.first - 1, -1):
            layer = self.layers[index]
            if type(layer) is not nn.Linear:
                slope = BACKWARD[type(layer)](values[index], values[index + 1], slope)
                continue
            place, by_unit = place - 2, slope.t()
            if index > self.first:
                weight = group["params"][place]
                slope = onednn_linear(slope, weight.t()) if many else slope.mm(weight)
            sums[place].addmm_(by_unit, values[index], beta=keep, alpha=gain)
            sums[place + 1].addmv_(by_unit, ones, beta=keep, alpha=gain)
        if not at_once:
            self.optimizer.move(sums)
        total = self.cost.terms(outputs, targets).sum()
        return total if share == 1 else total.mul_(share), outputs


def _forward(layer: nn.Module, linear: Callable[..., Tensor]) -> Callable[[Tensor], Tensor]:
    """A layer's function, without the microseconds that a module spends looking things up."""
    if type(layer) is nn.Linear:
        return partial(linear, weight=layer.weight, bias=layer.bias)
    return torch.relu if type(layer) is nn.ReLU else layer.forward


def _layers(model: nn.Module) -> list[nn.Module]:
    return [layer for block in model.children() for layer in block.children()]
