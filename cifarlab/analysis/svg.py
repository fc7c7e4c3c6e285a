"""Charts as SVG for notebooks.

A redraw takes about a millisecond, so curves can move while a model trains; matplotlib needs a
hundred times as long.
"""

import base64
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from cifarlab import markup
from cifarlab.analysis.chart import GREY, Chart, Line, legend
from cifarlab.markup import Html

WIDTH, HEIGHT = 380, 230
LEFT, RIGHT, TOP, BOTTOM = 48, WIDTH - 18, 28, HEIGHT - 36
Scale = Callable[[float], float]


def charts_html(charts: Sequence[Chart], *, live: bool = False) -> Html:
    """Charts over their legend.

    Live charts are inline, which redraws with no flicker. The rest are images, which viewers
    still show when they do not trust the notebook.
    """
    pictures = [_svg(chart) if live else _as_image(chart) for chart in charts]
    keys = [
        markup.tag(
            "span",
            markup.tag("span", style=_swatch(line)),
            line.label,
            style="display:inline-block;margin-right:16px;font-size:12px",
        )
        for line in legend(charts)
    ]
    below = markup.tag("div", *keys, style=f"margin:0 0 10px {LEFT}px")
    return markup.tag("div", markup.side_by_side(*pictures, gap=0), below)


def _swatch(line: Line) -> str:
    stroke = f"2px {'dashed' if line.dashed else 'solid'} {line.colour}"
    return f"display:inline-block;width:18px;margin:0 5px 3px 0;border-top:{stroke}"


def _as_image(chart: Chart) -> Html:
    encoded = base64.b64encode(_svg(chart).encode()).decode()
    return Html(f'<img alt="chart" width="{WIDTH}" src="data:image/svg+xml;base64,{encoded}">')


def _svg(chart: Chart) -> Html:
    warp: Scale = math.log10 if chart.log_x else float
    xs = [warp(x) for line in chart.lines for x in line.x]
    xs += [] if chart.x_end is None else [0, chart.x_end]
    ys = [y for line in chart.lines for y in line.y]
    x_low, x_high = _span(xs)
    y_low, y_high = _span(ys, margin=0.04)

    def across(x: float) -> float:
        return LEFT + (x - x_low) / (x_high - x_low) * (RIGHT - LEFT)

    def down(y: float) -> float:
        return BOTTOM - (y - y_low) / (y_high - y_low) * (BOTTOM - TOP)

    parts = [
        _label(LEFT, 16, chart.title, 'font-weight="bold" font-size="13"'),
        _label((LEFT + RIGHT) / 2, HEIGHT - 5, chart.x_label, 'text-anchor="middle"'),
        f'<path d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}" fill="none" stroke="{GREY}" opacity=".6"/>',
    ]
    for y in _ticks(y_low, y_high) if ys else ():
        name = f"{y * 100:.4g}%" if chart.percent else f"{y:.4g}"
        parts.append(f'<path d="M{LEFT} {down(y):.1f}H{RIGHT}" stroke="{GREY}" opacity=".2"/>')
        parts.append(_label(LEFT - 6, down(y) + 4, name, 'text-anchor="end"'))
    for x in _ticks(x_low, x_high, whole=chart.log_x or x_high - x_low >= 2):
        name = f"1e{x:.0f}" if chart.log_x else f"{x:g}"
        parts.append(_label(across(x), BOTTOM + 15, name, 'text-anchor="middle"'))
    for line in chart.lines:
        parts.extend(_stroke(line, lambda x: across(warp(x)), down))
    return Html(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" '
        f'height="{HEIGHT}" style="max-width:100%" font-family="sans-serif" font-size="11" '
        f'fill="{GREY}" role="img">{"".join(parts)}</svg>'
    )


def _stroke(line: Line, across: Scale, down: Scale) -> Iterator[str]:
    spots = [(round(across(x), 1), round(down(y), 1)) for x, y in zip(line.x, line.y, strict=True)]
    if len(spots) > 2 * WIDTH:
        # More points than pixels: the extremes of each column draw the same picture.
        columns = (list(column) for _, column in groupby(spots, lambda spot: round(spot[0])))
        spots = [pick(c, key=lambda spot: spot[1]) for c in columns for pick in (max, min)]
    yield f'<g fill="{line.colour}" opacity="{0.6 if line.faint else 1}">'
    yield (
        f'<polyline points="{" ".join(f"{x},{y}" for x, y in spots)}" fill="none" '
        f'stroke="{line.colour}" stroke-width="{1.3 if line.faint else 2}" '
        f'stroke-dasharray="{"5 4" if line.dashed else "none"}" stroke-linejoin="round"/>'
    )
    if line.dotted:
        yield from (f'<circle cx="{x}" cy="{y}" r="2.6"/>' for x, y in spots)
    yield "</g>"


def _label(x: float, y: float, words: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{markup.text(words, "tspan")}</text>'


def _span(values: Sequence[float], margin: float = 0) -> tuple[float, float]:
    low, high = min(values, default=0), max(values, default=1)
    flat = math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12)
    room = (abs(low) * 0.01 or 0.01) if flat else margin * (high - low)
    return low - room, high + room


def _ticks(low: float, high: float, *, whole: bool = False) -> list[float]:
    """Up to eight round numbers between two ends."""
    rough = (high - low) / 7.5
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    step = max(step, 1) if whole else step
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]
