"""The manual's examples, importable from new processes too, and other stand-ins for a user's methods."""

import collections
import copy
import dataclasses
import enum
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


Phase = enum.Enum("Phase", ["WARM", "MAIN"])
Count = collections.namedtuple("Count", "steps")


@dataclasses.dataclass(slots=True, frozen=True)
class Note:
    step: int
    loss: float


class Bookkeeping(cl.Callback):
    def __init__(self):
        self.phase, self.count, self.notes, self.first = Phase.WARM, Count(0), [], None
        self.pairs, self.names = collections.Counter(), np.array(["a", "b"])

    def set_up(self, training):
        self.views = [weight.data for weight in training.model.parameters()]

    def after_step(self, training):
        self.count = Count(self.count.steps + 1)
        self.notes.append(Note(self.count.steps, training.loss.item()))
        self.pairs[training.batch.labels.cpu().numpy()[0], self.phase is Phase.MAIN] += 1
        self.views[-2].clamp_(-0.05, 0.05)
        if training.step == 3:
            self.phase, self.first = Phase.MAIN, copy.deepcopy(training.model)
            training.model[0].requires_grad_(False)
            training.model[1].momentum = 0.9
