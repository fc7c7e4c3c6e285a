"""Models for searches. A module, so that other processes can import them."""

import os
import time
from pathlib import Path

from optuna.samplers import RandomSampler
from torch import nn


def perceptron(width=16, num_classes=10):
    if width == 13:
        raise ValueError("unlucky <b>width</b>")
    if width == 666:
        os._exit(1)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.Dropout(0.1), nn.Linear(width, num_classes))


class Described(nn.Sequential):
    def __init__(self, desc):
        super().__init__(*perceptron(desc["hidden"]["width"]))


class Stalling(nn.Sequential):
    """While the file `gate` exists, the first process to reach its `step`th batch signs the file and waits."""

    def __init__(self, gate, step, width):
        super().__init__(*perceptron(width))
        self.gate, self.left = Path(gate), step

    def forward(self, images):
        self.left -= self.training
        if self.left == 0:
            try:
                self.gate.rename(self.gate.with_name(f"stalled-{os.getpid()}"))
                time.sleep(100)
            except FileNotFoundError:
                pass
        return super().forward(images)


class LastChoice(RandomSampler):
    def sample_independent(self, study, trial, name, distribution):
        return distribution.choices[-1]


def usual_step(model, batch):
    outputs = model(batch.images)
    return {"loss": batch.loss(outputs), "outputs": outputs}


def contrary_step(model, batch):
    """Learns the wrong labels."""
    outputs = model(batch.images)
    return {"loss": nn.functional.cross_entropy(outputs, (batch.labels + 1) % 10), "outputs": outputs}


class Mark:
    def __init__(self, column):
        self.column = column

    def after_step(self, training):
        training.log(**{self.column: 1})


def mistakes(outputs, labels):
    return (outputs.argmax(1) != labels).sum()
