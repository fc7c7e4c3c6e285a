"""Arrays under names such as Keras's x_train and y_test: in a mapping, an npz file or a folder."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from cifarlab.data.ingest.memory import SPLIT_PATTERN, as_array, read_objects, role_of
from cifarlab.data.ingest.options import DEFAULTS, LoadOptions
from cifarlab.data.ingest.part import Part, Parts, as_whole, rows_by_split, split_named
from cifarlab.data.ingest.tables.splits import is_split_column, read_splits
from cifarlab.data.ingest.tables.table import Table
from cifarlab.data.labels import read_labels
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError, did_you_mean

CLASS_NAME_KEYS = ("classes", "class_names", "label_names", "target_names")
KEYWORDS = {"images": "image_column", "labels": "label_column"}


def read_keyed(
    arrays: Mapping[str, Any],
    place: str,
    read: Callable[[Any], Any] = lambda x: x,
    options: LoadOptions = DEFAULTS,
) -> Parts:
    """A lone array is images. If the values are files, `read` opens those that are wanted."""
    images, labels = (_keys_by_split(arrays, kind, place, options) for kind in KEYWORDS)
    if not images:
        raise CifarlabError(
            f"{place} holds {listed(arrays) or 'nothing'}, and none is known as images. "
            "Name the arrays x_train, y_train, x_test and y_test, or x and y, or set image_column."
        )
    if alone := [key for split, key in labels.items() if split not in images]:
        raise CifarlabError(f"{place} has the labels {alone[0]!r} but not their images. Add them.")
    classes = next((np.ravel(read(arrays[key])) for key in CLASS_NAME_KEYS if key in arrays), np.empty(0))
    # They name the usual labels, which those chosen in their place need not be.
    are_chosen = _is_asked(labels.values(), options.label_column) and not _are_usual(labels)
    are_named = classes.dtype.kind == "U" and not are_chosen
    others = [key for key in arrays if key not in (*images.values(), *labels.values(), *CLASS_NAME_KEYS)]
    parts = {}
    for split, key in images.items():
        values = read(arrays[key])
        is_list = isinstance(values, list) and not options.format_1
        part = parts[split] = read_objects(values, options) if is_list else Part("", as_array(values))
        part.place, part.names = f"{place}: {key}", list(map(str, classes)) if are_named else None
        part.labels = read(arrays[labels[split]]) if split in labels else None
        for other in [other for other in others if split in ("all", split_named(str(other)))]:
            with suppress(CifarlabError, ValueError):  # What cannot be read is no column, and is not needed.
                if (column := as_array(read(arrays[other]))).shape == (len(values),):
                    part.columns[str(other) if split == "all" else _without_split(other)] = np.array(column)
        keys = {"image_column": images, "label_column": labels}
        part.followed = {word for word in keys if _is_asked(keys[word].values(), getattr(options, word))}
        if others:
            chosen = {"images": key, "labels": labels.get(split)}
            part.read_as = {
                kind: f"{kind} from {name!r}" for kind, name in chosen.items() if name is not None
            }
    is_unsplit = list(parts) == list(labels) == ["all"] and not options.format_1
    return _by_split_column(parts["all"], options) if is_unsplit else parts


def _by_split_column(part: Part, options: LoadOptions) -> Parts:
    """An array such as `split` or `is_test` is followed as a table's column is."""
    columns: dict[str, Any] = {name: _texts(cells) for name, cells in part.columns.items()}
    table, asked = Table(part.place, columns), options.split_column
    names = (
        table.named(asked) if asked else [name for name in columns if is_split_column(name, columns[name])]
    )
    part.followed |= {"split_column"} if names else set()
    if not names or asked is False:
        return {"all": part}
    part.labels = read_labels(part.labels, len(part.images), part.place, options.regression)
    part.read_as["splits"] = f"splits from {listed(names)}"
    sides = rows_by_split(read_splits(table, names, is_asked=bool(asked)))
    return as_whole({split: part.take(rows) for split, rows in sides.items()})


def _texts(cells: np.ndarray) -> list[Any]:
    return (np.char.decode(cells, "utf-8", "replace") if cells.dtype.kind == "S" else cells).tolist()


def _keys_by_split(arrays: Mapping[str, Any], kind: str, place: str, options: LoadOptions) -> dict[str, str]:
    if len(arrays) == 1:
        return {"all": next(iter(arrays))} if kind == "images" else {}
    keyword, rivals = KEYWORDS[kind], dict[str, list[str]]()
    wanted = None if options.format_1 else getattr(options, keyword)
    for key in arrays:
        if _is_asked([key], wanted):
            rivals.setdefault(split_named(str(key)) or "all", []).append(key)
    # A run's own label_column comes along to data that may have only the usual names.
    for key in () if rivals else arrays:
        if (role := role_of(str(key), strict=wanted is not None)) and role[1] == kind:
            rivals.setdefault(role[0], []).append(key)
    if wanted is not None and not rivals:
        hint = did_you_mean(wanted, arrays)
        raise CifarlabError(f"{place} has no {wanted!r}.{hint} Set {keyword} to one of {listed(arrays, 12)}.")
    for split, keys in rivals.items():
        rivals[split] = keys = [key for key in keys if role_of(str(key), strict=True)] or keys
        if len(keys) > 1:
            raise CifarlabError(
                f"{place}: both {keys[0]!r} and {keys[1]!r} could be the {kind}. Set {keyword}."
            )
    return {split: keys[0] for split, keys in rivals.items()}


def _is_asked(keys: Iterable[Any], wanted: str | None) -> bool:
    return bool(wanted) and any(_without_split(key).lower() == _without_split(wanted).lower() for key in keys)


def _are_usual(labels: dict[str, str]) -> bool:
    return all(role_of(str(key), strict=True) for key in labels.values())


def _without_split(key: Any) -> str:
    """'train_fine_labels' and 'fine_labels_test' are both 'fine_labels'."""
    if not split_named(name := str(key)):
        return name
    return re.sub(rf"[-_. ]?(?i:{SPLIT_PATTERN.pattern})(?![a-z])", "", name, count=1).strip("-_. ")
