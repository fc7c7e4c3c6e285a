"""A line chart as plain data, drawn by `svg` for notebooks and by `figures` for files."""

from collections.abc import Sequence
from dataclasses import dataclass

# Mid-tone colours, legible on both white and near-black pages.
COLOURS = ("#2f7ed8", "#e8710a", "#2a9d6a", "#d6456b", "#9068d0", "#b08d12", "#1fa3b5", "#a0705a")
GREY = "#858585"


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


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def legend(charts: Sequence[Chart]) -> list[Line]:
    """The first line of each label."""
    first: dict[str, Line] = {}
    for chart in charts:
        for line in chart.lines:
            if line.label:
                first.setdefault(line.label, line)
    return list(first.values())
