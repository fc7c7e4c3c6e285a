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
        self.path = path
        content = path.read_bytes() if must_exist or path.exists() else b""
        *lines, torn = content.split(b"\n")
        self._cut_at = len(content) - len(torn) if torn else None
        self._logs = []
        for number, line in enumerate(lines, 1):
            try:
                self._logs.append(json.loads(line))
            except ValueError:
                raise CifarlabError(
                    f"{path}, line {number} is damaged. Delete from there on to keep the earlier trials."
                ) from None
        self._saved = len(self._logs)

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self._logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._logs += logs

    def commit(self) -> None:
        lines = "".join(json.dumps(log, separators=(",", ":")) + "\n" for log in self._logs[self._saved :])
        if not lines:
            return
        with self.path.open("ab") as file:
            if self._cut_at is not None:
                file.truncate(self._cut_at)
            file.write(lines.encode())
            file.flush()
            os.fsync(file.fileno())
        self._saved, self._cut_at = len(self._logs), None

    def study(self, name: str, maximize: bool = True) -> optuna.Study:
        """The journal's one study, created if the journal is empty."""
        storage = JournalStorage(self)
        if not storage.get_all_studies():
            level = optuna.logging.get_verbosity()
            optuna.logging.set_verbosity(optuna.logging.WARNING)
            try:
                storage.create_new_study(
                    [StudyDirection.MAXIMIZE if maximize else StudyDirection.MINIMIZE], name
                )
            finally:
                optuna.logging.set_verbosity(level)
        return optuna.load_study(study_name=storage.get_all_studies()[0].study_name, storage=storage)
