"""How long a run will take: fitting a time budget, and warning of hours ahead."""

import copy
import itertools
import time
from collections.abc import Callable
from statistics import mean

from cifarlab.errors import CifarlabError, say
from cifarlab.progress_bar import in_words
from cifarlab.training import ranks
from cifarlab.training.graphs import EAGER_CALLS
from cifarlab.training.learner import Learner

LONG_RUN_SECONDS = 3600
BUDGET_MARGIN = 0.92  # Leaves room for saving, and for a machine that slows down.
TRAINING_COST = 3  # A training step does about three times the arithmetic of a forward pass.


def _seconds_each(learner: Learner, work: Callable[[], object], warm_ups: int, patience: float) -> float:
    for _ in range(warm_ups):
        work()
    learner.hardware.wait()
    start = time.perf_counter()
    for count in itertools.count(1):
        work()
        if count % 8 == 0 or learner.hardware.is_cpu:
            learner.hardware.wait()
            if ranks.from_leader(lambda: time.perf_counter() - start >= patience):
                break
    return (time.perf_counter() - start) / count


def forward_seconds(learner: Learner, images: int) -> float:
    """The time to score one image, judged on a few."""
    few = learner.train.subset(slice(images))
    return _seconds_each(learner, lambda: learner.network.outputs(few), 1, 0) / len(few)


def steps_within(learner: Learner, budget: float, started: float) -> int:
    """How many steps fit, with their validations, into what is left of the budget. The learner is unchanged."""
    experiment, batches = learner.experiment, learner.prepare()
    untouched = copy.deepcopy(learner.state())
    steps = itertools.count()
    stages = (0.1, 0.35, 0.6, 0.85) if experiment.start_scale < 1 or experiment.patch_drop else (1.0,)
    warm_ups = 1 if learner.hardware.is_cpu else EAGER_CALLS + 1
    patience = min(3.0, budget / 30) / len(stages)
    per_step = mean(
        _seconds_each(learner, lambda done=done: learner.update(next(steps), 1e-8, done), warm_ups, patience)  # type: ignore[misc]
        for done in stages
    )
    learner.load(untouched)
    images = len(learner.val or ())
    if experiment.freeze == "backbone" or images <= 4 * learner.batch_size or not learner.hardware.is_cpu:
        validation = _seconds_each(learner, learner.validate, int(not learner.hardware.is_cpu), 0)
    else:
        validation = images * forward_seconds(learner, learner.batch_size)
    steps_per_row = batches.per_epoch
    if experiment.evaluate_every:
        steps_per_row = min(steps_per_row, max(1, experiment.evaluate_every // batches.edges[1]))
    spent = time.perf_counter() - started
    count = int(((budget - spent) * BUDGET_MARGIN - validation) / (per_step + validation / steps_per_row))
    count = ranks.from_leader(lambda: count)
    if count < 1:
        raise CifarlabError(
            f"budget is {in_words(budget)}, but starting, one step and one validation take about "
            f"{in_words(spent + per_step + validation + 1)} here. Give more time, or use limit or the recipe 'cnn'."
        )
    return count


def foresee(learner: Learner, steps: int) -> float:
    """A rough time for the whole run, for when preparing it is too slow to wait for real steps."""
    images = learner.slow_start_images
    if not images or not learner.hardware.is_cpu:
        return 0.0
    if learner.experiment.freeze != "backbone":
        images += TRAINING_COST * steps * learner.batch_size * learner.experiment.accumulate
    return images * forward_seconds(learner, 16)


def warn_if_long(learner: Learner, seconds: float) -> bool:
    if seconds < LONG_RUN_SECONDS or learner.experiment.budget:
        return False
    quicker = ["--recipe cnn (from scratch, in minutes)"] if learner.experiment.model != "fast-cnn" else []
    if learner.network.is_vit and learner.experiment.freeze != "backbone":
        quicker.append("--recipe probe (a frozen backbone)")
    say(
        f"This run will take about {in_words(seconds)} on {learner.hardware}. Ctrl-C stops it, and it can be "
        f"resumed. Quicker: {', '.join([*quicker, '--budget 10min'])}, or --limit 5000."
    )
    return True
