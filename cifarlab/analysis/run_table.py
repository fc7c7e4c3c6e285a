"""What the stored runs are, as plain values. Reading them needs neither torch nor the user's code."""

from datetime import datetime
from typing import Any

from cifarlab import markup
from cifarlab.stored import scores
from cifarlab.stored.records import Record
from cifarlab.stored.store import RunStore
from cifarlab.training.history import Progress

COLUMNS = (
    *("name", "status", "val_accuracy", "test_accuracy", "val_loss", "best_epoch", "epochs_done", "seconds"),
    *("data", "recipe", "group", "parameters", "created", "test_tta", "test_precision"),
)


def state_of(store: RunStore, progress: Progress) -> str:
    return "running" if progress.status == "unfinished" and store.is_busy() else progress.status


def settings_of(record: Record, progress: Progress) -> dict[str, Any]:
    """The settings, with the changes made along the way."""
    return record.settings | {"changes": progress.changes or record.settings["changes"]}


def best_text(record: Record, progress: Progress) -> str:
    """For example: 'best validation accuracy 97.20% (epoch 2)'. Empty without a validation."""
    if not (best := progress.best) or best["val_loss"] is None:
        return ""
    value = markup.score(record.measure, best[f"val_{record.measure}"])
    return f"best validation {record.measure} {value} (epoch {best['epoch']:g})"


def table_row(store: RunStore, seen: scores.Seen) -> dict[str, Any]:
    record, progress = store.record(), store.progress()
    best, test = progress.best or {}, scores.kept(store, record, progress, seen) or {}
    return {
        "name": store.name,
        "status": state_of(store, progress),
        **{f"val_{key}": best.get(f"val_{key}") for key in ("loss", "accuracy", record.measure)},
        **{f"test_{key}": test.get(key) for key in ("accuracy", "tta", "precision")},
        **({f"test_{test['metric']}": test["score"]} if test.get("metric") else {}),
        "best_epoch": best.get("epoch"),
        "epochs_done": progress.step / (progress.steps_per_epoch or 1),
        "seconds": sum(row["seconds"] for row in progress.rows),
        "data": record.data["name"],
        **{key: getattr(record, key) for key in ("recipe", "group", "parameters")},
        "created": datetime.fromtimestamp(int(record.created)),
    } | settings_of(record, progress)
