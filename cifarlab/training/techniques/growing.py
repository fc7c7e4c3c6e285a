"""Cheaper images early in a run: smaller ones, or with patches left out."""

from typing import Any

import torch
from torch import Tensor, nn

from cifarlab.errors import CifarlabError
from cifarlab.training.callbacks import Callback
from cifarlab.training.checks import try_out
from cifarlab.training.state import TrainingState

SMALLEST_SHRUNK = 16
WHOLE_FROM = 0.7  # The share of a run after which images are whole: full size, with every patch.


def _done(training: TrainingState) -> float:
    planned = training.progress.planned_steps
    return training.step / planned if planned else 1.0


def size_at(done: float, start: float, size: tuple[int, int]) -> tuple[int, int]:
    scale = start + (1 - start) * done / WHOLE_FROM
    height, width = (min(side, max(SMALLEST_SHRUNK, int(side * scale) // 4 * 4)) for side in size)
    return size if done >= WHOLE_FROM else (height, width)


class GrowingImages(Callback):
    def check_run(self, training: TrainingState) -> None:
        preprocess, start = training.scorer.preprocess, training.experiment.start_scale
        shape = preprocess.channels, *size_at(0, start, preprocess.size)
        try:
            try_out(training.model, shape, training.criterion.outputs, training.hardware)
        except CifarlabError as error:
            raise CifarlabError(f"start_scale needs a model that takes any image size. {error}") from error

    def before_step(self, training: TrainingState) -> None:
        whole = training.scorer.preprocess.size
        training.size = size_at(_done(training), training.experiment.start_scale, whole)


class DropPatches(nn.Module):
    def __init__(self, usual: nn.Module, prefix: int, share: float) -> None:
        super().__init__()
        self.usual, self.prefix, self.share = usual, prefix, share

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.usual(tokens)
        count, length, width = tokens.shape
        ranks = torch.rand(count, length, device=tokens.device)
        ranks[:, : self.prefix] = torch.arange(-self.prefix, 0, device=tokens.device)
        kept = ranks.argsort(1)[:, : self.prefix + max(1, round((length - self.prefix) * (1 - self.share)))]
        return tokens.gather(1, kept[:, :, None].expand(-1, -1, width))


class FewerPatches(Callback):
    """timm's ViT has a place for this, which is borrowed for the length of a step."""

    def check_run(self, training: TrainingState) -> None:
        homes = [kind.__module__ for kind in type(training.model).__mro__]
        if "timm.models.vision_transformer" not in homes:
            raise CifarlabError(f"patch_drop needs a plain timm ViT, unlike {training.experiment.model}.")

    def before_step(self, training: TrainingState) -> None:
        model: Any = training.model
        training.variant = drops = _done(training) < WHOLE_FROM
        if drops:
            share = training.experiment.patch_drop
            model.patch_drop = DropPatches(model.patch_drop, model.num_prefix_tokens, share)

    def after_step(self, training: TrainingState) -> None:
        if isinstance(training.model.patch_drop, DropPatches):
            training.model.patch_drop = training.model.patch_drop.usual
