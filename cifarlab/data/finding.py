"""Tells which form the user's data is in, and hands it to that form's reader."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab.data import named
from cifarlab.data.ingest.keyed import read_keyed
from cifarlab.data.ingest.memory import is_picture, read_objects, role_of
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import SPLIT_WORDS, Parts, first_of, split_named
from cifarlab.data.ingest.paths import read_labelled_path, read_path
from cifarlab.data.ingest.tables.opening import read_frame
from cifarlab.data.messages import listed
from cifarlab.data.storage import DISK_FULL, NoRoom
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.files import Root, project_root


def find(what: Any, root: Root, options: LoadOptions, labelled: bool = True, trains: bool = True) -> Parts:
    """`labelled` is False for prediction. Only data that `trains` keeps a random transform running."""
    try:
        if keys := split_keys(what):
            return _find_splits(what, keys, root, options, labelled, trains)
        return _read(what, root, options, labelled, trains)
    except OSError as error:
        if error.errno in DISK_FULL:
            raise NoRoom.after(error) from None
        place = error.filename or name_of(what)
        raise CifarlabError(f"{place}: {error.strerror or error}. Mend that and try again.") from None


def _read(what: Any, root: Root, options: LoadOptions, labelled: bool, trains: bool) -> Parts:
    is_pair = isinstance(what, tuple) and len(what) == 2 and (labelled or _has_labels(what))
    images, labels = what if is_pair else (what, None)
    if is_name(what):
        return named.read_named(named.canonical(what), project_root(root) / "data", options.format_1)
    if is_path(what):
        return read_path(_existing(what), options, labelled)
    if hasattr(labels, "columns") and is_path(images) and _existing(images).is_dir():
        return read_frame(labels, _existing(images), options, labelled)
    if hasattr(what, "columns"):
        return read_frame(what, None, options, labelled)
    if is_path(images):
        return read_labelled_path(
            _existing(images), _existing(labels) if is_path(labels) else labels, options
        )
    if isinstance(images, Mapping):
        if is_pair:
            raise CifarlabError("labels are given beside a mapping. Put them in it, with their images.")
        return read_keyed(what, "The arrays", options=options)
    part = read_objects(images, options)
    if part.dataset is not None:
        from cifarlab.data.ingest.torch_dataset import read_dataset  # Only now is torch needed.

        parts = read_dataset(part, options, labelled and labels is None, trains)
        if labels is None:
            return parts
        part = first_of(parts)
    part.labels = part.labels if labels is None else labels
    return {"all": part}


def split_keys(what: Any) -> dict[str, Any]:
    """The key of each split, if this is a mapping of splits to data rather than of names to arrays."""
    if not isinstance(what, Mapping):
        return {}
    has_arrays = any(isinstance(value, list) or hasattr(value, "__array__") for value in what.values())
    if len(what) == 1 and not has_arrays:
        return {"all": next(iter(what))}
    if has_arrays and any(role_of(str(key)) for key in what):
        return {}
    keys: dict[str, Any] = {}
    for split in ("train", "val", "test"):
        named_so = [key for key in what if split_named(str(key)) == split]
        rivals = [key for key in named_so if str(key).lower() in SPLIT_WORDS] or named_so
        if len(rivals) > 1:
            raise CifarlabError(
                f"The keys {listed(rivals)} could each be the {split} split. "
                "Choose with load_data(training_data, val=..., test=...)."
            )
        keys |= {split: rivals[0]} if rivals else {}
    if not keys and what and not has_arrays and not any(role_of(str(key)) for key in what):
        raise CifarlabError(
            f"None of the keys {listed(what)} is train, val or test. Rename them, or give one."
        )
    return keys


def _find_splits(
    what: Mapping[Any, Any],
    keys: dict[str, Any],
    root: Root,
    options: LoadOptions,
    labelled: bool,
    trains: bool,
) -> Parts:
    parts: Parts = {}
    for split, key in keys.items():
        found = find(what[key], root, options, labelled, trains and split in ("train", "all"))
        if len(found) == 1:
            found = {split: replace(first_of(found), place=f"{first_of(found).place} under {key!r}")}
        parts |= found if split in ("train", "all") else {split: found.get(split) or first_of(found)}
    unused = [key for key in what if key not in keys.values()]
    if len(what) > 1:
        clause = f"splits from the keys {listed(keys.values())}"
        main = parts.get("train") or first_of(parts)
        main.read_as["splits"] = clause + (f" ({listed(unused)} left out)" if unused else "")
    return parts


def is_path(what: Any) -> bool:
    return isinstance(what, (str, os.PathLike))


def is_name(what: Any) -> bool:
    """The user's own file or folder goes before a named set, unless the name is one that we recorded."""
    is_free = isinstance(what, str) and named.canonical(what) in named.SETS and not Path(what).exists()
    return is_free or isinstance(what, named.Name)


def name_of(what: Any) -> str:
    if is_name(what):
        return named.canonical(what)
    if keys := split_keys(what):
        return name_of(what[next(iter(keys.values()))])
    if isinstance(what, tuple) and what:
        path = Path(what[0]).resolve() if is_path(what[0]) else None
        return name_of(path.parent if path and path.is_file() else what[0])
    if is_path(what):
        return Path(what).expanduser().resolve().name
    is_array = hasattr(what, "__array__") and not hasattr(what, "columns")
    return "arrays" if is_array or isinstance(what, (list, Mapping)) else type(what).__name__


def _existing(what: Any) -> Path:
    path = Path(what).expanduser()
    if not os.fspath(what) or not path.exists():
        siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = did_you_mean(path.name, [*named.SETS, *siblings])
        raise CifarlabError(
            f"There is no data set, file or folder '{what}'.{hint} Give a path, or one of {', '.join(named.SETS)}."
        )
    return path.absolute()


def _has_labels(pair: tuple[Any, Any]) -> bool:
    """Whether this is (images, labels) rather than two images."""
    images, labels = pair
    is_image = is_path(labels) or is_picture(labels)
    return not is_image and np.ndim(labels) < min(3, getattr(images, "ndim", 3))
