"""What `groups=` says: a column, a value for each image, or a pattern or function of the file name."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from cifarlab.data.ingest.part import Part, Parts
from cifarlab.data.ingest.reading import Reading
from cifarlab.data.messages import counted, listed
from cifarlab.errors import CifarlabError, did_you_mean

FORMS = "Give a column's name, a value for each image, a pattern or function of the file name, or False."
NO_VALUE = ("", "None", "nan", "NaN", "NaT", "<NA>", "NA", "N/A", "n/a", "null", "NULL")


def as_texts(values: Any) -> list[str]:
    """7, 7.0 and '7' are one value. A missing one is ''."""
    plain = values.tolist() if hasattr(values, "tolist") else values
    texts = (str(int(v) if isinstance(v, float) and v.is_integer() else v).strip() for v in plain)
    return ["" if text in NO_VALUE else text for text in texts]


def read_groups(groups: Any, parts: Parts) -> tuple[dict[str, np.ndarray], str]:
    """For each split that has groups, a key for each image that its reader found; and where they came from."""
    if (column := _column_meant(groups, parts)) is not None:
        origin = f"column {column!r}"
        found = {name: as_texts(p.columns[column]) for name, p in parts.items() if column in p.columns}
    elif isinstance(groups, str | re.Pattern) or callable(groups):
        origin, found = "the file names", _from_names(groups, parts)
    else:
        origin, found = "the values given", _from_values(groups, parts)
    for name, texts in found.items():
        if "" in texts:
            ids = range(len(texts)) if parts[name].ids is None else parts[name].ids
            lacking = [image for image, text in zip(ids, texts, strict=True) if not text]
            raise CifarlabError(
                f"{parts[name].place}: by {origin}, there is no group for {counted(len(lacking))}: "
                f"{listed(lacking, 3)}. Give every image a group, if need be one of its own."
            )
    if len(distinct := {text for texts in found.values() for text in texts}) == 1:
        raise CifarlabError(
            f"{parts['train'].place}: by {origin}, all images are in the one group {listed(distinct)}, so none "
            "can be held out. Give groups that tell them apart, or groups=False."
        )
    stated = {name: _keys(texts) for name, texts in found.items()}
    return stated, f"{len(distinct):,} groups from {origin}, such as {found['train'][0]!r}"


def note_rule(groups: Any, parts: Parts, reading: Reading) -> None:
    """A column or a pattern can be stored with a run, and tell the groups of the images that test it later."""
    name = getattr(groups, "name", None)  # That of frame["patient"].
    reading.group_column = _column_meant(name if isinstance(name, str) else groups, parts)
    if reading.group_column is None and isinstance(groups, str | re.Pattern):
        pattern = re.compile(groups)
        reading.group_pattern = "(?i)" * bool(pattern.flags & re.IGNORECASE) + pattern.pattern


def groups_by_rule(reading: Reading, part: Part) -> np.ndarray | None:
    """A key for each of these later images, if the run's column or pattern applies to them."""
    if reading.group_column and (column := _column_meant(reading.group_column, {"train": part})):
        return _keys([text or f"\0{row}" for row, text in enumerate(as_texts(part.columns[column]))])
    if reading.group_pattern:
        with suppress(CifarlabError):
            return _keys(_from_names(reading.group_pattern, {"train": part})["train"])
    return None


def _keys(texts: list[str]) -> np.ndarray:
    return np.array([xxh3_64_intdigest(text.encode(errors="surrogatepass")) for text in texts], np.uint64)


def _column_meant(groups: Any, parts: Parts) -> str | None:
    columns = parts["train"].columns
    if isinstance(groups, str):
        alike = (column for column in columns if str(column).casefold() == groups.casefold())
        return groups if groups in columns else next(alike, None)
    # frame["patient"] is that column, whichever way its rows were dealt into splits.
    if isinstance(name := getattr(groups, "name", None), str) and name in columns and len(parts) > 1:
        own = [text for part in parts.values() for text in as_texts(part.columns.get(name, ()))]
        return name if sorted(own) == sorted(as_texts(groups)) else None
    return None


def _from_values(groups: Any, parts: Parts) -> dict[str, list[str]]:
    by_split = groups if isinstance(groups, Mapping) else {"train": groups}
    if "train" not in by_split or by_split.keys() - parts.keys():
        raise CifarlabError(
            f"groups has the keys {listed(by_split)}, but the splits are {listed(parts)}. {FORMS}"
        )
    found = {}
    for name, values in by_split.items():
        array = np.asarray(values.tolist() if hasattr(values, "tolist") else values, dtype=object)
        if array.ndim == 0 or array.size != len(array):
            raise CifarlabError(f"groups is {listed([values])}, which names no groups. {FORMS}")
        if not parts[name].is_ordered:
            raise CifarlabError(
                f"The files in {parts[name].place} have no order for a list of groups. "
                "Give groups a pattern or function of the file name, such as patient_of.get for a dict."
            )
        if len(array) != (count := len(parts[name].images)):
            several = ", or {'train': ..., 'test': ...} for several splits" * (len(parts) > 1)
            raise CifarlabError(
                f"groups has {counted(len(array), 'value')}, but {parts[name].place} has {counted(count)}. "
                f"Give one for each, in their order{several}."
            )
        found[name] = as_texts(array.ravel())
    return found


def _from_names(rule: Any, parts: Parts) -> dict[str, list[str]]:
    """The rule is given each file's name; if it can make nothing of those, each file's path."""
    main, paths = parts["train"], {name: _paths(part) for name, part in parts.items()}
    function = rule if callable(rule) else partial(_matched, rule)
    hint = ""
    if isinstance(rule, str):
        hint = f"It is no column either.{did_you_mean(rule, map(str, main.columns))} "
        hint += f"The columns to choose from are {listed(main.columns, 20)}. " * bool(main.columns)
    if not paths["train"]:
        raise CifarlabError(f"groups needs file names, and {main.place} has none. {hint}{FORMS}")
    names = {split: [re.split(r"[/\\]", path)[-1] for path in own] for split, own in paths.items()}
    for given in (names, paths):
        try:
            found = {
                split: [_group_of(name, function) for name in own] for split, own in given.items() if own
            }
        except ValueError as error:
            fault = error
            continue
        if found != given or given is paths:
            return found
    shown = getattr(rule, "pattern", getattr(rule, "__name__", rule))
    raise CifarlabError(f"groups={shown!r} finds no group in {fault}. {hint}{FORMS}")


def _paths(part: Part) -> list[str]:
    for names in (part.images if part.is_encoded else None, part.ids):
        if names is not None and len(names) and isinstance(names[0], str):
            return list(map(str, names))
    return []


def _matched(pattern: str | re.Pattern[str], name: str) -> str | None:
    match = re.search(pattern, name)
    return match and match[min(1, match.re.groups)]


def _group_of(name: str, function: Callable[[str], Any]) -> str:
    try:
        (text,) = as_texts([function(name)])
    except Exception as error:  # The user's own code.
        raise ValueError(f"{name!r} ({type(error).__name__}: {error})") from None
    if not text:
        raise ValueError(repr(name))
    return text
