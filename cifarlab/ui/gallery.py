"""Any number of pictures, a page at a time."""

from collections.abc import Callable
from functools import partial

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.ui.errand import Errand
from cifarlab.ui.parts import button, row, show_if

PAGE = 27


class Gallery:
    """Only the page in sight is drawn, into `page`. If that is slow, `doing` says what it is."""

    def __init__(self, size: int = PAGE, doing: str = "") -> None:
        self.errand, self._doing = Errand(), doing
        self.size, self.first, self._count = size, 0, 0
        self.previous = button("Previous", lambda: self._turn_to(self.first - size), icon="chevron-left")
        self.next = button("Next", lambda: self._turn_to(self.first + size), icon="chevron-right")
        self.title, self.page = widgets.HTML(layout={"flex": "1 1 200px"}), widgets.HTML()
        self.widget = widgets.VBox([row(self.title, self.previous, self.next), self.errand.widget, self.page])
        self.show("", 0, lambda _: "")

    @property
    def in_sight(self) -> slice:
        return slice(self.first, min(self.first + self.size, self._count))

    def show(self, title: str, count: int, draw: Callable[[slice], object]) -> None:
        """`draw` gives the markup of a slice of the `count` pictures."""
        self._title, self._count, self._draw = title, count, draw
        for control in (self.previous, self.next):
            show_if(control, count > self.size)
        self._turn_to(0)

    def _turn_to(self, first: int) -> None:
        if (
            first and not 0 < first < self._count
        ):  # A quick second click may come before the button is greyed.
            return
        self.first, count = first, self._count
        last = self.in_sight.stop
        self.previous.disabled, self.next.disabled = not first, last == count
        place = f"{first + 1:,} to {last:,} of {count:,}" if count > self.size else f"{count} in all"
        self.title.value = markup.page(markup.heading(self._title, place)) if self._title else ""
        draw = partial(self._draw, self.in_sight)
        if count and self._doing:
            self.page.value = ""
            self.errand.start(self._doing, draw, self._put)
        else:
            self.errand.drop()
            self._put(draw() if count else "")

    def _put(self, pictures: object) -> None:
        self.page.value = markup.page(pictures) if pictures else ""
