"""Notices an ImageNet network that is about to learn small images from nothing."""

from torch import Tensor, nn

from cifarlab.models.backbones import layers_as_run

LARGEST_SMALL_SIDE = 64
IMAGENET_STRIDE = 16  # Networks for small images shrink them eightfold at most.
HOMES = ("timm.models.", "torchvision.models.")


def stem_advice(model: nn.Module, side: int, example: Tensor) -> str | None:
    """`side` is that of the data's images, and `example` a batch as the model gets it."""
    kinds = (kind for layer in model.modules() for kind in type(layer).__mro__)
    if side > LARGEST_SMALL_SIDE or not any(kind.__module__.startswith(HOMES) for kind in kinds):
        return None
    if not _is_untrained(model) or not _shrinks_far(model, example):
        return None
    return (
        f"This model is built for ImageNet's large images, and learns little from scratch on {side} pixels. "
        "The standard networks for small images are the recipes resnet18-cifar, resnet20, resnet56, vgg16-cifar "
        "and wrn-28-10; the recipe cnn is quicker."
    )


def _is_untrained(model: nn.Module) -> bool:
    """Gains and biases start as constants."""
    constant = [bool(each.min() == each.max()) for each in model.parameters() if each.ndim == 1]
    return 2 * sum(constant) >= len(constant)


def _shrinks_far(model: nn.Module, example: Tensor) -> bool:
    """False once the user has adapted the stem."""
    layers = model.named_modules()
    spatial = {name for name, each in layers if isinstance(each, nn.Conv2d) and max(each.kernel_size) > 1}
    sides = [shape[-1] for name, shape in layers_as_run(model, example) if name in spatial]
    return bool(sides) and min(sides) <= max(1, example.shape[-1] / IMAGENET_STRIDE)
