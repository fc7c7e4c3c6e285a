"""What is fixed about a run when it is made, as plain data."""

import time
import uuid
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cifarlab.experiment import Experiment

# Keys of `Record.code` that are not settings.
FIRST_WEIGHTS, EDITED, MODEL_CLASSES = "first_weights", "edited_by_hand", "model_classes"


def as_list(value: Any) -> list[Any]:
    """A record holds some things as one value or as several."""
    return value if isinstance(value, list) else [value]


@dataclass(kw_only=True)
class Record:
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    created: float = field(default_factory=time.time)
    recipe: str | None
    group: str | None = None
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
    evidence: dict[str, Any] | None = None  # What the user's code did in a rehearsal.
    gives_probabilities: bool = False  # Whether the model was found to end in a softmax.
    class_counts: list[int] = field(default_factory=list)  # In the training split. Format 1 has none.
    metric: dict[str, Any] | None = None  # The name and direction of one that was asked for.
    unused: dict[str, Any] = field(default_factory=dict)  # The recipe's values that could have no effect.
    plan: dict[str, Any] | None = None  # What the recipe 'auto' was asked for, what it chose, and why.
    made_in_format: int = 2

    @property
    def measure(self) -> str:
        """The name of the metric that picks the best epoch."""
        return self.metric["name"] if self.metric else "accuracy" if self.data["classes"] else "loss"

    @property
    def experiment(self) -> "Experiment":
        from cifarlab.experiment import Experiment  # Listing runs goes without pydantic's import time.

        return Experiment(**self.settings)
