"""A moving average of the weights, which is then what is validated and kept."""

import torch

from cifarlab.models.build import copied
from cifarlab.training.callbacks import Callback
from cifarlab.training.scorer import Scorer
from cifarlab.training.state import TrainingState


class MovingAverage(Callback):
    def set_up(self, training: TrainingState) -> None:
        average, live = copied(training.model), training.scorer
        training.scorer = Scorer(
            average, live.preprocess, live.hardware, training.experiment.fast_paths, live.guard.refused
        )
        pairs = zip(average.state_dict().values(), training.model.state_dict().values(), strict=True)
        self._followers, self._leaders = map(
            list, zip(*(pair for pair in pairs if pair[0].is_floating_point()), strict=True)
        )

    def after_step(self, training: TrainingState) -> None:
        # A short memory at first, so that the average is not held back by the starting weights.
        decay = min(training.experiment.ema, training.step / (training.step + 9))
        torch._foreach_lerp_(self._followers, self._leaders, 1 - decay)
