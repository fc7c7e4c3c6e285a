"""Finding the lists and ranges in nested settings, and turning each into an Optuna distribution."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import yaml
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import TypeAdapter

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.experiment import Arguments, Experiment, read_recipe
from cifarlab.tuning.genes import Gene, Numeric

Place = tuple[str, ...]
MAX_CHOICES = 1000
NAMES = ("init_from", "data")  # A run or a folder may be named "1".
RANGE_KEYS = ("low", "high", "log", "step")
# Settings whose own value is a list, so that only a list of lists is a choice.
LIST_VALUED = {"changes", "callbacks", "optimizer_args.betas", "schedule_args.milestones", "loss_args.weight"}
LIST_VALUED |= {"normalize.mean", "normalize.std"}
LIST_VALUED_ARGUMENT = {"fast-cnn": "widths", "design": "layers", "cells": "genome.blocks"}
_ARGUMENTS: TypeAdapter[dict[str, Any]] = TypeAdapter(Arguments)


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included; whole numbers if both ends are. In YAML, a mapping."""

    low: float
    high: float
    log: bool = False
    step: float | None = None


@dataclass(frozen=True)
class Choice:
    """Optuna stores only scalars, so `values` maps a list's labels to its items. A range has its ends there."""

    name: str
    gene: Gene
    values: dict[Any, Any]

    def described(self) -> Any:
        """As a file would give it."""
        if isinstance(self.gene, Numeric):
            return {key: getattr(self.gene, key) for key in RANGE_KEYS}
        return list(self.values.values())


def leaves(settings: Mapping[str, Any], above: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Each value with the keys that lead to it. A dotted key is short for nested ones."""
    for key, value in settings.items():
        place = (*above, *str(key).split("."))
        if isinstance(value, Mapping) and value and not {"low", "high"} <= value.keys():
            yield from leaves(value, place)
        else:
            yield place, value


def dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {".".join(place): value for place, value in leaves(settings)}


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    """The opposite of `dotted`."""
    settings: dict[str, Any] = {}
    for name, value in values.items():
        inner, (*above, last) = settings, name.split(".")
        for key in above:
            inner[key] = dict(inner[key]) if isinstance(inner.get(key), Mapping) else {}
            inner = inner[key]
        inner[last] = value
    return settings


def from_text(options: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Flags arrive as text. They are read here, so that their lists are found and '5' is the same as 5."""
    given = dict(options)
    for key in given.keys() & keys:
        if isinstance(text := given[key], str) and text.startswith(("[", "{")):
            with suppress(yaml.YAMLError):  # Shells strip the quotes that JSON needs.
                given[key] = yaml.safe_load(text)
        if isinstance(text, str) and (key not in NAMES or text.startswith(("[", "{"))):
            with suppress(ValueError):
                given[key] = json.loads(text)
    return given


def list_arguments(settings: Mapping[str, Any]) -> set[str]:
    """The arguments whose own value is a list, of the built-in models that these settings may train."""

    def names(key: str) -> list[str]:
        value = settings.get(key)
        values = (
            value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else [value]
        )
        return [each for each in values if isinstance(each, str)]

    models = names("model")
    if settings.get("model") is None:
        models = [read_recipe(recipe).get("model", "") for recipe in names("recipe")]
    return {f"model_args.{LIST_VALUED_ARGUMENT[model]}" for model in models if model in LIST_VALUED_ARGUMENT}


def is_one_value(name: str, value: Any, own_lists: Collection[str]) -> bool:
    """Whether a list, tuple or mapping is the setting's own value, and not several to choose from."""
    if isinstance(value, tuple):
        return "." in name or name in (*LIST_VALUED, "augment", "harder", "normalize")
    if name == "normalize" and isinstance(value, Mapping):
        return value.keys() == {"mean", "std"}
    if name == "normalize" and isinstance(value, list):
        numbers = [n for item in value for n in (item if isinstance(item, list | tuple) else [item])]
        return len(value) == 2 and all(isinstance(number, int | float) for number in numbers)
    is_flat = isinstance(value, list) and not (value and isinstance(value[0], list | tuple))
    return is_flat and name in (*LIST_VALUED, *own_lists)


def read_choice(name: str, value: Any, sort_keys: bool = True) -> Choice | None:
    """What `value` offers, or None if it is fixed."""
    if isinstance(value, CategoricalDistribution):
        value = list(value.choices)
    if isinstance(value, np.ndarray) and value.ndim:
        value = value.tolist()
    if isinstance(value, range):
        rising = value if value.step > 0 else value[::-1]
        value = Range(rising[0], rising[-1], step=rising.step) if rising else []
    if isinstance(value, Range | Numeric):
        value = vars(value)
    if isinstance(value, Mapping) and value:
        gene = _read_range(name, value)
        return Choice(name, gene, {end: end for end in (gene.low, gene.high)})
    if not isinstance(value, list):
        return None
    if not 1 <= len(value) <= MAX_CHOICES:
        raise CifarlabError(f"{name} lists {len(value):,} choices. Give 1 to {MAX_CHOICES:,}, or a range.")
    values: dict[Any, Any] = {}
    for item in map(tidy, value):
        label = label_of(item, sort_keys)
        while label in values and values[label] != item:  # Such as two lambdas.
            label = f"{label}'"
        values[label] = item
    return Choice(name, CategoricalDistribution(list(values)), values)


def _read_range(name: str, given: Mapping[str, Any]) -> Numeric:
    """Whole ends give whole numbers, except in a setting that is known to take fractions."""
    for key in given.keys() - RANGE_KEYS:
        raise CifarlabError(f"{name}: '{key}' is not part of a range.{did_you_mean(key, RANGE_KEYS)}")
    low, high, log, step = (tidy(given.get(key)) for key in RANGE_KEYS)
    numbers = [low, high] if step is None else [low, high, step]
    try:
        if not all(type(number) in (int, float) and math.isfinite(number) for number in numbers):
            raise ValueError("low, high and step should be numbers")
        if log not in (None, True, False):
            raise ValueError("log should be true or false")
        field = Experiment.model_fields.get(name)
        if float in map(type, numbers) or (field and field.annotation in (float, float | None)):
            return FloatDistribution(low, high, bool(log), step)
        return IntDistribution(low, high, bool(log), 1 if step is None else step)
    except ValueError as error:
        raise CifarlabError(f"{name} is the range {dict(given)}: {str(error).rstrip('.')}.") from None


def tidy(value: Any) -> Any:
    """Numpy's scalars, and the 1e-3 that YAML takes for text, as Python's numbers."""
    if isinstance(value, str | np.generic):
        return _ARGUMENTS.validate_python({"value": value})["value"]
    return value


def label_of(value: Any, sort_keys: bool = True) -> Any:
    """A scalar that stands for a value."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=label_of, sort_keys=sort_keys)
    return getattr(value, "__name__", type(value).__name__)
