"""Notices what the user changes between steps, in the live model or in anything that their code refers to."""

from torch import nn

from cifarlab.experiment import Code
from cifarlab.inspection.snapshot import Snapshot


class EditWatch:
    """Comparing takes time, so the model is watched only once the user has been given it."""

    def __init__(self, code: Code | None = None) -> None:
        self._code = Snapshot(code) if code else None
        self._model: tuple[nn.Module, Snapshot] | None = None
        self._is_current = True

    def add(self, model: nn.Module) -> None:
        self._model = self._model or (model, Snapshot(model))

    def renew(self, with_code: bool) -> None:
        """Take in what training itself has changed."""
        if self._model:
            self._model[1].renew()
        if self._code and with_code:
            self._code.renew()
        self._is_current = with_code

    def found(self) -> bool:
        if self._model and not self._model[0].training:  # Looking at it in evaluation mode is no edit.
            self._model[0].train()
        if self._model and self._model[1].has_changed():
            return True
        return bool(
            self._code and (self._code.has_changed() if self._is_current else self._code.was_rebound())
        )
