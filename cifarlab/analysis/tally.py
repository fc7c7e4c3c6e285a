"""Which classes a model gets right and which it confuses, as counts, tables and a picture."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab import markup
from cifarlab.markup import Html
from cifarlab.training.measures import per_class

LARGEST_MATRIX, LONGEST_TABLE = 20, 100
DRAWN_CLASSES, DRAWN_OF_MANY = 100, 40


class Tally:
    """Counts the `pairs` of true and predicted class, without a matrix of all classes by all."""

    def __init__(self, classes: Sequence[Any], labels: np.ndarray, predicted: np.ndarray) -> None:
        self.classes, self.pairs = classes, Counter(zip(labels.tolist(), predicted.tolist(), strict=True))
        self.scores = per_class(predicted, labels, len(classes))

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

    def save_matrix(self, path: str | Path, title: str) -> Path:
        from cifarlab.analysis import figures

        shown = list(range(len(self.classes)))
        if len(shown) > DRAWN_CLASSES:
            confused = [index for pair in self.confusions(DRAWN_OF_MANY**2) for index in pair]
            shown = list(dict.fromkeys(confused + self.weakest(DRAWN_OF_MANY)))[:DRAWN_OF_MANY]
            title += f"\nThe {len(shown)} most confused of {len(self.classes):,} classes"
        names = [self.classes[index] for index in shown]
        return figures.save(
            figures.heat_map(self.matrix(shown), self.scores["images"][shown], names, title), path
        )

    def colour(self, true: int, said: int) -> str:
        """Blue for right answers, red for wrong. A root keeps rare confusions visible."""
        strength = 0.6 * (self.pairs[true, said] / max(self.scores["images"][true], 1)) ** 0.5
        return f"rgba({'47,126,216' if true == said else '226,60,90'},{strength:.2f})"


def column_name(name: object) -> Html:
    turned = "writing-mode:vertical-rl;transform:rotate(180deg);" if len(str(name)) > 3 else ""
    return markup.tag("span", name, style=f"{turned}display:inline-block;font-weight:normal;margin:3px 0")
