"""How well a model did on one split: totals, classes, mistakes and calibration."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cifarlab import markup
from cifarlab.analysis import intervals
from cifarlab.data.dataset import Split
from cifarlab.data.display import picture_grid
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.markup import Html

if TYPE_CHECKING:
    import pandas as pd

CALIBRATION_BINS = 10
PRINTED_CLASSES, LARGEST_MATRIX, LONGEST_TABLE = 30, 20, 100
DRAWN_CLASSES, DRAWN_OF_MANY = 100, 40


class Tally:
    """Counts the `pairs` of true and predicted class, without a matrix of all classes by all."""

    def __init__(self, classes: Sequence[Any], labels: np.ndarray, predicted: np.ndarray) -> None:
        self.classes, self.pairs = classes, Counter(zip(labels.tolist(), predicted.tolist(), strict=True))
        count = partial(np.bincount, minlength=len(classes))
        right, true, said = count(labels[labels == predicted]), count(labels), count(predicted)
        with np.errstate(invalid="ignore"):
            ratios = {"accuracy": right / true, "precision": right / said, "f1": 2 * right / (true + said)}
        self.scores: dict[str, np.ndarray] = {"images": true, **ratios}

    def matrix(self, chosen: Sequence[int]) -> np.ndarray:
        """Counts among the chosen classes: true classes down, predicted classes across."""
        return np.array([[self.pairs[true, said] for said in chosen] for true in chosen])

    def confusions(self, most: int) -> list[tuple[int, int]]:
        """The true and the predicted class of the most frequent mistakes."""
        return [(true, said) for (true, said), _ in self.pairs.most_common() if true != said][:most]

    def weakest(self, most: int) -> list[int]:
        return np.argsort(self.scores["accuracy"], kind="stable")[:most].tolist()

    def table(self, most: int) -> list[list[str]]:
        """A header and a row for each class or, if there are over `most`, for the weakest."""
        rows = [["class", *self.scores]]
        for i in self.weakest(most) if len(self.classes) > most else range(len(self.classes)):
            count, *ratios = (column[i] for column in self.scores.values())
            rows.append([str(self.classes[i]), f"{count:,}", *(markup.percent(ratio, 1) for ratio in ratios)])
        return rows

    def table_html(self) -> Html:
        header, *rows = self.table(LONGEST_TABLE)
        detail = f"the {LONGEST_TABLE} weakest" if len(rows) < len(self.classes) else ""
        return markup.tag("div", markup.heading("Per class", detail), markup.table(header, rows))

    def matrix_html(self) -> Html:
        """The matrix or, with more classes than a page can hold, its largest confusions."""
        names = self.classes
        if len(names) > LARGEST_MATRIX:
            pairs = self.confusions(LARGEST_MATRIX)
            rows = [(names[true], names[said], self.pairs[true, said]) for true, said in pairs]
            table = markup.table(("true", "predicted", "images"), rows, left=2)
            return markup.tag("div", markup.heading("Most confused"), table)
        top = "padding:0;vertical-align:bottom;text-align:center"
        box = f"min-width:30px;padding:3px 1px;text-align:center;border:{markup.RULE};background-color:"
        grid = [[markup.tag("th", column_name(name), style=top) for name in ("", *names)]]
        for true, name in enumerate(names):
            grid.append([markup.tag("th", name, style="text-align:right;padding:0 8px;font-weight:normal")])
            for pair in ((true, said) for said in range(len(names))):
                grid[-1].append(markup.tag("td", self.pairs[pair] or "", style=box + self.colour(*pair)))
        heading = markup.heading("Confusion", "true class down, predicted across")
        return markup.tag("div", heading, markup.grid(grid))

    def colour(self, true: int, said: int) -> str:
        """Blue for right answers, red for wrong. A root keeps rare confusions visible."""
        strength = 0.6 * (self.pairs[true, said] / max(self.scores["images"][true], 1)) ** 0.5
        return f"rgba({'47,126,216' if true == said else '226,60,90'},{strength:.2f})"


def column_name(name: object) -> Html:
    turned = "writing-mode:vertical-rl;transform:rotate(180deg);" if len(str(name)) > 3 else ""
    return markup.tag("span", name, style=f"{turned}display:inline-block;font-weight:normal;margin:3px 0")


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
    related: np.ndarray | None = (
        None  # A mask of the examples that have a near-copy or their group in training.
    )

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

    @cached_property
    def predicted(self) -> np.ndarray:
        """The index of the most likely class, for each example."""
        if not len(self.classes):
            raise CifarlabError(f"'{self.name}' predicts numbers, not classes. Use report.error.")
        return np.asarray(self.probabilities.argmax(axis=1))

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
    def tally(self) -> Tally:
        return Tally(self.classes, self.labels, self.predicted)

    @property
    def confusion(self) -> "pd.DataFrame":
        """Counts: true classes down, predicted classes across."""
        counts = np.zeros((len(self.classes), len(self.classes)), np.int64)
        np.add.at(counts, (self.labels, self.predicted), 1)
        return _frame(counts, self.classes, self.classes).rename_axis(index="true", columns="predicted")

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
            "confidence": self.probabilities[rows].max(axis=1),
        }
        return _frame(columns, rows)

    @property
    def calibration(self) -> "pd.DataFrame":
        """Mean confidence beside accuracy, for each tenth of the confidence scale in use."""
        sure, right = self.probabilities.max(axis=1), self.predicted == self.labels
        bins = np.clip(sure * CALIBRATION_BINS, 0, CALIBRATION_BINS - 1).astype(int) / CALIBRATION_BINS
        groups = _frame({"confidence": sure.astype(float), "accuracy": right}).groupby(bins)
        return groups.mean().assign(images=groups.size()).rename_axis("from")

    @property
    def calibration_error(self) -> float:
        """Expected calibration error: the mean gap between confidence and accuracy."""
        table = self.calibration
        gaps = (table["confidence"] - table["accuracy"]).abs()
        return float(np.average(gaps, weights=table["images"]))

    def save_confusion(self, path: str | Path) -> Path:
        """Write the row-normalised confusion matrix as a picture; of many classes, the most confused."""
        from cifarlab.analysis import figures

        tally, title, shown = self.tally, self.headline, list(range(len(self.classes)))
        if len(shown) > DRAWN_CLASSES:
            confused = [index for pair in tally.confusions(DRAWN_OF_MANY**2) for index in pair]
            shown = list(dict.fromkeys(confused + tally.weakest(DRAWN_OF_MANY)))[:DRAWN_OF_MANY]
            title += f"\nThe {len(shown)} most confused of {len(self.classes):,} classes"
        names = [self.classes[index] for index in shown]
        figure = figures.heat_map(tally.matrix(shown), tally.scores["images"][shown], names, title)
        return figures.save(figure, path)

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        metric, score = self.metric or (None, math.nan)
        summary = {"name": self.name, "split": self.split, "examples": len(self.examples)}
        summary |= {"error": self.error, "precision": self.precision, "tta": self.tta}
        summary |= {"metric": metric, "score": _number(score)}
        if len(self.classes):
            per_class = [
                {"class": label} | {key: _number(column[i]) for key, column in self.tally.scores.items()}
                for i, label in enumerate(self.classes)
            ]
            summary |= {"accuracy": self.accuracy, "interval": list(self.interval), "per_class": per_class}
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
        lines = [self.headline, self.method]
        if len(self.classes) > PRINTED_CLASSES:
            lines[-1] += f" The {PRINTED_CLASSES} weakest of {len(self.classes)} classes:"
        if len(self.classes):
            rows = self.tally.table(PRINTED_CLASSES)
            width = max(len(row[0]) for row in rows)
            lines += [name.ljust(width) + "".join(f"{cell:>11}" for cell in cells) for name, *cells in rows]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Report {self.headline}>"

    def _repr_html_(self) -> Html:
        parts = [markup.heading(self.headline, self.method)]
        if len(self.classes):
            parts.append(markup.side_by_side(self.tally.matrix_html(), self.tally.table_html()))
            parts.append(self.pictures("Worst mistakes", self.mistakes(), 10))
        return markup.page(*parts)

    def pictures(self, title: str, answers: "pd.DataFrame", most: int, named: bool = True) -> Html:
        """The images of the first of these `answers`, captioned with their classes if `named`."""
        shown = answers.head(most)
        captions = [
            (f"true {true}", f"said {predicted}", f"{confidence:.0%} sure")[0 if named else 2 :]
            for _, true, predicted, confidence in shown.itertuples(index=False)
        ]
        heading = markup.heading(title, f"{len(shown)} of {len(answers):,}" if len(answers) else "none")
        return markup.tag("div", heading, picture_grid(self.examples, shown.index.to_numpy(), captions))


def _frame(*contents: Any) -> "pd.DataFrame":
    import pandas as pd  # Printing and drawing a report go without it.

    return pd.DataFrame(*contents)


def _number(value: Any) -> float | None:
    """JSON has no NaN."""
    return np.asarray(value).item() if math.isfinite(value) else None
