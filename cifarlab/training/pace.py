"""How long a run will take: fitting a time budget, and warning of hours ahead."""

import copy
import itertools
import time
from collections.abc import Callable
from functools import partial
from statistics import mean
from typing import Any

from cifarlab.accelerate.graphs import EAGER_CALLS
from cifarlab.errors import CifarlabError, say
from cifarlab.inspection.snapshot import Snapshot
from cifarlab.models import backbones
from cifarlab.progress_bar import in_words
from cifarlab.training import ranks
from cifarlab.training.history import Progress
from cifarlab.training.state import TrainingState
from cifarlab.training.step import take_step

LONG_RUN_SECONDS = 3600
PACE_KNOWN_AFTER_SECONDS = 10
BUDGET_MARGIN = 0.92  # Leaves room for saving, and for a machine that slows down.
FOR_A_HEAD = 0.05  # Of the budget.
TRAINING_COST = 3  # A training step does about three times the arithmetic of a forward pass.


def _seconds_each(training: TrainingState, work: Callable[[], Any], warm_ups: int, patience: float) -> float:
    for _ in range(warm_ups):
        work()
    training.hardware.wait()
    start = time.perf_counter()
    for count in itertools.count(1):
        work()
        if count % 8 == 0 or training.hardware.is_cpu:
            training.hardware.wait()
            if ranks.from_leader(lambda: time.perf_counter() - start >= patience):
                break
    return (time.perf_counter() - start) / count


def _forward_seconds(training: TrainingState, images: int) -> float:
    """The time to score one image, judged on a few."""
    few = training.train.subset(slice(images))
    return _seconds_each(training, lambda: training.scorer.outputs(few), 1, 0) / len(few)


def _step_seconds(training: TrainingState, patience: float) -> float:
    """The mean over the parts of a run that may differ in cost. The state is left as it was."""
    experiment, progress = training.experiment, training.progress
    untouched = copy.deepcopy(training.state_dict())
    varies = experiment.start_scale < 1 or experiment.patch_drop or experiment.freeze_late
    stages = (0.1, 0.35, 0.6, 0.85) if varies else (0.85,)
    warm_ups, each = 1 if training.hardware.is_cpu else EAGER_CALLS + 1, patience / len(stages)
    training.progress = pretended = Progress(step=20, steps_per_epoch=progress.steps_per_epoch)

    def step(done: float) -> None:
        pretended.planned_steps = pretended.total_steps = round(pretended.step / done)
        take_step(training, 1e-8)

    own = training.method, training.callbacks, training.criterion.function, training.augment
    with Snapshot(own, apart=training.shared):
        seconds = [_seconds_each(training, partial(step, at), warm_ups, each) for at in stages]
    training.progress = progress
    training.load_state_dict(untouched)
    return mean(seconds)


def steps_within(training: TrainingState, budget: float, started: float) -> int:
    """How many steps fit, with their validations, into what is left of the budget."""
    experiment, batches, on_cpu = training.experiment, training.batches, training.hardware.is_cpu
    per_step, images = _step_seconds(training, min(3.0, budget / 30)), len(training.val or ())
    if images and (experiment.freeze == "backbone" or images <= 4 * experiment.batch_size or not on_cpu):
        validation = _seconds_each(training, partial(training.val_outputs, training), int(not on_cpu), 0)
    else:
        validation = images and images * _forward_seconds(training, experiment.batch_size)
    steps_per_row = batches.per_epoch
    if experiment.evaluate_every:
        steps_per_row = min(steps_per_row, max(1, experiment.evaluate_every // batches.edges[1]))
    spent = time.perf_counter() - started
    # The features of a frozen backbone are nearly all of its work, and would be wasted without a head.
    left = max(budget - spent, FOR_A_HEAD * budget * (experiment.freeze == "backbone"))
    count = int((left * BUDGET_MARGIN - validation) / (per_step + validation / steps_per_row))
    count = ranks.from_leader(lambda: count)
    if count < 1:
        raise CifarlabError(
            f"budget is {in_words(budget)}, but starting, one step and one validation take about "
            f"{in_words(spent + per_step + validation + 1)} here. Give more time, or use limit or the recipe 'cnn'."
        )
    if spent > budget:
        say(
            f"The features alone took {in_words(spent)}, which is over the budget. A limit would shorten that."
        )
    return count


class Forecast:
    """Says once, as soon as it can be told, that a run will take hours. Make it before the state has begun."""

    def __init__(self, training: TrainingState, steps: int) -> None:
        experiment = training.experiment
        self.is_open, self._steps, self._seconds = not experiment.budget, -1, 0.0
        # Where setting up is slow, real steps come too late, so a rough time is made from a few images.
        seams = training.method, *training.callbacks.values()
        slow = [each for each in seams if hasattr(each, "images_first")]
        if self.is_open and slow and training.hardware.is_cpu and not training.has_begun:
            images = sum(each.images_first(training) for each in slow)
            if experiment.freeze != "backbone":
                images += TRAINING_COST * steps * experiment.batch_size * experiment.accumulate
            self._tell(training, images and images * _forward_seconds(training, 16))

    def note_step(self, training: TrainingState, seconds: float) -> None:
        self._seconds += seconds * (self._steps >= 0)  # The first step is a slow one.
        self._steps += 1
        if self._seconds >= PACE_KNOWN_AFTER_SECONDS:
            self._tell(training, self._seconds / self._steps * (training.total_steps - training.step))
            self.is_open = False

    def _tell(self, training: TrainingState, seconds: float) -> None:
        if seconds < LONG_RUN_SECONDS:
            return
        self.is_open, experiment = False, training.experiment
        quicker = ["--recipe cnn (from scratch, in minutes)"] if experiment.model != "fast-cnn" else []
        if backbones.is_backbone(training.model) and experiment.freeze != "backbone":
            quicker.append("--recipe probe (a frozen backbone)")
        say(
            f"This run will take about {in_words(seconds)} on {training.hardware}. Ctrl-C stops it, and it can be "
            f"resumed. Quicker: {', '.join([*quicker, '--budget 10min'])}, or --limit 5000."
        )
