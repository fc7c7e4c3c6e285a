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

PLANNED = ("space", "start", "max_parameters", "algorithm", "algorithm_args", "hurdles")


class SearchRecord(BaseModel):
    """`sampler` and `pruner` hold the defaults as they were scaled to the first budget; they never change."""

    cifarlab: str
    created: float
    plan: dict[str, Any]  # What cannot change: the PLANNED options, and the settings, data and code.
    recipes: dict[str, dict[str, Any]]  # All the settings of each recipe that it uses; "" is for none.
    suited: dict[str, str | None]  # The recipe of each model, where none was named.
    evidence: list[dict[str, Any]] = []  # What each combination of the user's code did in a rehearsal.
    metric: dict[str, Any] = {"name": "accuracy", "higher_is_better": True}
    balancing: dict[str, Any] = {"balance": False, "metric": None}  # For trials that leave these unset.
    sampler: dict[str, Any]
    pruner: dict[str, Any] | None
    paced_by_time: bool = False
    finalists: int
    trials: int | None
    budget: float | None
    data_source: dict[str, Any] | None
    data_name: str | None = None
    needs_objects: bool  # Whether the plan names Python objects that only the caller has.
    published: dict[str, str] = {}  # The project's copies of winners: names by their runs' ids.
    made_in_format: int = 2

    @property
    def order(self) -> list[str] | None:
        """Format 1 drew its settings in the order in which they were first given."""
        return list(self.plan["settings"]) if self.made_in_format == 1 else None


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

    def status(self, results: Results) -> str:
        """'running', 'finished', 'failed' if every trial did, or else 'unfinished'."""
        record, states = self.record(), {design.state for design in results.designs}
        if self.is_busy():
            return "running"
        if "running" in states or results.closed_at != [record.trials, record.budget]:
            return "unfinished"
        if results.winner:
            return "finished"
        return "unfinished" if "stopped" in states else "failed"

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
        copies = (RunStore(self.root, name) for name in published.values() if name.rstrip("+") == trial.name)
        return next((copy for copy in copies if copy.exists() and copy.record().id in published), trial)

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
