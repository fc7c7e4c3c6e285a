"""One stage of one trial: an ordinary run, trained up to an epoch."""

import errno
import math
import time
from collections.abc import Callable, Collection, Generator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from cifarlab.analysis.observers import choose_observers
from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError, DivergedError, listening
from cifarlab.resolving import Resolved
from cifarlab.stored.lookup import find_or_make
from cifarlab.stored.loop import RunLoop
from cifarlab.stored.store import RunStore
from cifarlab.training.setup import input_side

DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


@dataclass(frozen=True)
class Task:
    name: str
    resolved: Resolved
    until: float = math.inf  # An epoch, or infinity for the run's end.
    data_key: str | None = None  # Which of the workshop's data sets, if that does not go by the image size.


@dataclass
class Outcome:
    """`curve` is the metric after each epoch, `score` a finished run's, and `notes` are for its trial."""

    curve: dict[int, float] = field(default_factory=dict)
    score: float | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0

    def failed(self, error: str, diverged: bool = False) -> "Outcome":
        return replace(self, notes=self.notes | {"error": error[:2000], "diverged": diverged})


# A task under way. It yields None after a step in this process, or else the future that it waits for.
Stage = Generator[Future[Any] | None, None, Outcome]


@dataclass
class Workshop:
    """Trains tasks in this process. `data` is by their keys, or by image size with None for any other size."""

    data: dict[str | int | None, Data]
    root: Path
    device: str | None
    max_parameters: int | None
    log_to: Any
    made_in_format: int
    slots: ClassVar[int] = 1

    def portable(self, sides: Collection[int | None]) -> "Workshop":
        """A copy for other processes: photos are decoded, and the test images stay behind."""
        sized, whole = self.data, self.data.get(None)
        if whole and any(whole.at_size(side) is not whole for side in sides):
            sized = {side: whole.at_size(side) for side in sides}
        return replace(self, data={side: data.without_test_images() for side, data in sized.items()})

    def train(self, task: Task) -> Stage:
        """The run's own notices are not the search's, so they are dropped."""
        started, run = time.perf_counter(), None
        try:
            with listening(lambda text: None):
                run = self._open(task)
            last_step = task.until * run.progress.steps_per_epoch
            with closing(run.steps(choose_observers(self.log_to))) as steps:
                while run.progress.step < last_step or run.progress.status == "diverged":
                    with listening(lambda text: None):
                        step = next(steps, None)
                    if step is None or step.step >= last_step:
                        break
                    yield None
            outcome = _outcome(run, task.until)
        except Exception as error:
            # A full disk, or a run that is busy, is not the trial's fault: the search stops, to be resumed.
            is_disk = getattr(error.__cause__ or error, "errno", None) in DISK_FAULTS
            if is_disk or str(error).startswith("Cannot write") or (run and run.store.is_busy()):
                raise
            kind = "" if isinstance(error, CifarlabError) else f"{type(error).__name__}: "
            outcome = _outcome(run, task.until) if run else Outcome()
            outcome = outcome.failed(f"{kind}{error}", isinstance(error, DivergedError))
        return replace(outcome, seconds=time.perf_counter() - started)

    def finish(self, task: Task, wanted: Callable[[], bool] = lambda: True) -> Outcome:
        """Train without yielding, as a worker does."""
        with closing(self.train(task)) as stage:
            try:
                while wanted():
                    next(stage)
            except StopIteration as end:
                return end.value
        raise InterruptedError("The work was paused.")

    def _open(self, task: Task) -> RunLoop:
        side, store = input_side(task.resolved.experiment), RunStore(self.root, task.name)
        if (data := self.data.get(task.data_key or side, self.data.get(None))) is None:
            raise CifarlabError(f"Workers have no photos of size {side}. Give image_size as a list.")
        data = data.at_size(side)
        if store.exists():
            run = RunLoop(store, data, task.resolved.code, self.device, is_checked=True)
        else:
            store.delete()  # Whatever a kill left of it.
            place = task.name, self.root, self.device
            run = find_or_make(data, task.resolved, *place, trial_format=self.made_in_format)
        # For a model whose size could not be told before it was built, such as one with lazy layers.
        if run.record.parameters > (self.max_parameters or math.inf):
            raise CifarlabError(f"It has {run.record.parameters:,} parameters, which is over max_parameters.")
        return run


def _outcome(run: RunLoop, until: float) -> Outcome:
    progress, column = run.progress, f"val_{run.record.measure}"
    rows = [row for row in progress.rows if row["epoch"] <= until]
    best = progress.best if progress.status != "unfinished" and len(rows) == len(progress.rows) else None
    notes = {"parameters": run.record.parameters, "unused": run.record.unused}
    if rows and column != "val_accuracy":
        notes["val_accuracy"] = (best or rows[-1]).get("val_accuracy")
    curve = {math.ceil(row["epoch"]): row[column] for row in rows if column in row}
    outcome = Outcome(curve, best.get(column) if best else None, notes)
    return outcome.failed(f"Its {column} is NaN.") if math.isnan(outcome.score or 0) else outcome
