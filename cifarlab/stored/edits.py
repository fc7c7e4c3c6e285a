"""Notices what the user changes between steps: in the live model or callbacks, or in what their code refers to."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from cifarlab.experiment import Code
from cifarlab.inspection.snapshot import Snapshot
from cifarlab.training.scorer import modes_restored
from cifarlab.training.state import TrainingState


class EditWatch:
    """Comparing takes time, so a live object is watched only once the user has been given it."""

    def __init__(self, code: Code | None = None) -> None:
        self._code = Snapshot(code) if code else None
        self._model: nn.Module | None = None
        self._live: dict[str, Snapshot] = {}
        self._is_current = True

    def add_model(self, model: nn.Module) -> None:
        if self._model is None:
            self._model = model
            with self._as_it_trains():
                self._live["model"] = Snapshot(model)

    def add_callbacks(self, training: TrainingState) -> None:
        self._live["callbacks"] = Snapshot(training.own_callbacks, apart=training.shared)

    @contextmanager
    def _as_it_trains(self) -> Iterator[None]:
        """Looking at the model in evaluation mode is no edit, since the next step ends that mode."""
        if self._model is None or self._model.training:
            yield
        else:
            with modes_restored(self._model):
                self._model.train()
                yield

    def renew(self, with_code: bool) -> None:
        """Take in what training itself has changed."""
        if self._live:
            with self._as_it_trains():
                for snapshot in self._live.values():
                    snapshot.renew()
        if self._code and with_code:
            self._code.renew()
        self._is_current = with_code

    def found(self) -> bool:
        if self._live:
            with self._as_it_trains():
                if any(snapshot.has_changed() for snapshot in self._live.values()):
                    return True
        code = self._code
        return code is not None and (code.has_changed() if self._is_current else code.was_rebound())
