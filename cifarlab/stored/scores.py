"""A run's stored test score, which counts only while the weights and the test labels are those it was taken with."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError
from cifarlab.stored.records import Record, as_list
from cifarlab.stored.store import RunStore, write_hashes
from cifarlab.training.history import Progress

Seen = dict[str, Any]  # What one listing has found out about sources, so that it looks at each only once.


def adopt(store: RunStore, data: Data) -> None:
    """Make this the run's test split, and note where the data now lies. A read-only run stays as it is."""
    record = store.record()
    now = {"test_fingerprint": data.test_fingerprint, "source": data.source or record.data["source"]}
    if record.data | now != record.data and not store.is_busy():
        with suppress(CifarlabError):
            if now["test_fingerprint"] != record.data["test_fingerprint"]:
                kept = store.all_hashes()
                store.write_note("test", {})
                write_hashes(kept | {"test": data.test.hashes}, store.folder)
            record.data |= now
            store.write_record(record)


def keep(store: RunStore, data: Data, result: dict[str, Any]) -> None:
    """`result` holds the `step` of the weights and the photos' `side`."""
    files = _stamp(store.record().data["source"], data.read_at)
    store.write_note("test", result | {"fingerprint": data.test_fingerprint, "files": files})


def kept(store: RunStore, record: Record, progress: Progress, seen: Seen) -> dict[str, Any] | None:
    result, source = store.note("test"), record.data["source"]
    if not result or result.get("step") != (progress.best_step or progress.step):
        return None
    if result.setdefault("fingerprint", own := record.data["test_fingerprint"]) != own:
        return None
    if (key := repr(source)) not in seen:
        seen[key] = _stamp(source)
    if seen[key] in (None, result.get("files")):
        return result
    if (key := repr((source, side := result.get("side", record.data["shape"][-1])))) not in seen:
        from cifarlab.data.load import reopen

        try:
            seen[key] = reopen(source).at_size(side).test_fingerprint
        except CifarlabError:
            seen[key] = None
    return result if seen[key] == own else None


def _stamp(source: dict[str, Any] | None, read_at: float = math.inf) -> str | None:
    """The sizes and times of a source's files. None if there are none, or if any changed after `read_at`."""
    places = [(source or {}).get(key) for key in ("what", "test", "val")]
    paths = [Path(path) for place in places for path in as_list(place) if isinstance(path, str)]
    if not paths or not all(path.exists() for path in paths):
        return None
    digest = xxh3_64()
    for path in paths:
        itself = [""] if path.is_dir() else []  # A folder's own time shows that a file has left it.
        tree = sorted(os.walk(path)) if itself else [(str(path.parent), [], [path.name])]
        for folder, _, names in tree:
            for name in [*sorted(names), *itself]:
                with suppress(OSError):
                    status = os.stat(os.path.join(folder, name))  # noqa: PTH116, PTH118 - Path takes thrice as long.
                    if max(status.st_mtime_ns, status.st_ctime_ns) > read_at:
                        return None
                    digest.update(repr((folder, name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()
