"""A moving average of the weights, which is then what is validated and kept."""

from dataclasses import replace

import torch

from cifarlab.models.build import copied
from cifarlab.training.callbacks import Callback
from cifarlab.training.state import TrainingState


def _numbers(model: torch.nn.Module) -> list[torch.Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]


class MovingAverage(Callback):
    def set_up(self, training: TrainingState) -> None:
        training.scorer = replace(training.scorer, model=copied(training.model))
        self._followers, self._leaders = _numbers(training.scored), _numbers(training.model)

    def after_step(self, training: TrainingState) -> None:
        # A short memory at first, so that the average is not held back by the starting weights.
        decay = min(training.experiment.ema, training.step / (training.step + 9))
        torch._foreach_lerp_(self._followers, self._leaders, 1 - decay)
