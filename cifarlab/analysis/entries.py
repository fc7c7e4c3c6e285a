"""Stored runs as the entries of a comparison."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xxhash import xxh3_64_hexdigest

from cifarlab.analysis import run_table
from cifarlab.analysis.comparison import Entry
from cifarlab.stored import scores
from cifarlab.stored.records import FIRST_WEIGHTS, MODEL_CLASSES, Record
from cifarlab.stored.store import RunStore
from cifarlab.training.history import Progress


def stored_entries(name: str, members: Sequence[Any], split: str, notes: list[str]) -> list[Entry]:
    """One entry for these runs or stores or, if they are not repeats of one experiment, one for each."""
    entries = [_entry(member, split, notes) for member in members]
    first = entries[0]
    if len(entries) == 1:
        return [replace(first, name=name)]
    by_seed = ("seed", f"{FIRST_WEIGHTS} digest")
    fixed = [
        ({k: v for k, v in entry.settings.items() if k not in by_seed}, entry.scored_on) for entry in entries
    ]
    if any(each != fixed[0] for each in fixed):
        notes.append(f"The runs of {name} differ in more than their seeds, so each is shown by itself.")
        return entries
    return [
        replace(
            first,
            name=name,
            histories=[entry.histories[0] for entry in entries],
            scores={
                key: [score for entry in entries for score in entry.scores.get(key, ())]
                for key in first.scores
            },
            settings=fixed[0][0] | {"seed": [entry.settings["seed"] for entry in entries]},
        )
    ]


def _entry(member: Any, split: str, notes: list[str]) -> Entry:
    store = getattr(member, "store", member)
    record, progress = store.record(), store.progress()
    if progress.status in ("unfinished", "diverged"):
        notes.append(f"{store.name} is {run_table.state_of(store, progress)}: its score is its best so far.")
    # Digests go in too: an edited class or an added photo changes no setting.
    settings = {"data": f"{record.data['name']} ({record.data['fingerprint'][:6]})"} | run_table.settings_of(
        record, progress
    )
    settings |= {
        f"{key} digest": (digest or "unknown")[:6]
        for key, digest in record.code.items()
        if key != MODEL_CLASSES
    }
    if split == "test":
        result = _test_result(member, record, progress)
        found, images = (
            {"accuracy": result.get("accuracy"), result.get("metric"): result.get("score")},
            result.get("examples"),
        )
        settings |= {f"test {key}": result.get(key) for key in ("tta", "precision")}
    else:
        found = {key: (progress.best or {}).get(f"val_{key}") for key in ("accuracy", record.measure)}
        images = record.data["val_images"]
    hashes = store.hashes("test" if split == "test" else "validated")
    hashes.sort()
    values: Any = {key: [value] for key, value in found.items() if value is not None}
    return Entry(
        store.name, [progress.rows], values, images, xxh3_64_hexdigest(hashes), settings, record.metric
    )


def _test_result(member: Any, record: Record, progress: Progress) -> dict[str, Any]:
    """The stored result if it was scored as the run's settings say, which needs no model; else a new one."""
    store, given = (
        getattr(member, "store", member),
        None if isinstance(member, RunStore) else member.loop.given_data,
    )
    result = scores.kept(store, record, progress, {}) or {}
    is_usual = result.get("is_usual", result.get("tta") == record.settings["tta"])
    if is_usual and (given is None or given.test_fingerprint == result["fingerprint"]):
        return result
    if progress.best is None:
        return {}
    from cifarlab.analysis.scoring import test_report
    from cifarlab.stored.loop import RunLoop
    from cifarlab.stored.predictor import Predictor
    from cifarlab.stored.reopening import recorded_data

    run, predictor = (
        (RunLoop(store), Predictor.of_run(store)) if member is store else (member.loop, member.predictor)
    )
    data = run.given_data or recorded_data(store, record, None)
    # The same images with mended labels are scored anew. For others, `test_report` asks.
    is_own = data.test.hashes.tobytes() == store.hashes("test").tobytes()
    return test_report(run, predictor, data if is_own else None, None, None).summary()
