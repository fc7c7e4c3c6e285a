"""Picture files, drawn on a private Figure: pyplot is slow to load and not thread-safe."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cifarlab.analysis.chart import Chart, Line, legend
from cifarlab.errors import CifarlabError

NUMBERED_CLASSES = 20
NAMED_CLASSES = 100
LONGEST_LABEL = 30


def line_charts(charts: Sequence[Chart], title: str, figure: Figure | None = None) -> Figure:
    """Charts side by side over one legend, on `figure` or a new one. Fixed margins save a layout pass."""
    entries = legend(charts)
    columns = max(1, min(len(entries), 100 // max((len(e.label) + 8 for e in entries), default=1)))
    below = 0.7 + 0.22 * -(-len(entries) // columns)
    width, height = 4.8 * max(len(charts), 1), 3.6 + below
    figure = figure or Figure(figsize=(width, height))
    figure.clear()
    figure.subplots_adjust(0.75 / width, below / height, 0.98, 1 - 0.7 / height, wspace=0.2)
    figure.suptitle(title, parse_math=False)
    for position, chart in enumerate(charts, 1):
        axes = figure.add_subplot(1, len(charts), position)
        for line in chart.lines:
            axes.plot(line.x, line.y, **_style(line))
        axes.set_title(chart.title, parse_math=False, fontsize=11, y=1)
        axes.set_xlabel(chart.x_label)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if chart.log_x:
            axes.set_xscale("log")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        if chart.percent:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    if entries:
        handles = [Line2D([], [], **_style(line)) for line in entries]
        box = figure.legend(handles, [""] * len(entries), loc="lower center", ncols=columns)
        box.set_frame_on(False)
        # Set afterwards, because legend() drops a label that starts with an underscore.
        for text, line in zip(box.get_texts(), entries, strict=True):
            text.set(text=line.label, parse_math=False)
    return figure


def heat_map(shares: np.ndarray, classes: Sequence[Any], title: str) -> Figure:
    """A confusion matrix whose rows sum to one."""
    count = len(classes)
    names = [_shortened(str(label)) for label in classes] if count <= NAMED_CLASSES else []
    font = 9 if count <= 40 else 6
    margin = 0.8 + max(map(len, names), default=3) * font / 115
    side = min(max(5.5, 0.45 * count), 11)
    width, height = margin + side + 0.4, margin + side + 0.7
    figure = Figure(figsize=(width, height))
    figure.suptitle(title.replace(" (95%", "\n(95%"), parse_math=False, fontsize=10, y=0.99)
    axes = figure.add_axes((margin / width, margin / height, side / width, side / height))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    axes.set(xlabel="predicted class", ylabel="true class (each row adds up to 100%)")
    if names:
        tilt: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        tilt = tilt if max(map(len, names)) > 3 else {}
        axes.set_xticks(range(count), names, parse_math=False, fontsize=font, **tilt)
        axes.set_yticks(range(count), names, parse_math=False, fontsize=font)
    if count <= NUMBERED_CLASSES:
        for row, column in np.argwhere(shares > 0):
            share = shares[row, column]
            ink = "white" if share > 0.5 else "black"
            axes.text(column, row, f"{100 * share:.1f}", ha="center", va="center", c=ink, size=8)
    return figure


def save(figure: Figure, path: str | Path) -> Path:
    """Write the figure in the format that the file name's ending names."""
    path = Path(path).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings():
            # A script that the font lacks would otherwise warn once for every character.
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure.savefig(path, dpi=100, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise CifarlabError(
            f"Cannot save the picture {path}: {error}. Give a writable .png, .svg or .pdf path."
        ) from error
    return path


def _style(line: Line) -> dict[str, Any]:
    return {
        "color": line.colour,
        "linestyle": "--" if line.dashed else "-",
        "marker": "o" if line.dotted else "",
        "markersize": 3.5,
        "alpha": 0.5 if line.faint else 1,
    }


def _shortened(label: str) -> str:
    return label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…"
