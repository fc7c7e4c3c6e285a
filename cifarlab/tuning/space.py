"""A search space: settings of which some are lists or ranges, and perhaps an architecture to vary."""

import copy
from collections.abc import Hashable, Mapping
from typing import Any

from optuna.distributions import CategoricalDistribution

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.experiment import read_recipe
from cifarlab.models.design.designer import ModelDesigner
from cifarlab.tuning.cell_space import CellSpace
from cifarlab.tuning.choices import Choice, Place, Range, leaves, nest, read_choice, tidy
from cifarlab.tuning.genes import Genes, Point, draw_point, holds, seeded

__all__ = ["SPACES", "Range", "Space", "default_space", "simple_cnn_space"]
SPACES = ("simple-cnn", "cells")
# Settings whose own value is a list, so that only a list of lists is a choice.
LIST_VALUED = {"changes", "callbacks", "optimizer_args.betas", "schedule_args.milestones", "loss_args.weight"}
LIST_VALUED_ARGUMENT = {"fast-cnn": "widths", "design": "layers", "cells": "genome.blocks"}
PICK_VALIDATION_IMAGES = ("val_fraction", "limit", "metric")


def simple_cnn_space() -> dict[str, Any]:
    """The space of Vega's tutorial."""
    stage = {"kernel_size": [1, 3, 5], "bn": [False, True], "relu": [False, True], "filters": [8, 16, 32]}
    desc: dict[str, Any] = {f"conv_layer_{index}": dict(stage) for index in range(3)}
    desc["fully_connect"] = {"output_unit": [16, 20, 24, 28, 32]}
    return {"model": "simple-cnn", "model_args": {"desc": desc}}


def default_space(settings: Mapping[str, Any]) -> str | None:
    """'simple-cnn' when the settings neither vary anything nor describe another network."""
    varies = any(read_choice(".".join(place), value) for place, value in leaves(settings))
    is_other = not varies and any(
        settings.get(key) not in (None, "simple-cnn") for key in ("model", "recipe")
    )
    return None if varies or is_other or "model_args" in settings else "simple-cnn"


class Space:
    """`name` is one of SPACES or None, and `start` a design to try first: a genome for cells, else values."""

    def __init__(
        self, name: str | None, settings: Mapping[str, Any], start: Any = None, cap: int | None = None
    ) -> None:
        given = dict(leaves(simple_cnn_space() if name == "simple-cnn" else {})) | dict(leaves(settings))
        model = given.get(("model",))
        if name is not None and name not in SPACES:
            remedy = f"Use {' or '.join(SPACES)}, or give a list or range for any setting."
            raise CifarlabError(f"space is {name!r}.{did_you_mean(name, SPACES)} {remedy}")
        if name is not None and model not in (None, name):
            raise CifarlabError(
                f"space is {name!r}, which has its own model, but model is {model!r}. Keep one."
            )
        self._cells, self._designer = CellSpace(start, cap) if name == "cells" else None, None
        self._architecture: Genes = self._cells.genes if self._cells else {}
        if isinstance(model, ModelDesigner):  # It is edited in place, and the user may go on with theirs.
            given[("model",)] = copy.deepcopy(model)
            lists = {key: list(dict.fromkeys(values)) for key, values in model.choices().items()}
            self._architecture = {key: CategoricalDistribution(values) for key, values in lists.items()}
            self._designer = given.pop(("model",)) if lists else None
        if model is None and isinstance(recipe := settings.get("recipe"), str):
            model = read_recipe(recipe).get("model")
        self.fixed: dict[Place, Any] = {}
        self.choices: dict[Place, Choice] = {}
        for place, value in given.items():
            self._add(place, value, LIST_VALUED_ARGUMENT.get(model) if isinstance(model, str) else None)
        self.genes = {
            **self._architecture,
            **{_gene_name(at): each.gene for at, each in self.choices.items()},
        }
        self.start = self._cells.start if self._cells and start else self._starting_genes(start)

    def settings(self, point: Point) -> dict[str, Any]:
        """What `cl.train` would be given to train this point."""
        labels = {place: point[_gene_name(place)] for place in self.choices}
        chosen = {place: self.choices[place].values.get(label, label) for place, label in labels.items()}
        return nest({(key,): value for key, value in self._network(point).items()} | self.fixed | chosen)

    def identify(self, point: Point) -> Hashable:
        if self._cells:
            return self._cells.identify(point), *(point[_gene_name(place)] for place in self.choices)
        return tuple(point[name] for name in self.genes)

    def allow(self, point: Point) -> bool:
        if self._cells:
            return self._cells.allow(point)
        try:
            self._network(point)
        except CifarlabError:  # Its sizes do not work out.
            return False
        return True

    def examples(self) -> list[Point]:
        """A point with each choice and each end of a range, so that a bad one is refused up front."""
        random = seeded("example")
        draws = (draw_point(self._architecture, random) for _ in range(5000))
        design = (self._cells and self._cells.start) or next(filter(self.allow, draws), None)
        if design is None:
            raise CifarlabError("No design in this space can be built. Widen it, or raise max_parameters.")
        labels = {_gene_name(place): list(choice.values) for place, choice in self.choices.items()}
        first = design | {name: each[0] for name, each in labels.items()}
        return [first, *(first | {name: label} for name, each in labels.items() for label in each[1:])]

    def described(self) -> dict[str, Any]:
        """Flat settings that give this space again."""
        values = {place: choice.described() for place, choice in self.choices.items()}
        values |= {place: [v] if isinstance(v, list | tuple | dict) else v for place, v in self.fixed.items()}
        if self._designer is not None:
            values[("model",)] = self._designer
        return {".".join(place): value for place, value in values.items()}

    def _network(self, point: Point) -> dict[str, Any]:
        if self._designer is not None:
            return self._designer.pick(point).as_settings()
        return self._cells.settings(point) if self._cells else {}

    def _add(self, place: Place, value: Any, own_list: str | None) -> None:
        name = ".".join(place)
        is_flat = isinstance(value, list) and not (value and isinstance(value[0], list | tuple))
        if isinstance(value, tuple | set) and len(place) == 1 and name not in LIST_VALUED:
            raise CifarlabError(f"{name} is {value!r}. Give a list of choices, or cl.Range(low, high).")
        is_one_value = is_flat and name in (*LIST_VALUED, f"model_args.{own_list}")
        choice = read_choice(name, [value] if is_one_value else value)
        if choice is None or choice.gene.single():
            self.fixed[place] = next(iter(choice.values.values())) if choice else tidy(value)
        elif name in PICK_VALIDATION_IMAGES:
            reason = "trials must share their validation images and metric"
            raise CifarlabError(f"{name} is {value!r}, but {reason}. Give one.")
        else:
            self.choices[place] = choice

    def _starting_genes(self, start: Any) -> Point:
        if not isinstance(start, Mapping | None):
            raise CifarlabError(
                f"start is {start!r}. Give a mapping with values for {', '.join(self.genes)}."
            )
        point = {}
        labels = {_gene_name(place): choice.values for place, choice in self.choices.items()}
        for place, value in leaves(start or {}):
            if (name := _gene_name(place)) not in self.genes:
                raise CifarlabError(f"start: '{name}' is not searched.{did_you_mean(name, self.genes)}")
            point[name] = next((key for key, meant in labels.get(name, {}).items() if meant == value), value)
            if not holds(self.genes[name], point[name]):
                raise CifarlabError(
                    f"start: {name} is {value!r}, which the space lacks. Add it, or change it."
                )
        return point


def _gene_name(place: Place) -> str:
    return ".".join(place).removeprefix("model_args.desc.")
