"""Finding the lists and ranges in nested settings, and turning each into an Optuna distribution."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import TypeAdapter

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.experiment import Arguments, Experiment
from cifarlab.tuning.genes import Gene, Numeric

Place = tuple[str, ...]
MAX_CHOICES = 1000
RANGE_KEYS = ("low", "high", "log", "step")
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
