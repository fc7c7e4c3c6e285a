"""The choice of earlier runs to draw behind the one that is training."""

from contextlib import suppress
from pathlib import Path

import ipywidgets as widgets

from cifarlab.analysis.curves import Rows
from cifarlab.errors import CifarlabError
from cifarlab.stored.store import RunStore
from cifarlab.ui.session import recorded_data_name

OFFERED = 20
LATEST = 3


class OverlayPicker:
    def __init__(self, root: Path, data_name: str | None) -> None:
        self._root, self._data_name = root, data_name
        self._histories: dict[str, Rows] = {}
        self.widget = widgets.Dropdown(layout={"width": "210px", "margin": "2px 2px 2px auto"})
        self.reload()

    def reload(self) -> None:
        """Offer the latest runs on the same data."""
        histories: dict[str, Rows] = {}
        for store in sorted(RunStore.all(self._root), key=lambda store: -store.folder.stat().st_mtime):
            with suppress(CifarlabError):  # A damaged run has no curve to draw.
                is_alike = self._data_name in (None, recorded_data_name(store.record()))
                if is_alike and (rows := store.progress().rows):
                    histories[store.name] = rows
            if len(histories) == OFFERED:
                break
        self._histories, chosen = histories, self.widget.value
        names = [(f"overlay {name}", name) for name in histories]
        self.widget.options = [(f"overlay the latest {LATEST} runs", LATEST), ("overlay nothing", 0), *names]
        self.widget.value = chosen if chosen == 0 or chosen in histories else LATEST

    def histories(self, but: str) -> dict[str, Rows]:
        others, chosen = [item for item in self._histories.items() if item[0] != but], self.widget.value
        return dict(
            others[:chosen] if isinstance(chosen, int) else [item for item in others if item[0] == chosen]
        )
