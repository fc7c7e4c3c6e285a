"""The length of a run and its learning rate at each step, changes included."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import torch
from pydantic import BaseModel, Field

from cifarlab.checking import checked
from cifarlab.data.batches import batch_edges
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Change, Experiment
from cifarlab.models.build import accepted, call, torch_class

SHAPES = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "constant": lambda done: 1.0,
}
ONE_CYCLE_RISE, ONE_CYCLE_FLOOR = 0.3, 0.04
STEPPED_EACH_BATCH = ("OneCycleLR", "CyclicLR")
OWN_SCHEDULES = (*SHAPES, "step", "one-cycle")
STEP_WARMUP_RATE = 0.1  # Of the peak, as for ResNet-110.


class Drops(BaseModel, extra="forbid"):
    """The arguments of `step`. Its milestones are shares of the run, so it fits any length."""

    milestones: list[Annotated[float, Field(gt=0, lt=1)]] = [0.5, 0.75]
    gamma: float = Field(0.1, gt=0, le=1)


def steps_per_epoch(experiment: Experiment, images: int) -> int:
    return len(batch_edges(images, experiment.batch_size * experiment.accumulate)) - 1


@dataclass
class Schedule:
    """A pure function of the step, so that a resumed or replayed run meets the same rates."""

    experiment: Experiment
    planned: int
    per_epoch: int
    changes: Sequence[Change]
    _torch_rates: dict[tuple[int, float], list[float]] = field(default_factory=dict)

    def total(self, step: int) -> int:
        """The run's length, as it stood once `step` steps were done."""
        total = self.planned
        for change in self.changes:
            if change.step <= step:
                total = (change.step if change.from_here else total) + self.per_epoch * change.epochs
        return total

    def lr(self, step: int, peak: float) -> float:
        """The rate for the step that follows `step` finished ones. Added epochs stretch the schedule."""
        for change in self.changes:
            if change.step <= step and change.lr is not None:
                peak = change.lr
        total, name = self.total(step), self.experiment.schedule
        if name == "one-cycle":
            rise = math.ceil(ONE_CYCLE_RISE * self.planned)
            if step < rise:
                return peak * (1 - (1 - ONE_CYCLE_FLOOR) * SHAPES["cosine"](step / rise))
            return peak * SHAPES["cosine"]((step - rise) / (total - rise))
        if name == "step":
            passed = sum(step >= round(share * total, 6) for share in self._drops.milestones)
            is_early = step < round(self.experiment.warmup * self.planned, 6)
            return peak * self._drops.gamma**passed * (STEP_WARMUP_RATE if is_early else 1)
        if name in SHAPES:
            rise = int(self.experiment.warmup * self.planned)
            return peak * ((step + 1) / rise if step < rise else SHAPES[name]((step - rise) / (total - rise)))
        if (total, peak) not in self._torch_rates:
            self._torch_rates[total, peak] = self._run_torch_scheduler(total, peak)
        return self._torch_rates[total, peak][step]

    @cached_property
    def _drops(self) -> Drops:
        try:
            return checked(Drops, self.experiment.schedule_args, "schedule_args: ")
        except CifarlabError as error:
            hint = "The milestones of step are shares of the run. For epochs, use schedule='MultiStepLR'."
            raise CifarlabError(f"{error}\n{hint}") from None

    def _run_torch_scheduler(self, total: int, peak: float) -> list[float]:
        """Play a torch scheduler through on a stand-in optimiser, and note its rate at every step."""
        name, schedulers = self.experiment.schedule, torch.optim.lr_scheduler
        kind = torch_class("schedule", name, schedulers, schedulers.LRScheduler, OWN_SCHEDULES)
        if kind is schedulers.ReduceLROnPlateau:
            raise CifarlabError(f"schedule is {name!r}, which is not supported. Use cosine, with patience.")
        period = 1 if kind.__name__ in STEPPED_EACH_BATCH else self.per_epoch
        count = math.ceil(total / period)
        stand_in = torch.optim.SGD([torch.zeros(1)], lr=peak, momentum=0.9)
        offered = accepted(kind, {"T_max": count, "total_steps": count, "max_lr": peak})
        rates = []
        try:
            scheduler = call("schedule", kind, stand_in, **offered | self.experiment.schedule_args)
            with warnings.catch_warnings(action="ignore"):
                for _ in range(count):
                    rates += [stand_in.param_groups[0]["lr"]] * period
                    scheduler.step()
        except (ValueError, TypeError) as error:
            raise CifarlabError(f"schedule {name} refuses its settings: {error}.") from error
        return rates
