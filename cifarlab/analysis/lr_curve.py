"""The loss against the learning rate, and the rate that it suggests."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cifarlab import markup
from cifarlab.analysis.chart import COLOURS, Chart, Line, charts_html
from cifarlab.analysis.curves import save_charts

if TYPE_CHECKING:
    import pandas as pd

SMOOTHING_WINDOW = 7
LEAST_CHANGE = 0.03


def _clearly_below(loss: float) -> float:
    return loss * (1 - math.copysign(LEAST_CHANGE, loss))


@dataclass(frozen=True, repr=False)
class LrCurve:
    """The loss at each step of a sweep from small rates to large."""

    rates: list[float]
    losses: list[float]
    guessing: float = math.inf  # The loss of a model that knows nothing, if that is known.

    @property
    def smoothed(self) -> np.ndarray:
        """A centred mean: a running average would lag, and move the suggestion towards divergence."""
        reach = SMOOTHING_WINDOW // 2
        windows = (self.losses[max(0, i - reach) : i + reach + 1] for i in range(len(self.losses)))
        return np.array([np.mean(window) for window in windows])

    @property
    def suggestion(self) -> float | None:
        """The rate at which the loss has made three quarters of its fall.

        A pretrained model starts low and may never fall. It gets a third of the rate at which its loss
        starts to rise, if that is within the range. Any other loss gives None.
        """
        losses, first = self.smoothed, self.losses[: 2 * SMOOTHING_WINDOW]
        start = float(np.mean(first))
        noise = max(1.5 * float(np.std(first)), LEAST_CHANGE * abs(start))
        # Coming back down from an early spike is no fall.
        if (fall := start - losses.min()) > noise and losses.min() < _clearly_below(self.losses[0]):
            rate = self.rates[np.flatnonzero(losses <= start - 0.75 * fall)[0]]
        elif losses[-1] > start + 2 * noise and start < _clearly_below(self.guessing):
            rate = self.rates[np.flatnonzero(losses <= start + noise).max(initial=0)] / 3
        else:
            return None
        return None if rate < self.rates[0] else min(max(float(f"{rate:.2g}"), self.rates[0]), self.rates[-1])

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame({"lr": self.rates, "loss": self.losses, "smoothed": self.smoothed})

    def chart(self) -> Chart:
        # The last, exploding losses would flatten the part that matters.
        ceiling = self.losses[0] + abs(self.losses[0]) / 2
        raw, smooth = (np.minimum(losses, ceiling).tolist() for losses in (self.losses, self.smoothed))
        lines = [Line("", self.rates, raw, faint=True), Line("loss", self.rates, smooth)]
        if rate := self.suggestion:
            ends = [min(raw), max(raw)]
            lines.append(Line(f"suggested {rate:g}", [rate, rate], ends, COLOURS[1], dashed=True))
        return Chart("Loss as the rate rises", "learning rate", lines, log_x=True)

    def save(self, path: str | Path) -> Path:
        return save_charts([self.chart()], path)

    def __repr__(self) -> str:
        if self.suggestion:
            return f"Suggested lr: {self.suggestion:g}"
        if max(self.losses) > self.losses[0] + abs(self.losses[0]) / 2:
            return (
                f"The loss rose without first falling, so there is no suggestion: rates from {self.rates[0]:g} "
                "are probably too high. Try a lower low."
            )
        return "The loss never clearly moved, so there is no suggestion. Try more points or another range."

    def _repr_html_(self) -> str:
        return markup.page(markup.heading(repr(self)), charts_html([self.chart()]))
