"""Picture files, drawn on a private Figure: pyplot is slow to load and not thread-safe."""

import io
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import ExifTags, Image

from cifarlab.analysis.chart import Chart, legend
from cifarlab.analysis.outputs import claim, is_marked
from cifarlab.errors import CifarlabError, say
from cifarlab.files import replacing

NUMBERED_CLASSES = 20
LONGEST = 30  # Characters of a class's name.
MAKER = "Matplotlib"  # It names itself in the files that it draws, which tells them from a user's photos.
EXIF_FORMATS = ("jpg", "jpeg", "tif", "tiff", "webp", "avif")  # In these the name has to be added.

# Words stay text that can be searched and edited. Publishers refuse matplotlib's usual Type 3 fonts.
AS_TEXT: Any = {"svg.fonttype": "none", "pdf.fonttype": 42}
_DRAWING = threading.Lock()  # Those settings are global.


def line_charts(charts: Sequence[Chart], title: str, figure: Figure | None = None) -> Figure:
    """Charts side by side over one legend, on `figure` or a new one. Fixed margins save a layout pass."""
    entries, drawn = legend(charts), {}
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
            stroke = ("--" if line.dashed else "-") + ("o" if line.dotted else "")
            alpha = 0.5 if line.faint else 1
            (drawn[line.label],) = axes.plot(line.x, line.y, stroke, c=line.colour, ms=3.5, alpha=alpha)
        axes.set_title(chart.title, parse_math=False, fontsize=11, y=1)
        axes.set_xlabel(chart.x_label, parse_math=False)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if chart.log_x:
            axes.set_xscale("log")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        if chart.percent:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, [drawn[line.label] for line in entries], [line.label for line in entries], columns)
    return figure


def add_legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str], columns: int) -> None:
    if labels:
        box = figure.legend(handles, [""] * len(labels), loc="lower center", ncols=columns, frameon=False)
        # Set afterwards, because legend() drops a label that starts with an underscore.
        for text, label in zip(box.get_texts(), labels, strict=True):
            text.set(text=label, parse_math=False)


def shortened(name: str, longest: int = LONGEST) -> str:
    return name if len(name) <= longest else name[: longest - 1] + "…"


def heat_map(counts: np.ndarray, totals: np.ndarray, classes: Sequence[Any], title: str) -> Figure:
    """A confusion matrix as shares of each class's total. What a row lacks of that goes in a last column."""
    count = len(classes)
    names = [shortened(str(name)) for name in classes]
    if (others := totals - counts.sum(axis=1)).any():
        counts, names = np.column_stack([counts, others]), [*names, "any other"]
    shares, font = counts / np.maximum(totals, 1)[:, None], 9 if count <= 40 else 6
    longest = max(map(len, names))
    margin, side = 0.8 + longest * font / 115, min(max(5.5, 0.45 * count), 11)
    width, height = margin + side + 0.4, margin + side + 0.8
    figure = Figure(figsize=(width, height))
    figure.suptitle(title.replace(" (95%", "\n(95%"), parse_math=False, fontsize=10, y=0.99)
    axes = figure.add_axes((margin / width, margin / height, side / width, side / height))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    axes.set(xlabel="predicted class", ylabel="true class (each row adds up to 100%)")
    tilt: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if longest > 3 else {}
    axes.set_xticks(range(len(names)), names, parse_math=False, fontsize=font, **tilt)
    axes.set_yticks(range(count), names[:count], parse_math=False, fontsize=font)
    for row, column in np.argwhere(shares > 0) if count <= NUMBERED_CLASSES else ():
        ink = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, f"{100 * shares[row, column]:.1f}", ha="center", va="center", c=ink, size=8)
    return figure


def _find_fonts(figure: Figure) -> str:
    """Give each text the installed fonts that have the letters which its own lacks. Returns those that none has."""
    lacking: set[str] = set()
    for text in (text for text in figure.findobj(Text) if not text.get_text().isascii()):
        own = font_manager.findfont(text.get_fontproperties())
        letters = {each for each in text.get_text() if each.isprintable() and not _has(own, each)}
        families = {letter: _family_with(letter) for letter in sorted(letters)}
        text.set_fontfamily([*text.get_fontfamily(), *dict.fromkeys(filter(None, families.values()))])
        lacking |= {letter for letter, family in families.items() if not family}
    return "".join(sorted(lacking))


def _has(font: str, letter: str) -> bool:
    with suppress(OSError, RuntimeError):  # Matplotlib's list may name a font that has been removed.
        return bool(font_manager.get_font(font).get_char_index(ord(letter)))
    return False


@cache
def _family_with(letter: str) -> str | None:
    # "Last Resort" has every letter, as a box.
    fonts = (
        font
        for font in font_manager.fontManager.ttflist
        if "lastresort" not in font.name.replace(" ", "").lower()
    )
    return next((font.name for font in fonts if font.style == "normal" and _has(font.fname, letter)), None)


def save(figure: Figure, path: str | Path) -> Path:
    """Write the figure in the format that the file name's ending names, over nothing but an earlier plot."""
    path, drawn, exif = Path(path).expanduser(), io.BytesIO(), Image.Exif()
    format = path.suffix[1:].lower() or "png"
    exif[ExifTags.Base.Software] = MAKER
    marks: dict[str, Any] = {"pil_kwargs": {"exif": exif}} if format in EXIF_FORMATS else {}
    if lacking := _find_fonts(figure) if format != "svg" else "":
        say(
            f"No installed font has {lacking[:10]}, which {path} shows as boxes. Install one, or save as SVG."
        )
    try:
        with warnings.catch_warnings(), _DRAWING, matplotlib.rc_context(AS_TEXT):
            # A script that the font lacks would otherwise warn once for every character.
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure.savefig(drawn, dpi=300 if format in ("pdf", "svg") else 100, format=format, **marks)
    except (OSError, ValueError) as error:
        raise CifarlabError(f"Cannot draw {path}: {error}. Give a .png, .svg or .pdf path.") from error
    content = drawn.getvalue()
    target = claim(path, "an earlier plot", lambda old: is_marked(old, content[:4], MAKER.encode()))
    with replacing(target) as draft:
        draft.write_bytes(content)
    return path
