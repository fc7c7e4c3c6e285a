"""A search space: settings of which some are lists or ranges, and perhaps an architecture to vary."""

import copy
from collections.abc import Hashable, Mapping
from typing import Any

from optuna.distributions import CategoricalDistribution

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.experiment import Experiment, read_recipe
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
    named = {
        settings.get(key) if isinstance(settings.get(key), str | None) else "" for key in ("model", "recipe")
    }
    return None if varies or "model_args" in settings or named - {None, "simple-cnn"} else "simple-cnn"


class DesignSpace:
    """The lists among a ModelDesigner's arguments."""

    start = None

    def __init__(self, designer: ModelDesigner) -> None:
        self.designer = designer
        choices = designer.choices().items()
        self.genes = {name: CategoricalDistribution(list(dict.fromkeys(values))) for name, values in choices}

    def settings(self, point: Point) -> dict[str, Any]:
        return self.designer.pick(point).as_settings()

    def identify(self, point: Point) -> Hashable:
        return tuple(point[name] for name in self.genes)

    def allow(self, point: Point) -> bool:
        try:
            self.settings(point)
        except CifarlabError:  # Its sizes do not work out.
            return False
        return True


class Space:
    """`name` is one of SPACES or None, and `start` a design to try first: a genome for cells, else values."""

    def __init__(
        self, name: str | None, settings: Mapping[str, Any], start: Any = None, cap: int | None = None
    ) -> None:
        # A designer is edited in place, and the user may go on with theirs.
        given = {
            place: copy.deepcopy(value) if isinstance(value, ModelDesigner) else value
            for place, value in leaves(settings)
        }
        self.architecture: CellSpace | DesignSpace | None = None
        self.fixed: dict[Place, Any] = {}
        self.choices: dict[Place, Choice] = {}
        model = given.get(("model",))
        if name is not None and name not in SPACES:
            raise CifarlabError(
                f"space is {name!r}.{did_you_mean(name, SPACES)} "
                f"Use {' or '.join(SPACES)}, or give a list or range for any setting."
            )
        if name is not None and model not in (None, name):
            raise CifarlabError(
                f"space is {name!r}, which has its own model, but model is {model!r}. Keep one."
            )
        if name == "simple-cnn":
            given = dict(leaves(simple_cnn_space())) | given
        elif name == "cells":
            self.architecture = CellSpace(start, cap)
        elif isinstance(model, ModelDesigner) and model.choices():
            self.architecture = DesignSpace(given.pop(("model",)))
        if model is None and isinstance(recipe := settings.get("recipe"), str):
            model = read_recipe(recipe).get("model")
        self._sort(given, model)
        own = {_gene_name(place): choice.gene for place, choice in self.choices.items()}
        self.genes: Genes = {**(self.architecture.genes if self.architecture else {}), **own}
        self.start = self._starting_genes(start) if start is not None else None

    def settings(self, point: Point) -> dict[str, Any]:
        """What `cl.train` would be given to train this point."""
        chosen = {place: choice.value(point[_gene_name(place)]) for place, choice in self.choices.items()}
        built = self.architecture.settings(point) if self.architecture else {}
        return nest({(key,): value for key, value in built.items()} | self.fixed | chosen)

    def identify(self, point: Point) -> Hashable:
        own = tuple(point[_gene_name(place)] for place in self.choices)
        return own, self.architecture and self.architecture.identify(point)

    def allow(self, point: Point) -> bool:
        return self.architecture is None or self.architecture.allow(point)

    def examples(self) -> list[Point]:
        """A point with each choice and each end of a range, so that a bad one is refused up front."""
        base = {_gene_name(place): choice.examples[0] for place, choice in self.choices.items()}
        if self.architecture:
            random = seeded("example")
            draws = (draw_point(self.architecture.genes, random) for _ in range(5000))
            design = self.architecture.start or next(filter(self.architecture.allow, draws), None)
            if design is None:
                raise CifarlabError(
                    "No design in this space can be built. Widen it, or raise max_parameters."
                )
            base |= design
        changes = [
            {_gene_name(p): label} for p, choice in self.choices.items() for label in choice.examples[1:]
        ]
        return [base | change for change in [{}, *changes]]

    def described(self) -> dict[str, Any]:
        """Flat settings that give this space again."""
        values = {place: choice.described() for place, choice in self.choices.items()}
        values |= {place: [v] if isinstance(v, list | tuple | dict) else v for place, v in self.fixed.items()}
        if isinstance(self.architecture, DesignSpace):
            values[("model",)] = self.architecture.designer
        return {".".join(place): value for place, value in values.items()}

    def _sort(self, given: dict[Place, Any], model: Any) -> None:
        own_list = LIST_VALUED_ARGUMENT.get(model) if isinstance(model, str) else None
        for place, value in given.items():
            name = ".".join(place)
            is_flat = isinstance(value, list) and not (value and isinstance(value[0], list | tuple))
            if is_flat and (name in LIST_VALUED or name == f"model_args.{own_list}"):
                value = [value]
            if isinstance(value, tuple | set) and len(place) == 1 and name not in LIST_VALUED:
                raise CifarlabError(f"{name} is {value!r}. Give a list of choices, or cl.Range(low, high).")
            field = Experiment.model_fields.get(name)
            fractional = field is not None and field.annotation in (float, float | None)
            choice = read_choice(name, value, fractional=fractional)
            if choice is None or choice.gene.single():
                self.fixed[place] = choice.value(choice.examples[0]) if choice else tidy(value)
            elif name in PICK_VALIDATION_IMAGES:
                raise CifarlabError(
                    f"{name} is {value!r}, but trials must share their validation images and metric. Give one."
                )
            else:
                self.choices[place] = choice

    def _starting_genes(self, start: Any) -> Point:
        if self.architecture and self.architecture.start:
            return self.architecture.start
        if not isinstance(start, Mapping):
            raise CifarlabError(
                f"start is {start!r}. Give a mapping with values for {', '.join(self.genes)}."
            )
        point = {}
        labels = {_gene_name(place): choice.values for place, choice in self.choices.items()}
        for place, value in leaves(start):
            if (name := _gene_name(place)) not in self.genes:
                raise CifarlabError(f"start: '{name}' is not searched.{did_you_mean(name, self.genes)}")
            point[name] = next((key for key, meant in labels.get(name, {}).items() if meant == value), value)
            if not holds(self.genes[name], point[name]):
                raise CifarlabError(
                    f"start: {name} is {value!r}, which the space lacks. Add it, or pick another."
                )
        return point


def _gene_name(place: Place) -> str:
    return ".".join(place).removeprefix("model_args.desc.")
