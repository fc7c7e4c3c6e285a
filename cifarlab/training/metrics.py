"""The Metric seam: what picks a run's best epoch and a search's best trial."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.training import measures


@dataclass(frozen=True)
class Metric:
    """`function(outputs, labels)` gets those of all the images at once, as CPU tensors, and gives a number."""

    name: str
    function: Callable[[Tensor, Tensor], Any] | None
    higher_is_better: bool = True

    @property
    def column(self) -> str:
        return f"val_{self.name}"

    @property
    def takes_probabilities(self) -> bool:
        """AUC compares images with each other, so calibration moves it. It is taken as reports take it."""
        return self is METRICS["auc"]

    @property
    def described(self) -> dict[str, Any]:
        return {"name": self.name, "higher_is_better": self.higher_is_better}

    def __call__(self, outputs: Tensor, labels: Tensor) -> float:
        assert self.function is not None
        value = self.function(outputs.cpu(), labels.cpu())
        try:
            return float(value)
        except (TypeError, ValueError, RuntimeError):
            raise CifarlabError(f"metric {self.name} gave {type(value)}, not one number.") from None

    def merit(self, row: dict[str, Any]) -> tuple[float, float]:
        """Greater for a better history row. The loss breaks ties."""
        value = row[self.column] * (1 if self.higher_is_better else -1)
        return -math.inf if math.isnan(value) else value, -row["val_loss"]


def _measured(name: str, outputs: Tensor, labels: Tensor) -> float:
    if name == "auc" and not are_probabilities(outputs):
        outputs = outputs.double().softmax(1)
    return getattr(measures, name)(outputs.numpy(), labels.numpy())


def are_probabilities(outputs: Tensor) -> bool:
    return bool((outputs >= 0).all()) and torch.allclose(outputs.sum(1), outputs.new_ones(()), atol=0.01)


METRICS = {name: Metric(name, partial(_measured, name)) for name in measures.NAMES}
METRICS["loss"] = Metric("loss", None, higher_is_better=False)  # Every validation takes it anyway.


def choose_metric(name: str | None, own: Any, regression: bool) -> Metric:
    """`own` is the user's Metric or function, if `name` stands for one."""
    if own is None:
        name = name or ("loss" if regression else "accuracy")
        if name not in METRICS:
            known = f"Use {', '.join(METRICS)}, or a function of (outputs, labels)."
            raise CifarlabError(f"metric is {name!r}.{did_you_mean(name, METRICS)} {known}")
        if regression and name != "loss":
            raise CifarlabError(f"metric is {name!r}, but the data has no classes. Use loss, or your own.")
        return METRICS[name]
    own = own() if isinstance(own, type) else own
    if not callable(own):
        raise CifarlabError(f"metric is {own!r}. Give a name, or a function of (outputs, labels).")
    if not isinstance(own, Metric):
        label = getattr(getattr(own, "func", own), "__name__", type(own).__name__)
        higher_is_better = getattr(own, "higher_is_better", True) is not False
        own = Metric(label if label.isidentifier() else "metric", own, higher_is_better)
    is_taken = own.name in ("accuracy", "balanced_accuracy", "loss")  # These columns keep their meaning.
    return replace(own, name=f"own_{own.name}") if is_taken else own
