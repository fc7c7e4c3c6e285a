"""A report to click through."""

from functools import partial
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from cifarlab import markup
from cifarlab.analysis import report_view as view
from cifarlab.analysis.report import Report
from cifarlab.errors import CifarlabError
from cifarlab.ui.parts import PANEL_WIDTH, field_grid, labelled

PICTURES = 27
# Each button is three widgets, and browsers build a few hundred a second.
LARGEST_CLICKABLE_MATRIX = 12


class ReportPanel:
    """The confusion matrix and the images behind it, worst mistakes, classes and calibration.

    Takes a report, or a run, whose validation images it then shows.
    """

    def __init__(self, report: Any) -> None:
        report = report.validate() if hasattr(report, "validate") else report
        if not isinstance(report, Report) or not len(report.classes):
            raise CifarlabError(
                f"ReportPanel got {report!r}. Give it a classifier's run, run.validate() or run.test()."
            )
        self.report = report
        names = [(str(name), index) for index, name in enumerate(report.classes)]
        true, predicted, _ = (*report.tally.confusions(1), (0, 0, 0))[0]
        self.true = widgets.Dropdown(options=names, value=true)
        self.predicted = widgets.Dropdown(options=names, value=predicted)
        self.pictures = widgets.HTML()
        self.cells: dict[tuple[int, int], widgets.Button] = {}
        pickers = field_grid(
            [labelled("true class", self.true), labelled("predicted class", self.predicted)], 150
        )
        pages = {
            "Worst mistakes": view.answers_html(
                "Worst mistakes", report.examples, report.mistakes(), PICTURES
            ),
            "Per class": view.per_class_html(report.tally),
            "Calibration": view.calibration_html(report.calibration, report.calibration_error),
        }
        first = widgets.VBox([self._matrix(), pickers, self.pictures])
        tabs = [first, *(widgets.HTML(markup.page(page)) for page in pages.values())]
        self.widget = widgets.Tab(tabs, layout={"max_width": PANEL_WIDTH})
        for position, title in enumerate(["Confusion", *pages]):
            self.widget.set_title(position, title)
        for picker in (self.true, self.predicted):
            picker.observe(lambda _: self._show_pair(), "value")
        self._show_pair()

    def _ipython_display_(self) -> None:
        # Widgets are not saved with a notebook; this plain output is.
        display(markup.page(markup.folded(self.report.headline, self.report._repr_html_())))
        display(self.widget)

    def _matrix(self) -> widgets.Widget:
        report, names = self.report, self.report.classes
        if len(names) > LARGEST_CLICKABLE_MATRIX:
            return widgets.HTML(markup.page(view.confusion_html(report.tally)))
        size = {"width": "auto", "height": "26px", "margin": "0", "padding": "0"}
        self._plain, self._chosen = widgets.Layout(**size), widgets.Layout(**size, border="2px solid")

        def name_cell(name: object, place: str) -> widgets.HTML:
            return widgets.HTML(markup.tag("div", name, style=f"font-size:12px;line-height:22px;{place}"))

        cells = [name_cell(view.column_name(name), "text-align:center") for name in ("", *names)]
        for true, name in enumerate(names):
            cells.append(name_cell(name, "text-align:right;padding-right:6px"))
            for predicted, count in enumerate(report.counts[true]):
                cell = widgets.Button(description=str(count or " "), layout=self._plain)
                cell.tooltip = f"true {name}, predicted {names[predicted]}"
                cell.style.button_color = view.cell_colour(report.counts, true, predicted) if count else None
                cell.on_click(partial(self._choose, true, predicted))
                self.cells[true, predicted] = cell
                cells.append(cell)
        columns = f"fit-content(180px) repeat({len(names)}, minmax(30px, 52px))"
        layout = widgets.Layout(grid_template_columns=columns, grid_gap="1px", align_items="flex-end")
        hint = markup.heading("True class down, predicted across", "click a cell to see its images")
        return widgets.VBox([widgets.HTML(markup.page(hint)), widgets.GridBox(cells, layout=layout)])

    def _choose(self, true: int, predicted: int, _button: widgets.Button) -> None:
        self.true.value, self.predicted.value = true, predicted

    def _show_pair(self) -> None:
        report, true, predicted = self.report, self.true.value, self.predicted.value
        for position, cell in self.cells.items():
            cell.layout = self._chosen if position == (true, predicted) else self._plain
        answers = report.answers((report.labels == true) & (report.predicted == predicted))
        title = f"True {report.classes[true]}, predicted {report.classes[predicted]}"
        self.pictures.value = markup.page(view.answers_html(title, report.examples, answers, PICTURES, False))
