"""Data as a notebook shows it: pictures, class counts and anything suspicious."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from cifarlab import markup
from cifarlab.data.check import Findings
from cifarlab.data.split import Split, as_picture
from cifarlab.markup import Html

CLASSES_SHOWN = 20
PICTURES_PER_CLASS = 8


def data_html(
    title: str, summary: str, notes: list[str], train: Split, classes: Sequence[Any], findings: Findings
) -> Html:
    parts = [markup.heading(title, summary), *map(markup.note, notes)]
    parts += [markup.note(warning, alarm=True) for warning in findings.warnings]
    if not classes or train.labels is None:
        return markup.page(*parts, *pictures(train.take(slice(2 * PICTURES_PER_CLASS)), 40))

    counts = {name: column for name, column in findings.counts.items() if column.any()}
    rows = []
    for index, name in enumerate(classes[:CLASSES_SHOWN]):
        examples = train.take(np.flatnonzero(train.labels == index)[:PICTURES_PER_CLASS])
        strip = markup.tag("div", *pictures(examples, 40), style="display:flex")
        share = markup.bar(counts["train"][index] / counts["train"].max(), 60)
        rows.append((name, strip, share, *(f"{column[index]:,}" for column in counts.values())))
    parts.append(markup.table(("class", "", "", *counts), rows, left=3))
    if (more := len(classes) - CLASSES_SHOWN) > 0:
        parts.append(markup.note(f"{more:,} more classes: data.check().counts has them all."))
    return markup.page(*parts)


def picture_grid(split: Split, rows: np.ndarray, captions: Sequence[Sequence[str]]) -> Html:
    """The chosen images, each over its lines of caption and its id."""
    cards, style = [], "width:76px;margin:0 5px 8px 0;font-size:11px;line-height:1.25;overflow-wrap:anywhere"
    drawn = pictures(split.take(rows), 68) if len(rows) else []
    for row, picture, caption in zip(rows, drawn, captions, strict=True):
        number = markup.tag("div", f"#{split.ids[row]}", style="opacity:.6")
        lines = [markup.tag("div", line) for line in caption]
        cards.append(markup.tag("div", picture, *lines, number, style=style))
    return markup.side_by_side(*cards, gap=0)


def pictures(images: np.ndarray, side: int) -> list[Html]:
    """An <img> for each NHWC image. Floats are stretched, all alike, over the visible range."""
    if images.dtype != np.uint8 and len(images):
        low, high = images.min(), images.max()
        images = np.rint((images - low) * (255 / (high - low or 1))).astype(np.uint8)
    return [_picture(image, side) for image in images]


def _picture(pixels: np.ndarray, side: int) -> Html:
    image = as_picture(pixels)
    image.thumbnail((2 * side, 2 * side))
    file = io.BytesIO()
    image.save(file, "png", compress_level=1)
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    sharp = "image-rendering:pixelated;" if max(image.size) <= side else ""
    # A feature vector is one pixel high, and is stretched into stripes.
    fit = "contain" if image.height > 1 else "fill"
    style = f"{sharp}object-fit:{fit};width:{side}px;height:{side}px;margin:1px 2px 1px 0"
    return Html(f'<img alt="example" src="{source}" style="{style}">')
