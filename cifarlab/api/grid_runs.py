"""From a grid's combinations to runs of the project, all checked before any of them trains."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from cifarlab.analysis.grid_rows import name_of
from cifarlab.api.preparing import prepare_run
from cifarlab.data.augment import cut_to_fit, fit_notices
from cifarlab.data.dataset import Data, Split
from cifarlab.data.ingest.options import DATA_KEYS, take_data
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError, listening, say
from cifarlab.experiment import Code
from cifarlab.stored import scores
from cifarlab.stored.grid_store import Cell, Member, is_changed
from cifarlab.stored.loop import RunLoop
from cifarlab.stored.store import RunStore
from cifarlab.training.partition import partition
from cifarlab.training.setup import input_side
from cifarlab.tuning.axes import Combination, Settings


@dataclass(frozen=True)
class Materials:
    """What a run needs beside its files. Runs with the same `data_key` share their images in a worker."""

    data: Data
    data_key: str
    code: Code
    device: str | None

    def loop(self, store: RunStore) -> RunLoop:
        return RunLoop(store, self.data, self.code, self.device, is_checked=True)


class GridRuns:
    """Finds or makes each run as `cl.train` would, so that it refuses the same and reuses the same.

    `materials` has an item for each seed of each cell, and `found` the ids of the runs that were there before.
    """

    def __init__(self, root: Path, device: str | None, seeds: list[int], afresh: bool) -> None:
        self.root, self.device, self.seeds, self.afresh = root, device, seeds, afresh
        self.cells: list[Cell] = []
        self.materials: list[dict[str, Materials]] = []
        self.found: set[str] = set()
        self._earlier = {store.name for store in RunStore.all(root)}
        self._made: set[str] = set()
        self.loaded: dict[str, Data] = {}
        self.notes: list[str] = []
        self._said: set[str] = set()
        self._acting: dict[str, tuple[dict[str, Any], list[str]]] = {}

    def add(self, combination: Combination) -> None:
        settings = dict(combination.settings)
        # Combinations that have the same data and options have the very same objects.
        source = repr([id(settings.get(key)) for key in ("data", *DATA_KEYS)])
        request = take_data({"data": settings.pop("data", None)}, settings)
        if source not in self.loaded:
            self.loaded[source] = load_data(request, root=self.root)
        members, materials, code = [], {}, None
        for seed in self.seeds:
            loop = self._run(settings | {"data": self.loaded[source], "seed": seed})
            members.append(Member(name=loop.name, id=loop.record.id, is_own=loop.name in self._made))
            key = f"{source} {input_side(loop.experiment)} {loop.record.made_in_format}"
            code = code or loop.code  # One copy of the user's model is enough for all seeds.
            materials[loop.name] = Materials(loop.data, key, code, self.device)
        data = loop.data
        if not data.classes and not loop.experiment.metric:
            raise CifarlabError(
                f"'{data.name}' has no classes, and so no accuracy. Give metric='loss', or your own."
            )
        self._check_sizes(combination, loop)
        scored_on = {
            "validation": _digest(partition(data, loop.experiment, None)[1]),
            "test": _digest(data.test),
        }
        facts: dict[str, Any] = {
            "scored_on": scored_on,
            "test_fingerprint": data.test_fingerprint,
            "data_source": data.source,
        }
        self.cells.append(Cell(labels=combination.labels, members=members, **facts))
        self.materials.append(materials)

    def _check_sizes(self, combination: Combination, loop: RunLoop) -> None:
        """Two sizes that are cut down to one would pass for a setting that makes no difference."""
        labels, shape = combination.labels, loop.record.data["shape"]
        notices, cut = (
            fit_notices(loop.experiment, shape, combination.settings),
            cut_to_fit(loop.experiment, shape),
        )
        acting = name_of({key: cut.get(key, label) for key, label in labels.items()})
        first, said = self._acting.setdefault(acting, (labels, notices))
        if first != labels and (notices or said):
            raise CifarlabError(
                f"it would repeat {name_of(first)}. {' '.join(notices or said)} List smaller values."
            )
        self.notes += [notice for notice in notices if notice not in self.notes]

    def settle(self) -> None:
        """Make a group of each combination's seeds, as `cl.train` does."""
        # Backwards: a run that serves several combinations keeps the test images of the first.
        for materials in reversed(self.materials):
            loops = [each.loop(RunStore(self.root, name)) for name, each in materials.items()]
            group = next((loop.record.group for loop in loops if loop.record.group), f"{loops[0].name}-seeds")
            for loop in loops:
                if len(loops) > 1 and not loop.record.group and not loop.store.is_busy():
                    loop.join_group(group)
                scores.adopt(loop.store, loop.data)

    def discard(self) -> None:
        """Leave nothing behind of a grid that was refused."""
        for store in (RunStore(self.root, name) for name in self._made):
            with suppress(CifarlabError):
                if not store.holds_work():
                    store.delete()

    def _run(self, settings: Settings) -> RunLoop:
        loop = self._prepare(settings)
        if loop.name in self._earlier:
            self.found.add(loop.record.id)
            if loop.store.holds_work() and (self.afresh or is_changed(loop.store)):
                label = re.sub(r"-\d+$", "", loop.name)[:100]
                loop = self._prepare(settings | {"name": next(RunStore.numbered(self.root, label)).name})
        if loop.name not in self._earlier:
            self._made.add(loop.name)
        return loop

    def _prepare(self, settings: dict[str, Any]) -> RunLoop:
        """Each notice is given once, and none about single runs."""
        notices: list[str] = []
        with listening(notices.append):
            loop, _ = prepare_run(root=self.root, device=self.device, **settings)
        for notice in notices:
            if notice not in self._said and f"'{loop.name}'" not in notice:
                self._said.add(notice)
                say(notice)
        return loop


def _digest(split: Split | None) -> str:
    """Of the images and their labels, in any order and at any size."""
    if split is None or split.labels is None:
        return ""
    order = np.argsort(split.hashes, kind="stable")
    return xxh3_64_hexdigest(split.hashes[order].tobytes() + split.labels[order].tobytes())
