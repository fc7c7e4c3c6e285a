"""Readies a training state for its steps: the batches, the callbacks' set-up, and the shortcuts' check."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from cifarlab.accelerate import graphs
from cifarlab.data.augment import Augmentation
from cifarlab.errors import CifarlabError
from cifarlab.inspection.snapshot import Snapshot
from cifarlab.training import ranks
from cifarlab.training.batch import Batch
from cifarlab.training.muon import FilterMuon
from cifarlab.training.state import TrainingState

CHECKED_IMAGES = 8
CHECKED_PIXELS = 2**16  # Fewer images where they are large.


def begin(training: TrainingState, saved: dict[str, Any] | None = None) -> None:
    """`saved` is the state of a run that goes on."""
    experiment, hardware, model = training.experiment, training.hardware, training.model
    is_fast, refused = experiment.fast_paths, training.progress.refused_shortcuts
    training.guard = hardware.guard(
        model, is_fast, compiled=experiment.compile, refused=refused, int8=experiment.int8
    )
    training.scorer = replace(training.scorer, model=model, refused=refused)
    training.feed(training.train, Augmentation.of(experiment, training.data))
    if saved:
        model.load_state_dict(saved["model"])
    if not model.training:
        model.train()
    names = list(model.state_dict())
    if training.acts_at("set_up"):
        with hardware.seeded(experiment.seed, -1, 2):
            training.call("set_up")
    if list(model.state_dict()) != names:
        raise CifarlabError("A set_up added or removed weights, which cannot be stored. Do that in model.")
    ranks.copy_from_leader(training.weights, model, training.scored)
    if training.guard.is_on:
        _check_shortcuts(training)
    if _can_replay(training) and "graphs" not in refused:
        training.rates.move_to(training.device)
        training.graph = StepGraph()
    if saved:
        training.load_state_dict(saved)
        training.variables.restore(saved.get("variables", {}), training.keeper, training.shared)
    training.has_begun = True


def few_images(size: Sequence[int]) -> int:
    return max(2, min(CHECKED_IMAGES, CHECKED_PIXELS // (size[0] * size[1])))


def _check_shortcuts(training: TrainingState) -> None:
    """Compare outputs and gradients on a few images of the run's first batch. The model stays as it is."""
    model, hardware, size = training.model, training.hardware, training.size
    images = training.to_inputs(training.batches[0][0][: few_images(size)], size).to(hardware.weight_type)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    zeros = [weight for weight in weights if weight.ndim > 1 and not weight.any()]
    before = Snapshot(model if training.has_own_code else [*zeros, *model.buffers()])

    def compute(gradients: bool = True) -> list[Tensor]:
        with before, hardware.seeded(0):
            for weight in zeros:  # A new head of zeros would hide all that is below it.
                weight.data.normal_(0, 0.02)
            with hardware.autocast():
                returned = model(training.guard.laid_out(images))
            # For its user's own step, a model may give more than its scores.
            outputs = [out.float() for out in tree_leaves(returned) if getattr(out, "requires_grad", 0)]
            if not gradients:
                return outputs
            total: Any = sum((each * torch.randn(each.shape, device=each.device)).sum() for each in outputs)
            return [*outputs, *torch.autograd.grad(total, weights, materialize_grads=True)]

    guard, passed = training.guard, training.progress.shortcuts
    try:
        # Gradients jump where a pooling ties, so a second verdict on them could set a resumed run apart.
        if passed:
            guard.check(partial(compute, gradients=False))
        if not (passed and all(map(passed.get, guard.used))):
            guard.check(compute)
    except (RuntimeError, ValueError, TypeError):  # The model wants whole batches, or its user's step.
        guard.give_way()


def _can_replay(training: TrainingState) -> bool:
    """A graph freezes Python's side of a step, which is safe only for code that is known to us."""
    optimizer = training.optimizer
    return (
        training.hardware.replays_graphs
        and training.experiment.fast_paths
        and not training.has_own_code
        and training.experiment.backprop_share == 1
        and not training.experiment.freeze_late
        and training.ranks == 1
        and (isinstance(optimizer, FilterMuon) or bool(optimizer.defaults.get("fused")))
        and graphs.can_replay(training.model)
    )


class StepGraph:
    """Runs the device's part of a step as a CUDA graph, for as long as that works."""

    def __init__(self) -> None:
        self.holds = True
        self.forget()

    def give_way(self) -> None:
        self.holds = False

    def forget(self) -> None:
        self._replayed: graphs.Replayed | None = None

    def __call__(self, descend: Any, training: TrainingState, batch: Batch) -> Tensor:
        with training.hardware.selected():
            if self.holds:
                # A cycle would keep a finished run's weights and graphs on the GPU until the collector ran.
                state = weakref.proxy(training)
                self._replayed = self._replayed or graphs.Replayed(
                    lambda _, *tensors: (descend(state, state.batch.holding(*tensors)),)
                )
                try:
                    return self._replayed(training.variant, *batch.tensors)[0]
                except RuntimeError:
                    self.give_way()
            return descend(training, batch)
