"""The one training loop, and all the state of a run that is going."""

import math
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from torch import Tensor, nn

from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError, DivergedError
from cifarlab.experiment import Change, Code, Experiment, explain
from cifarlab.runs import checkpoint
from cifarlab.runs.fingerprint import fingerprint
from cifarlab.runs.identity import EDITED
from cifarlab.runs.interrupts import Uninterrupted
from cifarlab.runs.records import Row
from cifarlab.runs.reopening import recorded_code, recorded_data
from cifarlab.runs.store import RunStore
from cifarlab.training import history, pace, ranks
from cifarlab.training.learner import Learner
from cifarlab.training.schedule import Schedule, steps_per_epoch

SAVE_EVERY_SECONDS = 30
WORK_PER_SAVE = 20  # Saves are spaced out so that they take at most a twentieth of the time.
PULSE_SECONDS = 1.0
PACE_KNOWN_AFTER_SECONDS = 10


@dataclass(slots=True)
class Step:
    """A step just taken. Steps and epochs count from 1; `row` is the history row that it completed, if any."""

    step: int
    total: int
    epoch: int
    lr: float
    row: Row | None
    _loss: Tensor

    @property
    def loss(self) -> float:
        """Reading this waits for the device."""
        return self._loss.item()


def _digest(model: nn.Module) -> str | None:
    return fingerprint((repr(model), *model.parameters()))


class Trainer:
    """`data` and `code` may be left out for a stored run; they are then found when first needed."""

    def __init__(
        self,
        store: RunStore,
        data: Data | None = None,
        code: Code | None = None,
        device: str | None = None,
        learner: Learner | None = None,
    ) -> None:
        self.store, self.name, self.device, self.code = store, store.name, device, code or {}
        self.record = store.record()
        self.given_data, self._learner = data, learner
        self._data = data
        self._drivers = 0
        self._untouched: str | None = None
        self._turn = threading.RLock()
        self._save_seconds, self._saved_at, self._pulsed_at = 0.0, time.perf_counter(), 0.0
        self._pace: tuple[int, float] | None = None  # Steps timed and their seconds, until the pace is known.
        self._read_progress()

    def _read_progress(self) -> None:
        self.progress = self.store.progress()
        self._new_best: dict[str, Tensor] | None = None
        self._unsaved = False
        self._settings = experiment = self.record.experiment
        if not self.progress.steps_per_epoch:
            self.progress.steps_per_epoch = per_epoch = steps_per_epoch(
                experiment, self.record.data["train_images"]
            )
            self.progress.planned_steps = experiment.steps or (experiment.epochs or 0) * per_epoch
            self.progress.changes = [change.model_dump() for change in experiment.changes]
        self._plan()

    def _plan(self) -> None:
        progress = self.progress
        changes = [Change(**change) for change in progress.changes]
        self._schedule = Schedule(self._settings, progress.planned_steps, progress.steps_per_epoch, changes)
        progress.total_steps = self._schedule.total(max((change.step for change in changes), default=0))

    def refresh(self) -> None:
        """Take in what another process, or another object for this run, has done since."""
        if self._drivers:
            return
        if self.store.record().id != self.record.id:
            raise CifarlabError(f"Run '{self.name}' has been overwritten since this was made. Open it again.")
        stored = self.store.progress()
        if stored.updated != self.progress.updated:
            self._learner = None
            self._read_progress()

    @property
    def experiment(self) -> Experiment:
        """The settings, with the changes made along the way."""
        return self._settings.model_copy(update={"changes": tuple(self._schedule.changes)})

    @property
    def status(self) -> str:
        return self.progress.status

    @property
    def step(self) -> int:
        return self.progress.step

    @property
    def steps_per_epoch(self) -> int:
        return self.progress.steps_per_epoch

    @property
    def total_steps(self) -> int:
        """Under a time budget this is known only once the run has started."""
        return self.progress.total_steps

    @property
    def rows(self) -> list[Row]:
        return self.progress.rows

    @property
    def best(self) -> Row | None:
        return self.progress.best

    @property
    def is_driven(self) -> bool:
        """Whether a generator from `steps` is open."""
        return self._drivers > 0

    @property
    def data(self) -> Data:
        if self._data is None:
            self._data = recorded_data(self.store, self.record)
        return self._data

    @property
    def learner(self) -> Learner:
        if self._learner is None:
            saved = self.store.state_file.exists()
            code = recorded_code(self.store, self.record, self.code, saved)
            inherited = self.store.hashes("inherited") if saved and self._settings.init_from else None
            preprocessing = self.record.preprocessing if saved else None
            learner = Learner(
                self.data, self._settings, code, self.device, self.store.root, preprocessing, inherited
            )
            if saved:
                learner.load(checkpoint.load_state(self.store))
            self._learner = learner
        return self._learner

    def live_model(self) -> nn.Module:
        """The model in training. If it is edited before the first step, the run is no longer its experiment's."""
        model = self.learner.model
        if not self.step and not self._drivers and self._untouched is None:
            self._untouched = _digest(model)
        return model

    def _note_edits(self) -> None:
        if (
            self._untouched is not None
            and self._untouched != _digest(self.learner.model)
            and not ranks.rank()
        ):
            self.record.code[EDITED] = None
            self.store.write_record(self.record)
        self._untouched = None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with ranks.held_by_leader(self.store.writing):
            self.refresh()
            self._drivers += 1
            try:
                yield
            finally:
                self._drivers -= 1
                self.save()
                # Ranks must build their learners together, so none of them keeps one.
                if not self._drivers and (self.status != "unfinished" or ranks.count() > 1):
                    self._learner = None

    def steps(self) -> Generator[Step, None, None]:
        """Train, a step each time one is asked for. Closing the generator saves, and frees the run."""
        with self._writing():
            if self.step and not self._unsaved and not ranks.rank():
                checkpoint.settle(self.store, self.progress)
            if self.status == "unfinished":
                self._begin()
            while self.status == "unfinished":
                with self._turn:
                    step = self._advance()
                if step is not None:
                    yield step
            if self.status == "diverged":
                kept = f" The weights of epoch {self.best['epoch']:g} are kept." if self.best else ""
                raise DivergedError(
                    f"Run '{self.name}' diverged: by step {self.step} its loss was NaN or infinite.{kept} "
                    f"Try a lower lr than {self._settings.lr:g}, or grad_clip."
                )

    def _begin(self) -> None:
        started, learner, progress = time.perf_counter(), self.learner, self.progress
        self._note_edits()
        progress.device, progress.precision = learner.hardware.device.type, learner.hardware.precision
        warned = pace.warn_if_long(learner, pace.foresee(learner, self.total_steps - self.step))
        self._pace = None if warned else (-1, 0.0)
        learner.prepare()
        if self._settings.budget and not progress.updated and not self._unsaved:
            fitting = pace.steps_within(learner, self._settings.budget, started)
            progress.planned_steps = min(fitting, progress.planned_steps or fitting)
            self._plan()
            self._unsaved = True
            self.save()
        progress.seconds += time.perf_counter() - started
        self._saved_at = time.perf_counter()

    def _advance(self) -> Step | None:
        """None when all that was left of the step was a validation that had been interrupted."""
        progress, learner, started, loss = self.progress, self.learner, time.perf_counter(), None
        if not self._row_is_due():
            lr = self._schedule.lr(progress.step, learner.peak_lr)
            with Uninterrupted():
                try:
                    loss = learner.update(progress.step, lr, progress.step / progress.planned_steps)
                except BaseException:
                    self._learner = None  # Half a step cannot be undone, so fall back on the last save.
                    self._read_progress()
                    raise
                if self.rows and self.rows[-1]["step"] == progress.step:
                    progress.logged = {}
                progress.step, progress.lr, self._unsaved = progress.step + 1, lr, True
        now = time.perf_counter()
        progress.seconds += now - started
        if self._pace:
            self._watch_pace(now - started)
        row = self._finish_row() if self._row_is_due() else None
        if row is None and now - self._pulsed_at > PULSE_SECONDS:
            self._pulse()
        wait = max(0 if row else SAVE_EVERY_SECONDS, WORK_PER_SAVE * self._save_seconds)
        if self.status != "unfinished" or time.perf_counter() - self._saved_at >= wait:
            self.save()
        if loss is None or self.status == "diverged":
            return None
        return Step(
            progress.step,
            progress.total_steps,
            math.ceil(progress.step / progress.steps_per_epoch),
            lr,
            row,
            loss,
        )

    def _watch_pace(self, seconds: float) -> None:
        assert self._pace is not None
        count, total = self._pace
        self._pace = count, total = count + 1, total + seconds * (count >= 0)  # The first step is a slow one.
        if total >= PACE_KNOWN_AFTER_SECONDS:
            pace.warn_if_long(self.learner, total / count * (self.total_steps - self.step))
            self._pace = None

    def _pulse(self) -> None:
        """Check the loss, and tell anyone who watches from another process how far the run is."""
        loss, accuracy = self.learner.descent.means()
        self._pulsed_at = time.perf_counter()
        if ranks.rank():
            return
        if not math.isfinite(loss) and ranks.count() == 1:  # Ranks' clocks differ, so they wait for the row.
            self.progress.status = "diverged"
            return
        where = {"step": self.step, "total_steps": self.total_steps, "steps_per_epoch": self.steps_per_epoch}
        self.store.write_note("pulse", where | {"loss": loss, "accuracy": accuracy, "updated": time.time()})

    def _row_is_due(self) -> bool:
        step, rows = self.progress.step, self.progress.rows
        if not step or (rows and rows[-1]["step"] == step):
            return False
        if step % self.progress.steps_per_epoch == 0 or step == self._schedule.total(step - 1):
            return True
        every, size = self._settings.evaluate_every, self._settings.batch_size * self._settings.accumulate
        return every is not None and step * size // every > (step - 1) * size // every

    def _finish_row(self) -> Row | None:
        progress, learner, started = self.progress, self.learner, time.perf_counter()
        train = learner.descent.means()
        val = ranks.from_leader(learner.validate) if math.isfinite(train[0]) else (None, None)
        if not math.isfinite(train[0] + (val[0] or 0)):
            progress.status, self._unsaved = "diverged", True
            return None
        with Uninterrupted():
            progress.seconds += time.perf_counter() - started
            row = history.add_row(progress, train, val)
            learner.descent.reset_means()
            if progress.best_step == progress.step:
                progress.witness = learner.witness()
                self._new_best = {
                    key: value.clone() for key, value in learner.scored.model.state_dict().items()
                }
            if progress.step >= self._schedule.total(progress.step):
                progress.status = "finished"
            elif history.has_stalled(progress, self._settings.patience):
                progress.status = "stopped early"
            self._unsaved = True
        return row

    def save(self) -> None:
        """Write whatever is not yet on disk."""
        if ranks.rank():
            self._unsaved = False
        if not self._unsaved:
            return
        with self._turn, Uninterrupted():
            started, state = time.perf_counter(), self.learner.state()
            before, self.progress.updated = self.progress.updated, time.time()
            try:
                checkpoint.save(self.store, self.progress, state, self._new_best)
            except CifarlabError:
                self.progress.updated = before
                raise
            self._new_best, self._unsaved = None, False
            self._saved_at = time.perf_counter()
            self._save_seconds = self._saved_at - started

    def join_group(self, group: str) -> None:
        """Mark the run as one of several that differ in their seeds alone."""
        if self.record.group != group and not ranks.rank():
            with self.store.writing():
                self.record.group = group
                self.store.write_record(self.record)

    def log(self, **values: Any) -> None:
        if not self._drivers:
            raise CifarlabError("log works while the run trains: call it inside 'for step in run.steps()'.")
        history.log(self.progress, values)
        self._unsaved = True

    def change(self, lr: float | None = None, epochs: int = 0) -> None:
        """From this step on, use another peak learning rate, or train for more epochs."""
        with self._turn, self._writing():
            try:
                change = Change(
                    step=self.step, lr=lr, epochs=epochs, from_here=self.status == "stopped early"
                )
            except ValidationError as error:
                raise CifarlabError(explain(error)) from None
            if self.status == "diverged":
                raise CifarlabError(
                    f"Run '{self.name}' diverged, so it cannot go on. Train anew with a lower lr."
                )
            if self.status != "unfinished" and not epochs:
                raise CifarlabError(f"Run '{self.name}' has {self.status}. Add epochs to go on with it.")
            if not self.step or self._learner is None:
                self._begin()
            self.progress.changes.append(change.model_dump())
            self.progress.status, self._unsaved = "unfinished", True
            self._plan()
