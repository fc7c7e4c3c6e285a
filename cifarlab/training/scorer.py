"""The one pass that scores images, behind validation, testing and prediction."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cifarlab.accelerate.guard import TOLERANCES
from cifarlab.data.dataset import Split
from cifarlab.data.preprocess import Preprocess, to_float
from cifarlab.progress_bar import slow_work
from cifarlab.training.hardware import Hardware
from cifarlab.training.memory import borrowing, naming_shortage
from cifarlab.training.shared_features import SharedFeatures

SMALLEST_SHIFTED = 16  # On smaller images a shift of one pixel changes too much.
CHECKED_IMAGES = 2


def tta_views(images: Tensor, flip: bool) -> list[tuple[Tensor, float]]:
    """NCHW images as they are and shifted each way along the diagonal, with mirrors, and each view's weight."""
    views = [(images, 1.0)]
    if min(images.shape[2:]) >= SMALLEST_SHIFTED:
        padded = functional.pad(images, (1, 1, 1, 1), mode="reflect")
        views = [(images, 0.5), (padded[:, :, :-2, :-2], 0.25), (padded[:, :, 2:, 2:], 0.25)]
    if flip:
        return [(side, weight / 2) for view, weight in views for side in (view, view.flip(3))]
    return views


def has_tta_views(shape: Sequence[int], flip: bool) -> bool:
    return flip or min(shape[1:]) >= SMALLEST_SHIFTED


def averaged(forward: Callable[[Tensor], Tensor], images: Tensor, flip: bool) -> Tensor:
    return torch.stack([forward(view) * weight for view, weight in tta_views(images, flip)]).sum(0)


@contextmanager
def modes_restored(model: nn.Module) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in model.modules()]
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training


@contextmanager
def evaluating(model: nn.Module, hardware: Hardware, seed: int = 0) -> Iterator[None]:
    # The seed keeps a model that draws at random from disturbing, or depending on, anything else.
    with modes_restored(model), torch.no_grad(), hardware.seeded(seed):
        model.eval()
        yield


@dataclass(eq=False)
class Scorer:
    """`model` must be on the hardware. `refused` names the shortcuts that gave way earlier in its run."""

    model: nn.Module
    preprocess: Preprocess
    hardware: Hardware
    fast_paths: bool
    refused: Collection[str] = ()
    int8: bool = False

    def __post_init__(self) -> None:
        self.preprocess, self._is_checked = self.preprocess.to(self.hardware.device), False
        self.guard = self.hardware.guard(self.model, self.fast_paths, refused=self.refused, int8=self.int8)

    @property
    def precision(self) -> str:
        return "int8" if self.int8 else self.hardware.precision

    def outputs(self, split: Split, tta: bool = False, flip: bool = False) -> Tensor:
        forward = partial(self._run, self.model)
        shared = SharedFeatures.current()
        may_share = shared and shared.serves_outputs and not tta
        if may_share and (outputs := self._through_head(split)) is not None:
            return outputs
        return self._sweep(split, partial(averaged, forward, flip=flip) if tta else forward, "Scoring")

    def features(self, split: Split) -> Tensor:
        """What a backbone's head would be given for each image."""
        compute = partial(self._sweep, function=partial(self._run, self.guard.features), label="Features")
        if not (shared := SharedFeatures.current()):
            return compute(split)
        arithmetic = self.preprocess.settings, self.hardware, self.fast_paths, self.int8, split.shape
        features = shared.get(self.model, arithmetic, split, compute)
        # Weights do not show what the user's code does with them, so a few images are computed again.
        is_fresh = self._agree(features, compute(split.subset(slice(CHECKED_IMAGES))))
        return features if is_fresh else compute(split)

    def _through_head(self, split: Split) -> Tensor | None:
        """None if the model does more to its features than to apply its head."""
        model: Any = self.model
        with torch.no_grad():
            outputs = model.get_classifier()(self.features(split))
        few = self._sweep(split.subset(slice(CHECKED_IMAGES)), partial(self._run, model), "Scoring")
        return outputs if self._agree(outputs, few) else None

    def _agree(self, every: Tensor, first: Tensor) -> bool:
        (tolerance, _), _ = TOLERANCES[self.hardware.precision]
        return bool((every[: len(first)] - first).norm() <= tolerance * first.norm())

    def _run(self, function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        inputs = self.guard.laid_out(self.preprocess.finish(images).to(self.hardware.weight_type))
        with self.hardware.autocast():
            # A copy, since a view of one token would keep all the others alive.
            return function(inputs).to(self.hardware.weight_type, copy=True)

    def _sweep(self, split: Split, function: Callable[[Tensor], Tensor], label: str) -> Tensor:
        def images(start: int, count: int) -> Tensor:
            return to_float(self.hardware.upload(torch.from_numpy(split.take(slice(start, start + count)))))

        def sample() -> list[Tensor]:
            with self.hardware.seeded(0):
                return [function(images(0, CHECKED_IMAGES))]

        pixels = max(math.prod(self.preprocess.size), math.prod(split.shape[1:]))
        size = min(2048, max(32, 2 ** (22 if self.hardware.is_cuda else 18) // pixels))
        # One batch has no memory to reuse, and giving it back would slow a loop over single images.
        memory = borrowing(self.hardware.device, self.fast_paths) if len(split) > size else naming_shortage()
        try:
            with memory, evaluating(self.model, self.hardware), slow_work(label, len(split)) as bar:
                if not self._is_checked:
                    self.guard.check(sample)
                    self._is_checked = True
                with self.guard.applied(fixed_weights=len(split) > size):
                    for start in range(0, len(split), size):
                        batch = function(images(start, size))
                        if not start:  # Joining the batches at the end would take twice the memory.
                            results = batch.new_empty(len(split), *batch.shape[1:])
                        results[start : start + size] = batch
                        bar.update(len(batch))
        except (RuntimeError, TypeError, AttributeError):
            if not self.guard.give_way():
                raise
            return self._sweep(split, function, label)
        return results
