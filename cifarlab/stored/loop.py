"""The one training loop. It holds a stored run open, and drives its steps, its rows and its saves."""

import math
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, cast

from torch import Tensor, nn

from cifarlab.checking import checked
from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError, DivergedError, say
from cifarlab.experiment import Change, Code, Experiment
from cifarlab.stored import checkpoint
from cifarlab.stored.edits import EditWatch
from cifarlab.stored.interrupts import Uninterrupted
from cifarlab.stored.origin import start_of
from cifarlab.stored.records import EDITED
from cifarlab.stored.reopening import has_drifted, recorded_code, recorded_data
from cifarlab.stored.saver import Saver
from cifarlab.stored.store import RunStore
from cifarlab.training import pace, ranks, rows
from cifarlab.training.assembly import assemble
from cifarlab.training.beginning import begin
from cifarlab.training.hardware import choose_device
from cifarlab.training.history import Progress, Row
from cifarlab.training.memory import FOR_A_STEP, borrowing, naming_shortage
from cifarlab.training.schedule import Schedule, steps_per_epoch
from cifarlab.training.state import TrainingState
from cifarlab.training.step import take_step, validate

PULSE_SECONDS = 1.0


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


def _tell(listeners: Sequence[Any], hook: str, *arguments: Any) -> None:
    for listener in listeners:
        if hasattr(listener, hook):
            getattr(listener, hook)(*arguments)


class RunLoop:
    """`data` and `code` are found when first needed, if left out. `is_checked` vouches that `code` is the run's."""

    def __init__(
        self,
        store: RunStore,
        data: Data | None = None,
        code: Code | None = None,
        device: str | None = None,
        is_checked: bool = False,
        training: TrainingState | None = None,
    ) -> None:
        self.store, self.name, self.device, self.code = store, store.name, device, code or {}
        self.record, self.given_data, self._data = store.record(), data, data
        self._callbacks: list[Any] | None = None
        self._drivers, self._turn = 0, threading.RLock()
        self._was_vouched = self._is_checked = is_checked
        self._pulsed_at = 0.0
        self._read_progress()
        if training:
            self._hold(training, self.code)

    def _read_progress(self) -> None:
        """Fall back on the last save."""
        self.progress = progress = self.store.progress()
        self._training: TrainingState | None = None
        self._saver = Saver(self.store, calibrates=self.record.made_in_format > 1)
        self._is_midway, self._edits = False, EditWatch()
        self._settings = settings = self.record.experiment
        if not progress.steps_per_epoch:
            progress.steps_per_epoch = steps_per_epoch(settings, self.record.data["train_images"])
            progress.planned_steps = settings.steps or (settings.epochs or 0) * progress.steps_per_epoch
            progress.changes = [change.model_dump() for change in settings.changes]
        self._plan()

    def _plan(self) -> None:
        progress = self.progress
        changes = [Change(**change) for change in progress.changes]
        self._schedule = Schedule(self._settings, progress.planned_steps, progress.steps_per_epoch, changes)
        progress.total_steps = self._schedule.total(max((change.step for change in changes), default=0))

    def refresh(self) -> Progress:
        """Take in what another process, or another object for this run, has done since."""
        if self._drivers:
            return self.progress
        if (record := self.store.record()).id != self.record.id:
            raise CifarlabError(f"{self.store} has been overwritten since this was made. Open it again.")
        self.record = record
        if self.store.progress().updated != self.progress.updated:
            self._read_progress()
        return self.progress

    @property
    def experiment(self) -> Experiment:
        """The settings, with the changes made along the way."""
        return self._settings.model_copy(update={"changes": tuple(self._schedule.changes)})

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
    def training(self) -> TrainingState:
        if self._training is None:
            code = recorded_code(self.store, self.record, self.code)
            # Code that this object has trained with may have state, so a change in it is noted and not refused.
            strict, place = not self._was_vouched, (self.store, self.record)
            if not self._is_checked and has_drifted(*place, self.data, code, self.device, strict):
                self._mark_edited()
            self._hold(assemble(self.data, self._settings, code, self.device, start_of(*place)), code)
        return cast(TrainingState, self._training)

    def _hold(self, training: TrainingState, code: Code) -> None:
        self._training, self._is_checked, training.progress = training, False, self.progress
        self._edits = EditWatch(code if training.has_own_code else None)

    def live_model(self) -> nn.Module:
        with self._turn:
            training = self.ready() if self.progress.step else self.training
            self._note_edits()
            self._edits.add_model(training.model)
            return training.model

    def _note_edits(self) -> None:
        if self.progress.status == "unfinished" and self._edits.found():
            self._mark_edited()
            _tell([self.training.graph, self.training.method], "give_way")  # These would not see the edit.

    def _mark_edited(self) -> None:
        if EDITED not in self.record.code and not ranks.rank():
            say(f"{self.store} was edited while it was open, so cl.train will not return it again.")
            self.record.code[EDITED] = None
            self.store.write_record(self.record)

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
                # Ranks must set up together, so none of them keeps its state.
                if not self._drivers and (self.progress.status != "unfinished" or ranks.count() > 1):
                    self._training, self._edits = None, EditWatch()

    def steps(self, observers: Sequence[Any] = (), watch: bool = False) -> Generator[Step, None, None]:
        """Train, a step each time one is asked for. Closing the generator saves, and frees the run.

        `watch` is for a loop in which the user's code runs between the steps.
        """
        self.refresh()
        with ExitStack() as memory, ExitStack() as stack:  # Memory goes back once the state is dropped.
            # An ended run is only tidied, which a read-only one goes without.
            has_ended = self.progress.status != "unfinished" and ranks.count() == 1
            with suppress(CifarlabError) if has_ended else nullcontext():
                stack.enter_context(self._writing())
                if self.progress.step and not self._saver.is_behind and not ranks.rank():
                    checkpoint.settle(self.store, self.progress)
            observers = [] if ranks.rank() else observers
            for observer in observers:
                _tell([observer], "start", self)
                stack.callback(_tell, [observer], "close", self)
            if self.progress.status == "unfinished":
                memory.enter_context(self._borrowing())
                self._begin()
            while self.progress.status == "unfinished":
                with self._turn:
                    step = self._advance(watch)
                if step is not None:
                    _tell(observers, "after_step", self, step)
                    yield step
        if self.progress.status == "diverged":
            best = self.progress.best
            kept = f" The weights of epoch {best['epoch']:g} are kept." if best else ""
            raise DivergedError(
                f"{self.store} diverged: by step {self.progress.step} its loss was NaN or infinite.{kept} "
                f"Try a lower lr than {self._settings.lr:g}, or grad_clip."
            )

    def ready(self) -> TrainingState:
        """The state, set up and with what was saved loaded."""
        if not (training := self.training).has_begun:
            self._note_edits()
            begin(training, checkpoint.load_state(self.store) if training.resumed else None)
            self._callbacks = training.own_callbacks
            self._edits.renew(True)
        return training

    def own_callbacks(self) -> list[Any]:
        with self._turn:
            if self._callbacks is None:
                self.ready()
            if self._training and self._training.has_begun:
                self._note_edits()
                self._edits.add_callbacks(self._training)
        return self._callbacks or []

    @contextmanager
    def _borrowing(self) -> Iterator[None]:
        with borrowing(choose_device(self.device), self._settings.fast_paths), naming_shortage(FOR_A_STEP):
            yield

    def _begin(self) -> None:
        started, training, progress = time.perf_counter(), self.training, self.progress
        progress.device, progress.precision = training.device.type, training.hardware.precision
        self._note_edits()
        self._forecast = pace.Forecast(training, progress.total_steps - progress.step)
        self._edits.renew(True)
        self.ready()
        if self._settings.budget and not progress.updated and not self._saver.is_behind:
            fitting = pace.steps_within(training, self._settings.budget, started)
            progress.planned_steps = min(fitting, progress.planned_steps or fitting)
            self._plan()
            self._edits.renew(True)
            self._saver.is_behind = True
            self.save()
        progress.seconds += time.perf_counter() - started
        self._saver.restart_clock()

    def _advance(self, watch: bool) -> Step | None:
        """None when all that was left of the step was a validation that had been interrupted."""
        self._note_edits()
        progress, training, started = self.progress, self.ready(), time.perf_counter()
        try:
            if steps := not self._row_is_due():
                with Uninterrupted():
                    self._is_midway = True
                    take_step(training, self._schedule.lr(progress.step, training.rates.peak))
                    progress.lr, self._saver.is_behind, self._is_midway = training.lr, True, False
            now = time.perf_counter()
            progress.seconds += now - started
            row = self._finish_row() if self._row_is_due() else None
        except BaseException:
            if self._is_midway:  # Half a step cannot be undone.
                self._read_progress()
            raise
        finally:
            self._edits.renew(watch)
        if self._forecast.is_open:
            self._forecast.note_step(training, now - started)
        if row is None and now - self._pulsed_at > PULSE_SECONDS:
            self._pulse()
        if progress.status != "unfinished" or self._saver.is_due(row is not None):
            self.save()
        if not steps or progress.status == "diverged":
            return None
        epoch = math.ceil(progress.step / progress.steps_per_epoch)
        return Step(progress.step, progress.total_steps, epoch, training.lr, row, training.loss)

    def _pulse(self) -> None:
        """Check the loss, and tell anyone who watches from another process how far the run is."""
        loss, self._pulsed_at = self.training.means()["train_loss"], time.perf_counter()
        if not math.isfinite(loss) and ranks.count() == 1:  # Ranks' clocks differ, so they wait for the row.
            self.progress.status = "diverged"
        elif not ranks.rank():
            where = {key: getattr(self.progress, key) for key in ("step", "total_steps", "steps_per_epoch")}
            self.store.write_note("pulse", where | {"loss": loss})

    def _row_is_due(self) -> bool:
        return rows.is_due(self.progress, self._schedule, self._settings)

    def _finish_row(self) -> Row | None:
        progress, training, started = self.progress, self.training, time.perf_counter()
        scores = training.means()
        self._is_midway = training.acts_at("before_validation")  # Otherwise it can simply be repeated.
        scores |= validate(training) if math.isfinite(scores["train_loss"]) else {}
        if not math.isfinite(scores["train_loss"] + scores.get("val_loss", 0)):
            progress.status, self._saver.is_behind, self._is_midway = "diverged", True, False
            return None
        with Uninterrupted():
            self._is_midway = True
            progress.seconds += time.perf_counter() - started
            row = rows.close(training, scores, self._schedule, self._saver.keep_best)
            self._saver.is_behind, self._is_midway = True, False
        return row

    def save(self) -> None:
        """Write whatever is not yet on disk."""
        self._saver.is_behind &= not ranks.rank()
        if self._saver.is_behind:
            with self._turn, Uninterrupted():
                self._note_edits()
                self._saver.save(self.training)

    def join_group(self, group: str) -> None:
        """Mark the run as one of several that differ in their seeds alone."""
        if self.record.group != group and not ranks.rank():
            with self.store.writing():
                self.record.group = group
                self.store.write_record(self.record)

    def log(self, **values: Any) -> None:
        if self._training is None or not self._drivers:
            raise CifarlabError("log works while the run trains: call it inside 'for step in run.steps()'.")
        self._training.log(**values)
        if not self._is_midway:  # In a step, the row that it will belong to is not yet the latest.
            self._training.enter_logged()
        self._saver.is_behind = True

    def change(self, lr: float | None = None, epochs: int = 0) -> None:
        """From this step on, use another peak learning rate, or train for more epochs."""
        with self._turn, self._writing():
            progress, status = self.progress, self.progress.status
            asked = {"step": progress.step, "lr": lr, "epochs": epochs}
            change = checked(Change, asked | {"from_here": status == "stopped early"})
            if status == "diverged":
                raise CifarlabError(f"{self.store} diverged, so it cannot go on. Train anew with a lower lr.")
            if status != "unfinished" and not epochs:
                raise CifarlabError(f"{self.store} has {status}. Add epochs to go on with it.")
            if not progress.step or self._training is None:
                with self._borrowing():
                    self._begin()
            progress.changes.append(change.model_dump())
            progress.status, progress.stopping, self._saver.is_behind = "unfinished", False, True
            self._plan()
