"""A run as a panel's job."""

from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

from torch import nn

from cifarlab.analysis.as_code import command_line, departures, keywords_of, python_code
from cifarlab.analysis.chart import Chart
from cifarlab.analysis.observers import choose_observers
from cifarlab.analysis.run_table import settings_of
from cifarlab.analysis.views import RunView
from cifarlab.api.run import Run
from cifarlab.checking import checked
from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError
from cifarlab.experiment import CODE_SETTINGS, Change, Experiment, read_config, separate_code
from cifarlab.inspection.fingerprint import fingerprint
from cifarlab.resolving import resolve
from cifarlab.stored.loop import RunLoop
from cifarlab.stored.records import MODEL_CLASSES, Record
from cifarlab.stored.reopening import (
    classes_digest,
    has_drifted,
    matching_data,
    recorded_code,
    recorded_object,
)
from cifarlab.stored.store import RunStore
from cifarlab.ui.drafts import Keywords, instances_in, lacking, objects_in, with_objects
from cifarlab.ui.in_effect import in_effect
from cifarlab.ui.job import Job
from cifarlab.ui.same_data import Source, has_moved, is_on

FIELDS = Experiment.model_fields
FOLLOW_THE_DATA = ("batch_size", "balance", "metric")


class RunJob(Job):
    kind, stores = "run", RunStore

    def __init__(self, typed: Keywords, place: Keywords) -> None:
        super().__init__(typed, place)
        self._change: Keywords = {}
        self._pulse: object = None
        self._edited: Keywords = {}
        self._absent: list[str] = []  # The settings whose import path does not give what the run had.

    @staticmethod
    def first_draft(config: Any, given: Keywords) -> Keywords:
        resolve(given | {"config": config, "data": "given"})
        in_file = {key: value for key, value in read_config(config).items() if key in ("recipe", *FIELDS)}
        settings, code = separate_code(in_file | given)
        return settings | code

    @property
    def keywords(self) -> Keywords:
        """Without what was typed for a search, as when a design had lists."""
        known = {key: value for key, value in self.typed.items() if key in ("recipe", "name", *FIELDS)}
        return known | {key: value for key, value in self.place.items() if key != "cluster"}

    @property
    def settings(self) -> Keywords | None:
        """Those that the stored run has in effect, after its changes."""
        if not self.store:
            return None
        settings = settings_of(self.run.loop.record, self.run.loop.progress)
        for change in settings["changes"]:
            settings["lr"] = change["lr"] or settings["lr"]
            settings["epochs"] = settings["epochs"] and settings["epochs"] + change["epochs"]
        return settings

    @property
    def recorded_source(self) -> Source:
        return self.run.loop.record.data["source"]

    def open(self, name: str) -> None:
        store = RunStore.named(name, self.place["root"])
        record, data = store.record(), self.place["data"]
        # An object stands for the run's own if its digest says so, or if there can be no digest.
        own = separate_code(self.typed)[1]
        code = {
            key: own[key] for key in own.keys() & record.code if fingerprint(own[key]) == record.code[key]
        }
        if _has_its_layers(model := own.get("model"), record) and store.holds_work():
            sizes = (0 if nn.parameter.is_lazy(weight) else weight.numel() for weight in model.parameters())
            code |= {"model": model} if sum(sizes) == record.parameters else {}
        its_data = None
        if isinstance(data, Data) and is_on(data, record):
            with suppress(CifarlabError):  # The run then looks for its own, when that is needed.
                its_data = matching_data(store, record, data)
        loop = RunLoop(store, its_data, code, self.place.get("device"))
        self.run, self.typed = Run.of(loop, choose_observers(self.place.get("log_to"))), code
        self.view = RunView(loop)
        # A class that has been edited since is not the run's, but it is what a draft from the run should use.
        self._edited = {key: own[key] for key in own.keys() - instances_in(own)}
        self._absent = [
            key for key in record.code.keys() & CODE_SETTINGS if not _has_path(store, record, key)
        ]
        self.messages += [" ".join(record.plan["reasons"])] if record.plan and record.plan["reasons"] else []
        self._become(store)

    def as_draft(self, typed: Keywords) -> Keywords:
        unedited = [key for key in self._absent if typed.get(key) == self.typed.get(key)]
        return lacking(with_objects(super().as_draft(typed), self._edited), unedited)

    def began_otherwise(self, objects: Keywords) -> bool:
        model, record = objects.get("model"), self.store and self.run.loop.record
        return bool(record and _has_its_layers(model, record) and fingerprint(model) != record.code["model"])

    def check_fit(self) -> None:
        loop, data = self.run.loop, self.place["data"]
        if isinstance(data, Data) and is_on(data, loop.record):
            data = matching_data(self.store, loop.record, data)
            if loop.code and loop.record.evidence:
                code = recorded_code(self.store, loop.record, loop.code)
                has_drifted(self.store, loop.record, data, code, loop.device, strict=True)

    def _make(self, overwrite: bool) -> RunStore:
        self.run = Run(**self.keywords, overwrite=overwrite)
        self.view = RunView(self.run.loop)
        return self.run.store

    def _recorded(self) -> Keywords:
        """What was asked for. Whatever followed from that stays free to follow again in a draft."""
        record = self.run.loop.record
        named = {"name": self.store.name} | ({"recipe": record.recipe} if record.recipe else {})
        if record.plan:  # The recipe 'auto' chose the rest.
            asked = {key: value for key, value in record.plan["for"].items() if key in FIELDS}
            shared = {key: record.settings[key] for key in ("seed", "fold")}
            return named | departures("auto", shared) | asked | objects_in(self.typed)
        typed = departures(record.recipe, record.settings | record.unused)
        if typed.pop("min_batches", None) is not None:
            typed["batch_size"] = record.settings["batch_size"]
        free = {key: value for key, value in typed.items() if key not in FOLLOW_THE_DATA}
        follows = in_effect(resolve(free | {"recipe": record.recipe}), self.run.loop.given_data)
        kept = {key: value for key, value in typed.items() if key in free or value != follows.get(key)}
        return named | kept | objects_in(self.typed)

    def refresh(self) -> None:
        self.run.loop.refresh()
        if self.watching and (pulse := self.store.note("pulse")) and pulse != self._pulse:
            self._pulse = pulse
            self.view.note(pulse["step"], pulse["loss"])

    def _watch(self) -> Generator[None]:
        try:
            yield from super()._watch()
        finally:
            self.view.close(self.run.loop)

    @property
    def stamp(self) -> tuple[Any, ...]:
        progress = self.run.loop.progress if self.run else None
        return *super().stamp, progress and (progress.planned_steps, len(progress.changes))

    def stored_status(self) -> str:
        return self.run.loop.progress.status

    def plan_start(self) -> None:
        self._change = {}

    def plan_change(self, **change: Any) -> None:
        asked = checked(Change, {"step": 0} | change)
        if (status := self.stored_status()) == "diverged":
            raise CifarlabError(f"{self.store} diverged, so it cannot go on. Lower the rate, and Start anew.")
        if status != "unfinished" and not asked.epochs:
            raise CifarlabError(f"{self.store} has {status}. Add epochs to go on with it.")
        self._change = asked.model_dump(exclude={"step"}, exclude_defaults=True)

    def _go_on(self) -> Generator[Any]:
        change, self._change = self._change, {}
        if change:
            self.run.change(**change)
        yield from self.run.loop.steps([*self.run.observers, self.view])
        self.run.save_curves()

    def code(self) -> tuple[str, ...]:
        keywords = self.keywords
        if self.store:
            beside = {key: value for key, value in self.place.items() if key in ("root", "device", "log_to")}
            keywords = keywords_of(self.store) | objects_in(self.typed) | beside
            if self.source and self.store.root != Path.cwd():  # Its paths would be seen from the root.
                keywords["data"] = self.source
            elif has_moved(self.recorded_source) and self.run.loop.given_data:
                keywords["data"] = self.place["data"]
        keywords = self.without_usual_root(keywords)
        return python_code(keywords), command_line(keywords)

    def picture_line(self) -> str:
        return self.view.result(self.status)

    def picture_charts(self) -> list[Chart]:
        return self.view.charts()


def _has_its_layers(model: Any, record: Record) -> TypeGuard[nn.Module]:
    """Whether this is an instance like the one that the run was given."""
    return isinstance(model, nn.Module) and classes_digest(model) == record.code.get(MODEL_CLASSES, "")


def _has_path(store: RunStore, record: Record, key: str) -> bool:
    with suppress(CifarlabError):
        return not isinstance(recorded_object(store, record, key, None, unchanged=True), nn.Module)
    return False
