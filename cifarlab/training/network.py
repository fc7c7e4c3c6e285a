"""A model placed on its hardware: the one forward pass behind training, validation and prediction."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cifarlab.data.dataset import Split
from cifarlab.data.preprocess import Preprocess, to_float
from cifarlab.errors import CifarlabError
from cifarlab.models.vit_forward import is_plain_vit, vit_features
from cifarlab.progress_bar import slow_work
from cifarlab.training import cpu_paths
from cifarlab.training.hardware import Hardware

SMALLEST_SHIFTED = 16  # On smaller images a shift of one pixel changes too much.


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


def laid_out(images: Tensor, dtype: torch.dtype, layout: torch.memory_format) -> Tensor:
    # One channel passes for contiguous in both layouts, so `to` has to settle the strides first.
    return images.to(dtype, memory_format=layout).contiguous(memory_format=layout)


class Network:
    """Takes `model` over: it is moved to the device and to the quickest memory layout that it accepts."""

    def __init__(self, model: nn.Module, preprocess: Preprocess, hardware: Hardware) -> None:
        self.hardware = hardware
        self.model = model.to(hardware.device, hardware.weight_type)
        self.preprocess = preprocess.to(hardware.device)
        self.is_vit = is_plain_vit(model)
        self.layout = torch.contiguous_format
        self._paths: list[cpu_paths.Path] = []
        self._is_fixed = False

    def try_out(self, outputs: int, seed: int = 0) -> None:
        """Check that the model takes these images and gives `outputs` values, and settle its layout."""
        images = torch.zeros(2, self.preprocess.channels, *self.preprocess.size, device=self.hardware.device)
        convolves = any(isinstance(layer, nn.Conv2d) for layer in self.model.modules())
        layouts = [torch.channels_last] if convolves and self.hardware.likes_channels_last else []
        name = type(self.model).__name__
        # Channels-last is quicker, but a model that flattens with .view() refuses it.
        for self.layout in (*layouts, torch.contiguous_format):
            try:
                for tensor in self.model.parameters():
                    if tensor.ndim == 4 and not nn.parameter.is_lazy(tensor):
                        tensor.data = torch.empty_like(tensor, memory_format=self.layout).copy_(tensor.data)
                with self.evaluating(seed):
                    result = self.forward(images)
                break
            except (RuntimeError, AssertionError) as error:
                if self.layout == torch.contiguous_format:
                    raise CifarlabError(
                        f"{name} cannot take images of shape {tuple(images.shape[1:])} (channels, height, "
                        f"width): {error}. Change the model, or set image_size."
                    ) from error
        if tuple(result.shape) != (2, outputs):
            raise CifarlabError(
                f"{name} gives shape {tuple(result.shape)} for 2 images, but the data needs (2, {outputs}). "
                f"Give its last layer {outputs} outputs, or pass a class that takes num_classes."
            )
        if self.layout == torch.channels_last and self.hardware.is_cpu:
            self._paths = cpu_paths.find_paths(self.model, self.hardware.likes_spectra)

    def quickened(self) -> AbstractContextManager[None]:
        """Keep a backward pass inside too, since it may run layers again and expect the same steps."""
        return cpu_paths.taking(self._paths)

    def fix_weights(self) -> None:
        """Promise that the weights will not change, so that they are made ready for scoring only once."""
        self._paths += self._packed_paths()
        self._is_fixed = True

    def _packed_paths(self) -> list[cpu_paths.Path]:
        wanted = self.is_vit and self.hardware.likes_packed_weights and not self._is_fixed
        return cpu_paths.packed_paths(self.model) if wanted else []

    def forward(self, inputs: Tensor, patch_drop: float = 0.0) -> Tensor:
        """Full-precision outputs for preprocessed images."""
        model: Any = self.model
        if self.is_vit:
            return self._run(lambda x: model.head(vit_features(model, x, patch_drop)), inputs)
        return self._run(model, inputs)

    def _run(self, function: Callable[[Tensor], Any], inputs: Tensor) -> Tensor:
        with self.hardware.autocast():
            outputs = function(laid_out(inputs, self.hardware.weight_type, self.layout))
        if not isinstance(outputs, Tensor):
            kind = type(outputs).__name__
            raise CifarlabError(
                f"{type(self.model).__name__} returns a {kind}. Make it return one tensor of scores."
            )
        return outputs.to(self.hardware.weight_type)

    @contextmanager
    def evaluating(self, seed: int = 0) -> Iterator[None]:
        modes = [(layer, layer.training) for layer in self.model.modules()]
        self.model.eval()
        try:
            # The seed keeps a model that draws at random from disturbing, or depending on, anything else.
            with torch.no_grad(), self.hardware.seeded(seed):
                yield
        finally:
            for layer, training in modes:
                layer.training = training

    def outputs(self, split: Split, tta: bool = False, flip: bool = False) -> Tensor:
        def forward(images: Tensor) -> Tensor:
            return self.forward(self.preprocess.finish(images))

        return self._sweep(split, partial(averaged, forward, flip=flip) if tta else forward, "Scoring")

    def features(self, split: Split) -> Tensor:
        """What a backbone's head would be given for each image."""
        model: Any = self.model

        def extract(images: Tensor) -> Tensor:
            if self.is_vit:
                return vit_features(model, images)
            return model.forward_head(model.forward_features(images), pre_logits=True)

        return self._sweep(
            split, lambda images: self._run(extract, self.preprocess.finish(images)), "Features"
        )

    def _sweep(self, split: Split, function: Callable[[Tensor], Tensor], label: str) -> Tensor:
        pixels = max(math.prod(self.preprocess.size), math.prod(split.shape[1:]))
        size = min(2048, max(32, 2**22 // pixels) if self.hardware.is_cuda else max(32, 2**18 // pixels))
        results, paths = [], self._paths + (self._packed_paths() if len(split) > size else [])
        with self.evaluating(), cpu_paths.taking(paths), slow_work(label, len(split)) as bar:
            for start in range(0, len(split), size):
                stored = torch.from_numpy(split.take(slice(start, start + size)))
                # A copy, since a view of one token would keep all the others alive.
                results.append(function(to_float(self.hardware.upload(stored))).clone())
                bar.update(len(stored))
        return torch.cat(results)
