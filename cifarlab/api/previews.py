"""Looking at a model before it is trained: its layers, and the learning-rate range test (Smith, 2017)."""

import math
from statistics import median
from typing import Any

import numpy as np

from cifarlab.analysis.layer_table import layer_table
from cifarlab.analysis.lr_curve import SMOOTHING_WINDOW, LrCurve
from cifarlab.api.preparing import unstored
from cifarlab.errors import CifarlabError
from cifarlab.markup import Shown
from cifarlab.progress_bar import bar
from cifarlab.training.beginning import begin
from cifarlab.training.history import Progress
from cifarlab.training.step import take_step

EXPLODED = 2  # times the first loss


def show_model(data: Any, recipe: str | None = None, **settings: Any) -> Shown:
    """The layers, shapes and parameters of the model that `cl.train` would build. It needs no weights."""
    settings |= {"pretrained": False, "val_fraction": 0, "patience": None, "metric": None}
    training = unstored(data=data, recipe=recipe, **settings | {"device": "cpu"})
    return layer_table(training.model, training.scorer.preprocess.shape)


def find_lr(
    data: Any = None,
    recipe: str | None = None,
    *,
    low: float = 1e-6,
    high: float = 10.0,
    points: int = 100,
    **settings: Any,
) -> LrCurve:
    """Train a throwaway model for up to `points` steps as the rate rises from `low` to `high`.

    It takes the settings of `cl.train`. A model that you pass is copied, and nothing is stored.
    """
    if not 0 < low < high < math.inf or not 2 * SMOOTHING_WINDOW <= points <= 100_000:
        raise CifarlabError(
            f"find_lr got low={low}, high={high}, points={points}. It needs 0 < low < high, and "
            f"{2 * SMOOTHING_WINDOW} to 100,000 points."
        )
    training = unstored(data=data, recipe=recipe, **settings)
    training.progress = Progress(steps_per_epoch=points, total_steps=points)
    begin(training)
    rates, losses = np.geomspace(low, high, points).tolist(), []
    with bar("Trying rates", points, delay=3, leave=False) as progress:
        for rate in rates:
            take_step(training, rate)
            loss = training.loss.item()
            if not math.isfinite(loss):
                break
            losses.append(loss)
            progress.update()
            start = max(losses[:SMOOTHING_WINDOW])
            if median(losses[-3:]) > start + (EXPLODED - 1) * abs(start):
                break
    if not losses:
        raise CifarlabError(
            f"The loss of {training.experiment.model} is NaN from the start. Check the model and loss."
        )
    is_usual = training.criterion.is_cross_entropy and not training.experiment.step
    guessing = math.log(len(training.data.classes)) if is_usual and training.data.classes else math.inf
    return LrCurve(rates[: len(losses)], losses, guessing)
