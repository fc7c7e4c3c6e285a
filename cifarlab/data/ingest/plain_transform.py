"""A Dataset's transform without its augmentation, for the images that are scored."""

import copy
from typing import Any

import torch
from torch import nn
from torchvision import transforms
from torchvision.transforms import v2

from cifarlab.data.ingest.draws import seeded

AUGMENTING = ("Rand", "ColorJitter", "AutoAugment", "TrivialAugment", "AugMix", "Gaussian", "Elastic", "JPEG")
RESIZING = ("Crop", "Resize", "Size", "Zoom")


def without_augmentation(step: Any) -> Any:
    """Only torchvision's and timm's steps go. One of the user's own may also scale or normalise."""
    if type(step) in (transforms.Compose, v2.Compose, nn.Sequential):
        return transforms.Compose([without_augmentation(each) for each in getattr(step, "transforms", step)])
    if _library_name(step).startswith("RandomResizedCrop"):
        resize = v2.Resize(max(step.size), antialias=getattr(step, "antialias", True))
        if isinstance(step.interpolation, v2.InterpolationMode):
            resize.interpolation = step.interpolation
        return transforms.Compose([resize, v2.CenterCrop(step.size)])
    if _library_name(step) == "RandomCrop":
        return v2.CenterCrop(step.size)
    return nn.Identity() if _augments(step) and _varies(step) else step


def _library_name(step: Any) -> str:
    return type(step).__name__ if type(step).__module__.startswith(("torchvision.", "timm.")) else ""


def _augments(step: Any) -> bool:
    name = _library_name(step)
    keeps_size = not any(word in name for word in RESIZING)
    return name.startswith(AUGMENTING) and keeps_size and all(map(_augments, getattr(step, "transforms", ())))


def _varies(step: Any) -> bool:
    """`RandomInvert(p=1)` and `RandomRotation((90, 90))` are preprocessing."""
    if getattr(step, "p", getattr(step, "probability", 1)) != 1:  # The second is timm's name.
        return True
    with seeded(0):
        image, step = torch.randint(256, (3, 32, 32), dtype=torch.uint8), copy.deepcopy(step)
        try:
            first, *others = (step(image.clone()) for _ in range(8))
        except (TypeError, ValueError, AttributeError, RuntimeError):  # It wants a picture, or floats.
            return True
    return not all(torch.equal(first, other) for other in others)
