"""A report as HTML, in parts that the report panel shares."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cifarlab import markup
from cifarlab.analysis.chart import GREY, Chart, Line
from cifarlab.analysis.svg import charts_html
from cifarlab.data.display import picture_grid
from cifarlab.markup import Html

if TYPE_CHECKING:
    from cifarlab.analysis.report import Report

LARGEST_MATRIX = 20
LONGEST_TABLE = 100


def report_html(report: Report) -> Html:
    if not len(report.classes):
        return markup.page(markup.heading(report.headline, report.method))
    return markup.page(
        markup.heading(report.headline, report.method),
        markup.side_by_side(confusion_html(report), per_class_html(report)),
        mistakes_html(report, 10),
    )


def cell_colour(report: Report, true: int, predicted: int) -> str:
    """Blue for right answers, red for wrong. A root keeps rare confusions visible."""
    strength = 0.6 * report.shares[true, predicted] ** 0.5
    return f"rgba({'47,126,216' if true == predicted else '226,60,90'},{strength:.2f})"


def common_confusions(report: Report, count: int) -> list[tuple[int, int]]:
    """(true, predicted) class indices, the most frequent first."""
    pairs = [(int(true), int(said)) for true, said in np.argwhere(report.counts) if true != said]
    return sorted(pairs, key=lambda pair: -report.counts[pair])[:count]


def confusion_html(report: Report) -> Html:
    """The matrix or, with more classes than a page can hold, its largest confusions."""
    names, counts = report.classes, report.counts
    if len(names) > LARGEST_MATRIX:
        rows = [(names[t], names[p], counts[t, p]) for t, p in common_confusions(report, LARGEST_MATRIX)]
        table = markup.table(("true", "predicted", "images"), rows, left=2)
        return markup.tag("div", markup.heading("Most confused"), table)

    def row(true: int) -> Html:
        box = f"min-width:30px;padding:3px 1px;text-align:center;border:{markup.RULE};background-color:"
        cells = (
            markup.tag("td", count or "", style=box + cell_colour(report, true, predicted))
            for predicted, count in enumerate(counts[true])
        )
        name = markup.tag("th", names[true], style="text-align:right;padding:0 8px;font-weight:normal")
        return markup.tag("tr", name, *cells, style="background:none")

    tops = (
        markup.tag("th", column_name(name), style="padding:0;vertical-align:bottom;text-align:center")
        for name in ("", *names)
    )
    top = markup.tag("tr", *tops, style="background:none")
    body = markup.tag("tbody", top, *map(row, range(len(names))))
    table = markup.tag("table", body, style="border-collapse:collapse;font-size:12px;margin:0")
    return markup.tag("div", markup.heading("Confusion", "true class down, predicted across"), table)


def column_name(name: object) -> Html:
    turned = "writing-mode:vertical-rl;transform:rotate(180deg);" if len(str(name)) > 3 else ""
    return markup.tag("span", name, style=f"{turned}display:inline-block;font-weight:normal;margin:3px 0")


def per_class_html(report: Report) -> Html:
    table, detail = report.per_class, ""
    if len(table) > LONGEST_TABLE:
        table, detail = table.nsmallest(LONGEST_TABLE, "accuracy"), f"the {LONGEST_TABLE} weakest"
    rows = [
        (name, f"{images:,}", *(markup.percent(ratio, 1) for ratio in ratios))
        for name, images, *ratios in table.itertuples()
    ]
    return markup.tag("div", markup.heading("Per class", detail), markup.table(("class", *table), rows))


def mistakes_html(report: Report, count: int) -> Html:
    rows = report.worst_first(report.predicted != report.labels)
    return _examples_html(report, "Worst mistakes", rows, count)


def pair_html(report: Report, true: int, predicted: int, count: int) -> Html:
    rows = report.worst_first((report.labels == true) & (report.predicted == predicted))
    title = f"True {report.classes[true]}, predicted {report.classes[predicted]}"
    return _examples_html(report, title, rows, count, named=False)


def calibration_html(report: Report) -> Html:
    table = report.calibration
    lines = [
        Line("this model", list(table["confidence"]), list(table["accuracy"])),
        Line("perfectly calibrated", [0, 1], [0, 1], GREY, dashed=True),
    ]
    chart = charts_html([Chart("Accuracy at each confidence", "confidence", lines, percent=True)])
    rows = [
        (markup.percent(confidence, 1), markup.percent(accuracy, 1), f"{images:,}")
        for confidence, accuracy, images in table.itertuples(index=False)
    ]
    gap = f"confidence and accuracy differ by {report.calibration_error * 100:.1f} points on average"
    numbers = markup.table(list(table), rows, left=0)
    return markup.tag("div", markup.heading("Calibration", gap), markup.side_by_side(chart, numbers))


def _examples_html(report: Report, title: str, rows: np.ndarray, count: int, named: bool = True) -> Html:
    shown = rows[:count]
    captions = [
        (
            f"true {report.classes[report.labels[i]]}",
            f"said {report.classes[report.predicted[i]]}",
            f"{report.confidence[i]:.0%} sure",
        )[0 if named else 2 :]
        for i in shown
    ]
    detail = f"{len(shown)} of {len(rows):,}" if len(rows) else "none"
    return markup.tag("div", markup.heading(title, detail), picture_grid(report.examples, shown, captions))
