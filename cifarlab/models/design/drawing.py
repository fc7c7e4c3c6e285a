"""A design to look at: a table of its shapes, and a diagram."""

import base64
import math
from collections.abc import Sequence

from cifarlab import markup
from cifarlab.markup import Html
from cifarlab.models.design.ops import Planned, Shape, describe

KIND_NAMES = {
    "conv_block": "Convolution",
    "residual_block": "Residual block",
    "pool": "Pooling",
    "global_pool": "Global pooling",
    "drop": "Dropout",
    "view": "Flatten",
    "fc_block": "Dense block",
    "fc": "Linear",
    "activation": "Activation",
    "softmax": "Log-softmax",
    "block": "Named block",
}
SHORT_NAMES = {
    "view": "flatten",
    "fc": "linear",
    "fc_block": "dense",
    "drop": "dropout",
    "global_pool": "pool",
}
HEADER = ("#", "block", "layer", "output", "parameters", "multiply-adds", "receptive field")
WORD_COLUMNS = 4
GREY = "#858585"  # readable on light and dark pages
COLOURS = {
    "conv_block": "#2f7ed8",
    "residual_block": "#8a63d2",
    "pool": "#e8913a",
    "global_pool": "#e8913a",
    "fc_block": "#2fa67a",
    "fc": "#2fa67a",
}
COLUMN, TALLEST, HEIGHT = 58, 90, 150


def colour_of(kind: str) -> str:
    return COLOURS.get(kind, "#a8a8a8")


def _rows(planned: Sequence[Planned]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("", "", "input", describe(planned[0].before), "", "", "")]
    for index, layer in enumerate(planned):
        if layer.kind != "block":
            counts = (f"{count:,}" if count else "" for count in (layer.parameters, layer.multiply_adds))
            seen = "{1}x{0}".format(*layer.receptive_field) if len(layer.after) > 1 else "all"
            rows.append((str(index), layer.block, layer.kind, describe(layer.after), *counts, seen))
    parameters = sum(layer.parameters for layer in planned)
    multiply_adds = sum(layer.multiply_adds for layer in planned)
    return [*rows, ("", "", "total", "", f"{parameters:,}", f"{multiply_adds:,}", "")]


def table(planned: Sequence[Planned]) -> Html:
    rows = [(*row[:2], KIND_NAMES.get(row[2], row[2]), *row[3:]) for row in _rows(planned)]
    return markup.table(HEADER, rows, left=WORD_COLUMNS)


def text_table(planned: Sequence[Planned]) -> str:
    columns = []
    for number, cells in enumerate(zip(HEADER, *_rows(planned), strict=True)):
        pad = str.ljust if number < WORD_COLUMNS else str.rjust
        columns.append([pad(cell, max(map(len, cells))) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def diagram(planned: Sequence[Planned]) -> Html:
    """A slab for each layer's output: as tall as the image is large, and as thick as it has channels."""
    slabs = [("input", planned[0].before, "")]
    slabs += [(layer.kind, layer.after, layer.block) for layer in planned if layer.kind != "block"]
    largest = max((max(shape[1:]) for _, shape, _ in slabs if len(shape) > 1), default=1)
    width, middle = COLUMN * len(slabs), 22 + TALLEST / 2
    parts = [f'<path d="M{COLUMN / 2} {middle}H{width - COLUMN / 2}" stroke="{GREY}" opacity=".5"/>']
    for place, (kind, shape, block) in enumerate(slabs):
        centre, name = COLUMN * (place + 0.5), SHORT_NAMES.get(kind, kind.removesuffix("_block"))
        thick, tall = _slab_size(shape, largest)
        if place and block != slabs[place - 1][2]:
            left = COLUMN * place
            parts.append(f'<path d="M{left} 2V{HEIGHT}" stroke="{GREY}" opacity=".3"/>')
            parts.append(f'<text x="{left + 5}" y="12" text-anchor="start">{block}</text>')
        parts += [
            f'<rect x="{centre - thick / 2:.1f}" y="{middle - tall / 2:.1f}" width="{thick:.1f}" '
            f'height="{tall:.1f}" rx="2" fill="{colour_of(kind)}"/>',
            f'<text x="{centre}" y="{HEIGHT - 20}" font-weight="bold">{name}</text>',
            f'<text x="{centre}" y="{HEIGHT - 6}">{describe(shape)}</text>',
        ]
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {HEIGHT}" font-family="sans-serif" '
        f'font-size="10" text-anchor="middle" fill="{GREY}">{"".join(parts)}</svg>'
    )
    # As an image it still shows in a notebook that is not trusted.
    source = "data:image/svg+xml;base64," + base64.b64encode(picture.encode()).decode()
    return Html(f'<img alt="diagram of the layers" width="{width}" src="{source}">')


def _slab_size(shape: Shape, largest: int) -> tuple[float, float]:
    if len(shape) == 1:
        return 5, min(TALLEST, 6 + 7 * math.log2(shape[0]))
    return min(COLUMN - 10, 3 + 2.6 * math.sqrt(shape[0])), max(6, TALLEST * max(shape[1:]) / largest)
