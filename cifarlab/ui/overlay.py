"""The choice of earlier runs to draw behind the one that is training."""

from contextlib import suppress
from pathlib import Path

import ipywidgets as widgets

from cifarlab.analysis.curves import Rows
from cifarlab.errors import CifarlabError
from cifarlab.stored.store import RunStore
from cifarlab.ui.session import data_name

OFFERED, LATEST = 20, 3


class OverlayPicker:
    def __init__(self, root: Path, data: object) -> None:
        self._root, self._data_name = root, data_name(data)
        self.widget = widgets.Dropdown(layout={"width": "210px", "margin": "2px 2px 2px auto"})
        self.reload()

    def reload(self) -> None:
        """Offer the latest runs on the same data."""
        histories: dict[str, Rows] = {}
        for store in sorted(RunStore.all(self._root), key=lambda store: -store.folder.stat().st_mtime):
            with suppress(CifarlabError):  # A damaged run has no curve to draw.
                if self._data_name in (None, data_name(store.record())) and (rows := store.progress().rows):
                    histories[store.name] = rows
            if len(histories) == OFFERED:
                break
        self._histories, chosen = histories, self.widget.value
        names = [(f"overlay {name}", name) for name in histories]
        self.widget.options = [(f"overlay the latest {LATEST} runs", LATEST), ("overlay nothing", 0), *names]
        self.widget.value = chosen if chosen == 0 or chosen in histories else LATEST

    def histories(self, but: str) -> dict[str, Rows]:
        others, chosen = [name for name in self._histories if name != but], self.widget.value
        shown = others[:chosen] if isinstance(chosen, int) else [name for name in others if name == chosen]
        return {name: self._histories[name] for name in shown}
