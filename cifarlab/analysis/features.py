"""What a model gives its head for each image."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.data.split import Split
from cifarlab.errors import CifarlabError
from cifarlab.models.picture_layers import Call, tapping
from cifarlab.stored.predictor import Predictor
from cifarlab.training.scorer import evaluating

PROBES = 2


class BeforeHead(nn.Module):
    """Runs the whole model, and gives the features, with its outputs after them."""

    def __init__(self, model: nn.Module, images: Tensor) -> None:
        super().__init__()
        self.model = model
        self.call, self.is_input = _find_features(model, images)

    def forward(self, images: Tensor) -> Tensor:
        kept = []

        def tap(call: Call, given: Any, output: Tensor) -> None:
            if call == self.call:
                kept.append((given if self.is_input else output).clone())

        with tapping({self.call[0]: self.model.get_submodule(self.call[0])}, tap):
            outputs = self.model(images).reshape(len(images), -1)
        return torch.cat([self._flat(kept[0]).to(outputs.dtype), outputs], 1)

    def _flat(self, features: Tensor) -> Tensor:
        if features.ndim > 2 and self.is_input:  # The head scores each place, and the scores are pooled.
            is_linear = isinstance(self.model.get_submodule(self.call[0]), nn.Linear)
            return features.flatten(1, -2).mean(1) if is_linear else features.flatten(2).mean(2)
        return features.flatten(1)


def _find_features(model: nn.Module, images: Tensor) -> tuple[Call, bool]:
    """The head, whose input they are; or, if the head is no layer of its own, the layer whose output they are."""
    layers = {name: layer for name, layer in model.named_modules() if name}
    ran: list[tuple[Call, Any, torch.Size]] = []
    with tapping(
        layers, lambda call, given, output: ran.append((call, getattr(given, "shape", None), output.shape))
    ):
        width = model(images).numel() // len(images)
    for call, given, made in reversed(ran):
        layer = layers[call[0]]
        if made[:1] != (len(images),):
            continue
        if made[1:2] != (width,) and made[-1] != width and made.numel() > len(images):
            return call, False
        has_matrix = any(weights.ndim > 1 for weights in layer.parameters(recurse=False))
        if given and (has_matrix or isinstance(layer, nn.Linear | nn.Conv2d)):
            return call, True
    raise CifarlabError(
        f"{type(model).__name__} has no layers that can be looked into, so it has no features to show. "
        "TorchScript hides them."
    )


def features_of(predictor: Predictor, split: Split, precision: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Float32 (N, features), and each image's class or first value, by the pass that scores images."""
    scorer = predictor.scorer(precision or ("float64" if predictor.precision == "float64" else "float32"))
    model, hardware = scorer.model, scorer.hardware
    with evaluating(model, hardware):
        images = torch.zeros(PROBES, *scorer.preprocess.shape).to(hardware.device, hardware.weight_type)
        tapped = BeforeHead(model, images)
    both = replace(scorer, model=tapped).outputs(split).float().cpu().numpy()
    if not np.isfinite(both).all():
        raise CifarlabError(
            f"'{predictor.name}' gives NaN for these images. Check that they are on its scale."
        )
    features, outputs = np.split(both, [-predictor.outputs], axis=1)
    return np.ascontiguousarray(features), outputs.argmax(1) if predictor.classes else outputs[:, 0].copy()
