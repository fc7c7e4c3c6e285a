"""Optuna's journal file, written so that it opens after any kill and can be read while it grows."""

import json
import os
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend
from optuna.study import StudyDirection

from cifarlab.errors import CifarlabError


class Journal(BaseJournalBackend):
    """Changes stay in memory until `commit`, which only the holder of the study's lock may call.

    Optuna's own file backend leaves a lock behind when it is killed, and appends to a half-written line.
    """

    def __init__(self, path: Path, must_exist: bool = False) -> None:
        content = path.read_bytes() if must_exist or path.exists() else b""
        *lines, torn = content.split(b"\n")
        self.path, self._whole_bytes, self._logs = path, len(content) - len(torn), []
        self.unsaved: list[dict[str, Any]] = []
        for number, line in enumerate(lines, 1):
            try:
                self._logs.append(json.loads(line))
            except ValueError:
                remedy = "Delete from there on to keep the earlier trials."
                raise CifarlabError(f"{path}, line {number} is damaged. {remedy}") from None

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self._logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._logs += logs
        self.unsaved += logs

    def commit(self) -> None:
        lines = "".join(json.dumps(log, separators=(",", ":")) + "\n" for log in self.unsaved).encode()
        try:
            with self.path.open("ab") as file:
                file.truncate(self._whole_bytes)
                file.write(lines)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            remedy = "Mend that, and search again to go on."
            raise CifarlabError(f"Cannot write {self.path}: {error.strerror}. {remedy}") from error
        self.unsaved, self._whole_bytes = [], self._whole_bytes + len(lines)

    def study(self, name: str, maximize: bool = True) -> optuna.Study:
        """The journal's one study, created if the journal is empty. Optuna would announce that."""
        storage, level = JournalStorage(self), optuna.logging.get_verbosity()
        if not storage.get_all_studies():
            optuna.logging.set_verbosity(optuna.logging.WARNING)
            storage.create_new_study([StudyDirection.MAXIMIZE if maximize else StudyDirection.MINIMIZE], name)
            optuna.logging.set_verbosity(level)
        return optuna.load_study(study_name=storage.get_all_studies()[0].study_name, storage=storage)
