"""A method for the networks of problem files that needs no autograd."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector as to_vector

from cifarlab.accelerate.onednn import has_onednn_linear, onednn_linear
from cifarlab.accelerate.shortcut import is_plain
from cifarlab.formats.layered.problem_sgd import ProblemSGD
from cifarlab.inspection.snapshot import Snapshot
from cifarlab.models.design.modules import SparseField, SparseRange
from cifarlab.models.design.network import Network
from cifarlab.training.batch import Batch, usual_step
from cifarlab.training.costs import Cost, as_values
from cifarlab.training.state import TrainingState

NAME = "direct-step"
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


class DirectStep:
    """Like any shortcut, it must match exactly, and agree with plain torch on the first batch."""

    _update: "Backpropagation | None" = None

    def set_up(self, training: TrainingState) -> None:
        self._shortcuts = training.progress.shortcuts
        if training.experiment.fast_paths and self._shortcuts.get(NAME, True) and _matches(training):
            update = Backpropagation(training.model, training.criterion.function, training.optimizer)
            self._shortcuts[NAME] = _agrees(training, update)
            self._update = update if self._shortcuts[NAME] else None

    def give_way(self) -> None:
        if self._update:
            self._update, self._shortcuts[NAME] = None, False

    def __call__(self, model: nn.Module, batch: Batch) -> dict[str, Any]:
        if self._update is None or batch.blend:
            return usual_step(model, batch)
        with torch.inference_mode():
            loss, outputs = self._update(batch.images, batch.own_labels)
        return {"loss": loss, "outputs": outputs, "updated": True}


def _matches(training: TrainingState) -> bool:
    experiment, model = training.experiment, training.model
    return (
        experiment.accumulate == training.ranks == 1
        and not (training.has_own_code or experiment.grad_clip or training.hardware.half_type)
        and isinstance(training.criterion.function, Cost)
        and type(training.optimizer) is ProblemSGD
        and is_plain(model, Network)
        and all(is_plain(layer, nn.Sequential, nn.Linear, *BACKWARD) for layer in [*model.modules()][1:])
        and all(weight.requires_grad for weight in model.parameters())
    )


def _agrees(training: TrainingState, update: "Backpropagation") -> bool:
    images, labels, _ = training.batches[0]
    inputs = training.to_inputs(images, training.size).to(training.hardware.weight_type)
    before, start = Snapshot(training.weights, update.optimizer.velocities()), to_vector(training.weights)
    with before:
        update.cost(training.model(inputs), labels).backward()
        update.optimizer.step()
        plain = to_vector(training.weights)
    with before, torch.no_grad():
        update(inputs, labels)
        gap = (to_vector(training.weights) - plain).norm()
        return bool(gap <= 1e-2 * (plain - start).norm() + 1e-6 * start.norm())


class Backpropagation:
    """Forward pass, backpropagation and update in one, with the result of autograd and `ProblemSGD.step`.

    At batch size 1 autograd's bookkeeping costs more than the arithmetic. With large layers, the time goes
    into storing gradients, so each is added to its velocity as it is computed.
    """

    def __init__(self, model: nn.Module, cost: Cost, optimizer: Any) -> None:
        self.cost, self.optimizer = cost, optimizer
        self.layers = [layer for block in model.children() for layer in block.children()]
        self.first = next(index for index, layer in enumerate(self.layers) if type(layer) is nn.Linear)

    def __call__(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Train on one batch, and give its cost and outputs from before the update."""
        values, many = [inputs.flatten(1)], inputs.shape[0] >= MANY_ROWS and has_onednn_linear(inputs)
        linear, group = onednn_linear if many else nn.functional.linear, self.optimizer.param_groups[0]
        weights = iter(group["params"])  # A module takes microseconds to look up its own.
        for layer in self.layers:
            if type(layer) is nn.Linear:
                values.append(linear(values[-1], weight=next(weights), bias=next(weights)))
            else:
                values.append(layer.forward(values[-1]))
        outputs, share = values[-1], 1 / inputs.shape[0]
        targets = as_values(targets, outputs)
        slope = self.cost.slope(outputs, targets)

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
