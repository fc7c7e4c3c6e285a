"""A search's files, under searches/NAME in the project: its record, its journal and its trials' runs."""

import shutil
from typing import Any

import optuna
from pydantic import BaseModel

from cifarlab.errors import say
from cifarlab.files import building
from cifarlab.stored import format_1
from cifarlab.stored.folder import Store
from cifarlab.stored.store import RunStore
from cifarlab.tuning.journal import Journal
from cifarlab.tuning.results import Results


class Plan(BaseModel):
    """What was asked for, whatever its length."""

    space: str | None
    settings: dict[str, Any]
    start: Any
    max_parameters: int | None
    algorithm: str
    algorithm_args: dict[str, Any]
    hurdles: dict[str, Any] | None
    data: dict[str, Any]
    code: dict[str, str | None]  # Digests of the user's code and starting weights.


class SearchRecord(BaseModel):
    """`sampler` and `pruner` hold the defaults as they were scaled to the first budget; they never change."""

    cifarlab: str
    created: float
    plan: Plan
    recipes: dict[str, dict[str, Any]]  # All the settings of each recipe that it uses; "" is for none.
    suited: dict[str, str | None]  # The recipe of each model, where none was named.
    evidence: list[dict[str, Any]] = []  # What each combination of the user's code did in a rehearsal.
    metric: dict[str, Any] = {"name": "accuracy", "higher_is_better": True}
    sampler: dict[str, Any]
    pruner: dict[str, Any] | None
    paced_by_time: bool = False
    finalists: int
    trials: int | None
    budget: float | None
    data_source: dict[str, Any] | None
    needs_objects: bool  # Whether the plan names Python objects that only the caller has.
    published: dict[str, str] = {}  # The project's copies of winners: names by their runs' ids.
    made_in_format: int = 2


class SearchStore(Store):
    kind, parent, record_name, traces = "search", "searches", "study.json", ("journal.log",)
    activity = "running"

    def record(self) -> SearchRecord:
        return self.read_record(format_1.upgrade_search, SearchRecord)

    def open_journal(self) -> tuple[Journal, optuna.Study]:
        """The journal is written before any trial's run, so a run without it means that it was lost."""
        path, record = self.folder / "journal.log", self.record()
        with self.reading(path):
            journal = Journal(path, must_exist=bool(self.runs_kept() or record.published))
        return journal, journal.study(self.name, record.metric["higher_is_better"])

    def results(self, study: optuna.Study | None = None) -> Results:
        return Results(study or self.open_journal()[1], self.record().metric["name"])

    def holds_work(self) -> bool:
        return any(not design.error for design in self.results().designs)

    def run(self, number: int) -> RunStore:
        return RunStore(self.folder, f"{self.name[:30]}-trial-{number}")

    def runs_kept(self) -> set[int]:
        endings = (path.name.rpartition("-")[2] for path in self.folder.glob("checkpoint/[!.]*-trial-*"))
        return {int(ending) for ending in endings if ending.isdigit()}

    def winning_run(self, number: int) -> RunStore:
        """The project's copy of the winner, or the trial's own run until the search has ended with it."""
        trial, published = self.run(number), self.record().published
        if trial.exists():
            return self.publish(number) if trial.record().id in published else trial
        copies = {
            key: RunStore(self.root, name)
            for key, name in published.items()
            if name.rstrip("+") == trial.name
        }
        return next(
            (copy for key, copy in copies.items() if copy.exists() and copy.record().id == key), trial
        )

    def publish(self, number: int) -> RunStore:
        """The project's copy of a trial's run. It is made anew if the user has deleted, replaced or extended it."""
        trial, record = self.run(number), self.record()
        key, rows = trial.record().id, trial.progress().rows
        copy = RunStore(self.root, record.published.get(key, trial.name))
        if not (copy.exists() and copy.record().id == key and copy.progress().rows == rows):
            old, copy = copy, RunStore(self.root, trial.name)
            while any(path.exists() for path in copy.paths):
                copy = RunStore(self.root, f"{copy.name}+")
            if key in record.published and old.exists():
                say(f"{old} has changed since the search, so its winner is copied again, as '{copy.name}'.")
            record.published[key] = copy.name
            self.write_record(record)
            with building(copy.folder) as draft:
                shutil.copytree(trial.folder, draft, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
        if not copy.history_file.exists():
            copy.write_history(rows)
        return copy
