"""Short trials in memory, on training images alone: the machine's pace, frozen features, a network from scratch."""

import time

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cifarlab.data.dataset import Data, Split
from cifarlab.data.folds import assign_folds
from cifarlab.resolving import resolve
from cifarlab.training.assembly import Start, assemble
from cifarlab.training.beginning import begin
from cifarlab.training.hardware import Hardware
from cifarlab.training.history import Progress
from cifarlab.training.measures import balanced_accuracy
from cifarlab.training.scorer import Scorer
from cifarlab.training.step import take_step
from cifarlab.training.techniques.first_weights import fit_head

FOLDS = 4
SCRATCH_SIDE = 32
SCRATCH = {"recipe": "cnn", "val_fraction": 0, "batch_size": 128}


class Score:
    """Of images that the model did not train on. The accuracy is balanced, so that a rare class counts."""

    def __init__(self, outputs: Tensor, labels: Tensor) -> None:
        self.losses = functional.cross_entropy(outputs, labels, reduction="none").numpy()
        self.accuracy = balanced_accuracy(outputs.numpy(), labels.numpy())
        self.is_far_above_chance = self.accuracy > (1 + 1 / len(labels.unique())) / 2

    def __str__(self) -> str:
        return f"{self.accuracy:.1%}"

    def clearly_beats(self, other: "Score") -> bool:
        """By more than the standard error of the difference in loss. Between two guesses that means nothing."""
        gains = other.losses - self.losses
        return self.is_far_above_chance and bool(gains.mean() > gains.std() / np.sqrt(len(gains)))


def gflop_a_second(hardware: Hardware) -> float:
    """The pace of a small ViT's layers, less what lies between its products."""
    rows = 2**15 if hardware.is_cuda else 2**11
    inputs, first = (torch.ones(count, 384, device=hardware.device) for count in (rows, 1536))
    seconds: list[float] = []
    with hardware.autocast():
        # A processor that was idle takes a moment to get up to speed.
        while len(seconds) < 3 or sum(seconds) < 0.5:
            started = time.perf_counter()
            inputs @ first.T
            hardware.wait()
            seconds.append(time.perf_counter() - started)
    return 0.8 * 2 * rows * first.numel() / 1e9 / min(seconds)


def of_frozen(backbone: Scorer, images: Split, classes: int) -> Score:
    """The score of linear heads on a backbone's features, out of fold."""
    features, labels = backbone.features(images).float().cpu(), torch.tensor(images.labels)
    folds = torch.from_numpy(assign_folds(images.groups, labels.numpy(), FOLDS))
    head = nn.utils.skip_init(nn.Linear, features.shape[1], classes)
    outputs = torch.empty(len(labels), classes)
    for held in (folds == fold for fold in range(FOLDS)):
        counts = labels[~held].bincount(minlength=classes).tolist()
        fit_head(head, features[~held], labels[~held], 0.0, counts)
        outputs[held] = head(features[held]).detach()
    return Score(outputs, labels)


def from_scratch(data: Data, held: Split, seconds: float, device: str | None) -> Score:
    """The score of the recipe 'cnn' on `held`, after so long on the training images that are not related to those."""
    rest = data.train.subset(~np.isin(data.train.groups, held.groups))
    side = SCRATCH_SIDE if max(data.shape[1:]) > SCRATCH_SIDE else None
    experiment = resolve(SCRATCH | {"image_size": side}).experiment
    small = Data(name=data.name, train=rest, test=held, classes=data.classes, flip=data.flip)
    training = assemble(small, experiment, {}, device, Start())
    training.progress = Progress(steps_per_epoch=1)
    begin(training)
    most, ends = 30 * training.batches.per_epoch, time.perf_counter() + seconds
    while (left := min((ends - time.perf_counter()) / seconds, 1 - training.step / most)) > 0:
        take_step(training, experiment.lr * left)
    return Score(training.scorer.outputs(held).float().cpu(), torch.tensor(held.labels))
