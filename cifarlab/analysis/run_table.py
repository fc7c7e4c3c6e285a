"""Stored runs as rows of a table and as entries of a comparison. Reading them needs no torch, nor the user's code."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from xxhash import xxh3_64_hexdigest

from cifarlab import markup
from cifarlab.analysis.comparison import BY_SEED, Entry, pooled
from cifarlab.stored import scores
from cifarlab.stored.records import MODEL_CLASSES, Record
from cifarlab.stored.store import RunStore
from cifarlab.training.history import Progress, Row

COLUMNS = (
    *("name", "status", "val_accuracy", "test_accuracy", "val_loss", "best_epoch", "epochs_done", "seconds"),
    *("data", "recipe", "group", "parameters", "created", "test_tta", "test_precision"),
)
BALANCED = "balanced_accuracy"


def columns(rows: Sequence[dict[str, Any]]) -> list[str]:
    """Where any run has them, the balanced accuracies come before those that flatter."""
    keys = dict.fromkeys(key for row in rows for key in row)
    leading = [key for key in (f"val_{BALANCED}", f"test_{BALANCED}") if key in keys]
    return list(dict.fromkeys([*COLUMNS[:2], *leading, *COLUMNS[2:], *keys]))


def state_of(store: RunStore, progress: Progress) -> str:
    return "running" if progress.status == "unfinished" and store.is_busy() else progress.status


def settings_of(record: Record, progress: Progress) -> dict[str, Any]:
    """The settings, with the changes made along the way."""
    return record.settings | {"changes": progress.changes or record.settings["changes"]}


def best_text(record: Record, progress: Progress) -> str:
    """For example: 'best validation accuracy 97.20% (epoch 2)'. Empty without a validation."""
    if not (best := progress.best) or best["val_loss"] is None:
        return ""
    own, *others = (
        f"{markup.spoken(measure)} {markup.score(measure, best[f'val_{measure}'])}"
        for measure in _validated(record, best)
    )
    return ", ".join([f"best validation {own} (epoch {best['epoch']:g})", *others])


def _validated(record: Record, best: Row) -> list[str]:
    """The run's own measure, and the balanced accuracy that skewed classes bring."""
    return list(dict.fromkeys([record.measure, *[BALANCED] * (f"val_{BALANCED}" in best)]))


def table_row(store: RunStore, seen: scores.Seen) -> dict[str, Any]:
    record, progress = store.record(), store.progress()
    best, test = progress.best or {}, scores.kept(store, record, progress, seen) or {}
    return {
        "name": store.name,
        "status": state_of(store, progress),
        **{f"val_{key}": best.get(f"val_{key}") for key in ("loss", "accuracy", *_validated(record, best))},
        **{f"test_{key}": test.get(key) for key in ("accuracy", "tta", "precision")},
        **({f"test_{BALANCED}": test[BALANCED]} if test.get("measure") == BALANCED else {}),
        **({f"test_{test['metric']}": test["score"]} if test.get("metric") else {}),
        "best_epoch": best.get("epoch"),
        "epochs_done": progress.step / (progress.steps_per_epoch or 1),
        "seconds": sum(row["seconds"] for row in progress.rows),
        "data": record.data["name"],
        **{key: getattr(record, key) for key in ("recipe", "group", "parameters")},
        "created": datetime.fromtimestamp(int(record.created)),
    } | settings_of(record, progress)


def stored_entries(name: str, members: Sequence[Any], split: str, notes: list[str]) -> list[Entry]:
    """One entry for these runs or stores or, if they are not repeats of one experiment, one for each."""
    first, *others = entries = [_entry(member, split, notes) for member in members]
    if not others:
        return [replace(first, name=name)]
    fixed = [{key: value for key, value in each.settings.items() if key not in BY_SEED} for each in entries]
    if any(each != fixed[0] for each in fixed) or any(each.scored_on != first.scored_on for each in others):
        notes.append(f"The runs of {name} differ in more than their seeds, so each is shown by itself.")
        return entries
    return [pooled(name, entries)]


def _entry(member: Any, split: str, notes: list[str]) -> Entry:
    store = getattr(member, "store", member)
    record, progress = store.record(), store.progress()
    if progress.status in ("unfinished", "diverged"):
        notes.append(f"{store.name} is {state_of(store, progress)}: its score is its best so far.")
    # Digests go in too: an edited class or an added photo changes no setting.
    settings: dict[str, Any] = {"data": f"{record.data['name']} ({record.data['fingerprint'][:6]})"}
    digests = {key: digest or "unknown" for key, digest in record.code.items() if key != MODEL_CLASSES}
    settings |= settings_of(record, progress) | {f"{key} digest": each[:6] for key, each in digests.items()}
    if split == "test":
        result = _test_result(store, None if member is store else member, record, progress)
        found = {key: result.get(key) for key in ("accuracy", BALANCED)}
        found[result.get("metric", "")] = result.get("score")
        ends, is_skewed = result.get("intervals", {}), result.get("measure") == BALANCED
        images, hashes = result.get("examples"), store.hashes("test")
        settings |= {f"test {key}": result.get(key) for key in ("tta", "precision")}
    else:
        found = {
            key: (progress.best or {}).get(f"val_{key}") for key in ("accuracy", BALANCED, record.measure)
        }
        ends, is_skewed = progress.intervals, found[BALANCED] is not None
        images, hashes = record.data["val_images"], store.hashes("validated")
    hashes.sort()
    values: Any = {key: [value] for key, value in found.items() if value is not None}
    scored_on = xxh3_64_hexdigest(hashes)
    return Entry(
        store.name, [progress.rows], values, images, scored_on, settings, record.metric, ends, is_skewed
    )


def _test_result(store: RunStore, run: Any, record: Record, progress: Progress) -> dict[str, Any]:
    """The stored result if it was scored as the run's settings say, which needs no model; else a new one."""
    result, given = scores.kept(store, record, progress, {}) or {}, run and run.loop.given_data
    is_usual = result.get("is_usual", result.get("tta") == record.settings["tta"])
    if is_usual and (given is None or given.test_fingerprint == result["fingerprint"]):
        return result
    if progress.best is None:
        return {}
    from cifarlab.analysis.scoring import test_report
    from cifarlab.stored.loop import RunLoop
    from cifarlab.stored.predictor import Predictor
    from cifarlab.stored.reopening import recorded_data

    loop, predictor = (run.loop, run.predictor) if run else (RunLoop(store), Predictor.of_run(store))
    data = given or recorded_data(store, record, None)
    # The same images with mended labels are scored anew. For others, `test_report` asks.
    is_own = data.test.hashes.tobytes() == store.hashes("test").tobytes()
    return test_report(loop, predictor, data if is_own else None, None, None).summary()
