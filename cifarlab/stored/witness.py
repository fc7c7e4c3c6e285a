"""A model's outputs on two fixed images, kept with its best weights.

The user's class may be edited after training and still take the weights. Then these outputs change,
whereas a digest of the code also changes for reasons that do not matter, such as a new Python.
"""

from collections.abc import Sequence

import torch
from torch import nn

from cifarlab.models.importing import is_import_path, is_own
from cifarlab.training.checks import noise
from cifarlab.training.hardware import Hardware
from cifarlab.training.scorer import evaluating
from cifarlab.training.state import TrainingState

TOLERANCE = 0.02  # Of the largest output; a GPU's float32 convolutions are less exact than a CPU's.


def outputs(model: nn.Module, shape: Sequence[int], hardware: Hardware, seed: int = 0) -> torch.Tensor:
    with evaluating(model, hardware, seed):
        return model(noise(shape, hardware)).flatten()[:200].float().cpu()


def take(training: TrainingState) -> list[float] | None:
    """None for one of our own models, and for one that draws at random even when it is evaluated."""
    if not is_import_path(training.experiment.model) or is_own(training.experiment.model):
        return None
    model, shape = training.scored, training.scorer.preprocess.shape
    first, second = (outputs(model, shape, training.hardware, seed) for seed in (0, 1))
    return first.tolist() if torch.allclose(first, second, rtol=1e-4, atol=1e-5) else None


def agrees(model: nn.Module, shape: Sequence[int], hardware: Hardware, kept: list[float] | None) -> bool:
    if kept is None:
        return True
    expected = torch.tensor(kept)
    return bool((outputs(model, shape, hardware) - expected).abs().max() <= TOLERANCE * expected.abs().max())
