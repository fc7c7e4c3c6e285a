"""Where in each image a run found the evidence for a class."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from cifarlab.analysis.answers import report_behind
from cifarlab.analysis.examples import read_examples
from cifarlab.analysis.explanation import Explanation
from cifarlab.analysis.grad_cam import GradCam
from cifarlab.analysis.report import Report
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.files import Root
from cifarlab.progress_bar import slow_work
from cifarlab.stored.predictor import Predictor
from cifarlab.training.hardware import Hardware

WORST = 12
BATCH_PIXELS = 2**18
_PROBED: WeakKeyDictionary[Predictor, GradCam] = WeakKeyDictionary()


def explain(
    predictor: Predictor, what: Any, target: Any, layer: Any, root: Root, **reading: Any
) -> Explanation:
    """Of a report, it takes the worst mistakes or, if there are none, the least sure answers."""
    if isinstance(what, Report):
        what = what.worst(WORST)
    report, split = report_behind(what), read_examples(predictor, what, root, **reading)
    if split.are_features:
        raise CifarlabError(
            f"'{predictor.name}' takes rows of numbers, not pictures, so it has no heat maps."
        )
    targets = _target_indices(predictor, target, len(split))
    hardware = Hardware.choose(predictor.device, "float64" if predictor.precision == "float64" else "float32")
    with torch.inference_mode(False), hardware.seeded(0):
        method, answers, found = _probed(predictor, hardware), None, []
        call, preprocess = method.choose(layer), predictor.preprocess.to(hardware.device)
        if not len(split):  # Such as the mistakes of a run that made none.
            maps, scores = (
                np.empty((0, *method.pictures[call].grid), np.float32),
                np.empty((0, predictor.outputs)),
            )
            return Explanation(
                predictor.name, call[0], predictor.classes, split, maps, np.empty(0, int), scores
            )
        if report or predictor.tta:  # The answers must be those that the report, or else predict, gives.
            answers = predictor.probabilities(split, bool(report.tta) if report else True)
            targets = answers.argmax(1) if targets is None else targets
        size = max(1, BATCH_PIXELS // math.prod(preprocess.size))
        with slow_work("Explaining", len(split)) as bar:
            for rows in (slice(start, start + size) for start in range(0, len(split), size)):
                images = preprocess(hardware.upload(torch.from_numpy(split.take(rows))))
                found.append(method(images, call, None if targets is None else torch.tensor(targets[rows])))
                bar.update(len(images))
    outputs, coarse = (torch.cat(parts).float().cpu() for parts in zip(*found, strict=True))
    if not coarse.isfinite().all():
        raise CifarlabError(f"'{predictor.name}' gives NaN for these images, so they have no heat maps.")
    if answers is None:
        answers = predictor.finish(method.model)(outputs.reshape(len(split), -1)).numpy()
    targets = answers.argmax(1) if targets is None else targets
    return Explanation(predictor.name, call[0], predictor.classes, split, coarse.numpy(), targets, answers)


def _probed(predictor: Predictor, hardware: Hardware) -> GradCam:
    """Kept with the weights, since building and probing a large model takes as long as many images do."""
    if predictor not in _PROBED:
        like = torch.empty(0, device=hardware.device, dtype=hardware.weight_type)
        model = predictor.make_model().to(like)
        try:
            _PROBED[predictor] = GradCam(model, predictor.preprocess.shape, like)
        except RuntimeError as error:
            raise CifarlabError(
                f"Heat maps need gradients, which {type(model).__name__} refuses: {error}"
            ) from error
    return _PROBED[predictor]


def _target_indices(predictor: Predictor, target: Any, count: int) -> np.ndarray | None:
    """None stands for each image's predicted class."""
    if target is None:
        if not predictor.classes and predictor.outputs > 1:
            raise CifarlabError(
                f"'{predictor.name}' predicts several values. Say which, with target=0 and on."
            )
        return None
    target = target.tolist() if hasattr(target, "tolist") else target
    given = list(target) if isinstance(target, list | tuple | range) else [target] * count
    if len(given) != count:
        raise CifarlabError(
            f"target has {len(given):,} classes for {count:,} images. Give one, or one for each."
        )
    names = {str(name): index for index, name in enumerate(predictor.classes or range(predictor.outputs))}
    # A position is taken only where it cannot be mistaken for a class's own number.
    positions = () if any(name.isdigit() for name in names) else range(len(names))
    known = {str(index): index for index in positions} | names
    for each in given:
        if str(each) not in known:
            hint = did_you_mean(each, names) or f" It has {', '.join([*names][:20])}."
            raise CifarlabError(f"target is {each!r}, but '{predictor.name}' has no such class.{hint}")
    return np.array([known[str(each)] for each in given])
