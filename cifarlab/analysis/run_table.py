"""What the stored runs are, as plain values. Reading them needs neither torch nor the user's code."""

from datetime import datetime
from typing import Any

from cifarlab.stored.records import Progress, Record
from cifarlab.stored.store import RunStore

COLUMNS = (
    *("name", "status", "val_accuracy", "test_accuracy", "val_loss", "best_epoch", "epochs_done", "seconds"),
    *("data", "recipe", "group", "parameters", "created"),
)


def state_of(store: RunStore, progress: Progress) -> str:
    return "running" if progress.status == "unfinished" and store.is_busy() else progress.status


def stored_test(store: RunStore, progress: Progress) -> dict[str, Any] | None:
    """The last test result, if it is that of the weights now kept."""
    result = store.note("test")
    return result if result and result.get("step") == (progress.best_step or progress.step) else None


def settings_of(record: Record, progress: Progress) -> dict[str, Any]:
    """The settings, with the changes made along the way."""
    return record.settings | {"changes": progress.changes or record.settings["changes"]}


def table_row(store: RunStore) -> dict[str, Any]:
    record, progress = store.record(), store.progress()
    best = progress.best or {}
    return {
        "name": store.name,
        "status": state_of(store, progress),
        "val_accuracy": best.get("val_accuracy"),
        "test_accuracy": (stored_test(store, progress) or {}).get("accuracy"),
        "val_loss": best.get("val_loss"),
        "best_epoch": best.get("epoch"),
        "epochs_done": progress.step / (progress.steps_per_epoch or 1),
        "seconds": sum(row["seconds"] for row in progress.rows),
        "data": record.data["name"],
        "recipe": record.recipe,
        "group": record.group,
        "parameters": record.parameters,
        "created": datetime.fromtimestamp(int(record.created)),
    } | settings_of(record, progress)
