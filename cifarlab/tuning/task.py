"""One stage of one trial: an ordinary run, trained up to an epoch."""

import errno
import math
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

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
    """`until` is an epoch, or None for the run's end."""

    number: int
    name: str
    resolved: Resolved
    until: int | None


@dataclass(frozen=True)
class Outcome:
    """`curve` is the metric after each epoch, `score` a finished run's, and `notes` are for its trial."""

    curve: dict[int, float] = field(default_factory=dict)
    score: float | None = None
    notes: dict[str, Any] = field(default_factory=dict)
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
    log_to: Any = None
    made_in_format: int = 2

    def portable(self, sides: Iterable[int | None]) -> "Workshop":
        """A copy for other processes: photos are decoded, and the test images stay behind."""
        whole = self.data[None]
        sized = {side: whole.at_size(side) for side in sides}
        if all(data is whole for data in sized.values()):
            sized = {None: whole}
        return replace(self, data={side: data.without_test_images() for side, data in sized.items()})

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
        started, run, failure = time.perf_counter(), None, None
        try:
            run = self._open(task)
            last_step = task.until * run.progress.steps_per_epoch if task.until else math.inf
            if run.progress.step < last_step or run.progress.status == "diverged":
                with closing(run.steps(choose_observers(self.log_to))) as steps:
                    for step in steps:
                        if step.step >= last_step:
                            break
                        yield
        except Exception as error:
            # A full disk, or a run that is busy, is not the trial's fault: the search stops, to be resumed.
            is_disk = getattr(error.__cause__ or error, "errno", None) in DISK_FAULTS or str(
                error
            ).startswith("Cannot write")
            if is_disk or (run and run.store.is_busy()):
                raise
            failure = error
        outcome = _outcome(run, task.until) if run else Outcome()
        if failure is not None:
            kind = "" if isinstance(failure, CifarlabError) else f"{type(failure).__name__}: "
            outcome = replace(
                outcome, error=f"{kind}{failure}"[:2000], diverged=isinstance(failure, DivergedError)
            )
        return replace(outcome, seconds=time.perf_counter() - started)

    def _open(self, task: Task) -> RunLoop:
        side, store = input_side(task.resolved.experiment), RunStore(self.root, task.name)
        if side not in self.data and None not in self.data:
            raise CifarlabError(
                f"Workers have no photos of size {side}. Give image_size as a list, not a range."
            )
        data = self.data[side if side in self.data else None].at_size(side)
        if store.exists():
            run = RunLoop(store, data, task.resolved.code, self.device, is_checked=True)
        else:
            store.delete()  # Whatever a kill left of it.
            run = find_or_make(
                data, task.resolved, task.name, self.root, self.device, False, self.made_in_format
            )
        # For a model whose size could not be told before it was built, such as one with lazy layers.
        if run.record.parameters > (self.max_parameters or math.inf):
            raise CifarlabError(f"It has {run.record.parameters:,} parameters, which is over max_parameters.")
        return run


def finish(steps: Generator[None, None, Outcome], wanted: Callable[[], bool] = lambda: True) -> Outcome:
    with closing(steps):
        try:
            while wanted():
                next(steps)
        except StopIteration as end:
            return end.value
    raise InterruptedError("The search was paused.")


def _outcome(run: RunLoop, until: int | None) -> Outcome:
    progress, column = run.progress, f"val_{run.record.measure}"
    rows = [row for row in progress.rows if row["epoch"] <= (until or math.inf)]
    best = progress.best if progress.status != "unfinished" and len(rows) == len(progress.rows) else None
    notes = {"parameters": run.record.parameters, "unused": run.record.unused}
    if rows and column != "val_accuracy":
        notes["val_accuracy"] = (best or rows[-1])["val_accuracy"]
    error = f"Its {column} is NaN." if best and math.isnan(best[column]) else None
    return Outcome(
        {math.ceil(row["epoch"]): row[column] for row in rows},
        best[column] if best else None,
        notes,
        error=error,
    )
