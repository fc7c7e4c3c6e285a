"""What the Lab is working on. It is plain Python; the steps draw it."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError
from cifarlab.files import Root, project_root
from cifarlab.stored.store import BEST, RunStore
from cifarlab.ui.drafts import Drafts, digest
from cifarlab.ui.same_data import has_moved, is_on, label_within
from cifarlab.ui.worker import TURN


class Choices(BaseModel, frozen=True):
    """All that the user has chosen in the Lab itself. The panels inside it keep their own drafts."""

    step: Literal["Data", "Train", "Report", "Compare", "Predict", "Export"] = "Data"
    typed: dict[str, str] = {}  # The data step's fields.
    request: dict[str, Any] = {}  # The keywords of `load_data` last asked for.
    method: Literal["train", "design", "search"] = "train"
    run: str | None = None
    split: Literal["validation", "test"] = "validation"
    compared: list[str] | None = None  # None stands for the latest.
    pictures: str = ""
    heat_maps: bool = False
    ending: Literal[".onnx", ".pt2", ".html", ".yaml"] = ".onnx"
    file: str = ""


class LabState:
    """Labs that are given the same arguments in one project share their saved choices."""

    def __init__(self, data: Any, root: Root, settings: dict[str, Any]) -> None:
        self.root, self.settings = project_root(root), settings
        self._stated_root = {} if root is None else {"root": os.fspath(root)}
        is_text = isinstance(data, str | os.PathLike)
        self.given = None if is_text else data  # Used until other data is asked for.
        self._given_request: dict[str, Any] = {}
        self.data: Data | None = None
        self.runs: dict[str, int] = {}  # When the weights of each were saved, the latest first.
        self.has_runs_listed, self._trainings = False, 0
        self.listeners: list[Callable[[], None]] = []
        is_known = is_text or isinstance(data, Data | None)
        given = label_within(self.root, data) if is_known else type(data).__name__
        self.drafts, self.slot = Drafts(self.root), f"lab-{digest([given, settings])}"
        first = {"what": os.fspath(data)} if is_text else {}
        self.choices = Choices(typed=first, request=first)
        with suppress(ValidationError):  # Nothing is saved yet, or the file is damaged.
            self.choices = Choices.model_validate(self.drafts.read(self.slot))
        if not is_known:  # These may be other arrays than last time, so no data chosen since replaces them.
            self.choices = self.choices.model_copy(update={"typed": {}, "request": {}})

    def choose(self, **changes: Any) -> None:
        with TURN:
            if (chosen := self.choices.model_copy(update=changes)) != self.choices:
                # Only the changes, as an earlier Lab of the same cell may still hear of its run's end.
                self.choices, saved = chosen, self.drafts.read(self.slot) or dict(chosen)
                with suppress(CifarlabError):  # A project that cannot be written to can still be looked at.
                    self.drafts.write(self.slot, saved | changes)
            self.notify()

    def notify(self) -> None:
        with TURN:
            for listener in self.listeners:
                listener()

    @property
    def wants_data(self) -> bool:
        return bool(self.choices.request) or self.given is not None

    def load(self) -> Data:
        from cifarlab.data.load import load_data

        if self.choices.request:
            return load_data(**self.choices.request, root=self.root)
        if (data := load_data(self.given, root=self.root)).source:
            from cifarlab.stored.config_file import load_keywords  # It brings torch with it.

            self._given_request = load_keywords(data.source)
        return data

    def use_data(self, data: Data | None) -> None:
        self.data, self.runs, self.has_runs_listed = data, {}, False

    def turn_to(self, run: str) -> None:
        """The run has just halted, so the list is out of date."""
        self.has_runs_listed, self._trainings = False, self._trainings + 1
        self.choose(run=run)

    @property
    def edition(self) -> tuple[Any, ...]:
        """It changes whenever the runs must be listed again. Cells make runs too, so each step looks anew."""
        return self.data, self._trainings, self.choices.step

    def use_runs(self, runs: dict[str, int]) -> None:
        self.runs, self.has_runs_listed = runs, True
        self.notify()

    def trained_runs(self) -> dict[str, int]:
        """Those that have weights: on the data in hand or, if there is none, on any."""
        found, data = {}, self.data
        for store in RunStore.all(self.root):
            with suppress(OSError, CifarlabError):  # It has no weights yet, or is damaged.
                saved = (store.folder / BEST).stat().st_mtime_ns
                if data is None or is_on(data, store.record()):
                    found[store.name] = saved
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    @property
    def run(self) -> str | None:
        """The name of the run that is reported on, predicted with and exported."""
        return self.choices.run if self.choices.run in self.runs else next(iter(self.runs), None)

    @property
    def weights(self) -> tuple[str | None, int | None]:
        """It changes with the chosen run, and when that has trained further."""
        return self.run, self.runs.get(self.run or "")

    def open_run(self, name: str, with_data: bool = False) -> Any:
        """Each step opens its own, since they work at the same time."""
        from cifarlab.api.train import open_run

        source = RunStore(self.root, name).record().data["source"]
        is_loaded = self.data and (self.data.source == source or has_moved(source))
        return open_run(name, self.root, data=self.data if with_data and is_loaded else None)

    def _cannot_find_its_data(self) -> bool:
        with suppress(CifarlabError):  # It has been deleted, which the step says.
            source = RunStore(self.root, str(self.run)).record().data["source"]
            return not source or has_moved(source)
        return False

    def call(self, function: str, *values: Any, **keywords: Any) -> str:
        """The text of a call of one of cifarlab's functions, in this project."""
        named = (f"{key}={value!r}" for key, value in (keywords | self._stated_root).items())
        return f"cl.{function}({', '.join([*map(repr, values), *named])})"

    def loading_code(self) -> str:
        if not (request := dict(self.choices.request or self._given_request)):
            return "# data: the images that the Lab was given"
        return f"data = {self.call('load_data', request.pop('what'), **request)}"

    def opening_code(self, with_data: bool = False) -> str:
        if with_data and self.data and self._cannot_find_its_data():
            return f"{self.loading_code()}\nrun = {self.call('open_run', self.run, data=DATA)}"
        return f"run = {self.call('open_run', self.run)}"


class _Variable(str):
    def __repr__(self) -> str:
        return str(self)


DATA = _Variable("data")  # In the text of a call it stands for the variable.
