"""The Metric seam: what picks a run's best epoch and a search's best trial."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cifarlab.errors import CifarlabError, did_you_mean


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


def accuracy(outputs: Tensor, labels: Tensor) -> float:
    return (outputs.argmax(1) == labels).sum().item() / len(labels)


def _counts(outputs: Tensor, labels: Tensor) -> list[Tensor]:
    """For each class: the right answers, the images and the answers."""
    answers = outputs.argmax(1)
    groups = labels[answers == labels], labels, answers
    return [each.bincount(minlength=outputs.shape[1]).double() for each in groups]


def balanced_accuracy(outputs: Tensor, labels: Tensor) -> Tensor:
    right, images, _ = _counts(outputs, labels)
    return (right / images).nanmean()


def f1(outputs: Tensor, labels: Tensor) -> Tensor:
    right, images, answers = _counts(outputs, labels)
    return (2 * right / (images + answers)).nanmean()


def auc(outputs: Tensor, labels: Tensor) -> float:
    """The mean over the classes that are present, each against the rest."""
    from sklearn.metrics import roc_auc_score

    scores, present = outputs if are_probabilities(outputs) else outputs.double().softmax(1), labels.unique()
    areas = [roc_auc_score(labels == label, scores[:, label]) for label in present if len(present) > 1]
    return sum(areas) / len(areas) if areas else math.nan


def top5(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs.topk(min(5, outputs.shape[1])).indices == labels[:, None]).any(1).double().mean()


def are_probabilities(outputs: Tensor) -> bool:
    return bool((outputs >= 0).all()) and torch.allclose(outputs.sum(1), outputs.new_ones(()), atol=0.01)


METRICS = {fn.__name__: Metric(fn.__name__, fn) for fn in (accuracy, balanced_accuracy, f1, auc, top5)}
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
    # The columns val_accuracy and val_loss keep their meaning.
    return replace(own, name=f"own_{own.name}") if own.name in ("accuracy", "loss") else own
