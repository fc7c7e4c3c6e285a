"""A search space: settings of which some are lists or ranges, and perhaps an architecture to vary."""

import copy
from collections.abc import Hashable, Mapping
from typing import Any

from optuna.distributions import CategoricalDistribution

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.models.design.designer import ModelDesigner
from cifarlab.tuning.cell_space import CellSpace
from cifarlab.tuning.choices import (
    Choice,
    Range,
    dotted,
    is_one_value,
    list_arguments,
    nest,
    read_choice,
    tidy,
)
from cifarlab.tuning.genes import Genes, Point, draw_point, holds, seeded

__all__ = ["SPACES", "Range", "Space", "default_space", "simple_cnn_space"]
SPACES = ("simple-cnn", "cells")
PICK_VALIDATION_IMAGES = ("val_fraction", "limit", "metric")
UNSAID = "model_args.desc."  # A gene is named after its setting, without this.


def simple_cnn_space() -> dict[str, Any]:
    """The space of Vega's tutorial."""
    stage = {"kernel_size": [1, 3, 5], "bn": [False, True], "relu": [False, True], "filters": [8, 16, 32]}
    desc: dict[str, Any] = {f"conv_layer_{index}": dict(stage) for index in range(3)}
    desc["fully_connect"] = {"output_unit": [16, 20, 24, 28, 32]}
    return {"model": "simple-cnn", "model_args": {"desc": desc}}


def default_space(settings: Mapping[str, Any]) -> str | None:
    """'simple-cnn' when the settings neither vary anything nor describe another network."""
    if "model_args" in settings or any(
        read_choice(key, value) for key, value in dotted(settings).items() if not key.startswith("normalize.")
    ):
        return None
    is_other = any(settings.get(key) not in (None, "simple-cnn") for key in ("model", "recipe"))
    return None if is_other else "simple-cnn"


class Space:
    """`name` is one of SPACES or None, and `start` a design to try first: a genome for cells, else values.

    However they were typed, settings are drawn in `order`, by default simple-cnn's, and the rest alphabetically.
    """

    def __init__(
        self,
        name: str | None,
        settings: Mapping[str, Any],
        start: Any = None,
        cap: int | None = None,
        order: list[str] | None = None,
    ) -> None:
        given = dotted(simple_cnn_space() if name == "simple-cnn" else {}) | dotted(settings)
        model = given.get("model")
        if name is not None and name not in SPACES:
            remedy = f"Use {' or '.join(SPACES)}, or give a list or range for any setting."
            raise CifarlabError(f"space is {name!r}.{did_you_mean(name, SPACES)} {remedy}")
        if name is not None and model not in (None, name):
            own = getattr(model, "__name__", model if isinstance(model, str | list) else type(model).__name__)
            raise CifarlabError(f"space {name!r} has its own model, but model is {own!r}. Keep one.")
        self._cells, self._designer = CellSpace(start, cap) if name == "cells" else None, None
        self._architecture: Genes = self._cells.genes if self._cells else {}
        if isinstance(model, ModelDesigner):  # It is edited in place, and the user may go on with theirs.
            given["model"] = copy.deepcopy(model)
            lists = {key: list(dict.fromkeys(values)) for key, values in model.choices().items()}
            self._architecture = {key: CategoricalDistribution(values) for key, values in lists.items()}
            self._designer = given.pop("model") if lists else None
        own_lists = list_arguments(given)
        self._fixed: dict[str, Any] = {}
        self._choices: dict[str, Choice] = {}  # By their genes' names.
        self._sorts_keys = order is None
        ranks = {key: rank for rank, key in enumerate(order or dotted(simple_cnn_space()))}
        for key in sorted(given, key=lambda key: (ranks.get(key, len(ranks)), key)):
            self._add(key, given[key], own_lists)
        self.genes = {**self._architecture, **{key: choice.gene for key, choice in self._choices.items()}}
        self.start = self._cells.start if self._cells and start else self._starting_genes(start)

    def settings(self, point: Point) -> dict[str, Any]:
        """What `cl.train` would be given to train this point."""
        chosen = {each.name: each.values.get(point[key], point[key]) for key, each in self._choices.items()}
        return nest(self._network(point) | self._fixed | chosen)

    def identify(self, point: Point) -> Hashable:
        if self._cells:
            return self._cells.identify(point), *(point[key] for key in self._choices)
        return tuple(point[key] for key in self.genes)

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
        labels = {key: list(choice.values) for key, choice in self._choices.items()}
        first = design | {key: each[0] for key, each in labels.items()}
        return [first, *(first | {key: label} for key, each in labels.items() for label in each[1:])]

    def described(self) -> dict[str, Any]:
        """Flat settings that give this space again."""
        values = {choice.name: choice.described() for choice in self._choices.values()}
        values |= {name: [v] if isinstance(v, list | tuple | dict) else v for name, v in self._fixed.items()}
        return values if self._designer is None else values | {"model": self._designer}

    def _network(self, point: Point) -> dict[str, Any]:
        if self._designer is not None:
            return self._designer.pick(point).as_settings()
        return self._cells.settings(point) if self._cells else {}

    def _add(self, name: str, value: Any, own_lists: set[str]) -> None:
        is_whole = is_one_value(name, value, own_lists)
        if isinstance(value, tuple | set) and not is_whole:
            raise CifarlabError(f"{name} is {value!r}. Give a list of choices, or cl.Range(low, high).")
        choice = read_choice(name, [value] if is_whole else value, self._sorts_keys)
        if choice is None or choice.gene.single():
            self._fixed[name] = next(iter(choice.values.values())) if choice else tidy(value)
        elif name in PICK_VALIDATION_IMAGES:
            reason = "trials must share their validation images and metric"
            raise CifarlabError(f"{name} is {value!r}, but {reason}. Give one.")
        else:
            self._choices[name.removeprefix(UNSAID)] = choice

    def _starting_genes(self, start: Any) -> Point:
        if not isinstance(start, Mapping | None):
            raise CifarlabError(f"start is {start!r}. Give a mapping of values for {', '.join(self.genes)}.")
        point = {}
        for name, value in dotted(start or {}).items():
            if (key := name.removeprefix(UNSAID)) not in self.genes:
                raise CifarlabError(f"start: '{key}' is not searched.{did_you_mean(key, self.genes)}")
            labels = self._choices[key].values if key in self._choices else {}
            point[key] = next((label for label, meant in labels.items() if meant == value), value)
            if not holds(self.genes[key], point[key]):
                raise CifarlabError(f"start: {key} is {value!r}, which the space lacks. Add it or change it.")
        return point
