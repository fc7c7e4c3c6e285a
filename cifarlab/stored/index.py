"""Narrows a project's runs to those that may be a given experiment, without reading each one's record.

The index is a convenience. An entry counts only while its record's size and times are as they were, so
runs may be copied in, edited or deleted by hand, and the index itself may be lost.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

import cifarlab
from cifarlab.errors import CifarlabError
from cifarlab.files import Root, project_root, write_if_possible
from cifarlab.stored.format_1 import ADDED_SETTINGS
from cifarlab.stored.store import RunStore

INDEX, FEWEST_INDEXED = ".index.json", 8
# A run of format 1 is compared with data that is read the former way, to which the batch is fitted.
LOOSE_IN_FORMAT_1 = ("data", "batch_size", *ADDED_SETTINGS)


class Entry(NamedTuple):
    stamp: list[int]
    loose: str  # The settings that may differ in the same experiment, with spaces between them.
    digest: str  # Of all the others.
    has_plan: bool


def alike(root: Root, settings: Mapping[str, Any], fingerprint: str) -> list[RunStore]:
    """Every run of this experiment on this data, and perhaps a few others."""
    digest = cache(lambda loose: _digest({**settings, "data": fingerprint}, loose.split()))
    return [
        RunStore(root, name) for name, each in _entries(root).items() if each.digest == digest(each.loose)
    ]


def planned(root: Root) -> list[RunStore]:
    """The runs whose settings the recipe 'auto' chose."""
    return [RunStore(root, name) for name, entry in _entries(root).items() if entry.has_plan]


def _entries(root: Root) -> dict[str, Entry]:
    from cifarlab.experiment import Experiment

    folder, known, entries = project_root(root) / RunStore.parent, {}, {}
    schema = [cifarlab.__version__, *Experiment.model_fields]  # Another version reads records its own way.
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        if (stored := json.loads((folder / INDEX).read_bytes()))["schema"] == schema:
            known = {name: Entry(*entry) for name, entry in stored["runs"].items()}
    for name in RunStore.names(root):
        with suppress(OSError, CifarlabError):  # A damaged run is no reason not to make another.
            status = Path(folder, name, RunStore.record_name).stat()
            stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
            is_known = name in known and known[name].stamp == stamp
            entries[name] = known[name] if is_known else _entry(RunStore(root, name), stamp)
    if entries != known and len(entries) >= FEWEST_INDEXED:
        write_if_possible(folder / INDEX, json.dumps({"schema": schema, "runs": entries}))
    return entries


def _entry(store: RunStore, stamp: list[int]) -> Entry:
    record = store.record()
    loose = {
        "changes",
        *record.code,
        *record.unused,
        *(LOOSE_IN_FORMAT_1 if record.made_in_format == 1 else ()),
    }
    digest = _digest(record.settings | {"data": record.data["fingerprint"]}, loose)
    return Entry(stamp, " ".join(sorted(loose)), digest, bool(record.plan))


def _digest(settings: Mapping[str, Any], but: Collection[str]) -> str:
    kept = {key: value for key, value in settings.items() if key not in but}
    return xxh3_64_hexdigest(json.dumps(_as_compared(kept), sort_keys=True).encode())


def _as_compared(value: Any) -> Any:
    """1, 1.0 and True are equal, so they must be written alike."""
    if isinstance(value, dict):
        return {key: _as_compared(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_compared, value))
    return value + 0.0 if isinstance(value, int | float) else value
