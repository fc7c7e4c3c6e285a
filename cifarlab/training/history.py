"""The rows of a run's history, which of them is best, and when to give up waiting for a better one."""

from typing import Any

from cifarlab.errors import CifarlabError
from cifarlab.runs.records import COLUMNS, Progress, Row


def add_row(
    progress: Progress, train: tuple[float, float | None], val: tuple[float | None, float | None]
) -> Row:
    """Close the row in the making with these losses and accuracies, and note it if it is the best."""
    epochs, rest = divmod(progress.step, progress.steps_per_epoch)
    epoch = round(progress.step / progress.steps_per_epoch, 6) if rest else epochs
    values = (epoch, progress.step, *train, *val, progress.lr, round(progress.seconds, 4))
    row = dict(zip(COLUMNS, values, strict=True)) | _logged_means(progress)
    best = progress.best
    if best is None or row["val_loss"] is None or _merit(row) > _merit(best):
        progress.best_step = progress.step
    progress.rows.append(row)
    progress.seconds = 0.0
    return row


def _merit(row: Row) -> tuple[float, float]:
    return row["val_accuracy"] or 0.0, -row["val_loss"]


def has_stalled(progress: Progress, patience: int | None) -> bool:
    """A change, such as added epochs, starts the count afresh."""
    changed = [change["step"] for change in progress.changes if change["step"] <= progress.step]
    since = max([progress.best_step or 0, *changed])
    return patience is not None and sum(row["step"] > since for row in progress.rows[-patience:]) >= patience


def log(progress: Progress, values: dict[str, Any]) -> None:
    """Each value goes into the row of the step just taken, as the mean of all that were logged for it."""
    for name, value in values.items():
        if name in COLUMNS or not name[:1].isalpha():
            raise CifarlabError(
                f"Cannot log {name!r}: start the name with a letter, and avoid {', '.join(COLUMNS)}."
            )
        try:
            number = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            raise CifarlabError(f"Cannot log {name}={value!r}: give a single number.") from None
        total, count = progress.logged.get(name, (0.0, 0))
        progress.logged[name] = [total + number, count + 1]
    if progress.rows and progress.rows[-1]["step"] == progress.step:
        progress.rows[-1].update(_logged_means(progress))


def _logged_means(progress: Progress) -> dict[str, float]:
    return {name: total / count for name, (total, count) in progress.logged.items()}
