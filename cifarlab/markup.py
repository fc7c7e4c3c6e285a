"""Pieces of HTML for notebooks.

Styles are inline and colours translucent, so they survive Jupyter's sanitiser and suit any theme.
"""

import html
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

RULE = "1px solid rgba(128,128,128,.3)"
SHARES = ("accuracy", "balanced_accuracy", "top5")  # The measures that are shown as percentages.


class Html(str):
    """Finished markup. Every other value is escaped on its way into a page."""

    def _repr_html_(self) -> str:
        return str(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text("<a picture, shown in notebooks>")


class Shown(str):
    """Plain text for a terminal, which a notebook shows as HTML."""

    html: Html

    @classmethod
    def of(cls, words: str, html: Html) -> "Shown":
        shown = cls(words)
        shown.html = html
        return shown

    __repr__ = str.__str__

    def _repr_html_(self) -> str:
        return self.html


def text(value: object, wrapper: str = "span") -> Html:
    """Escape a value. `$` and `\\` get an element each, or MathJax would read them as TeX."""
    if isinstance(value, Html):
        return value
    return Html(re.sub(r"[$\\]", rf"<{wrapper}>\g<0></{wrapper}>", html.escape(str(value))))


def tag(name: str, *children: object, style: str = "") -> Html:
    opening = f'{name} style="{style}"' if style else name
    return Html(f"<{opening}>{''.join(map(text, children))}</{name}>")


def page(*children: object) -> Html:
    return tag("div", *children, style="line-height:1.45;font-size:13px;overflow-x:auto")


def heading(title: object, detail: object = "") -> Html:
    aside = tag("span", detail, style="opacity:.75")
    return tag("div", tag("b", title, style="margin-right:6px"), " ", aside, style="margin:8px 0 4px")


def note(message: object, *, alarm: bool = False) -> Html:
    colour = "214,69,107" if alarm else "47,126,216"
    box = f"border-left:3px solid rgb({colour});background-color:rgba({colour},.1)"
    return tag("div", message, style=f"{box};padding:4px 10px;margin:4px 0;white-space:pre-wrap")


def alarm(mistake: object) -> Html:
    """A note of what went wrong; nothing if nothing did."""
    return page(note(mistake, alarm=True)) if mistake else Html()


def side_by_side(*children: object, gap: int = 28) -> Html:
    cells = (tag("div", child, style=f"margin-right:{gap}px;max-width:100%") for child in children)
    return tag("div", *cells, style="display:flex;flex-wrap:wrap;align-items:flex-start")


def folded(summary: object, *children: object) -> Html:
    return tag("details", tag("summary", summary, style="cursor:pointer;margin:4px 0"), *children)


def bar(share: float, width: int = 90) -> Html:
    size = f"width:{max(1, round(share * width))}px;height:9px"
    return tag("div", style=f"{size};background-color:#2f7ed8;border-radius:2px")


def grid(rows: Iterable[Iterable[Html]]) -> Html:
    """A table of finished cells, without the stripes that Jupyter would add."""
    body = tag("tbody", *(tag("tr", *cells, style="background:none") for cells in rows))
    return tag("table", body, style="border-collapse:collapse;font-size:12px;margin:0 0 6px")


def table(header: Sequence[object], rows: Iterable[Sequence[object]], left: int = 1) -> Html:
    """A table whose first `left` columns are words, and the rest numbers."""
    style = f"padding:2px 9px;border-bottom:{RULE};vertical-align:middle;text-align:"

    def line(name: str, cells: Sequence[object]) -> list[Html]:
        return [tag(name, c, style=style + ("left" if at < left else "right")) for at, c in enumerate(cells)]

    return grid([line("th", header), *(line("td", cells) for cells in rows)])


def plain_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> str:
    """`table`, for a terminal."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    forms = [f"{'<' if at < left else '>'}{width}" for at, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, cells, forms)).rstrip() for cells in lines)


def percent(share: float | None, digits: int = 2) -> str:
    """A share as a percentage; a dash if there is none."""
    return "-" if share is None or math.isnan(share) else f"{share:.{digits}%}"


def score(measure: str, value: float | None) -> str:
    return percent(value) if measure in SHARES or value is None else f"{value:.4g}"


def spoken(measure: str) -> str:
    """A share's name as it reads in a sentence. Other metrics keep the names that their users gave them."""
    return measure.replace("_", " ") if measure in SHARES else measure
