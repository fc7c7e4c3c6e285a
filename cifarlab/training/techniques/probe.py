"""Trains a head on the features of a frozen backbone, which are computed once."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cifarlab.data.augment import Augmentation
from cifarlab.data.dataset import Split
from cifarlab.training.batch import Batch
from cifarlab.training.callbacks import Callback
from cifarlab.training.shared_features import SharedFeatures
from cifarlab.training.state import TrainingState


class Probe(Callback):
    """A method, whose batches hold features in place of images."""

    def images_first(self, training: TrainingState) -> int:
        is_later_fold = SharedFeatures.current() and training.experiment.fold  # It gets the first's features.
        return 0 if is_later_fold else len(training.train) + len(training.val or ())

    def set_up(self, training: TrainingState) -> None:
        features, held_out = _features(training)
        training.feed(Split(features.cpu().numpy()[:, None, :, None], training.train.labels), Augmentation())
        training.to_inputs = lambda features, size: features.flatten(1)
        training.guard = training.hardware.guard(training.model, enabled=False)
        if training.val:
            training.val_outputs = torch.no_grad()(lambda state: state.scored.get_classifier()(held_out))

    def __call__(self, model: Any, batch: Batch) -> dict[str, Any]:
        with torch.autocast(batch.images.device.type, enabled=False):
            outputs = model.get_classifier()(batch.images)
        return {"loss": batch.loss(outputs), "outputs": outputs}


def _features(training: TrainingState) -> tuple[Tensor, Tensor | None]:
    """Of the training and the validation images."""
    scorer, train, val, whole = training.scorer, training.train, training.val, training.data.train
    if not (val and training.experiment.folds):
        return training.rough_scorer.features(train), scorer.features(val) if val else None
    # Every fold sees the same images in the same batches, so shared features equal its own bit for bit.
    rows, places = np.unique(np.concatenate([train.rows_in(whole), val.rows_in(whole)]), return_inverse=True)
    features = scorer.features(whole.subset(rows))[places]
    return features[: len(train)], features[len(train) :]
