"""Reports on held-out images."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch

from cifarlab.analysis.report import Report
from cifarlab.data.dataset import Data, Split
from cifarlab.data.ingest.options import is_request
from cifarlab.data.load import load_like
from cifarlab.data.relatives import with_relatives
from cifarlab.errors import CifarlabError, say
from cifarlab.stored import scores
from cifarlab.stored.loop import RunLoop
from cifarlab.stored.predictor import Predictor
from cifarlab.stored.reopening import matching_data, recorded_data, recorded_object
from cifarlab.training.metrics import METRICS, Metric, choose_metric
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
    outputs = predictor.scores(examples, tta, precision)
    measured, precision = None, predictor.scorer(precision).precision
    if metric and not metric.takes_probabilities:
        measured = _measured(metric, outputs, examples)
    probabilities = predictor.into_probabilities(outputs, precision)
    if metric and metric.takes_probabilities:
        measured = _measured(metric, torch.from_numpy(probabilities), examples)
    scored = predictor.classes, examples, probabilities, precision, tta, measured
    return Report(predictor.name, split, *scored, class_counts=predictor.class_counts)


def _measured(metric: Metric, outputs: torch.Tensor, examples: Split) -> tuple[str, float] | None:
    if not metric.function or not len(examples) or not outputs.sum(1).isfinite().all():
        return None
    # The user's own function gets a copy, which it may change or keep.
    given = outputs if metric in METRICS.values() else outputs.clone()
    return metric.name, metric(given, torch.tensor(examples.labels))


def validation_report(run: RunLoop, predictor: Predictor, tta: bool, precision: str | None) -> Report:
    data, experiment, inherited = run.data, run.experiment, run.store.hashes("inherited")
    _, examples = partition(data, experiment, inherited if experiment.init_from else None)
    if examples is None:
        raise CifarlabError(f"{run.store} has no validation images, since its val_fraction is 0.")
    related, left_out = None, 0
    if data.val and experiment.folds is None:  # A split that we make keeps related images together.
        left_out = int((data.val_copies | np.isin(data.val.hashes, inherited)).sum())
        examples, related = _with_related(examples, [data.train], _hashes(run, "trained", "inherited"))
    report = score(predictor, examples, "validation", tta, precision, metric_of(run))
    return replace(report, left_out=left_out, related=_if_any(related), is_drawn=not data.val)


def test_report(
    run: RunLoop, predictor: Predictor, given: Any, tta: bool | None, precision: str | None
) -> Report:
    """A score on the run's own test images is stored, with the labels and the method that it was taken with."""
    if (status := run.progress.status) in ("unfinished", "diverged"):
        say(f"{run.store} is {status}: testing the weights of step {predictor.step:,}.")
    examples, own, known = _find_test(run, predictor, given)
    if own:
        scores.adopt(run.store, own)
    # Corrupted images are screened as the clean ones would be, so that the two scores compare.
    clean, own_hashes = examples.marked(""), run.store.hashes("test")
    is_own = own is not None or np.array_equal(clean.hashes, own_hashes)
    clean, related, left_out = _screened(run, clean, known, is_own)
    report = score(predictor, clean.marked(examples.corruption), "test", tta, precision, metric_of(run))
    report = replace(report, left_out=left_out, related=_if_any(related))
    if own:
        result = {key: value for key, value in report.summary().items() if key != "per_class"}
        is_usual = tta in (None, predictor.tta) and precision in (None, predictor.precision)
        method = {"step": predictor.step, "side": input_side(run.experiment), "is_usual": is_usual}
        scores.keep(run.store, own, result | method)
    return report


def metric_of(run: RunLoop) -> Metric | None:
    """A report goes without the user's metric if that cannot be had as it was."""
    record, own = run.record, run.code.get("metric")
    with suppress(CifarlabError):
        own = recorded_object(run.store, record, "metric", own, True) if "metric" in record.code else None
        if record.metric:
            return choose_metric(record.settings["metric"], own, not record.data["classes"])
    return None


def _find_test(run: RunLoop, predictor: Predictor, given: Any) -> tuple[Split, Data | None, Data | None]:
    """The images to test on; their Data, if they are the run's own; and its training data, if that can be had."""
    store = run.store
    form: dict[str, Any] = {key: getattr(predictor, key) for key in ("classes", "shape", "reading")}
    form |= {"labelled": True, "root": store.root, "own_test": store.hashes("test")}
    if given is None:
        data = _own_data(run)
        return load_like(data, **form), data, data.at_size(input_side(run.experiment))
    if is_request(given) and given["what"] is None and given.keys() == {"what", "harder"}:
        given = given | {"what": _own_data(run)}
    examples, known = load_like(given, **form), _training_data(run, given)
    if known and np.array_equal(examples.hashes, (same := known.test.marked(examples.corruption)).hashes):
        examples = examples._with(groups=same.groups, stated=same.stated)
    if not np.array_equal(examples.hashes, store.hashes("test")):
        return examples, None, known
    return examples, Data(name="", train=examples, test=examples, classes=[*predictor.classes]), known


def _own_data(run: RunLoop) -> Data:
    return run.given_data or recorded_data(run.store, run.record, "test_fingerprint")


def _training_data(run: RunLoop, given: Any) -> Data | None:
    with suppress(CifarlabError):
        if isinstance(data := given["what"] if is_request(given) else given, Data):
            return matching_data(run.store, run.record, data)
    with suppress(CifarlabError):
        return run.data
    return None


def _screened(
    run: RunLoop, examples: Split, known: Data | None, is_own: bool
) -> tuple[Split, np.ndarray | None, int]:
    """The images to score, a mask of those with relatives in training, and how many are left out."""
    seen = _are_seen(run, examples, known if is_own else None)
    if len(examples) and seen.all():
        raise CifarlabError(
            f"{run.store} has trained or validated on all {len(examples):,} of these images, so they "
            "cannot test it. Give other images, or use predict."
        )
    if left_out := int(seen.sum()):
        say(f"Leaving out {left_out:,} images that these weights were trained or validated on.")
    if is_own and known and known.whole:  # A split that we made has kept related images together.
        return examples.subset(~seen), None, left_out
    if not known and not is_own and examples.stated is not None:
        say(
            f"{run.store} cannot find its training data, so it cannot tell which of these groups it trained on. "
            f"Give that data to cl.open_run({run.name!r}, data=...)."
        )
    used = _hashes(run, "trained", "validated", "inherited")
    examples, related = _with_related(examples, [known.train, known.val] if known else [], used)
    return examples.subset(~seen), related[~seen], left_out


def _are_seen(run: RunLoop, examples: Split, own: Data | None) -> np.ndarray:
    """A mask of the images that shaped the weights or chose among them. They may be the test split of `own`."""
    used, inherited = _hashes(run, "trained", "validated"), _hashes(run, "inherited")
    if run.record.made_in_format == 1 or examples.are_features:
        # Rows of features repeat by their nature, and a run of format 1 tests as it did.
        used = np.setdiff1d(used, _hashes(run, "test"))
    elif own and own.val:
        # One split may be given both to validate and to test on. Its images then count as related.
        used = np.setdiff1d(used, np.setdiff1d(own.val.hashes, own.train.hashes))
    seen = np.isin(examples.hashes, np.concatenate([used, inherited]))
    if own and own.whole:
        # We held these out, but without knowing what the weights' ancestors had trained on.
        seen |= np.isin(examples.groups, own.whole.groups[np.isin(own.whole.hashes, inherited)])
    return seen


def _with_related(examples: Split, known: list[Split | None], used: np.ndarray) -> tuple[Split, np.ndarray]:
    """The examples with their groups, and a mask of those related to the `used` ones of the `known` images."""
    trained = [split.subset(np.isin(split.hashes, used)) for split in known if split]
    examples, related = with_relatives(examples, *trained)
    related |= np.isin(examples.hashes, used)
    repeats_are_the_point = examples.are_features and related.all()
    return examples, related & (not repeats_are_the_point)


def _hashes(run: RunLoop, *kinds: str) -> np.ndarray:
    return np.concatenate([run.store.hashes(kind) for kind in kinds])


def _if_any(mask: np.ndarray | None) -> np.ndarray | None:
    return mask if mask is not None and mask.any() else None
