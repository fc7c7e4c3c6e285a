"""Mistakes that would otherwise show only in a step, as a traceback, or never."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.data.batches import batch_edges
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment
from cifarlab.inspection.snapshot import Snapshot
from cifarlab.training import ranks
from cifarlab.training.hardware import Hardware
from cifarlab.training.memory import OutOfMemory, naming_shortage
from cifarlab.training.metrics import are_probabilities
from cifarlab.training.scorer import evaluating


def noise(shape: Sequence[int], hardware: Hardware) -> Tensor:
    """Two images, always the same."""
    images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    return images.to(hardware.device, hardware.weight_type)


def try_out(
    model: nn.Module, shape: Sequence[int], outputs: int, hardware: Hardware, seed: int = 0
) -> Tensor:
    """The outputs for two images of this shape, checked to be `outputs` each. Lazy layers get their sizes."""
    name = type(model).__name__
    try:
        with naming_shortage(), evaluating(model, hardware, seed):
            result = model(noise(shape, hardware))
    except OutOfMemory:
        raise
    except (RuntimeError, AssertionError) as error:
        raise CifarlabError(
            f"{name} cannot take images of shape {tuple(shape)} (channels, height, width): {error}. "
            "Change the model, or set image_size."
        ) from error
    if not isinstance(result, Tensor):
        raise CifarlabError(f"{name} returns a {type(result).__name__}. Make it return one tensor of scores.")
    if tuple(result.shape) != (2, outputs):
        raise CifarlabError(
            f"{name} gives shape {tuple(result.shape)} for 2 images, but the data needs (2, {outputs}). "
            f"Give its last layer {outputs} outputs, or pass a class that takes num_classes."
        )
    return result


def softmax_modes(model: nn.Module, shape: Sequence[int], hardware: Hardware, seen: bool) -> Collection[str]:
    """Whether the model gives probabilities in "scoring" and in "training". The first was `seen`, or it says so."""
    if getattr(model, "gives_probabilities", False):
        return "scoring", "training"
    if not seen:
        return ()
    with evaluating(model, hardware), Snapshot(model):
        outputs = model.train()(noise(shape, hardware))
    always = isinstance(outputs, Tensor) and are_probabilities(outputs)
    return ("scoring", "training") if always else ("scoring",)


def check_batches(model: nn.Module, experiment: Experiment, images: int) -> None:
    smallest = min(np.diff(batch_edges(images, experiment.batch_size * experiment.accumulate)))
    if ranks.count() > 1 and smallest < 2 * ranks.count() * experiment.accumulate:
        raise CifarlabError(
            f"A step of {smallest} images is too small to share among {ranks.count()} processes. "
            "batch_size counts the images of all of them, so raise it."
        )
    is_single = min(experiment.batch_size, images) == 1
    if is_single and any(isinstance(each, nn.BatchNorm1d) for each in model.modules()):
        raise CifarlabError(f"batch_size is 1, but the batch norm in {experiment.model} needs at least 2.")
