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
from cifarlab.experiment import Arguments
from cifarlab.tuning.genes import Gene, Numeric

Place = tuple[str, ...]
MAX_CHOICES = 1000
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
    """One searched setting. Optuna stores only scalars, so `values` maps its labels to anything else."""

    gene: Gene
    values: dict[Any, Any]

    def value(self, label: Any) -> Any:
        return self.values.get(label, label)

    @property
    def examples(self) -> list[Any]:
        """Every label of a list; the ends of a range."""
        if isinstance(self.gene, Numeric):
            return [self.gene.low, self.gene.high]
        return list(self.values)

    def described(self) -> Any:
        """As a file would give it."""
        if isinstance(self.gene, Numeric):
            return {key: getattr(self.gene, key) for key in ("low", "high", "log", "step")}
        return list(self.values.values())


def leaves(settings: Mapping[str, Any], above: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Each value with the keys that lead to it. A dotted key is short for nested ones."""
    for key, value in settings.items():
        place = (*above, *str(key).split("."))
        if isinstance(value, Mapping) and value and not {"low", "high"} <= value.keys():
            yield from leaves(value, place)
        else:
            yield place, value


def nest(values: Mapping[Place, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for place, value in values.items():
        inner = settings
        for key in place[:-1]:
            below = inner.get(key)
            inner[key] = dict(below) if isinstance(below, Mapping) else {}
            inner = inner[key]
        inner[place[-1]] = value
    return settings


def read_choice(name: str, value: Any, *, fractional: bool = False) -> Choice | None:
    """What `value` offers, or None if it is fixed. A `fractional` setting's range is never of integers."""
    if isinstance(value, CategoricalDistribution):
        value = list(value.choices)
    if isinstance(value, np.ndarray) and value.ndim:
        value = value.tolist()
    if isinstance(value, range):
        ends = sorted((value[0], value[-1])) if value else None
        value = Range(ends[0], ends[1], step=abs(value.step)) if ends else []
    if isinstance(value, Range | Numeric):
        value = vars(value)
    if isinstance(value, Mapping) and value:
        return Choice(_read_range(name, value, fractional), {})
    if not isinstance(value, list):
        return None
    if not 1 <= len(value) <= MAX_CHOICES:
        raise CifarlabError(f"{name} lists {len(value):,} choices. Give 1 to {MAX_CHOICES:,}, or a range.")
    values: dict[Any, Any] = {}
    for item in map(tidy, value):
        label = _label(item)
        while label in values and values[label] != item:  # Such as two lambdas.
            label = f"{label}'"
        values[label] = item
    return Choice(CategoricalDistribution(list(values)), values)


def _read_range(name: str, given: Mapping[str, Any], fractional: bool) -> Gene:
    keys = ("low", "high", "log", "step")
    for key in given.keys() - keys:
        raise CifarlabError(f"{name}: '{key}' is not part of a range.{did_you_mean(key, keys)}")
    low, high, log, step = (tidy(given.get(key)) for key in keys)
    numbers = [low, high] if step is None else [low, high, step]
    try:
        if not all(type(number) in (int, float) and math.isfinite(number) for number in numbers):
            raise ValueError("low, high and step should be numbers")
        if log not in (None, True, False):
            raise ValueError("log should be true or false")
        if fractional or any(isinstance(number, float) for number in numbers):
            return FloatDistribution(low, high, bool(log), step)
        return IntDistribution(low, high, bool(log), 1 if step is None else step)
    except ValueError as error:
        raise CifarlabError(f"{name} is the range {dict(given)}: {str(error).rstrip('.')}.") from None


def tidy(value: Any) -> Any:
    """Numpy's scalars, and the 1e-3 that YAML takes for text, as Python's numbers."""
    if isinstance(value, str | np.generic):
        return _ARGUMENTS.validate_python({"value": value})["value"]
    return value


def _label(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=_label)
    return getattr(value, "__name__", type(value).__name__)
