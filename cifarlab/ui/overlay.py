"""The choice of earlier runs to draw behind the one on screen."""

from contextlib import suppress

import ipywidgets as widgets

from cifarlab.analysis.curves import Rows
from cifarlab.errors import CifarlabError
from cifarlab.ui.shelf import Shelf

OFFERED, LATEST, LOOKED_INTO = 20, 3, 100


class OverlayPicker:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._histories = shelf, dict[str, Rows]()
        self.widget = widgets.Dropdown(layout={"width": "210px", "margin": "2px 2px 2px auto"})

    def reload(self) -> None:
        """Offer the latest runs on the same data."""
        histories: dict[str, Rows] = {}
        for store in self._shelf.stores("run")[:LOOKED_INTO]:
            with suppress(CifarlabError):  # A damaged run has no curve to draw.
                if self._shelf.arguments.is_on_data(store) and (rows := store.progress().rows):
                    histories[store.name] = rows
            if len(histories) == OFFERED:
                break
        self._histories, chosen = histories, self.widget.value
        names = [(f"overlay {name}", name) for name in histories]
        self.widget.options = [(f"overlay the latest {LATEST} runs", LATEST), ("overlay nothing", 0), *names]
        self.widget.value = chosen if chosen == 0 or chosen in histories else LATEST

    def histories(self, but: str | None) -> dict[str, Rows]:
        others, chosen = [name for name in self._histories if name != but], self.widget.value
        shown = others[:chosen] if isinstance(chosen, int) else [name for name in others if name == chosen]
        return {name: self._histories[name] for name in shown}
