"""Read a run's report, and look for labels that are wrong."""

from contextlib import suppress
from typing import Any

import ipywidgets as widgets
import numpy as np

from cifarlab import markup
from cifarlab.data.dataset import Data
from cifarlab.data.display import picture_grid
from cifarlab.errors import CifarlabError
from cifarlab.ui.drafts import digest
from cifarlab.ui.errand import Errand
from cifarlab.ui.gallery import Gallery
from cifarlab.ui.lab.state import DATA, LabState
from cifarlab.ui.lab.step import LabStep
from cifarlab.ui.parts import button, row, show_if

SPLITS = {"Validation pictures": "validation", "Test pictures": "test"}
TEST_ONCE = (
    "Look at the test score once, at the end. If you choose settings by it, it is no longer a fair test."
)
SUSPECTS = (
    "A pretrained network gives a second opinion on each training label. Nothing is changed or dropped."
)
MOST_SUSPECTS = 270


class ReportStep(LabStep):
    about = "See how well the model does on pictures that it did not train on, and where it goes wrong."
    doing = "Scoring the pictures"

    def __init__(self, state: LabState) -> None:
        self.suspects = Suspects(state)
        self.panel: Any = None
        self._has_heat_maps = False
        super().__init__(state)
        *above, code = self.widget.children
        self.widget.children = [*above, self.suspects.widget, code]

    @property
    def errands(self) -> list[Errand]:
        return [self.errand, self.suspects.errand, *([self.panel.heat_maps.errand] if self.panel else [])]

    def controls(self) -> list[widgets.Widget]:
        self.split = widgets.ToggleButtons(options=[*SPLITS.items()], style={"button_width": "auto"})
        self._caution = widgets.HTML(markup.page(markup.note(TEST_ONCE)))
        return [self.bound(self.split, "split"), self._caution]

    def refresh(self) -> None:
        show_if(self._caution, self.state.choices.split == "test")
        self.suspects.refresh()
        super().refresh()

    def subject(self) -> Any:
        return self.state.weights, self.state.choices.split

    def work(self) -> tuple[Any, Any, bool]:
        from cifarlab.ui.report_panel import ReportPanel

        run = self.state.open_run(str(self.state.run), with_data=True)
        report = run.test() if self.state.choices.split == "test" else run.validate()
        if not len(report.classes):
            return report, None, False
        panel = ReportPanel(report, run)
        with suppress(CifarlabError):  # Their tab says why there can be none.
            run.explain(report.examples.subset(np.arange(1)))
            return report, panel, True
        return report, panel, False

    def draw(self, outcome: tuple[Any, Any, bool]) -> None:
        self.report, self.panel, self._has_heat_maps = outcome
        self.state.notify()
        self.result.children = [self.panel.widget if self.panel else widgets.HTML(self.report._repr_html_())]

    def lines(self) -> list[str]:
        state = self.state
        scoring = "test" if state.choices.split == "test" else "validate"
        lines = [state.opening_code(with_data=True), f"report = run.{scoring}()"]
        if self._has_heat_maps:
            lines.append("heat_maps = run.explain(report)")
        if self.suspects.found:
            lines += [state.loading_code()] * (state.loading_code() not in lines[0])
            lines.append(f"suspects = {state.call('label_issues', DATA)}")
        return [*lines, "report"]


class Suspects:
    """The labels that are likeliest to be wrong. Finding them is slow, so they are kept with the drafts."""

    def __init__(self, state: LabState) -> None:
        self.state, self.errand, self.gallery = state, Errand(), Gallery()
        self.found: list[dict[str, Any]] = []
        self._data: Data | None = None
        self.button = button("Look for wrong labels", self.find, icon="search")
        title = widgets.HTML(markup.page(markup.heading("Likely wrong labels", SUSPECTS)))
        self.widget = widgets.VBox([title, row(self.button), self.errand.widget, self.gallery.widget])

    def find(self) -> None:
        data, drafts = self._data, self.state.drafts

        def work() -> None:
            from cifarlab.api.label_issues import label_issues

            table = label_issues(data, root=self.state.root)
            doubted = table[table["label"] != table["suggested"]]
            found = {"doubted": len(doubted), "rows": doubted.head(MOST_SUSPECTS).to_dict("records")}
            drafts.write(_file_for(data), found)

        if not self.errand.busy:
            self.errand.start("Judging each label, which can take minutes", work, lambda _: self._show())

    def refresh(self) -> None:
        data = self.state.data
        show_if(self.widget, bool(data and data.classes))
        if data is not self._data:
            self._data = data
            self.errand.drop()
            self._show()

    def _show(self) -> None:
        kept = self._data and self.state.drafts.read(_file_for(self._data))
        self.found = kept["rows"] if kept else []
        show_if(self.button, not kept)
        title = f"{kept['doubted']:,} labels are doubted, the likeliest first" if kept else ""
        self.gallery.show(title, len(self.found), self._draw)
        self.state.notify()

    def _draw(self, page: slice) -> markup.Html:
        cards = []
        for each in self.found[page]:
            split = getattr(self._data, each["split"])
            caption = f"labelled {each['label']}", f"maybe {each['suggested']}"
            rows = np.flatnonzero(split.ids == each["id"])[:1]
            cards.append(picture_grid(split, rows, [caption] * len(rows)))
        return markup.side_by_side(*cards, gap=0)


def _file_for(data: Any) -> str:
    return f"labels-{digest([data.fingerprint, data.train.ids])}"
