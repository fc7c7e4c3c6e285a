"""What a saved notebook shows of a panel. Jupyter saves no widgets, so each panel has a static twin."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from IPython.display import DisplayHandle, display

from cifarlab import markup

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
AT_REST = "Run this cell to use the panel."


class SavedOutput:
    """Displays a widget, and under it a twin that can be seen only while the widget cannot."""

    def __init__(self, widget: Any, result: str = "") -> None:
        mark = f"cifarlab-{os.urandom(4).hex()}"
        widget.add_class(f"{mark}-live")
        # The second rule hides the 'model not found' that JupyterLab puts in place of a widget of another kernel.
        self._opening = (
            f"<style>body:has(.{mark}-live) .{mark}, .jp-OutputArea-child:has(+ * .{mark}) "
            f'.jupyter-widgets.jp-OutputArea-output:not(:has(*)) {{display:none}}</style><div class="{mark}">'
        )
        view = {"model_id": widget.model_id, "version_major": 2, "version_minor": 0}
        display({WIDGET_VIEW: view, "text/plain": ""}, raw=True)
        self._handle, self._result = DisplayHandle(), result
        self._handle.display(self._twin())

    def update(self, result: str) -> None:
        if result != self._result:
            self._result = result
            self._handle.update(self._twin())

    def _twin(self) -> markup.Html:
        footer = markup.tag("div", AT_REST, style="font-size:12px;opacity:.6")
        return markup.Html(f"{self._opening}{markup.page(markup.Html(self._result), footer)}</div>")


def linked_picture(path: Path) -> markup.Html:
    """A page that is reloaded hears of no more updates to its outputs, but it can still read a file anew."""
    try:
        address = quote(Path(os.path.relpath(path)).as_posix())
    except ValueError:  # It is on another drive.
        return markup.Html()
    return markup.Html(
        f'<img src="{address}" alt="The latest curves, from the project folder" style="max-width:100%">'
    )
