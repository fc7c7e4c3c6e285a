"""Telling, without decoding a picture, whether a stored run is on a panel's data."""

import json
from pathlib import Path
from typing import Any

from cifarlab.data import named
from cifarlab.data.dataset import Data
from cifarlab.stored.records import Record

Source = dict[str, Any] | None


def is_on(data: Any, record: Record) -> bool:
    """A run whose files have moved is known by its classes. Its fingerprint is checked once the data is used."""
    if isinstance(data, Data) and has_moved(record.data["source"]):
        return list(data.classes) == list(record.data["classes"])
    return _name(data) == _name(record)


def has_moved(source: Source) -> bool:
    what = source and source["what"]
    paths = what if isinstance(what, list | tuple) else [what]
    return any(isinstance(path, str) and not Path(path).exists() for path in paths)


def label_within(root: Path, data: Any) -> str:
    """A text that stands for this data, and stays the same when the whole project moves."""
    known = (data.source or data.fingerprint) if isinstance(data, Data) else data
    return json.dumps(known, default=str, sort_keys=True).replace(json.dumps(str(root))[1:-1], "")


def _name(data: Any) -> str | None:
    """Of data or a run's record: the set's name, the full path, or else the fingerprint; 'train' is shared."""
    if isinstance(data, str) and named.canonical(data) in named.SETS and not Path(data).exists():
        return named.canonical(data)
    if isinstance(data, str | Path):
        return str(Path(data).expanduser().resolve())
    if not isinstance(data, Data | Record):
        return None
    source = data.data["source"] if isinstance(data, Record) else data.source
    if source is None:
        return data.data["fingerprint"] if isinstance(data, Record) else data.fingerprint
    what = source["what"]["set"] if isinstance(source["what"], dict) else str(source["what"])
    return what + source.get("harder", "")
