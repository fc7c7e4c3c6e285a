"""Reports on held-out images."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch

from cifarlab.analysis.report import Report
from cifarlab.data.dataset import Data, Split
from cifarlab.data.load import load_like
from cifarlab.data.relatives import with_relatives
from cifarlab.errors import CifarlabError, say
from cifarlab.stored import scores
from cifarlab.stored.loop import RunLoop
from cifarlab.stored.predictor import Predictor
from cifarlab.stored.reopening import matching_data, recorded_data, recorded_object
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
    measured, precision = None, predictor.scorer(precision).precision
    if metric and metric.function and len(examples) and outputs.isfinite().all():
        given = torch.from_numpy(probabilities) if metric.takes_probabilities else outputs
        measured = metric.name, metric(given, torch.tensor(examples.labels))
    scored = predictor.classes, examples, probabilities, precision, tta, measured
    return Report(predictor.name, split, *scored, class_counts=predictor.class_counts)


def validation_report(run: RunLoop, predictor: Predictor, tta: bool, precision: str | None) -> Report:
    experiment = run.experiment
    inherited = run.store.hashes("inherited") if experiment.init_from else None
    _, examples = partition(run.data, experiment, inherited)
    if examples is None:
        raise CifarlabError(f"{run.store} has no validation images, since its val_fraction is 0.")
    data, related, left_out = run.data, None, 0
    used = np.concatenate([run.store.hashes("trained"), run.store.hashes("inherited")])
    if data.val and experiment.folds is None:
        left_out = int((data.val_copies | np.isin(data.val.hashes, run.store.hashes("inherited"))).sum())
        examples, related = _with_related(examples, [data.train], used)
    report = score(predictor, examples, "validation", tta, precision, _metric_of(run))
    return replace(report, left_out=left_out, related=related)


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
    examples = load_like(data, **form, labelled=True, root=store.root, own_test=store.hashes("test"))
    is_own = given is None or np.array_equal(examples.hashes, store.hashes("test"))
    known = data.at_size(side) if given is None else _own_data(run, given)
    if given is not None:
        data = Data(name="", train=examples, test=examples, classes=[*predictor.classes]) if is_own else None
    if data is not None:
        scores.adopt(store, data)
    if is_own and known and np.array_equal(examples.hashes, known.test.hashes):
        examples = examples._with(groups=known.test.groups, stated=known.test.stated)
    is_scored, related = _is_scored(run, examples, known, is_own), None
    if not (is_own and known and known.whole):  # A split that we made has kept related images together.
        used = np.concatenate([store.hashes(kind) for kind in ("trained", "validated", "inherited")])
        examples, related = _with_related(examples, [known.train, known.val] if known else [], used)
    report = score(predictor, examples.subset(is_scored), "test", tta, precision, _metric_of(run))
    related = related[is_scored] if related is not None and related[is_scored].any() else None
    report = replace(report, left_out=int((~is_scored).sum()), related=related)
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


def _is_scored(run: RunLoop, examples: Split, data: Data | None, is_own: bool) -> np.ndarray:
    """A mask without the images that shaped the weights or chose among them."""
    hashes = run.store.hashes
    used = np.concatenate([hashes("trained"), hashes("validated")])
    if run.record.made_in_format == 1 or examples.shape[1] == 1:
        # Rows of features repeat by their nature, and a run of format 1 tests as it did.
        used = np.setdiff1d(used, hashes("test"))
    elif is_own and data and data.val:
        # One split may be given both to validate and to test on. Its images then count as related.
        used = np.setdiff1d(used, np.setdiff1d(data.val.hashes, data.train.hashes))
    seen = np.isin(examples.hashes, np.concatenate([used, hashes("inherited")]))
    if is_own and data and data.whole:
        # We held these out, but without knowing what the weights' ancestors had trained on.
        seen |= np.isin(examples.groups, data.whole.groups[np.isin(data.whole.hashes, hashes("inherited"))])
    if len(examples) and seen.all():
        raise CifarlabError(
            f"{run.store} has trained or validated on all {len(examples):,} of these images, so they "
            "cannot test it. Give other images, or use predict."
        )
    if seen.any():
        say(f"Leaving out {seen.sum():,} images that these weights were trained or validated on.")
    return ~seen


def _with_related(
    examples: Split, known: list[Split | None], used: np.ndarray
) -> tuple[Split, np.ndarray | None]:
    """The examples with their groups, and a mask of those related to the `used` ones of the `known` images."""
    trained = [split.subset(np.isin(split.hashes, used)) for split in known if split]
    examples, related = with_relatives(examples, *trained)
    related |= np.isin(examples.hashes, used)
    repeats_are_the_point = examples.shape[1] == 1 and related.all()
    return examples, related if related.any() and not repeats_are_the_point else None


def _own_data(run: RunLoop, given: Any) -> Data | None:
    """The data that the run trained on, if it can be had."""
    with suppress(CifarlabError):
        if isinstance(given, Data):
            return matching_data(run.store, run.record, given)
    with suppress(CifarlabError):
        return run.data
    return None
