"""Whether a run balances its classes, and the loss with which it does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cifarlab.data.dataset import Data, Split
from cifarlab.experiment import Experiment
from cifarlab.training.measures import is_skewed


def class_counts(split: Split | None, classes: Sequence[Any]) -> list[int]:
    if not classes or split is None or split.labels is None:
        return []
    return np.bincount(split.labels, minlength=len(classes)).tolist()


def has_own_loss(experiment: Experiment) -> bool:
    return experiment.loss != "cross-entropy" or bool(experiment.loss_args.keys() - {"label_smoothing"})


def balancing(data: Data, experiments: Sequence[Experiment]) -> dict[str, Any]:
    """What `balance` and `metric` are where they are unset: one answer for all these experiments.

    It goes by all of `data.train`, so that every fold and every `limit` gets the same.
    """
    as_loaded = data.train._with(labels=data.train.true_labels)
    # A skew that was made on purpose, by a tail or by noise, is what the experiment is about.
    is_wanted = is_skewed(class_counts(as_loaded, data.classes)) and not data.is_long_tailed
    is_free = not any(each.balance is False or has_own_loss(each) or each.step for each in experiments)
    balance = is_wanted and is_free
    picks = data.classes and any((balance or each.balance) and each.validates for each in experiments)
    return {"balance": balance, "metric": "balanced_accuracy" if picks else None}


def settled(experiment: Experiment, choices: dict[str, Any]) -> Experiment:
    unset = {key: value for key, value in choices.items() if getattr(experiment, key) is None}
    return experiment.model_copy(update=unset)


class BalancedLoss(nn.Module):
    """Cross-entropy of the scores plus the log of each class's share (Menon et al., 2021).

    The shares account for how common a class is, so the model's own scores learn to treat all alike.
    """

    shares: Tensor
    offsets: Tensor

    def __init__(self, counts: Sequence[int], label_smoothing: float) -> None:
        super().__init__()
        self.label_smoothing, shares = label_smoothing, torch.tensor(counts) / sum(counts)
        self.register_buffer("shares", shares, persistent=False)
        # An absent class counts as common, or nothing would push its score down.
        self.register_buffer("offsets", shares.where(shares > 0, shares.max()).log(), persistent=False)

    def forward(self, outputs: Tensor, labels: Tensor) -> Tensor:
        adjusted = outputs + self.offsets
        loss = functional.cross_entropy(adjusted, labels)
        if not self.label_smoothing:
            return loss
        # Even smoothing would give a rare class more than its whole share, and then it would always win.
        spread = -(adjusted.log_softmax(1) * self.shares).sum(1).mean()
        return loss.lerp(spread, self.label_smoothing)
