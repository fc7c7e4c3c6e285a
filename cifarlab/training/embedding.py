"""Images as vectors of about unit length, for a linear head."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, cat, nn

from cifarlab.data.dataset import Data, Split
from cifarlab.data.preprocess import Preprocess
from cifarlab.experiment import Experiment
from cifarlab.training import checks, setup
from cifarlab.training.hardware import Hardware
from cifarlab.training.scorer import Scorer


class Pooled(nn.Module):
    """What a timm backbone gives its head; for a ViT, with the mean of its patches beside that."""

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.backbone.forward_features(images)
        parts = [self.backbone.forward_head(tokens, pre_logits=True)]
        if prefix := getattr(self.backbone, "num_prefix_tokens", 0):
            parts.append(tokens[:, prefix:].mean(1))
        return cat(parts, 1)


def frozen_scorer(data: Data, experiment: Experiment, hardware: Hardware) -> Scorer:
    """Of the experiment's backbone as it was published."""
    shape = setup.input_shape(data, experiment)
    model = setup.fresh_model(experiment, None, len(data.classes), shape, experiment.pretrained, hardware)
    checks.try_out(model.to(hardware.device, hardware.weight_type), shape, len(data.classes), hardware)
    preprocess = Preprocess(shape, *setup.normalization(experiment, model, data, data.train))
    model.requires_grad_(False)
    return Scorer(model, preprocess, hardware, experiment.fast_paths, int8=experiment.int8)


def embed(data: Data, splits: Sequence[Split], experiment: Experiment, device: str | None) -> np.ndarray:
    """The features of the experiment's backbone, for these splits of `data` one after the other."""
    scorer = frozen_scorer(data, experiment, Hardware.choose(device, experiment.precision))
    scorer = replace(scorer, model=Pooled(scorer.model))
    return _unit_length(cat([scorer.outputs(split) for split in splits]).cpu().numpy())


def flat_pixels(splits: Sequence[Split]) -> np.ndarray:
    return _unit_length(np.concatenate([split.take(slice(None)).reshape(len(split), -1) for split in splits]))


def _unit_length(features: np.ndarray) -> np.ndarray:
    centred = features.astype(np.float32) - features.mean(0, dtype=np.float64).astype(np.float32)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12)
