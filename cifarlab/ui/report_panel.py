"""A report to click through."""

from functools import partial
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from cifarlab import markup
from cifarlab.analysis import report_view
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
        true, predicted = (*report_view.common_confusions(report, 1), (0, 0))[0]
        self.true = widgets.Dropdown(options=names, value=true)
        self.predicted = widgets.Dropdown(options=names, value=predicted)
        self.pictures = widgets.HTML()
        self.cells: dict[tuple[int, int], widgets.Button] = {}
        pickers = field_grid(
            [labelled("true class", self.true), labelled("predicted class", self.predicted)], 150
        )
        pages = {
            "Confusion": widgets.VBox([self._matrix(), pickers, self.pictures]),
            "Worst mistakes": widgets.HTML(markup.page(report_view.mistakes_html(report, PICTURES))),
            "Per class": widgets.HTML(markup.page(report_view.per_class_html(report))),
            "Calibration": widgets.HTML(markup.page(report_view.calibration_html(report))),
        }
        self.widget = widgets.Tab(list(pages.values()), layout={"max_width": PANEL_WIDTH})
        for position, title in enumerate(pages):
            self.widget.set_title(position, title)
        for picker in (self.true, self.predicted):
            picker.observe(lambda _: self._show_pair(), "value")
        self._show_pair()

    def _ipython_display_(self) -> None:
        # Widgets are not saved with a notebook; this plain output is.
        display(markup.page(markup.folded(self.report.headline, report_view.report_html(self.report))))
        display(self.widget)

    def _matrix(self) -> widgets.Widget:
        report, names = self.report, self.report.classes
        if len(names) > LARGEST_CLICKABLE_MATRIX:
            return widgets.HTML(markup.page(report_view.confusion_html(report)))
        self._plain = widgets.Layout(width="auto", height="26px", margin="0", padding="0")
        self._chosen = widgets.Layout(
            width="auto", height="26px", margin="0", padding="0", border="2px solid"
        )

        def name_cell(name: object, place: str) -> widgets.HTML:
            return widgets.HTML(markup.tag("div", name, style=f"font-size:12px;line-height:22px;{place}"))

        cells = [name_cell(report_view.column_name(name), "text-align:center") for name in ("", *names)]
        for true, name in enumerate(names):
            cells.append(name_cell(name, "text-align:right;padding-right:6px"))
            for predicted, count in enumerate(report.counts[true]):
                cell = widgets.Button(description=str(count or " "), layout=self._plain)
                cell.tooltip = f"true {name}, predicted {names[predicted]}"
                cell.style.button_color = report_view.cell_colour(report, true, predicted) if count else None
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
        pair = self.true.value, self.predicted.value
        for position, cell in self.cells.items():
            cell.layout = self._chosen if position == pair else self._plain
        self.pictures.value = markup.page(report_view.pair_html(self.report, *pair, PICTURES))
