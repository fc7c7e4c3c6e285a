"""The top of a panel: what its subject is, and the list that opens any other."""

from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.data.dataset import Data
from cifarlab.ui.desk import Desk
from cifarlab.ui.parts import button, row
from cifarlab.ui.worker import TURN

DRAFT_COLOUR, STORED_COLOUR = "232,113,10", "47,126,216"


class SubjectList:
    def __init__(self, desk: Desk, kind: str) -> None:
        self._desk, self._kind, self._is_drawing = desk, kind, False
        self._listed: dict[Any, str] = {}
        self._listed_at: object = None
        self.title = widgets.HTML(layout={"flex": "1 1 280px"})
        self.picker = widgets.Dropdown(description="Open", style={"description_width": "auto"})
        self.picker.add_class("cifarlab-list")
        self.picker.observe(self._picked, "value")
        self.discard = button("Discard", desk.discard, icon="trash")
        again = button(
            "", self.reload, icon="refresh", tooltip="Read the list again", layout={"width": "34px"}
        )
        self.widget = row(self.title, self.discard, self.picker, again)

    def reload(self) -> None:
        with TURN:
            self._listed_at = None
            self.draw()

    def draw(self) -> None:
        desk, address = self._desk, self._desk.subject.address
        if self._listed_at != (now := (address, desk.job.busy)):
            self._listed_at, self._listed = now, desk.shelf.listing(self._kind)
        if desk.subject.draft:
            self._listed[address] = desk.shelf.summary(desk.typed)
        entries = {("draft", None): "New draft"} | {
            (kind, name): f"Draft: {words}" if kind == "draft" else f"{name} ({words})" if words else name
            for (kind, name), words in self._listed.items()
        }
        options = tuple((label, each) for each, label in entries.items())
        self._is_drawing = True
        with self.picker.hold_sync():
            if options != self.picker.options:
                self.picker.options = options
            self.picker.value = address if address in entries else None
        self._is_drawing = False
        self.discard.layout.display = None if "discard" in desk.allowed else "none"
        going = [name for (kind, name), words in self._listed.items() if kind != "draft" and words]
        self.title.value = self._title([name for name in going if name != desk.stored])

    def _title(self, others_going: list[str]) -> markup.Html:
        desk = self._desk
        if desk.stored:
            word, colour, words = self._kind.title(), STORED_COLOUR, f"{desk.stored} · {desk.job.status}"
        else:
            data = desk.data["what"] if isinstance(desk.data, dict) else desk.data
            on = f"on {data.name if isinstance(data, Data) else data or 'the default data'}"
            word, colour = "Draft", DRAFT_COLOUR
            words = f"{on}, from {desk.origin}, which stays as it is" if desk.origin else on
        box = f"background:rgba({colour},.2);border-radius:3px;padding:2px 7px;margin-right:8px"
        also = f"Also going, and in the list: {', '.join(others_going)}" if others_going else ""
        aside = markup.tag("div", also, style="font-size:12px;opacity:.75")
        return markup.tag("div", markup.tag("b", word, style=box), words, aside, style="line-height:22px")

    def _picked(self, change: dict[str, Any]) -> None:
        with TURN:  # A worker's thread may be drawing.
            if not self._is_drawing and change["new"]:
                self._listed_at = None
                self._desk.open(*change["new"])
