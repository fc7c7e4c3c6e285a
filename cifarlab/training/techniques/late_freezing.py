"""The lowest layers settle first, so the end of a run does without their gradients (after Brock et al., 2017)."""

from torch import nn

from cifarlab.models.backbones import layer_numbers
from cifarlab.training.callbacks import Callback
from cifarlab.training.state import TrainingState


def lowest_third(model: nn.Module) -> list[nn.Parameter]:
    """The weights of the lowest third of the layers that train."""
    numbers = layer_numbers(model)
    depths = {weight: numbers[name] for name, weight in model.named_parameters() if weight.requires_grad}
    layers = sorted(set(depths.values()))
    return [weight for weight, depth in depths.items() if depth in layers[: len(layers) // 3]]


class LateFreezing(Callback):
    """They are frozen for a step at a time, so a run that is saved or extended holds no trace of it."""

    def before_step(self, training: TrainingState) -> None:
        is_late = training.step >= (1 - training.experiment.freeze_late) * training.total_steps
        self._frozen = lowest_third(training.model) if is_late else []
        for weight in self._frozen:
            weight.requires_grad = False

    def after_step(self, training: TrainingState) -> None:
        for weight in self._frozen:
            weight.requires_grad = True
