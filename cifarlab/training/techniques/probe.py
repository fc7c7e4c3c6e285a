"""Trains a head on the features of a frozen backbone, which are computed once."""

from typing import Any

import torch

from cifarlab.data.augment import Augmentation
from cifarlab.data.dataset import Split
from cifarlab.training.batch import Batch
from cifarlab.training.callbacks import Callback
from cifarlab.training.state import TrainingState


class Probe(Callback):
    """A method, whose batches hold features in place of images."""

    def images_first(self, training: TrainingState) -> int:
        return len(training.train) + len(training.val or ())

    def set_up(self, training: TrainingState) -> None:
        features = training.scorer.features(training.train).cpu().numpy()
        training.feed(Split(features[:, None, :, None], training.train.labels), Augmentation())
        training.to_inputs = lambda features, size: features.flatten(1)
        training.guard = training.hardware.guard(training.model, enabled=False)
        if training.val:
            held_out = training.scorer.features(training.val)
            training.val_outputs = torch.no_grad()(lambda state: state.scored.get_classifier()(held_out))

    def __call__(self, model: Any, batch: Batch) -> dict[str, Any]:
        with torch.autocast(batch.images.device.type, enabled=False):
            outputs = model.get_classifier()(batch.images)
        return {"loss": batch.loss(outputs), "outputs": outputs}
