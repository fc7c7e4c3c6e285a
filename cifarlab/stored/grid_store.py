"""A grid's record, under grids/NAME. Its runs are the project's own, and the record only lists them."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel

from cifarlab.errors import CifarlabError
from cifarlab.experiment import import_path
from cifarlab.files import Root
from cifarlab.stored import identity
from cifarlab.stored.folder import Store
from cifarlab.stored.records import EDITED
from cifarlab.stored.store import RunStore


class Member(BaseModel):
    """One seed of one combination."""

    name: str
    id: str
    is_own: bool  # Whether the grid made the run, and did not find it.
    error: str | None = None


class Cell(BaseModel):
    """One combination. Cells with the same `scored_on` for a split have the same images and labels in it."""

    labels: dict[str, Any]
    members: list[Member]
    scored_on: dict[str, str]
    test_fingerprint: str
    data_source: dict[str, Any] | None


class GridRecord(BaseModel):
    created: float
    seeds: list[int]
    cells: list[Cell]
    baseline: int
    split: str
    paired: bool
    notes: list[str]
    call: list[str] = []  # The command and the Python that repeat it, if it has one data set.

    @property
    def labels(self) -> list[dict[str, Any]]:
        return [cell.labels for cell in self.cells]

    @property
    def members(self) -> list[Member]:
        return [member for cell in self.cells for member in cell.members]

    @property
    def ids(self) -> set[str]:
        return {member.id for member in self.members}


class GridStore(Store):
    kind, parent, record_name, traces = "grid", "grids", "grid.json", (".lock",)
    activity = "running"

    def record(self) -> GridRecord:
        return self.read_record(lambda record: None, GridRecord)

    def holds_work(self) -> bool:
        return any(run.holds_work() for run in map(self.run_of, self.record().members) if run)

    def run_of(self, member: Member) -> RunStore | None:
        """None if it has been deleted or overwritten."""
        store = RunStore(self.root, member.name)
        return store if store.exists() and store.record().id == member.id else None

    @classmethod
    def readable(cls, root: Root) -> dict[Self, GridRecord]:
        records = {}
        for store in cls.all(root):
            with suppress(CifarlabError):
                records[store] = store.record()
        return records

    @classmethod
    def find_or_make(
        cls, root: Root, name: str | None, label: str, new: GridRecord, found: set[str], overwrite: bool
    ) -> Self:
        """`found` are the ids of the project's runs that are experiments of the new grid.

        A name goes on standing for a grid that shares any run with it. Without a name, the largest grid that
        the new one contains is taken over.
        """

        def differences(store: Self) -> list[str]:
            old = store.record()
            if name is not None:
                return [] if old.ids & found else ["none of its runs has these settings, data and code"]
            kept = {member.id for member in old.members if store.run_of(member)} if old.ids & found else {""}
            is_within = kept <= found and old.cells[0].labels.keys() <= new.cells[0].labels.keys()
            return [] if is_within else ["it has other runs"]

        same = identity.find_same(cls, root, name, differences)
        store = same[0] if name else max(same, key=lambda each: len(each.record().ids), default=None)
        advice = "Values and seeds may be added or left out."
        if store and (
            identity.may_reuse(store, overwrite, differences, advice)
            or store.folder in {each.folder for each in cls.readable(root)}
        ):
            return store
        return identity.create(cls, root, store, label, new)

    def replace_record(self, new: GridRecord, drops_runs: bool) -> None:
        """The runs that it made stay its own, or with `drops_runs` are removed."""
        former = self.record().members
        own = {member.id for member in former if member.is_own}
        for member in new.members:
            member.is_own |= member.id in own
        self.write_record(new)
        self.delete_runs(former if drops_runs else [])

    def delete_runs(self, members: list[Member]) -> None:
        """Those that the grid made, unless a grid lists them or the user has gone on with them."""
        listed = {key for record in self.readable(self.root).values() for key in record.ids}
        for member in members:
            run = self.run_of(member) if member.is_own and member.id not in listed else None
            if run and not is_changed(run):
                run.delete()


def is_changed(run: RunStore) -> bool:
    """Whether it was extended or edited, so that it is no longer the experiment that it was made as."""
    record = run.record()
    return EDITED in record.code or len(run.progress().changes) > len(record.settings["changes"])


def label_for(value: Any) -> Any:
    """What stands for a value in a grid's table: itself if it is a number or a text, and else its name."""
    if isinstance(value, str | int | float | None):
        return "none" if value is None else value  # pandas would take None for a missing value.
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | Mapping):
        return json.dumps(value, default=label_for, ensure_ascii=False)
    if hasattr(value, "tolist"):
        return label_for(value.tolist())
    name = getattr(value, "name", None)  # Data and runs have one.
    return name if isinstance(name, str) else import_path(value).replace(":", ".").rpartition(".")[2]
