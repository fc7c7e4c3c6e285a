"""What a run that trains has yet to put on disk, and when it does."""

import time

from torch import Tensor

from cifarlab.errors import CifarlabError
from cifarlab.stored import checkpoint, witness
from cifarlab.stored.store import RunStore
from cifarlab.training.state import TrainingState
from cifarlab.training.step import appraise

SAVE_EVERY_SECONDS = 30
WORK_PER_SAVE = 20  # Saves are spaced out so that they take at most a twentieth of the time.


class Saver:
    def __init__(self, store: RunStore, calibrates: bool) -> None:
        self._store, self._calibrates = store, calibrates
        self.is_behind = False  # Whether the run has moved on since its last save.
        self._best: dict[str, Tensor] | None = None
        self._best_outputs: Tensor | None = None  # On the validation images, until they are appraised.
        self._save_seconds = 0.0
        self.restart_clock()

    def restart_clock(self) -> None:
        self._saved_at = time.perf_counter()

    def keep_best(self, training: TrainingState) -> None:
        """The weights that were just validated are the best so far."""
        training.progress.witness = witness.take(training)
        self._best = {key: value.clone() for key, value in training.scored.state_dict().items()}
        self._best_outputs = training.validated if training.data.classes else None

    def is_due(self, is_at_a_row: bool) -> bool:
        wait = max(0 if is_at_a_row else SAVE_EVERY_SECONDS, WORK_PER_SAVE * self._save_seconds)
        return time.perf_counter() - self._saved_at >= wait

    def save(self, training: TrainingState) -> None:
        started, state, progress = time.perf_counter(), training.state_dict(), training.progress
        if self._best_outputs is not None:  # Saves are rarer than rows, and their time is rationed.
            appraise(training, self._best_outputs, calibrates=self._calibrates)
            self._best_outputs = None
        before, progress.updated = progress.updated, time.time()
        try:
            checkpoint.save(self._store, progress, state, self._best)
        except CifarlabError:
            progress.updated = before
            raise
        self._best, self.is_behind = None, False
        self.restart_clock()
        self._save_seconds = self._saved_at - started
