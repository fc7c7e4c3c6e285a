"""Augmentation of whole batches. The random choices are drawn apart from the work on pixels."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cifarlab.data.policies.policy import Policy, policies_for
from cifarlab.data.preprocess import to_float

SETTINGS = ("flip", "crop", "crop_fill", "cutout", "jitter", "mixup", "cutmix")
Choices = dict[str | int, Any]  # By the kind of change, or by the policy's place. A row for each image.


@dataclass(frozen=True)
class Augmentation:
    """Which changes to make; the experiment's settings of the same names, and the policies in `augment`."""

    flip: bool = False
    crop: int = 0
    crop_fill: str = "reflect"
    cutout: int = 0
    jitter: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0
    policies: tuple[Policy, ...] = ()

    @classmethod
    def of(cls, experiment: Any, data: Any) -> "Augmentation":
        """What an experiment asks for, fitted to the data's size and to whether it may be mirrored."""
        policies = policies_for(experiment.augment, data.train)
        if data.train.live:
            return cls(mixup=experiment.mixup, cutmix=experiment.cutmix, policies=policies)
        asked = cls(**{setting: getattr(experiment, setting) for setting in SETTINGS}, policies=policies)
        flip = data.flip if asked.flip is None else asked.flip
        return replace(asked, flip=flip, **cut_to_fit(experiment, data.shape))

    def draw(self, count: int, seed: int, epoch: int) -> Choices:
        """The random choices for each of `count` images in one epoch."""
        random = np.random.default_rng([seed, 1, epoch])
        choices: Choices = {}
        if self.flip:
            # Alternating by epoch shows both sides sooner than a fresh coin does (Jordan, 2024).
            choices["flip"] = (np.random.default_rng([seed, 2]).random(count) < 0.5) ^ bool(epoch % 2)
        if self.crop:
            choices["shift"] = random.integers(-self.crop, self.crop + 1, (count, 2), dtype=np.int32)
        if self.cutout:
            choices["hole"] = random.random((count, 2), dtype=np.float32)
        if self.jitter:
            choices["colour"] = 1 + self.jitter * (2 * random.random((count, 3), dtype=np.float32) - 1)
        for place, policy in enumerate(self.policies):
            choices[place] = policy.draw(np.random.default_rng([seed, 5, epoch, place]), count)
        return choices

    def apply(self, images: Tensor, choices: Choices) -> Tensor:
        """Stored NHWC images as augmented float NCHW. `images` may be overwritten."""
        bounded = images.dtype == torch.uint8
        if self.flip or self.crop:
            images = self._move(images, choices.get("shift"), choices.get("flip"))
        for place, policy in enumerate(self.policies):
            images = policy.apply(images, choices[place])
        images = to_float(images)
        if self.jitter:
            brightness, contrast, saturation = choices["colour"].T[:, :, None, None, None]
            grey = images.mean(1, keepdim=True)
            level = grey.mean((2, 3), keepdim=True)
            images = (level + contrast * (grey - level + saturation * (images - grey))) * brightness
            images = images.clamp_(0, 1) if bounded else images
        if self.cutout:
            rows, columns = map(self._hole_along, images.shape[2:], choices["hole"].T)
            hole = rows[:, None, :, None] & columns[:, None, None, :]
            images = torch.where(hole, images.mean((2, 3), keepdim=True), images)
        return images

    def _hole_along(self, size: int, share: Tensor) -> Tensor:
        start = (share * (size - self.cutout + 1)).long()[:, None]
        positions = torch.arange(size, device=share.device)
        return (positions >= start) & (positions < start + self.cutout)

    def _move(self, images: Tensor, shift: Tensor | None, flip: Tensor | None) -> Tensor:
        """Shift and mirror each image by two gathers: one of rows, then one of pixels within rows."""
        count, height, width, channels = images.shape
        device = images.device
        rows = torch.arange(height, device=device).expand(count, -1)
        columns = torch.arange(width, device=device).expand(count, -1)
        if flip is not None:
            columns = torch.where(flip[:, None], width - 1 - columns, columns)
        if shift is not None:
            rows, columns = rows + shift[:, :1], columns + shift[:, 1:]
        kept_rows, kept_columns = _reflect(rows, height), _reflect(columns, width)
        lines = images.reshape(count * height, width * channels)
        if shift is not None:
            first_row = torch.arange(count, device=device)[:, None] * height
            lines = lines.index_select(0, (first_row + kept_rows).flatten())
        values = (kept_columns[:, :, None] * channels + torch.arange(channels, device=device)).flatten(1)
        moved = lines.view(count, height, -1).gather(2, values[:, None].expand(-1, height, -1))
        if shift is not None and self.crop_fill == "zeros":
            moved *= (rows == kept_rows)[:, :, None].to(moved.dtype)
            moved *= (columns == kept_columns).repeat_interleave(channels, 1)[:, None].to(moved.dtype)
        return moved.view(images.shape)

    @property
    def mixes(self) -> bool:
        return bool(self.mixup or self.cutmix)

    def mix(self, images: Tensor, seed: int, step: int) -> tuple[Tensor, float]:
        """Blend or patch each image with the one before it. Also gives the share that stays its own."""
        random = np.random.default_rng([seed, 3, step])
        others = images.roll(1, 0)
        if not self.cutmix or (self.mixup and random.random() < 0.5):
            share = float(random.beta(self.mixup, self.mixup))
            return torch.lerp(others, images, share), share
        height, width = images.shape[2:]
        side = math.sqrt(1 - random.beta(self.cutmix, self.cutmix))
        tall, wide = round(side * height), round(side * width)
        top, left = int(random.integers(height - tall + 1)), int(random.integers(width - wide + 1))
        box = (..., slice(top, top + tall), slice(left, left + wide))
        mixed = images.clone()
        mixed[box] = others[box]
        return mixed, 1 - tall * wide / (height * width)


def cut_to_fit(experiment: Any, shape: Sequence[int]) -> dict[str, Any]:
    """The sizes that are too large for images of this shape, each with the value that it acts as."""
    side = min(shape[1:])
    largest = {"crop": side // 8, "cutout": side // 2}
    return {key: most for key, most in largest.items() if getattr(experiment, key) > most}


def fit_notices(experiment: Any, shape: Sequence[int], given: Container[str]) -> list[str]:
    """For those that the user chose."""
    return [
        f"{key}={getattr(experiment, key)} acts as {most}, the most that a side of {min(shape[1:])} pixels takes."
        for key, most in cut_to_fit(experiment, shape).items()
        if key in given
    ]


def placed(choices: Choices, upload: Callable[[Tensor], Tensor]) -> Choices:
    """As `apply` takes them. A policy's stay on the host, which sorts images by them without asking the device."""
    return {
        kind: upload(torch.from_numpy(drawn)) if isinstance(kind, str) else drawn
        for kind, drawn in choices.items()
    }


def _reflect(positions: Tensor, size: int) -> Tensor:
    return size - 1 - (size - 1 - positions.abs()).abs()
