"""Layers that are fitted to the data before the first step."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cifarlab.data.dataset import Split
from cifarlab.training.balance import BalancedLoss, class_counts
from cifarlab.training.callbacks import Callback
from cifarlab.training.state import TrainingState

WHITENING_PIXELS = 2**21


def _sample(training: TrainingState, count: int) -> Split:
    order = np.random.default_rng(training.experiment.seed).permutation(len(training.train))
    return training.train.subset(order[:count])


class Whitening(Callback):
    def set_up(self, training: TrainingState) -> None:
        model: Any = training.model
        if not training.resumed and not model.whitens:
            sample = _sample(training, math.ceil(WHITENING_PIXELS / math.prod(training.size)))
            stored = training.hardware.upload(torch.from_numpy(sample.take(slice(None))))
            model.fit_whitening(training.scorer.preprocess(stored))


class HeadFitting(Callback):
    def images_first(self, training: TrainingState) -> int:
        return min(training.experiment.head_first, len(training.train))

    def set_up(self, training: TrainingState) -> None:
        model: Any = training.model
        sample = _sample(training, training.experiment.head_first)
        features, labels = training.rough_scorer.features(sample), torch.tensor(sample.labels)
        counts = class_counts(sample, training.data.classes) if training.experiment.balance else ()
        fit_head(model.get_classifier(), features, labels, training.experiment.label_smoothing, counts)


def fit_head(
    head: nn.Linear, features: Tensor, labels: Tensor, label_smoothing: float, counts: Sequence[int] = ()
) -> None:
    """Set a head by logistic regression, so that a random one does not wreck the features in the first steps.

    Given the `counts` of the classes, it balances them.
    """
    plain = partial(functional.cross_entropy, label_smoothing=label_smoothing)
    measure = BalancedLoss(counts, label_smoothing) if counts else plain
    features = features.float().cpu()
    centre = features.mean(0) if head.bias is not None else torch.zeros(features.shape[1])
    spread = (features - centre).square().mean().sqrt().clamp_min(1e-6)
    standard = (features - centre) / spread
    weight = torch.zeros(head.weight.shape, requires_grad=True)
    bias = torch.zeros(len(weight), requires_grad=True)
    solver = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn="strong_wolfe")
    penalty = 0.05 * features.shape[1] / len(features)

    def objective() -> Tensor:
        solver.zero_grad()
        loss = measure(standard @ weight.T + bias, labels)
        loss = loss + penalty * (weight.square().sum() + 0.01 * bias.square().sum())
        loss.backward()
        return loss

    solver.step(objective)
    with torch.no_grad():
        head.weight.copy_(weight / spread)
        if head.bias is not None:
            head.bias.copy_(bias - weight @ centre / spread)
