"""Mistakes that would otherwise show only in a step, as a traceback."""

import inspect
import warnings

import numpy as np
import torch
from torch import nn

from cifarlab.data.batches import batch_edges
from cifarlab.data.dataset import Split
from cifarlab.data.preprocess import Preprocess
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment
from cifarlab.training import ranks
from cifarlab.training.descent import Descent
from cifarlab.training.network import Network


def check_shortcuts(
    network: Network, experiment: Experiment, smallest: tuple[int, int], outputs: int
) -> None:
    if experiment.patch_drop and not network.is_vit:
        raise CifarlabError(f"patch_drop needs a plain timm ViT, and {experiment.model} is not one.")
    if smallest != network.preprocess.size:
        small = Preprocess((network.preprocess.channels, *smallest), [0.0], [1.0])
        try:
            Network(network.model, small, network.hardware).try_out(outputs)
        except CifarlabError as error:
            raise CifarlabError(f"start_scale needs a model that takes any image size. {error}") from error


def check_batches(model: nn.Module, experiment: Experiment, batch_size: int, images: int) -> None:
    smallest = min(np.diff(batch_edges(images, batch_size * experiment.accumulate)))
    if ranks.count() > 1 and smallest < 2 * ranks.count() * experiment.accumulate:
        raise CifarlabError(
            f"A step of {smallest} images is too small to share among {ranks.count()} processes. "
            "batch_size counts the images of all of them, so raise it."
        )
    if min(batch_size, images) == 1 and any(isinstance(layer, nn.BatchNorm1d) for layer in model.modules()):
        raise CifarlabError(f"batch_size is 1, but the batch norm in {experiment.model} needs at least 2.")


def check_descent(descent: Descent, train: Split, outputs: int) -> None:
    experiment, hardware = descent.experiment, descent.hardware
    closure = inspect.signature(descent.optimizer.step).parameters.get("closure")
    if closure is not None and closure.default is closure.empty:
        raise CifarlabError(
            f"optimizer {experiment.optimizer} needs a closure, which is not supported. Use another."
        )
    # The user's own loss may keep state, so only torch's are tried out.
    if type(descent.loss).__module__.startswith("torch.nn.") and experiment.augment is None:
        labels = hardware.upload(torch.tensor(np.asarray(train.labels)[[0, 0, 0]]))
        try:
            with warnings.catch_warnings(action="error"):
                descent.loss_of(labels.new_full((3, outputs), 0.5, dtype=hardware.weight_type), labels)
        except (RuntimeError, ValueError, TypeError, UserWarning) as error:
            kind = "target values" if labels.is_floating_point() else "class numbers"
            raise CifarlabError(
                f"loss {experiment.loss} cannot compare {outputs} outputs with {kind}: {error} "
                "Choose another, mend loss_args, or pass a function of (outputs, labels)."
            ) from None
