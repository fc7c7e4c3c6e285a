"""When a history row is due, and what closing one does to the run."""

from collections.abc import Callable
from operator import itemgetter

from cifarlab.experiment import Experiment
from cifarlab.training.history import Progress, Row
from cifarlab.training.schedule import Schedule
from cifarlab.training.state import TrainingState


def is_due(progress: Progress, schedule: Schedule, experiment: Experiment) -> bool:
    step, last = progress.step, schedule.total(progress.step - 1)
    if not step or progress.is_at_a_row:
        return not (progress.total_steps or progress.rows)  # With epochs=0, the first weights are kept.
    if progress.stopping or step % progress.steps_per_epoch == 0 or step == last:
        return True
    every, size = experiment.evaluate_every, experiment.batch_size * experiment.accumulate
    return every is not None and step * size // every > (step - 1) * size // every


def close(
    training: TrainingState, scores: Row, schedule: Schedule, on_best: Callable[[TrainingState], None]
) -> Row:
    """Enter the scores, tell the callbacks, and end the run if this row is its last."""
    progress = training.progress
    # A fold's score would flatter if the fold had also picked the epoch, so the last one is kept.
    merit = itemgetter("step") if training.experiment.folds else training.metric.merit
    untrained = {} if progress.step else {"train_loss": None, "train_accuracy": None}
    row = progress.add_row(scores | untrained, merit)
    training.reset_means()
    if progress.best_step == progress.step:
        on_best(training)
    training.call_seeded("after_validation")
    training.enter_logged()
    if progress.step >= schedule.total(progress.step):
        progress.status = "finished"
    elif progress.stopping:
        progress.status = "stopped early"
    return row
