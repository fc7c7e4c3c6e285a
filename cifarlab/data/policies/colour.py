"""torchvision's operations on colours, for uint8 NHWC batches with a magnitude for each image.

`magnitude` has the shape (N, 1, 1, 1). Values are rounded down, as they are there.
"""

import torch
from torch import Tensor


def _blend(images: Tensor, other: Tensor, magnitude: Tensor) -> Tensor:
    """The images moved away from `other`, or towards it."""
    return images.float().mul_(1 + magnitude).sub_(other * magnitude).clamp_(0, 255).byte()


def _grey(images: Tensor) -> Tensor:
    if images.shape[3] == 1:
        return images.float()
    red, green, blue = images.float().split(1, 3)
    return (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114).floor_()


def brightness(images: Tensor, magnitude: Tensor) -> Tensor:
    return _blend(images, magnitude.new_zeros(()), magnitude)


def saturation(images: Tensor, magnitude: Tensor) -> Tensor:
    return images if images.shape[3] == 1 else _blend(images, _grey(images), magnitude)


def contrast(images: Tensor, magnitude: Tensor) -> Tensor:
    return _blend(images, _grey(images).mean((1, 2), keepdim=True), magnitude)


def sharpness(images: Tensor, magnitude: Tensor) -> Tensor:
    """The blurred image weighs a pixel five times, and each of its neighbours once. The border stays."""
    values = images.float()
    columns = values[:, :-2] + values[:, 1:-1] + values[:, 2:]
    squares = columns[:, :, :-2] + columns[:, :, 1:-1] + columns[:, :, 2:]
    blurred = squares.add_(values[:, 1:-1, 1:-1], alpha=4).div_(13).round_()
    sharpened = images.clone()
    sharpened[:, 1:-1, 1:-1] = _blend(images[:, 1:-1, 1:-1], blurred, magnitude)
    return sharpened


def posterize(images: Tensor, bits: Tensor) -> Tensor:
    return images & (256 - 2 ** (8 - bits.int())).byte()


def solarize(images: Tensor, threshold: Tensor) -> Tensor:
    return images ^ (images >= threshold.ceil().byte()).byte().mul_(255)


def invert(images: Tensor, _: Tensor) -> Tensor:
    return ~images


def autocontrast(images: Tensor, _: Tensor) -> Tensor:
    # By rows: a CPU is several times slower when its inner loop is three channels long.
    low, high = (ends(ends(images, 1), 1).float() for ends in (torch.amin, torch.amax))
    scale, low = torch.where(high > low, 255 / (high - low), 1), low * (high > low)
    low, scale = (each.repeat(1, images.shape[2])[:, None] for each in (low, scale))
    return images.flatten(2).float().sub_(low).mul_(scale).clamp_(0, 255).byte().view(images.shape)


def equalize(images: Tensor, _: Tensor) -> Tensor:
    count, height, width, channels = images.shape
    # Each channel has its own 256 places in an image's histogram.
    offsets = torch.arange(0, 256 * channels, 256, device=images.device).repeat(height * width)
    places = images.flatten(1).long().add_(offsets)
    counts = torch.zeros(count, channels, 256, dtype=torch.int32, device=images.device)
    counts.flatten(1).scatter_add_(1, places, counts.new_ones(()).expand(places.shape))
    below = counts.cumsum(2, dtype=torch.float32).sub_(counts)
    step = (below * (counts > 0)).amax(2, keepdim=True).div_(255).floor_()  # The brightest value is left out.
    levels = below.add_((step / 2).floor_()).div_(step).clamp_(max=255)
    levels = levels.where(step > 0, torch.arange(256, device=images.device)).byte()
    return levels.flatten(1).gather(1, places).view(images.shape)


OPERATIONS = {
    "Brightness": brightness,
    "Color": saturation,
    "Contrast": contrast,
    "Sharpness": sharpness,
    "Posterize": posterize,
    "Solarize": solarize,
    "Invert": invert,
    "AutoContrast": autocontrast,
    "Equalize": equalize,
}
