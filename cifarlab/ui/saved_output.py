"""What a saved notebook shows of a panel. Jupyter saves no widgets, so each panel has a static twin."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from IPython.display import DisplayHandle, display

from cifarlab import markup

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
AT_REST = "Run this cell to use the panel."
OUT_OF_DATE = (
    "This page has been reloaded, so Jupyter would save an earlier state of this panel. "
    "Run the cell again before you save: nothing is lost."
)


class SavedOutput:
    """Displays a widget, and under it a twin that can be seen only while the widget cannot."""

    def __init__(self, widget: Any, result: str = "") -> None:
        self._widget, self._mark, self._edition = widget, f"cifarlab-{os.urandom(4).hex()}", 0
        widget.add_class(f"{self._mark}-live").add_class(f"{self._mark}-0")
        view = {"model_id": widget.model_id, "version_major": 2, "version_minor": 0}
        display({WIDGET_VIEW: view, "text/plain": ""}, raw=True)
        self._handle, self._result = DisplayHandle(), result
        self._handle.display(self._twin())

    def update(self, result: str) -> None:
        """The widget bears the twin's edition as a class. A twin that finds a later one there says so."""
        if result != self._result:
            self._result, self._edition = result, self._edition + 1
            self._widget.add_class(f"{self._mark}-{self._edition}")
            self._handle.update(self._twin())
            self._widget.remove_class(f"{self._mark}-{self._edition - 1}")

    def _twin(self) -> markup.Html:
        mark, is_live = self._mark, f"body:has(.{self._mark}-live)"
        # It is what JupyterLab puts in place of a widget of another kernel.
        not_found = (
            f".jp-OutputArea-child:has(+ * .{mark}) .jupyter-widgets.jp-OutputArea-output:not(:has(*))"
        )
        style = (
            f"{is_live} .{mark}, {not_found} {{display:none}} "
            f"{is_live}:not(:has(.{mark}-{self._edition})) .{mark}-note::before "
            f'{{content:"{OUT_OF_DATE}";display:block;padding:4px 8px;max-width:884px;background:rgba(232,113,10,.15)}}'
        )
        footer = markup.tag("div", AT_REST, style="font-size:12px;opacity:.6")
        page = markup.page(markup.Html(self._result), footer)
        return markup.Html(
            f'<style>{style}</style><div class="{mark}">{page}</div><div class="{mark}-note"></div>'
        )


def linked_picture(path: Path, alt: str) -> markup.Html:
    """A page that is reloaded hears of no more updates to its outputs, but it can still read a file anew."""
    try:
        address = quote(Path(os.path.relpath(path)).as_posix())
    except ValueError:  # It is on another drive.
        return markup.Html()
    return markup.Html(f'<img src="{address}" alt="{alt}" style="max-width:100%">')
