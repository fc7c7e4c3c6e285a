"""A report to click through."""

from functools import partial
from typing import Any

import ipywidgets as widgets
import numpy as np

from cifarlab import markup
from cifarlab.analysis import report_text
from cifarlab.analysis.chart import GREY, Chart, Line, charts_html
from cifarlab.analysis.report import Report
from cifarlab.analysis.tally import column_name
from cifarlab.data.display import picture_grid
from cifarlab.errors import CifarlabError
from cifarlab.ui.gallery import Gallery
from cifarlab.ui.parts import button, field_grid, labelled, panel_box, titled
from cifarlab.ui.saved_output import SavedOutput

# Each button is three widgets, and browsers build a few hundred a second.
LARGEST_CLICKABLE_MATRIX = 12
MAPS_TO_A_PAGE = 12


class ReportPanel:
    """The confusion matrix and the images behind it, worst mistakes, classes and calibration.

    Takes a report, or a run, whose validation images it then shows. Given the run, it has heat maps too.
    """

    def __init__(self, report: Any, run: Any = None) -> None:
        if hasattr(report, "validate"):
            report, run = report.validate(), report
        if not isinstance(report, Report) or not len(report.classes):
            raise CifarlabError(
                f"ReportPanel got {report!r}. Give it a classifier's run, run.validate() or run.test()."
            )
        self.report = report
        names = [(str(name), index) for index, name in enumerate(report.classes)]
        worst = (report.tally.confusions(1) or [(0, 0)])[0]
        self.true, self.predicted = (widgets.Dropdown(options=names, value=index) for index in worst)
        self.pair, self.worst = Gallery(), Gallery()
        self.pictures, self.heat_maps = self.pair.page, Gallery(MAPS_TO_A_PAGE, "Drawing heat maps")
        self.cells: dict[tuple[int, int], widgets.Button] = {}
        pickers = [labelled("True class", self.true), labelled("Predicted class", self.predicted)]
        pages = {
            "Confusion": widgets.VBox([self._matrix(), field_grid(pickers, 150), self.pair.widget]),
            "Worst mistakes": self.worst.widget,
            "Per class": widgets.HTML(markup.page(report.tally.table_html())),
            "Calibration": widgets.HTML(markup.page(_calibration(report))),
        }
        if hasattr(run, "explain") and not report.examples.are_features:
            pages["Heat maps"] = self.heat_maps.widget
        self.tabs = titled(widgets.Tab([*pages.values()]), pages)
        self.tabs.observe(lambda _: self._explain(run), "selected_index")
        headline = widgets.HTML(markup.page(report_text.heading_html(report)))
        self.widget = panel_box(headline, self.tabs)
        self._fill(self.worst, "Worst mistakes", report.mistakes(), named=True)
        for picker in (self.true, self.predicted):
            picker.observe(lambda _: self._show_pair(), "value")
        self._show_pair()

    def _ipython_display_(self) -> None:
        SavedOutput(self.widget).update(self.report._repr_html_())

    def _matrix(self) -> widgets.Widget:
        report, names = self.report, self.report.classes
        if len(names) > LARGEST_CLICKABLE_MATRIX:
            return widgets.HTML(markup.page(report.tally.matrix_html()))
        size = {"width": "auto", "height": "26px", "margin": "0", "padding": "0"}
        self._plain, self._chosen = widgets.Layout(**size), widgets.Layout(**size, border="2px solid")

        def name_cell(name: object, place: str) -> widgets.HTML:
            return widgets.HTML(markup.tag("div", name, style=f"font-size:12px;line-height:22px;{place}"))

        cells = [name_cell(column_name(name), "text-align:center") for name in ("", *names)]
        for true, name in enumerate(names):
            cells.append(name_cell(name, "text-align:right;padding-right:6px"))
            for predicted in range(len(names)):
                count = report.tally.pairs[true, predicted]
                cell = button(str(count or " "), partial(self._choose, true, predicted), layout=self._plain)
                cell.tooltip = f"true {name}, predicted {names[predicted]}"
                cell.style.button_color = report.tally.colour(true, predicted) if count else None
                self.cells[true, predicted] = cell
                cells.append(cell)
        columns = f"fit-content(180px) repeat({len(names)}, minmax(30px, 52px))"
        layout = widgets.Layout(grid_template_columns=columns, grid_gap="1px", align_items="flex-end")
        hint = markup.heading("True class down, predicted across", "click a cell to see its images")
        return widgets.VBox([widgets.HTML(markup.page(hint)), widgets.GridBox(cells, layout=layout)])

    def _choose(self, true: int, predicted: int) -> None:
        self.true.value, self.predicted.value = true, predicted

    def _show_pair(self) -> None:
        report, true, predicted = self.report, self.true.value, self.predicted.value
        for position, cell in self.cells.items():
            cell.layout = self._chosen if position == (true, predicted) else self._plain
        answers = report.answers((report.labels == true) & (report.predicted == predicted))
        title = f"True {report.classes[true]}, predicted {report.classes[predicted]}"
        self._fill(self.pair, title, answers, named=False)

    def _explain(self, run: Any) -> None:
        """Only once their tab is opened, since they take a backward pass."""
        is_open = self.tabs.children[self.tabs.selected_index or 0] is self.heat_maps.widget
        if is_open and not self.heat_maps.errand.worker:
            answers = self.report.answers(np.ones(len(self.report.examples), bool))
            title = "Where the model looked, from the worst answer to the best"
            self.heat_maps.show(title, len(answers), lambda page: run.explain(answers.iloc[page]).html())

    def _fill(self, gallery: Gallery, title: str, answers: Any, named: bool) -> None:
        def draw(page: slice) -> markup.Html:
            shown = answers.iloc[page]
            captions = [caption[0 if named else 2 :] for caption in report_text.captions(shown)]
            return picture_grid(self.report.examples, shown.index.to_numpy(), captions)

        gallery.show(title, len(answers), draw)


def _calibration(report: Report) -> markup.Html:
    table = report.calibration
    lines = [
        Line("this model", list(table["confidence"]), list(table["accuracy"])),
        Line("perfectly calibrated", [0, 1], [0, 1], GREY, dashed=True),
    ]
    chart = charts_html([Chart("Accuracy at each confidence", "confidence", lines, percent=True)])
    rows = [(f"{sure:.1%}", f"{right:.1%}", f"{count:,}") for _, sure, right, count in table.itertuples()]
    gap = f"confidence and accuracy differ by {report.calibration_error * 100:.1f} points on average"
    numbers = markup.table(list(table), rows, left=0)
    return markup.tag("div", markup.heading("Calibration", gap), markup.side_by_side(chart, numbers))
