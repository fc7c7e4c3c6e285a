"""The manual's examples, importable from new processes too, and other stand-ins for a user's methods."""

import collections
import re
from pathlib import Path

import numpy as np
import torch

import cifarlab as cl

MANUAL = Path(__file__).parents[2] / "docs" / "methods.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
for example in EXAMPLES:
    exec(re.split(r"^(?:teacher|run) = ", example, flags=re.MULTILINE)[0])


def with_extra(model, batch):
    outputs = model(batch.images)
    return {"loss": batch.loss(outputs), "outputs": outputs, "largest": outputs.amax(1).mean()}


class Meter:
    def __init__(self):
        self.total = 0.0


class Restless(cl.Callback):
    """Keeps state of many kinds, all of which reaches the weights."""

    def __init__(self):
        self.recent, self.meter, self.dice = collections.deque(maxlen=3), Meter(), np.random.default_rng(1)
        self.counts, self.validations = collections.Counter(), 0

    def set_up(self, training):
        self.training, self.where = training, Path("anywhere")

    def before_step(self, training):
        training.lr *= 1 + self.dice.random() / 10 + sum(self.recent) / 100 + self.validations / 10

    def after_step(self, training):
        self.recent.append(training.loss.item())
        self.meter.total += torch.rand(()).item()
        self.counts[training.step % 2] += 1
        weight = next(training.model.parameters())
        self.drift = getattr(self, "drift", 0) + weight.detach().mean()
        weight.data += 1e-4 * (self.drift + self.meter.total + self.counts[0])
        training.log(total=self.meter.total)

    def after_validation(self, training):
        self.validations += 1
        training.log(validations=self.validations)
