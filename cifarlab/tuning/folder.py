"""A study's files, under searches/NAME in the project: its record, its journal and its trials' runs."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from cifarlab.errors import CifarlabError, did_you_mean, say
from cifarlab.files import Root, building, project_root, replacing
from cifarlab.stored.records import current_recipe_name
from cifarlab.stored.store import RunStore, check_name
from cifarlab.tuning.journal import Journal

FORMAT_VERSION = 1  # Of study.json, and of the attributes that the journal's trials carry.


class Plan(BaseModel):
    """What was asked for. Two searches with equal plans are the same search, whatever their lengths."""

    space: str | None
    settings: dict[str, Any]
    start: Any
    max_parameters: int | None
    algorithm: str
    algorithm_args: dict[str, Any]
    hurdles: dict[str, Any] | None
    data: dict[str, Any]
    code: dict[str, str]  # Digests of the user's code and starting weights.


class Versioned(BaseModel):
    format: int = FORMAT_VERSION


class StudyRecord(Versioned):
    """`sampler` and `pruner` hold the defaults as they were scaled to the first budget; they never change."""

    cifarlab: str
    created: float
    plan: Plan
    sampler: dict[str, Any]
    pruner: dict[str, Any] | None
    paced_by_time: bool = False
    finalists: int
    trials: int | None
    budget: float | None
    data_source: dict[str, Any] | None
    needs_objects: bool  # Whether the plan names Python objects that only the caller has.
    published: dict[str, str] = {}  # The project's copies of winners: names by their runs' ids.


class StudyFolder:
    def __init__(self, root: Root, name: str) -> None:
        self.root, self.name = project_root(root), check_name(name)
        self.path = self.root / "searches" / self.name
        self._record_file = self.path / "study.json"
        self.journal_file = self.path / "journal.log"

    def exists(self) -> bool:
        return self._record_file.is_file()

    def record(self) -> StudyRecord:
        if not self.exists():
            names = [path.parent.name for path in self.path.parent.glob("[!.]*/study.json")]
            raise CifarlabError(
                f"There is no search '{self.name}' in {self.path.parent}.{did_you_mean(self.name, names)}"
            )
        try:
            text = self._record_file.read_bytes()
            if Versioned.model_validate_json(text).format > FORMAT_VERSION:
                raise CifarlabError(
                    f"Search '{self.name}' was stored by a newer cifarlab. Upgrade to open it."
                )
            record = StudyRecord.model_validate_json(text)
        except (OSError, ValidationError):
            raise CifarlabError(
                f"{self._record_file} is damaged. Restore it, or search again with overwrite=True."
            ) from None
        if isinstance(recipe := record.plan.settings.get("recipe"), str):
            record.plan.settings["recipe"] = current_recipe_name(record.cifarlab, recipe)
        return record

    def create(self, record: StudyRecord) -> None:
        if self.path.exists():
            raise CifarlabError(f"{self.path} exists and is not a search. Use another name, or move it away.")
        try:
            with building(self.path) as draft:
                (draft / self._record_file.name).write_text(
                    record.model_dump_json(indent=1), encoding="utf-8"
                )
        except OSError as error:
            raise CifarlabError(
                f"Cannot create {self.path}: {error.strerror}. Choose another root."
            ) from error

    def write(self, record: StudyRecord) -> None:
        with replacing(self._record_file) as draft:
            draft.write_text(record.model_dump_json(indent=1), encoding="utf-8")

    def journal(self) -> Journal:
        return Journal(self.journal_file)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the study's one writer. The system frees the lock of a process that dies."""
        lock = FileLock(self.path / ".lock", thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise CifarlabError(
                f"Search '{self.name}' is running in another process, cell or panel. "
                f"Stop it there, or read it with cl.open_study({self.name!r})."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def run(self, number: int) -> RunStore:
        return RunStore(self.path, f"{self.name[:30]}-trial-{number}")

    def runs_kept(self) -> set[int]:
        endings = (path.name.rpartition("-")[2] for path in self.path.glob("checkpoint/[!.]*-trial-*"))
        return {int(ending) for ending in endings if ending.isdigit()}

    def winning_run(self, number: int) -> RunStore:
        """The project's copy of the winner, or the trial's own run until the search has ended with it."""
        trial = self.run(number)
        is_published = trial.exists() and trial.record().id in self.record().published
        return self.publish(number) if is_published else trial

    def publish(self, number: int) -> RunStore:
        """The project's copy of a trial's run. It is made anew if the user has deleted, replaced or extended it."""
        trial, record = self.run(number), self.record()
        key = trial.record().id
        old = RunStore(self.root, record.published[key]) if key in record.published else None
        if old and old.exists() and old.record().id == key and old.progress().rows == trial.progress().rows:
            return old
        copy = RunStore(self.root, trial.name)
        while copy.folder.exists() or copy.history_file.exists():
            copy = RunStore(self.root, f"{copy.name}+")
        if old and old.exists():
            say(
                f"Run '{old.name}' has changed since the search, so its winner is copied again, as '{copy.name}'."
            )
        record.published[key] = copy.name
        self.write(record)
        with building(copy.folder) as draft:
            shutil.copytree(trial.folder, draft, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
        copy.write_history(copy.progress().rows)
        return copy

    def delete(self) -> None:
        """Remove the study. Winners that were copied into the project are ordinary runs, and stay."""
        with self.writing():
            pass
        # Renamed first, so that a kill cannot leave half a study under the name.
        shutil.rmtree(self.path.rename(self.path.with_name(f".deleted-{os.urandom(6).hex()}")))
