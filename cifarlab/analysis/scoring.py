"""Reports on held-out images."""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
import torch

from cifarlab.analysis.report import Report
from cifarlab.data.dataset import Data, Split
from cifarlab.data.load import load_like
from cifarlab.errors import CifarlabError, say
from cifarlab.stored import scores
from cifarlab.stored.loop import RunLoop
from cifarlab.stored.predictor import Predictor
from cifarlab.stored.reopening import recorded_data, recorded_object
from cifarlab.training.metrics import Metric, choose_metric
from cifarlab.training.partition import partition
from cifarlab.training.scorer import has_tta_views
from cifarlab.training.setup import input_side


def score(
    predictor: Predictor,
    examples: Split,
    split: Literal["test", "validation"],
    tta: bool | None = None,
    precision: str | None = None,
    metric: Metric | None = None,
) -> Report:
    tta = (predictor.tta if tta is None else tta) and has_tta_views(predictor.shape, predictor.flip)
    outputs, probabilities = predictor.scores(examples, tta, precision)
    measured, precision = None, predictor.scorer(precision).hardware.precision
    if metric and metric.function and len(examples) and outputs.isfinite().all():
        measured = metric.name, metric(outputs, torch.tensor(examples.labels))
    return Report(predictor.name, split, predictor.classes, examples, probabilities, precision, tta, measured)


def validation_report(run: RunLoop, predictor: Predictor, tta: bool, precision: str | None) -> Report:
    experiment = run.experiment
    inherited = run.store.hashes("inherited") if experiment.init_from else None
    _, examples = partition(run.data, experiment, inherited)
    if examples is None:
        raise CifarlabError(f"{run.store} has no validation images, since its val_fraction is 0.")
    return score(predictor, examples, "validation", tta, precision, _metric_of(run))


def test_report(
    run: RunLoop, predictor: Predictor, given: Any, tta: bool | None, precision: str | None
) -> Report:
    """A score on the run's own test images is stored, with the labels and the method that it was taken with."""
    store, side = run.store, input_side(run.experiment)
    data = run.given_data if given is None else given
    if data is None:
        data = recorded_data(store, run.record, "test_fingerprint")
    if (status := run.progress.status) in ("unfinished", "diverged"):
        say(f"{store} is {status}: testing the weights of step {predictor.step:,}.")
    form: dict[str, Any] = {key: getattr(predictor, key) for key in ("classes", "shape", "reading")}
    examples = load_like(data, **form, labelled=True, root=store.root)
    if given is not None:
        is_own = np.array_equal(examples.hashes, store.hashes("test"))
        data = Data(name="", train=examples, test=examples, classes=[*predictor.classes]) if is_own else None
    if data is not None:
        scores.adopt(store, data)
    report = score(predictor, _unseen(run, examples), "test", tta, precision, _metric_of(run))
    if data is not None:
        result = {key: value for key, value in report.summary().items() if key != "per_class"}
        is_usual = tta in (None, predictor.tta) and precision in (None, predictor.precision)
        scores.keep(store, data, result | {"step": predictor.step, "side": side, "is_usual": is_usual})
    return report


def _metric_of(run: RunLoop) -> Metric | None:
    """A report goes without the user's metric if that cannot be had as it was."""
    record, own = run.record, run.code.get("metric")
    with suppress(CifarlabError):
        own = recorded_object(run.store, record, "metric", own, True) if "metric" in record.code else None
        if record.metric:
            return choose_metric(record.settings["metric"], own, not record.data["classes"])
    return None


def _unseen(run: RunLoop, examples: Split) -> Split:
    """Less any that shaped the weights or chose among them."""
    hashes = run.store.hashes
    # A published test split stays whole, so that scores on it compare with everyone else's.
    used = np.setdiff1d(np.concatenate([hashes("trained"), hashes("validated")]), hashes("test"))
    unseen = examples.without(np.concatenate([used, hashes("inherited")]))
    if len(examples) and not len(unseen):
        raise CifarlabError(
            f"{run.store} has trained or validated on all {len(examples):,} of these images, so they "
            "cannot test it. Give other images, or use predict."
        )
    if seen := len(examples) - len(unseen):
        say(f"Leaving out {seen:,} images that these weights were trained or validated on.")
    return unseen
