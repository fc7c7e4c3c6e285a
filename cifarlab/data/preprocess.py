"""From stored pixels to what a network takes. Training, testing and export share it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cifarlab.data.split import Split

STATISTICS_PIXELS = 2**21


def to_float(images: Tensor) -> Tensor:
    """NHWC images as float NCHW, with uint8 scaled to 0-1."""
    floats = images.float().div_(255) if images.dtype == torch.uint8 else images
    return floats.permute(0, 3, 1, 2)


def channel_statistics(split: Split) -> tuple[list[float], list[float]]:
    """The mean and deviation of each channel, from images spread evenly through the split."""
    _, height, width = split.shape
    count = min(len(split), max(64, STATISTICS_PIXELS // (height * width)))
    planes = to_float(torch.from_numpy(split.take(np.linspace(0, len(split) - 1, count).astype(int))))
    deviation, mean = torch.std_mean(planes.contiguous(), dim=(0, 2, 3), correction=0)
    # Rounding hides the last digits, which depend on the number of threads.
    return [round(m, 4) for m in mean.tolist()], [round(d, 4) or 1.0 for d in deviation.tolist()]


class Preprocess(nn.Module):
    """Normalise, repeat a grey channel if the network wants three, and resize to `shape` (C, H, W)."""

    scale: Tensor
    shift: Tensor

    def __init__(self, shape: Sequence[int], mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.shape = shape[0], shape[1], shape[2]
        self.channels, self.size = self.shape[0], self.shape[1:]
        self.settings = {"shape": list(shape), "mean": list(mean), "std": list(std)}
        self.normalizes = any(mean) or any(deviation != 1 for deviation in std)
        scale = 1 / torch.tensor(std, dtype=torch.float32).view(1, -1, 1, 1)
        self.register_buffer("scale", scale)
        self.register_buffer("shift", -torch.tensor(mean, dtype=torch.float32).view(1, -1, 1, 1) * scale)

    def forward(self, images: Tensor) -> Tensor:
        return self.finish(to_float(images))

    def finish(self, images: Tensor, size: tuple[int, int] | None = None) -> Tensor:
        """The steps after augmentation. Normalising comes first, while the images are small."""
        size = size or self.size
        if self.normalizes:
            images = self._normalize(images)
        if images.shape[1] != self.channels:
            images = images.expand(-1, self.channels, -1, -1)
        if images.shape[2:] != size:
            shrinking = images.shape[2] > 2 * size[0] or images.shape[3] > 2 * size[1]
            if images.is_cpu and images.shape[2] < size[0]:
                # A CPU enlarges whole planes faster than three channels at a time.
                images = images.contiguous()
            images = functional.interpolate(images, size, mode="bilinear", antialias=shrinking)
        return images

    def _normalize(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 2, 3, 1)
        same_channels = self.scale.shape[1] == images.shape[1]
        if torch.compiler.is_compiling() or not (images.is_cpu and same_channels and pixels.is_contiguous()):
            return torch.addcmul(self.shift, images, self.scale)
        # Whole rows at a time: a CPU is several times slower when its inner loop is three channels long.
        shift, scale = (each.flatten().repeat(pixels.shape[2]) for each in (self.shift, self.scale))
        return torch.addcmul(shift, pixels.flatten(2), scale).view(pixels.shape).permute(0, 3, 1, 2)
