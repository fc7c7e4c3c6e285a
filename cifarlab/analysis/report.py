"""How well a model did on one split: totals, classes, mistakes and calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cifarlab.analysis import report_text
from cifarlab.analysis.answers import ReportLink
from cifarlab.analysis.tally import Tally
from cifarlab.data.dataset import Split
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.training import measures, sampling

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A model's outputs on labelled examples. With no classes the task is regression."""

    name: str
    split: Literal["test", "validation"]
    classes: Sequence[Any]
    examples: Split
    probabilities: np.ndarray
    precision: str = "float32"
    tta: Any = None
    metric: tuple[str, float] | None = None  # The run's own metric, and its value on these examples.
    left_out: int = 0  # Exact copies of training images, which are not among the examples.
    related: np.ndarray | None = None  # A mask of those with a near-copy, or their group, in training.
    class_counts: Sequence[int] = ()  # In the training split, if they are known.
    is_drawn: bool = False  # From the training split, so that any other skew in the examples is chance.

    def __post_init__(self) -> None:
        if self.examples.labels is None or not len(self.examples):
            raise CifarlabError(
                f"The {self.split} data of '{self.name}' has no labelled examples, so it cannot "
                "be scored. Use predict for images without labels."
            )
        if not len(self.classes) and self.labels.shape != self.probabilities.shape:
            raise CifarlabError(
                f"'{self.name}' predicts values of shape {self.probabilities.shape}, but the {self.split} "
                f"targets have shape {self.labels.shape}. Give targets like those it trained on."
            )
        if broken := (~np.isfinite(self.probabilities.sum(axis=1, dtype=np.float64))).sum():
            raise CifarlabError(
                f"'{self.name}' gives NaN or infinity for {broken} of {len(self.examples)} {self.split} "
                "examples, so it has no score. Try precision='float32', or train again with a lower lr."
            )

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.examples.labels)

    def _need_classes(self) -> None:
        if not len(self.classes):
            raise CifarlabError(f"'{self.name}' predicts numbers, not classes. Use report.error.")

    @cached_property
    def predicted(self) -> np.ndarray:
        """The index of the most likely class, for each example."""
        self._need_classes()
        return np.asarray(self.probabilities.argmax(axis=1))

    @property
    def accuracy(self) -> float:
        return float((self.predicted == self.labels).mean())

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that are present."""
        return float(np.nanmean(self.tally.scores["accuracy"]))

    @property
    def f1(self) -> float:
        """The mean over the classes that are present or predicted."""
        return float(np.nanmean(self.tally.scores["f1"]))

    @cached_property
    def auc(self) -> float:
        """The area under the ROC curve of each class against the rest, averaged. NaN if one class is present."""
        self._need_classes()
        return measures.auc(self.probabilities, self.labels)

    @cached_property
    def top5(self) -> float:
        self._need_classes()
        return measures.top5(self.probabilities, self.labels)

    @cached_property
    def rare(self) -> np.ndarray:
        """A mask of the classes that are far outnumbered, among these examples or in training."""
        here = measures.rare_classes(self.tally.scores["images"])
        if not len(self.class_counts):
            return here
        return measures.rare_classes(self.class_counts) | (here & (not self.is_drawn))

    @property
    def measure(self) -> str:
        """The name of the score that it leads with. Accuracy would flatter a model that ignores rare classes."""
        if not len(self.classes):
            return "error"
        is_asked = self.metric and self.metric[0] == "balanced_accuracy"
        return "balanced_accuracy" if is_asked or self.rare.any() else "accuracy"

    @cached_property
    def intervals(self) -> dict[str, sampling.Ends]:
        """The 95% intervals of 'accuracy' and 'balanced_accuracy', given the examples and their groups."""
        return sampling.intervals(self.predicted, self.labels, self.examples.groups)

    @property
    def interval(self) -> sampling.Ends:
        return self.intervals["accuracy"]

    @cached_property
    def without_related(self) -> dict[str, Any] | None:
        """How many examples have no near-copy or group in training, and their scores. None if that is all."""
        if self.related is None or not self.related.any():
            return None
        if not (kept := ~self.related).any():
            return {"examples": 0}
        found: dict[str, Any] = {"examples": int(kept.sum())}
        if not len(self.classes):
            return found | {"error": _squared_error(self.probabilities[kept], self.labels[kept])}
        predicted, labels = self.predicted[kept], self.labels[kept]
        recalls = measures.per_class(predicted, labels, len(self.classes))["accuracy"]
        found |= {
            "accuracy": float((predicted == labels).mean()),
            "balanced_accuracy": float(np.nanmean(recalls)),
        }
        return found | _listed(sampling.intervals(predicted, labels, self.examples.groups[kept]))

    @property
    def error(self) -> float:
        """The share of wrong answers; for regression, the mean squared error."""
        return 1 - self.accuracy if len(self.classes) else _squared_error(self.probabilities, self.labels)

    @cached_property
    def tally(self) -> Tally:
        return Tally(self.classes, self.labels, self.predicted)

    @property
    def confusion(self) -> "pd.DataFrame":
        """Counts: true classes down, predicted classes across."""
        counts = np.zeros((len(self.classes), len(self.classes)), np.int64)
        np.add.at(counts, (self.labels, self.predicted), 1)
        table = _frame(counts, self.classes, self.classes, copy=False)  # It may take hundreds of megabytes.
        table.index.name, table.columns.name = "true", "predicted"
        return table

    @property
    def per_class(self) -> "pd.DataFrame":
        """One row a class. Its accuracy is its recall; a ratio with nothing to count is NaN."""
        return _frame(self.tally.scores, self.classes).rename_axis("class")

    def mistakes(self, true: Any = None, predicted: Any = None) -> "pd.DataFrame":
        """Wrong answers, as `answers` gives them, optionally for one true or predicted class."""
        chosen, names = self.predicted != self.labels, [str(known) for known in self.classes]
        for label, indices in ((true, self.labels), (predicted, self.predicted)):
            if label is None:
                continue
            if str(label) not in names:
                hint = did_you_mean(label, names)
                raise CifarlabError(f"'{self.name}' has no class {label!r}.{hint} See report.classes.")
            chosen &= indices == names.index(str(label))
        return self.answers(chosen)

    def answers(self, chosen: np.ndarray) -> "pd.DataFrame":
        """The examples in a mask, from the highest loss to the lowest, by their position in `examples`."""
        rows = np.flatnonzero(chosen)
        rows = rows[np.argsort(self.probabilities[rows, self.labels[rows]], kind="stable")]
        columns = {
            "id": np.asarray(self.examples.ids)[rows],
            "true": [self.classes[i] for i in self.labels[rows]],
            "predicted": [self.classes[i] for i in self.predicted[rows]],
            "confidence": self.probabilities[rows, self.predicted[rows]],
        }
        table = _frame(columns, rows)
        table.attrs["report"] = ReportLink.to(self)
        return table

    def worst(self, most: int) -> Any:
        """The first mistakes or, with none, the least sure answers. For regression, the examples furthest off."""
        if not len(self.classes):
            errors = np.square(self.probabilities - self.labels).sum(axis=1)
            return self.examples.subset(np.argsort(-errors, kind="stable")[:most])
        wrong = self.predicted != self.labels
        return self.answers(wrong if wrong.any() else ~wrong).head(most)

    @property
    def calibration(self) -> "pd.DataFrame":
        """Mean confidence beside accuracy, for each tenth of the confidence scale in use."""
        sure, right = self.probabilities.max(axis=1), self.predicted == self.labels
        bins = measures.confidence_bins(sure) / measures.CALIBRATION_BINS
        groups = _frame({"confidence": sure.astype(float), "accuracy": right}).groupby(bins)
        return groups.mean().assign(images=groups.size()).rename_axis("from")

    @property
    def calibration_error(self) -> float:
        """Expected calibration error: the mean gap between confidence and accuracy."""
        return measures.calibration_error(self.probabilities.max(axis=1), self.predicted == self.labels)

    def save_confusion(self, path: str | Path) -> Path:
        """Write the row-normalised confusion matrix as a picture; of many classes, the most confused."""
        return self.tally.save_matrix(path, self.headline)

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        metric, score = self.metric or (None, math.nan)
        summary = {"name": self.name, "split": self.split, "examples": len(self.examples)}
        summary |= {"error": self.error, "precision": self.precision, "tta": self.tta}
        summary |= {"metric": metric, "score": _number(score), "measure": self.measure}
        summary |= {"left_out": self.left_out, "without_related": self.without_related}
        summary |= {"corruption": self.examples.corruption} if self.examples.corruption else {}
        if len(self.classes):
            per_class = [
                {"class": label} | {key: _number(column[i]) for key, column in self.tally.scores.items()}
                for i, label in enumerate(self.classes)
            ]
            summary |= {key: _number(getattr(self, key)) for key in (*measures.NAMES, "calibration_error")}
            summary |= {"interval": list(self.interval), **_listed(self.intervals), "per_class": per_class}
        return summary

    headline, method = property(report_text.headline), property(report_text.method)
    __str__, _repr_html_, pictures = report_text.as_text, report_text.as_html, report_text.pictures
    save_mistakes = report_text.save_mistakes

    def __repr__(self) -> str:
        return f"<Report {self.headline}>"


def _squared_error(values: np.ndarray, targets: np.ndarray) -> float:
    return float(np.square(values - targets, dtype=np.float64).mean())


def _listed(intervals: dict[str, sampling.Ends]) -> dict[str, Any]:
    return {"intervals": {measure: list(ends) for measure, ends in intervals.items()}}


def _frame(*contents: Any, **options: Any) -> "pd.DataFrame":
    import pandas as pd  # Printing and drawing a report go without it.

    return pd.DataFrame(*contents, **options)


def _number(value: Any) -> float | None:
    """JSON has no NaN."""
    return np.asarray(value).item() if math.isfinite(value) else None
