"""A line chart, and its picture in a notebook.

That is SVG written here, which takes about a millisecond, so curves can move while a model trains.
Matplotlib needs a hundred times as long, so `figures` uses it only for files.
"""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from cifarlab import markup
from cifarlab.markup import Html

# Mid-tone colours, legible on both white and near-black pages.
COLOURS = ("#2f7ed8", "#e8710a", "#2a9d6a", "#d6456b", "#9068d0", "#b08d12", "#1fa3b5", "#a0705a")
GREY = "#858585"
WIDTH, HEIGHT = 380, 230
LEFT, RIGHT, TOP, BOTTOM = 48, WIDTH - 18, 28, HEIGHT - 36


@dataclass(frozen=True)
class Line:
    """Points joined in order. Lines that share a label share one legend entry."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    colour: str = COLOURS[0]
    dashed: bool = False
    faint: bool = False

    @property
    def dotted(self) -> bool:
        """Whether the points are few enough to be marked one by one."""
        return len(self.x) == 1 or (len(self.x) <= 20 and not self.dashed and not self.faint)


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    lines: Sequence[Line]
    percent: bool = False
    log_x: bool = False
    x_end: float | None = None
    marks: Sequence[tuple[float, str]] = ()  # Places along x, each with a few words.


def legend(charts: Sequence[Chart]) -> list[Line]:
    """A line of each label."""
    return list({line.label: line for chart in charts for line in chart.lines if line.label}.values())


def charts_html(charts: Sequence[Chart], *, live: bool = False) -> Html:
    """Charts over their legend.

    Live charts are inline, which redraws with no flicker. The rest are images, which viewers
    still show when they do not trust the notebook.
    """
    pictures = [_svg(chart) if live else _as_image(chart) for chart in charts]
    keys = markup.tag("div", *map(_key, legend(charts)), style=f"margin:0 0 10px {LEFT}px;font-size:12px")
    return markup.tag("div", markup.side_by_side(*pictures, gap=0), keys)


def charts_svg(title: str, charts: Sequence[Chart]) -> str:
    """One picture file: a title, the charts in a row, and their legend."""
    width, keys = WIDTH * max(len(charts), 2), ""
    for line in legend(charts):
        keys += f'<tspan fill="{line.colour}" dx="14">━ {markup.text(line.label, "tspan")}</tspan>'
    placed = (f'<g transform="translate({WIDTH * at} 24)">{_svg(each)}</g>' for at, each in enumerate(charts))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT + 48}" font-family="sans-serif" '
        f'font-size="13" fill="{GREY}">{_label(0, 14, title, "start")}{"".join(placed)}'
        f'<text x="{LEFT - 14}" y="{HEIGHT + 40}" font-size="12">{keys}</text></svg>'
    )


def _key(line: Line) -> Html:
    stroke = f"border-top:2px {'dashed' if line.dashed else 'solid'} {line.colour}"
    swatch = markup.tag("span", style=f"display:inline-block;width:18px;margin:0 5px 3px 0;{stroke}")
    return markup.tag("span", swatch, line.label, style="display:inline-block;margin-right:16px")


def _as_image(chart: Chart) -> Html:
    encoded = base64.b64encode(_svg(chart).encode()).decode()
    return Html(f'<img alt="chart" width="{WIDTH}" src="data:image/svg+xml;base64,{encoded}">')


class _Axis:
    """Spreads the range of `values`, and a `margin` on both sides, between two pixels."""

    def __init__(self, values: Sequence[float], start: int, end: int, margin: float = 0) -> None:
        low, high = min(values, default=0), max(values, default=1)
        is_flat = math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12)
        room = (abs(low) * 0.01 or 0.01) if is_flat else margin * (high - low)
        self.low, self.high, self.start, self.end = low - room, high + room, start, end

    def pixel(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self, whole: bool = False) -> list[float]:
        """Up to eight round numbers."""
        rough = max((self.high - self.low) / 7.5, 1 if whole else 0)
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        return [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)]


def _svg(chart: Chart) -> Html:
    warp = math.log10 if chart.log_x else float
    xs, ys = [warp(x) for line in chart.lines for x in line.x], [y for line in chart.lines for y in line.y]
    across = _Axis(xs if chart.x_end is None else [*xs, 0, chart.x_end], LEFT, RIGHT)
    down = _Axis(ys, BOTTOM, TOP, margin=0.04)
    parts = [
        _label(LEFT, 16, chart.title, "start", 'font-weight="bold" font-size="13"'),
        _label((LEFT + RIGHT) / 2, HEIGHT - 5, chart.x_label, "middle"),
        f'<path d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}" fill="none" stroke="{GREY}" opacity=".6"/>',
    ]
    for y in down.ticks() if ys else ():
        name = f"{y * 100:.4g}%" if chart.percent else f"{y:.4g}"
        parts.append(f'<path d="M{LEFT} {down.pixel(y)}H{RIGHT}" stroke="{GREY}" opacity=".2"/>')
        parts.append(_label(LEFT - 6, down.pixel(y) + 4, name, "end"))
    for x in across.ticks(whole=chart.log_x or across.high - across.low >= 2):
        name = f"1e{x:.0f}" if chart.log_x else f"{x:g}"
        parts.append(_label(across.pixel(x), BOTTOM + 15, name, "middle"))
    for number, (x, words) in enumerate(chart.marks):
        at, is_early = across.pixel(x), across.pixel(x) < (LEFT + RIGHT) / 2
        parts.append(f'<path d="M{at} {TOP}V{BOTTOM}" stroke="{GREY}" stroke-dasharray="2 3"/>')
        height = (TOP + BOTTOM) / 2 + 13 * (number % 5 - 2)
        parts.append(_label(at + (4 if is_early else -4), height, words, "start" if is_early else "end"))
    for line in chart.lines:
        spots = [(across.pixel(warp(x)), down.pixel(y)) for x, y in zip(line.x, line.y, strict=True)]
        parts.append(_stroke(line, spots))
    return Html(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" '
        f'height="{HEIGHT}" style="max-width:100%" font-family="sans-serif" font-size="11" '
        f'fill="{GREY}" role="img">{"".join(parts)}</svg>'
    )


def _stroke(line: Line, spots: list[tuple[float, float]]) -> str:
    if len(spots) > 2 * WIDTH:
        # More points than pixels: the extremes of each column draw the same picture.
        columns = (list(column) for _, column in groupby(spots, lambda spot: round(spot[0])))
        spots = [pick(c, key=lambda spot: spot[1]) for c in columns for pick in (max, min)]
    dots = "".join(f'<circle cx="{x}" cy="{y}" r="2.6"/>' for x, y in spots) if line.dotted else ""
    return (
        f'<g fill="{line.colour}" opacity="{0.6 if line.faint else 1}">'
        f'<polyline points="{" ".join(f"{x},{y}" for x, y in spots)}" fill="none" '
        f'stroke="{line.colour}" stroke-width="{1.3 if line.faint else 2}" '
        f'stroke-dasharray="{"5 4" if line.dashed else "none"}" stroke-linejoin="round"/>{dots}</g>'
    )


def _label(x: float, y: float, words: str, anchor: str, font: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {font}>{markup.text(words, "tspan")}</text>'
