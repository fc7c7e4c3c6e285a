"""One stage of one trial: an ordinary run, trained up to an epoch."""

import errno
import math
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cifarlab.data.dataset import Data, Split
from cifarlab.errors import CifarlabError, DivergedError, listening
from cifarlab.experiment import Code, Experiment
from cifarlab.stored import registry
from cifarlab.stored.loop import Trainer
from cifarlab.stored.store import RunStore
from cifarlab.training.setup import input_side

DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


@dataclass(frozen=True)
class Task:
    """`until` is an epoch, or None for the run's end."""

    number: int
    name: str
    experiment: Experiment
    code: Code
    recipe: str | None
    until: int | None


@dataclass(frozen=True)
class Outcome:
    """`curve` is the validation accuracy after each epoch, and `accuracy` a finished run's."""

    curve: dict[int, float] = field(default_factory=dict)
    accuracy: float | None = None
    parameters: int | None = None
    seconds: float = 0.0
    error: str | None = None
    diverged: bool = False


@dataclass
class Workshop:
    """What all of a search's tasks share. `data` is by image size, with None for any other size."""

    data: dict[int | None, Data]
    root: Path
    device: str | None
    max_parameters: int | None = None

    def portable(self, sides: Iterable[int | None]) -> "Workshop":
        """A copy for other processes: photos are decoded, and the test images stay behind."""
        whole = self.data[None]
        sized = {side: whole.at_size(side) for side in sides}
        if all(data is whole for data in sized.values()):
            sized = {None: whole}
        return replace(self, data={side: _without_test(data) for side, data in sized.items()})

    def train(self, task: Task) -> Generator[None, None, Outcome]:
        """Yields after each step. The run's own notices are not the search's, so they are dropped."""
        with closing(self._train(task)) as steps:
            while True:
                with listening(lambda text: None):
                    try:
                        next(steps)
                    except StopIteration as end:
                        return end.value
                yield

    def _train(self, task: Task) -> Generator[None, None, Outcome]:
        started, trainer, failure = time.perf_counter(), None, None
        try:
            trainer = self._open(task)
            last_step = task.until * trainer.steps_per_epoch if task.until else math.inf
            if trainer.step < last_step or trainer.status == "diverged":
                with closing(trainer.steps()) as steps:
                    for step in steps:
                        if step.step >= last_step:
                            break
                        yield
        except Exception as error:
            # A full disk, or a run that is busy, is not the trial's fault: the search stops, to be resumed.
            if getattr(error.__cause__ or error, "errno", None) in DISK_FAULTS or _could_not_write(
                error, trainer
            ):
                raise
            failure = error
        outcome = _outcome(trainer, task.until) if trainer else Outcome()
        if failure is not None:
            kind = "" if isinstance(failure, CifarlabError) else f"{type(failure).__name__}: "
            diverged = isinstance(failure, DivergedError)
            outcome = replace(outcome, accuracy=None, error=f"{kind}{failure}"[:2000], diverged=diverged)
        return replace(outcome, seconds=time.perf_counter() - started)

    def _open(self, task: Task) -> Trainer:
        side, store = input_side(task.experiment), RunStore(self.root, task.name)
        if side not in self.data and None not in self.data:
            raise CifarlabError(
                f"Workers have no photos of size {side}. Give image_size as a list, not a range."
            )
        data = self.data[side if side in self.data else None].at_size(side)
        if store.exists():
            trainer = Trainer(store, data, task.code, self.device)
        else:
            store.delete()  # Whatever a kill left of it.
            place = {"name": task.name, "root": self.root, "device": self.device, "recipe": task.recipe}
            trainer = registry.start(data, task.experiment, task.code, **place)  # type: ignore[arg-type]
        # For a model whose size could not be told before it was built, such as one with lazy layers.
        if trainer.record.parameters > (self.max_parameters or math.inf):
            raise CifarlabError(
                f"It has {trainer.record.parameters:,} parameters, which is over max_parameters."
            )
        return trainer


def finish(steps: Generator[None, None, Outcome], wanted: Callable[[], bool] = lambda: True) -> Outcome:
    with closing(steps):
        try:
            while wanted():
                next(steps)
        except StopIteration as end:
            return end.value
    raise InterruptedError("The search was paused.")


def _could_not_write(error: Exception, trainer: Trainer | None) -> bool:
    return trainer is not None and (trainer.store.is_busy() or str(error).startswith("Cannot write"))


def _outcome(trainer: Trainer, until: int | None) -> Outcome:
    rows = [row for row in trainer.rows if row["epoch"] <= (until or math.inf)]
    finished = trainer.status != "unfinished" and len(rows) == len(trainer.rows)
    return Outcome(
        curve={math.ceil(row["epoch"]): row["val_accuracy"] for row in rows},
        accuracy=trainer.best["val_accuracy"] if finished and trainer.best else None,
        parameters=trainer.record.parameters,
    )


def _without_test(data: Data) -> Data:
    kept = {
        key: getattr(data, key) for key in ("name", "train", "val", "classes", "flip", "source", "reading")
    }
    # A run records the test images' hashes and both fingerprints, so that it knows those images again.
    copy = Data(test=Split(np.empty((0, 0, 0, 0), np.uint8), hashes=data.test.hashes), **kept)
    copy.fingerprint, copy.test_fingerprint = data.fingerprint, data.test_fingerprint
    return copy
