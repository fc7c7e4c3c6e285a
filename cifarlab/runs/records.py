"""What is stored about a run, as plain data."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from cifarlab.experiment import Experiment

FORMAT_VERSION = 1
COLUMNS = ("epoch", "step", "train_loss", "train_accuracy", "val_loss", "val_accuracy", "lr", "seconds")
Row = dict[str, Any]
RENAMED_RECIPES = {("0.1.0", "cnn-94"): "cnn-94-gpu"}


def current_recipe_name(version: str, name: str) -> str:
    """Today's name for the settings that a recipe had in the version that stored it."""
    return RENAMED_RECIPES.get((version, name), name)


def history_columns(rows: list[Row]) -> list[str]:
    """The standard columns, then the logged ones in the order that they first appear."""
    return list(dict.fromkeys([*COLUMNS, *(key for row in rows for key in row)]))


@dataclass
class Record:
    """Fixed when the run is made."""

    id: str
    created: float
    recipe: str | None
    group: str | None
    settings: dict[str, Any]
    # Digests of the user's code and of the starting weights; None where there can be none.
    code: dict[str, str | None]
    # name, source, fingerprint, test_fingerprint, classes, outputs, shape, reading, flip, train_images, val_images
    data: dict[str, Any]
    # The shape, mean and std of the network's input.
    preprocessing: dict[str, Any]
    parameters: int
    versions: dict[str, str]
    # How to rebuild a model that was passed as an instance.
    blueprint: dict[str, Any] | None = None
    format: int = FORMAT_VERSION

    @property
    def experiment(self) -> "Experiment":
        from cifarlab.experiment import Experiment  # Listing runs goes without pydantic's import time.

        return Experiment(**self.settings)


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
    changes: list[dict[str, Any]] = field(default_factory=list)
    # The time spent on the row in the making, and the sums and counts of the values logged for it.
    seconds: float = 0.0
    logged: dict[str, list[float]] = field(default_factory=dict)
    lr: float | None = None
    device: str | None = None
    precision: str | None = None
    updated: float = 0.0

    @property
    def best(self) -> Row | None:
        """The row whose weights are kept."""
        return next((row for row in reversed(self.rows) if row["step"] == self.best_step), None)
