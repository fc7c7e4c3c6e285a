"""How well a model did on one split: totals, classes, mistakes and calibration."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cifarlab import markup
from cifarlab.analysis import intervals
from cifarlab.errors import CifarlabError, did_you_mean

if TYPE_CHECKING:
    import pandas as pd

    from cifarlab.data.dataset import Split

CALIBRATION_BINS = 10
PRINTED_CLASSES = 30


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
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
        broken = int((~np.isfinite(self.probabilities)).any(axis=1).sum())
        if broken:
            raise CifarlabError(
                f"'{self.name}' gives NaN or infinity for {broken} of {len(self.examples)} "
                f"{self.split} examples, so it has no score. Try precision='float32', or train "
                "again with a lower lr."
            )

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.examples.labels)

    @cached_property
    def predicted(self) -> np.ndarray:
        """The index of the most likely class, for each example."""
        if not len(self.classes):
            raise CifarlabError(f"'{self.name}' predicts numbers, not classes. Use report.error.")
        return np.asarray(self.probabilities.argmax(axis=1))

    @cached_property
    def confidence(self) -> np.ndarray:
        return np.asarray(self.probabilities.max(axis=1))

    @property
    def accuracy(self) -> float:
        return float((self.predicted == self.labels).mean())

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the accuracy, given how many examples were scored."""
        return intervals.proportion(self.accuracy, len(self.examples))[1:]

    @property
    def error(self) -> float:
        """The share of wrong answers; for regression, the mean squared error."""
        if len(self.classes):
            return 1 - self.accuracy
        return float(np.square(self.probabilities - self.labels, dtype=np.float64).mean())

    @cached_property
    def counts(self) -> np.ndarray:
        """The confusion matrix as an array: true classes down, predicted classes across."""
        size = len(self.classes)
        pairs = self.predicted + self.labels * size
        return np.bincount(pairs, minlength=size * size).reshape(size, size)

    @cached_property
    def shares(self) -> np.ndarray:
        """`counts` with each row divided by its total."""
        return np.asarray(self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1))

    @property
    def confusion(self) -> pd.DataFrame:
        import pandas as pd

        rows, columns = (pd.Index(self.classes, name=name) for name in ("true", "predicted"))
        return pd.DataFrame(self.counts, index=rows, columns=columns)

    @property
    def per_class(self) -> pd.DataFrame:
        """One row a class. Its accuracy is its recall; a ratio with nothing to count is NaN."""
        import pandas as pd

        return pd.DataFrame(self._class_scores(), index=pd.Index(self.classes, name="class"))

    def mistakes(self, true: Any = None, predicted: Any = None) -> pd.DataFrame:
        """Wrong answers, worst first, optionally for one true or predicted class.

        The index is the position in `examples`.
        """
        import pandas as pd

        chosen = self.predicted != self.labels
        for label, indices in ((true, self.labels), (predicted, self.predicted)):
            if label is not None:
                chosen &= indices == self._index_of(label)
        rows = self.worst_first(chosen)
        columns = {
            "id": np.asarray(self.examples.ids)[rows],
            "true": [self.classes[i] for i in self.labels[rows]],
            "predicted": [self.classes[i] for i in self.predicted[rows]],
            "confidence": self.confidence[rows],
        }
        return pd.DataFrame(columns, index=rows)

    def worst_first(self, chosen: np.ndarray) -> np.ndarray:
        """Positions of the examples in a mask, from the highest loss to the lowest."""
        rows = np.flatnonzero(chosen)
        return rows[np.argsort(self.probabilities[rows, self.labels[rows]], kind="stable")]

    @property
    def calibration(self) -> pd.DataFrame:
        """Mean confidence beside accuracy, for each tenth of the confidence scale in use."""
        import pandas as pd

        correct = self.predicted == self.labels
        bins = np.clip(self.confidence * CALIBRATION_BINS, 0, CALIBRATION_BINS - 1).astype(int)
        answers = pd.DataFrame({"confidence": self.confidence.astype(float), "accuracy": correct})
        groups = answers.groupby(bins / CALIBRATION_BINS)
        return groups.mean().assign(images=groups.size()).rename_axis("from")

    @property
    def calibration_error(self) -> float:
        """Expected calibration error: the mean gap between confidence and accuracy."""
        table = self.calibration
        gaps = (table["confidence"] - table["accuracy"]).abs()
        return float(np.average(gaps, weights=table["images"]))

    def save_confusion(self, path: str | Path) -> Path:
        """Write the row-normalised confusion matrix as a picture."""
        from cifarlab.analysis import figures

        return figures.save(figures.heat_map(self.shares, self.classes, self.headline), path)

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        summary = {"name": self.name, "split": self.split, "examples": len(self.examples)}
        summary |= {"error": self.error, "precision": self.precision, "tta": self.tta}
        metric, score = self.metric or (None, math.nan)
        summary |= {"metric": metric, "score": float(score) if math.isfinite(score) else None}
        if len(self.classes):
            scores = self._class_scores()
            per_class = [
                {"class": label}
                | {key: None if np.isnan(row[i]) else row[i].item() for key, row in scores.items()}
                for i, label in enumerate(self.classes)
            ]
            summary |= {"accuracy": self.accuracy, "interval": list(self.interval)}
            summary |= {"per_class": per_class}
        return summary

    @property
    def headline(self) -> str:
        count = len(self.examples)
        if len(self.classes):
            low, high = self.interval
            score = f"accuracy {self.accuracy:.2%} (95% interval {low:.2%} to {high:.2%}, {count:,} images)"
        else:
            score = f"mean squared error {self.error:.4g} on {count:,} examples"
        if self.metric and self.metric[0] != "accuracy":
            score += f"; {self.metric[0]} {self.metric[1]:.4g}"
        return f"{self.name}: {self.split} {score}"

    @property
    def method(self) -> str:
        """How the score was taken."""
        return f"Scored in {self.precision}, {'with' if self.tta else 'without'} test-time augmentation."

    def __str__(self) -> str:
        if not len(self.classes):
            return f"{self.headline}\n{self.method}"
        scores = self._class_scores()
        lines, shown = [self.headline, self.method], list(range(len(self.classes)))
        if len(shown) > PRINTED_CLASSES:
            lines[-1] += f" The {PRINTED_CLASSES} weakest of {len(shown)} classes:"
            shown = np.argsort(scores["accuracy"], kind="stable")[:PRINTED_CLASSES].tolist()
        width = max(len("class"), *(len(str(self.classes[i])) for i in shown))
        lines.append("class".ljust(width) + "".join(f"{key:>11}" for key in scores))
        for i in shown:
            count, *ratios = (column[i] for column in scores.values())
            cells = [f"{count:,}", *(markup.percent(ratio, 1) for ratio in ratios)]
            lines.append(str(self.classes[i]).ljust(width) + "".join(f"{c:>11}" for c in cells))
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Report {self.headline}>"

    def _repr_html_(self) -> str:
        from cifarlab.analysis.report_view import report_html

        return report_html(self)

    def _class_scores(self) -> dict[str, np.ndarray]:
        right, true, answered = np.diag(self.counts), self.counts.sum(1), self.counts.sum(0)
        with np.errstate(invalid="ignore"):
            return {
                "images": true,
                "accuracy": right / true,
                "precision": right / answered,
                "f1": 2 * right / (true + answered),
            }

    def _index_of(self, label: Any) -> int:
        names = [str(known) for known in self.classes]
        if str(label) not in names:
            raise CifarlabError(
                f"'{self.name}' has no class {label!r}.{did_you_mean(str(label), names)} See report.classes."
            )
        return names.index(str(label))
