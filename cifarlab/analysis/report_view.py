"""The parts of a report as HTML, which its page and the report panel share."""

import numpy as np
import pandas as pd

from cifarlab import markup
from cifarlab.analysis.chart import GREY, Chart, Line
from cifarlab.analysis.svg import charts_html
from cifarlab.analysis.tally import Tally
from cifarlab.data.dataset import Split
from cifarlab.data.display import picture_grid
from cifarlab.markup import Html

LARGEST_MATRIX = 20
LONGEST_TABLE = 100


def cell_colour(counts: np.ndarray, true: int, predicted: int) -> str:
    """Blue for right answers, red for wrong. A root keeps rare confusions visible."""
    strength = 0.6 * (counts[true, predicted] / max(counts[true].sum(), 1)) ** 0.5
    return f"rgba({'47,126,216' if true == predicted else '226,60,90'},{strength:.2f})"


def confusion_html(tally: Tally) -> Html:
    """The matrix or, with more classes than a page can hold, its largest confusions."""
    names = tally.classes
    if len(names) > LARGEST_MATRIX:
        rows = [(names[true], names[said], count) for true, said, count in tally.confusions(LARGEST_MATRIX)]
        table = markup.table(("true", "predicted", "images"), rows, left=2)
        return markup.tag("div", markup.heading("Most confused"), table)
    top = "padding:0;vertical-align:bottom;text-align:center"
    box = f"min-width:30px;padding:3px 1px;text-align:center;border:{markup.RULE};background-color:"
    counts, grid = tally.matrix(), [[markup.tag("th", column_name(name), style=top) for name in ("", *names)]]
    for true, name in enumerate(names):
        grid.append([markup.tag("th", name, style="text-align:right;padding:0 8px;font-weight:normal")])
        for predicted, count in enumerate(counts[true]):
            grid[-1].append(markup.tag("td", count or "", style=box + cell_colour(counts, true, predicted)))
    heading = markup.heading("Confusion", "true class down, predicted across")
    return markup.tag("div", heading, markup.grid(grid))


def column_name(name: object) -> Html:
    turned = "writing-mode:vertical-rl;transform:rotate(180deg);" if len(str(name)) > 3 else ""
    return markup.tag("span", name, style=f"{turned}display:inline-block;font-weight:normal;margin:3px 0")


def per_class_html(tally: Tally) -> Html:
    header, *rows = tally.table(LONGEST_TABLE)
    detail = f"the {LONGEST_TABLE} weakest" if len(rows) < len(tally.classes) else ""
    return markup.tag("div", markup.heading("Per class", detail), markup.table(header, rows))


def calibration_html(table: pd.DataFrame, error: float) -> Html:
    lines = [
        Line("this model", list(table["confidence"]), list(table["accuracy"])),
        Line("perfectly calibrated", [0, 1], [0, 1], GREY, dashed=True),
    ]
    chart = charts_html([Chart("Accuracy at each confidence", "confidence", lines, percent=True)])
    rows = [
        (markup.percent(confidence, 1), markup.percent(accuracy, 1), f"{images:,}")
        for confidence, accuracy, images in table.itertuples(index=False)
    ]
    gap = f"confidence and accuracy differ by {error * 100:.1f} points on average"
    numbers = markup.table(list(table), rows, left=0)
    return markup.tag("div", markup.heading("Calibration", gap), markup.side_by_side(chart, numbers))


def answers_html(title: str, examples: Split, answers: pd.DataFrame, most: int, named: bool = True) -> Html:
    """Pictures of the first of a report's `answers`, captioned with their classes if `named`."""
    shown = answers.head(most)
    captions = [
        (f"true {true}", f"said {predicted}", f"{confidence:.0%} sure")[0 if named else 2 :]
        for _, true, predicted, confidence in shown.itertuples(index=False)
    ]
    heading = markup.heading(title, f"{len(shown)} of {len(answers):,}" if len(answers) else "none")
    return markup.tag("div", heading, picture_grid(examples, shown.index.to_numpy(), captions))
