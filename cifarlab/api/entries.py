"""Stored runs as the entries of a comparison."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xxhash import xxh3_64_hexdigest

from cifarlab.analysis import run_table
from cifarlab.analysis.comparison import Entry
from cifarlab.stored.records import Progress, Record
from cifarlab.stored.store import RunStore

SPLITS = ("validation", "test")


def stored_entries(name: str, members: Sequence[Any], split: str, notes: list[str]) -> list[Entry]:
    """One entry for these runs or stores or, if they are not repeats of one experiment, one for each."""
    entries = [_entry(member, split, notes) for member in members]
    first = entries[0]
    differing = {
        key for entry in entries for key, value in entry.settings.items() if value != first.settings.get(key)
    }
    if differing - {"seed"} or len({entry.scored_on for entry in entries}) > 1:
        notes.append(f"The runs of {name} differ in more than their seeds, so each is shown by itself.")
        return entries
    if len(entries) == 1:
        return [replace(first, name=name)]
    return [
        replace(
            first,
            name=name,
            histories=[entry.histories[0] for entry in entries],
            accuracies=[score for entry in entries for score in entry.accuracies],
            settings=first.settings | {"seed": [entry.settings["seed"] for entry in entries]},
        )
    ]


def _entry(member: Any, split: str, notes: list[str]) -> Entry:
    store = getattr(member, "store", member)
    record, progress = store.record(), store.progress()
    if progress.status in ("unfinished", "diverged"):
        notes.append(f"{store.name} is {run_table.state_of(store, progress)}: its score is its best so far.")
    if split == "test":
        result = _test_result(member, store, progress)
        accuracy, images, hashes = result.get("accuracy"), result.get("examples"), store.hashes("test")
    else:
        accuracy, hashes = (progress.best or {}).get("val_accuracy"), store.hashes("validated")
        images = record.data["val_images"]
    hashes.sort()
    scores = [] if accuracy is None else [accuracy]
    return Entry(
        store.name, [progress.rows], scores, images, xxh3_64_hexdigest(hashes), _settings(record, progress)
    )


def _settings(record: Record, progress: Progress) -> dict[str, Any]:
    """Digests go in too: an edited class or an added photo changes no setting."""
    digests = {f"{key} digest": (digest or "unknown")[:6] for key, digest in record.code.items()}
    digests.pop("model_classes digest", None)
    data = f"{record.data['name']} ({record.data['fingerprint'][:6]})"
    return {"data": data} | run_table.settings_of(record, progress) | digests


def _test_result(member: Any, store: RunStore, progress: Progress) -> dict[str, Any]:
    """The stored result if it was scored as the run's settings say, which needs no model; else a new one."""
    result = run_table.stored_test(store, progress)
    if result and result["tta"] == store.record().settings["tta"]:
        return result
    if progress.best is None:
        return {}
    from cifarlab.api.train import open_run

    return (member if member is not store else open_run(store.name, store.root)).test().summary()
