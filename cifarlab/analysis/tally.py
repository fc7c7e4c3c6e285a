"""Which classes were taken for which, counted without a matrix of all classes by all classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cifarlab import markup


class Tally:
    """`labels` and `predicted` hold an index into `classes` for each example."""

    def __init__(self, classes: Sequence[Any], labels: np.ndarray, predicted: np.ndarray) -> None:
        self.classes, size = classes, len(classes)
        pairs, self._counts = np.unique(labels.astype(np.int64) * size + predicted, return_counts=True)
        self._true, self._said = np.divmod(pairs, size)
        right, true, said = (
            np.bincount(each, minlength=size) for each in (labels[labels == predicted], labels, predicted)
        )
        with np.errstate(invalid="ignore"):
            ratios = {"accuracy": right / true, "precision": right / said, "f1": 2 * right / (true + said)}
        self.scores: dict[str, np.ndarray] = {"images": true, **ratios}

    def matrix(self, chosen: Sequence[int] | None = None) -> np.ndarray:
        """Counts among the chosen classes, or all: true classes down, predicted classes across."""
        chosen = range(len(self.classes)) if chosen is None else chosen
        place = np.full(len(self.classes), -1)
        place[chosen] = range(len(chosen))
        rows, columns = place[self._true], place[self._said]
        inside, matrix = (rows >= 0) & (columns >= 0), np.zeros((len(chosen), len(chosen)), np.int64)
        matrix[rows[inside], columns[inside]] = self._counts[inside]
        return matrix

    def confusions(self, most: int) -> list[list[int]]:
        """The true class, predicted class and count of the most frequent mistakes."""
        wrong = np.column_stack([self._true, self._said, self._counts])[self._true != self._said]
        return wrong[np.argsort(-wrong[:, 2], kind="stable")[:most]].tolist()

    def weakest(self, most: int) -> list[int]:
        return np.argsort(self.scores["accuracy"], kind="stable")[:most].tolist()

    def table(self, most: int) -> list[list[str]]:
        """A header and a row for each class or, if there are over `most`, for the weakest."""
        rows = [["class", *self.scores]]
        for i in self.weakest(most) if len(self.classes) > most else range(len(self.classes)):
            count, *ratios = (column[i] for column in self.scores.values())
            rows.append([str(self.classes[i]), f"{count:,}", *(markup.percent(ratio, 1) for ratio in ratios)])
        return rows
