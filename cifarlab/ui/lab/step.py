"""What the Lab's steps have in common."""

from typing import Any, ClassVar

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.ui.errand import Errand
from cifarlab.ui.lab.state import LabState


class LabStep:
    """Controls, then a result, then the code that gives the same.

    Whenever `subject` changes the old result is put away, and `work` makes the new one on another thread.
    """

    about: ClassVar[str]  # What to do here, for a newcomer.
    doing: ClassVar[str] = ""
    needs: ClassVar[str] = "run"  # Or 'runs', 'data' or 'nothing'.

    def __init__(self, state: LabState) -> None:
        self.state, self.errand = state, Errand()
        self.result, self.code_view = widgets.VBox(), widgets.HTML()
        self._subject: Any = None
        self.widget = widgets.VBox([*self.controls(), self.errand.widget, self.result, self.code_view])

    @property
    def errands(self) -> list[Errand]:
        return [self.errand]

    def controls(self) -> list[widgets.Widget]:
        return []

    def subject(self) -> Any:
        """All that the result depends on; None if there is nothing to work on."""
        return None

    def work(self) -> Any:
        raise NotImplementedError

    def draw(self, outcome: Any) -> None:
        """Show what `work` gave: here, markup."""
        self.result.children = [widgets.HTML(outcome)]

    def lines(self) -> list[str]:
        """The code, but for its import."""
        return []

    @property
    def code(self) -> str:
        return "\n".join(["import cifarlab as cl", "", *lines]) if (lines := self.lines()) else ""

    def refresh(self) -> None:
        code = self.code
        shown = markup.page(markup.heading("The same in code"), markup.tag("pre", code))
        self.code_view.value = shown if code else ""
        if (subject := self.subject()) != self._subject:
            self._subject, self.result.children = subject, []
            if subject is None:
                self.errand.drop()
            else:
                self.errand.start(self.doing, self.work, self.draw)

    def bound(self, field: widgets.Widget, choice: str) -> widgets.Widget:
        """The field, showing one of the state's choices and changing it."""
        field.value = getattr(self.state.choices, choice)
        field.observe(lambda change: self.state.choose(**{choice: change["new"]}), "value")
        return field
