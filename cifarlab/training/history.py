"""How far a run has come, and the rows of its history. Plain data, readable without torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from cifarlab.errors import CifarlabError

COLUMNS = ("epoch", "step", "train_loss", "train_accuracy", "val_loss", "val_accuracy", "lr", "seconds")
Row = dict[str, Any]


def history_columns(rows: list[Row]) -> list[str]:
    """The standard columns, then the others in the order that they first appear."""
    return list(dict.fromkeys([*COLUMNS, *(key for row in rows for key in row)]))


@dataclass
class Progress:
    """Everything but tensors that changes as the run trains."""

    status: Literal["unfinished", "finished", "stopped early", "diverged"] = "unfinished"
    step: int = 0
    steps_per_epoch: int = 0
    planned_steps: int = 0
    total_steps: int = 0
    rows: list[Row] = field(default_factory=list)
    best_step: int | None = None
    # The user's model's outputs on two fixed images, with the best weights.
    witness: list[float] | None = None
    # Also of the best weights: what calibrates their confidences, and the intervals of their validation scores.
    temperature: float = 1.0
    intervals: dict[str, Any] = field(default_factory=dict)
    changes: list[dict[str, Any]] = field(default_factory=list)
    # The time spent on the row in the making, and the sums and counts of the values logged for it.
    seconds: float = 0.0
    logged: dict[str, list[float]] = field(default_factory=dict)
    lr: float | None = None
    device: str | None = None
    precision: str | None = None
    updated: float = 0.0
    stopping: bool = False  # A callback has asked to end the run, after one more validation.
    shortcuts: dict[str, bool] = field(default_factory=dict)  # Whether each one that matched still holds.

    @property
    def best(self) -> Row | None:
        """The row whose weights are kept."""
        return next((row for row in reversed(self.rows) if row["step"] == self.best_step), None)

    @property
    def refused_shortcuts(self) -> list[str]:
        return [name for name, holds in self.shortcuts.items() if not holds]

    @property
    def is_at_a_row(self) -> bool:
        return bool(self.rows) and self.rows[-1]["step"] == self.step

    def add_row(self, scores: Row, merit: Callable[[Row], Any]) -> Row:
        """Close the row in the making with these scores, and note it if it is the best."""
        epochs, rest = divmod(self.step, self.steps_per_epoch)
        epoch = round(self.step / self.steps_per_epoch, 6) if rest else epochs
        place = {"epoch": epoch, "step": self.step, "lr": self.lr, "seconds": round(self.seconds, 4)}
        row, best = dict.fromkeys(COLUMNS) | place | scores | self._logged_means(), self.best
        if best is None or row["val_loss"] is None or merit(row) > merit(best):
            self.best_step = self.step
        self.rows.append(row)
        self.seconds = 0.0
        return row

    def log(self, name: str, value: Any, taken: str) -> None:
        """The value goes into the row of the step just taken, as the mean of all that were logged for it."""
        if name in (*COLUMNS, taken) or not name[:1].isalpha():
            avoid = ", ".join(dict.fromkeys((*COLUMNS, taken)))
            raise CifarlabError(f"Cannot log {name!r}: start the name with a letter, and avoid {avoid}.")
        try:
            number = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            raise CifarlabError(f"Cannot log {name}={value!r}: give a single number.") from None
        total, count = self.logged.get(name, (0.0, 0))
        self.logged[name] = [total + number, count + 1]
        if self.is_at_a_row:
            self.rows[-1].update(self._logged_means())

    def _logged_means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.logged.items()}
