"""Finding the axes of a grid in its settings, and listing their combinations."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution

from cifarlab.data.dataset import Data
from cifarlab.data.ingest.options import is_request
from cifarlab.data.ingest.part import split_named
from cifarlab.errors import CifarlabError
from cifarlab.experiment import overlay
from cifarlab.stored.grid_store import label_for
from cifarlab.tuning.choices import RANGE_KEYS, Range, dotted, is_one_value, list_arguments, nest, tidy

Settings = dict[str, Any]
MOST_RUNS = 1000
VARIANTS = "variants"
NEVER_AXES = ("labels", "test", "val", "groups", "classes", "image_shape", "scale", "log_to")


@dataclass(frozen=True)
class Combination:
    """`labels` stand for its value on each axis, and `settings` are keywords of `cl.train`."""

    labels: dict[str, Any]
    settings: Settings


def combinations(in_file: Settings, typed: Settings, seeds: int) -> list[Combination]:
    """In the order of `itertools.product`: the last axis changes fastest."""
    in_file, typed = _flat(in_file), _flat(typed)
    in_file = {key: value for key, value in in_file.items() if key not in typed}
    given = in_file | typed
    own_lists = list_arguments(given)
    axes = {key: axis for key, value in given.items() if (axis := _axis(key, value, given, own_lists))}
    if not axes:
        raise CifarlabError("Nothing varies. Give a setting a list, as in mixup=[0, 0.2].")
    if (count := math.prod(map(len, axes.values()))) * seeds > MOST_RUNS:
        raise CifarlabError(
            f"{count:,} combinations times {seeds:,} seeds are more than {MOST_RUNS:,} runs. "
            "List fewer values, or use cl.search."
        )
    _check_variants(axes)
    fixed = {key: _only_value(key, value, own_lists) for key, value in given.items() if key not in axes}
    found = []
    for picks in itertools.product(*axes.values()):
        values = fixed | {key: value for key, (_, value) in zip(axes, picks, strict=True)}
        variant = _flat(values.pop(VARIANTS, None) or {})
        below, above = ({key: values[key] for key in each if key in values} for each in (in_file, typed))
        labels = {
            key.replace(VARIANTS, "variant"): label for key, (label, _) in zip(axes, picks, strict=True)
        }
        found.append(Combination(labels, overlay(nest(below), nest(above | variant))))
    return found


def merged(in_file: Settings, typed: Settings) -> Settings:
    """The same grid as keywords alone."""
    return nest(_flat(in_file) | _flat(typed))


def _flat(settings: Mapping[str, Any]) -> Settings:
    """With dotted keys for what lies in `model_args` and the like."""
    flat: Settings = {}
    for key, value in settings.items():
        flat |= dotted({key: value}) if str(key).partition(".")[0].endswith("_args") else {key: value}
    return flat


def _axis(key: str, value: Any, given: Settings, own_lists: set[str]) -> list[tuple[Any, Any]] | None:
    """Each label with its value; None if the setting has one value."""
    if key in NEVER_AXES or (key == "data" and not _is_several_data(value, "labels" in given)):
        return None
    is_range = isinstance(value, Mapping) and {"low", "high"} <= value.keys() <= {*RANGE_KEYS}
    if isinstance(value, Range | BaseDistribution) or (is_range and key not in ("data", VARIANTS)):
        raise CifarlabError(f"{key} is a range, but a grid tries every value. Give a list, or use cl.search.")
    if is_one_value(key, value, own_lists):
        return None
    if isinstance(value, tuple | set):
        raise CifarlabError(f"{key} is {value!r}. Give a list of the values to try.")
    if isinstance(value, Mapping) and not key.endswith("_args") and "." not in key:
        pairs = [(label_for(name), tidy(item)) for name, item in value.items()]
    elif key == VARIANTS:
        raise CifarlabError(
            "variants should map names to settings, as in {'plain': {}, 'mixed': {'mixup': 0.2}}."
        )
    elif isinstance(value, list | range) or (isinstance(value, np.ndarray) and value.ndim):
        if _is_wrapped(value):
            return None
        items = [tidy(item) for item in value[: MOST_RUNS + 1]]
        pairs = list(zip(_labels(key, items), items, strict=True))
    else:
        return None
    if not pairs:
        raise CifarlabError(f"{key} lists no values. Give at least one.")
    return pairs


def _is_wrapped(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 1 and isinstance(value[0], list | tuple | Mapping)


def _only_value(key: str, value: Any, own_lists: set[str]) -> Any:
    is_as_given = key in (*NEVER_AXES, "data") or is_one_value(key, value, own_lists)
    return value[0] if _is_wrapped(value) and not is_as_given else value


def _is_several_data(value: Any, has_labels: bool) -> bool:
    """A list or a mapping may also be one data set: of images, of arrays or of splits."""

    def is_whole(item: Any) -> bool:
        is_described = isinstance(item, Mapping) and not item.keys().isdisjoint(("what", "train"))
        return (
            isinstance(item, Data) or is_described or (isinstance(item, str | os.PathLike) and not has_labels)
        )

    if isinstance(value, Mapping):
        is_one = is_request(value) or any(split_named(str(key)) == "train" for key in value)
        return not is_one and all(map(is_whole, value.values()))
    return isinstance(value, list) and all(map(is_whole, value))


def _labels(key: str, items: list[Any]) -> Iterator[Any]:
    """Objects that go by one name, such as two lambdas, are numbered."""
    seen: list[Any] = []
    for item in items:
        label = label_for(item)
        if (earlier := seen.count(label)) and isinstance(item, str | int | float | None):
            raise CifarlabError(f"{key} lists {item!r} twice. Keep one.")
        seen.append(label)
        yield f"{label} ({earlier + 1})" if earlier else label


def _check_variants(axes: dict[str, list[tuple[Any, Any]]]) -> None:
    for name, settings in axes.get(VARIANTS, ()):
        if not isinstance(settings, Mapping | None):
            raise CifarlabError(f"The variant {name!r} is {settings!r}. Give a mapping of settings, or {{}}.")
        for key in _flat(settings or {}).keys() & {*axes, "seed", "seeds"}:
            raise CifarlabError(f"The variant {name!r} sets {key}, which the grid varies already. Keep one.")
