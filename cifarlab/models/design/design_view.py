"""A design in a notebook: a diagram over its table."""

import base64
import math
from collections.abc import Sequence

from cifarlab import markup
from cifarlab.markup import Html
from cifarlab.models.design import render
from cifarlab.models.design.ops import Shape, describe
from cifarlab.models.design.plan import Planned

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


def design_html(planned: Sequence[Planned], remark: str = "") -> Html:
    return markup.page(diagram(planned), table(planned), markup.note(remark) if remark else "")


def table(planned: Sequence[Planned]) -> Html:
    return markup.table(render.HEADER, render.table_rows(planned), left=render.WORD_COLUMNS)


def diagram(planned: Sequence[Planned]) -> Html:
    """A slab for each layer's output: as tall as the image is large, and as thick as it has channels."""
    slabs = [("input", planned[0].before, "")]
    slabs += [(layer.kind, layer.after, layer.block) for layer in planned if layer.kind != "block"]
    largest = max((max(shape[1:]) for _, shape, _ in slabs if len(shape) > 1), default=1)
    width, middle = COLUMN * len(slabs), 22 + TALLEST / 2
    parts = [f'<path d="M{COLUMN / 2} {middle}H{width - COLUMN / 2}" stroke="{GREY}" opacity=".5"/>']
    for place, (kind, shape, block) in enumerate(slabs):
        centre = COLUMN * (place + 0.5)
        thick, tall = _slab_size(shape, largest)
        if place and block != slabs[place - 1][2]:
            left = COLUMN * place
            parts.append(f'<path d="M{left} 2V{HEIGHT}" stroke="{GREY}" opacity=".3"/>')
            parts.append(f'<text x="{left + 5}" y="12" text-anchor="start">{block}</text>')
        parts += [
            f'<rect x="{centre - thick / 2:.1f}" y="{middle - tall / 2:.1f}" width="{thick:.1f}" '
            f'height="{tall:.1f}" rx="2" fill="{COLOURS.get(kind, "#a8a8a8")}"/>',
            f'<text x="{centre}" y="{HEIGHT - 20}" font-weight="bold">{kind.removesuffix("_block")}</text>',
            f'<text x="{centre}" y="{HEIGHT - 6}">{describe(shape)}</text>',
        ]
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {HEIGHT}" font-family="sans-serif" '
        f'font-size="10" text-anchor="middle" fill="{GREY}">{"".join(parts)}</svg>'
    )
    # As an image it still shows in a notebook that is not trusted.
    encoded = base64.b64encode(picture.encode()).decode()
    return Html(
        f'<img alt="diagram of the layers" width="{width}" src="data:image/svg+xml;base64,{encoded}">'
    )


def _slab_size(shape: Shape, largest: int) -> tuple[float, float]:
    if len(shape) == 1:
        return 5, min(TALLEST, 6 + 7 * math.log2(shape[0]))
    return min(COLUMN - 10, 3 + 2.6 * math.sqrt(shape[0])), max(6, TALLEST * max(shape[1:]) / largest)
