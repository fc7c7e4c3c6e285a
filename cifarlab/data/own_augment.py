"""The user's own augmentation, run as it would be in a DataLoader."""

import copy
import inspect
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cifarlab.errors import CifarlabError

POLICIES = {"AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix"}
NEED_BYTES = POLICIES | {"RandomEqualize", "RandomPosterize", "JPEG"}


class OwnStage(NamedTuple):
    """A function of one image, or else of a batch of images and their labels."""

    function: Callable[..., Any]
    per_image: bool


class OwnAugment:
    """Turns `augment=` into a function from float NCHW images in 0-1 and their labels to the same.

    A pipeline's Normalize is left to the caller, as `normalization`, so that validation and export get it
    too. With `per_image=False` the whole batch goes to `augment` just as it is written.
    """

    def __init__(self, augment: Any, per_image: bool = True) -> None:
        if not callable(augment):
            raise CifarlabError(f"augment is {augment!r}. Give a function of a batch of images.")
        augment = augment() if isinstance(augment, type) else augment
        self.normalization: tuple[list[float], list[float]] | None = None
        self._as_written = not per_image
        stages = self._plan(list(_flatten(augment))) if per_image else [OwnStage(augment, False)]
        self._stages = [OwnStage(step if alone else _with_labels(step), alone) for step, alone in stages]

    def _plan(self, written: list[OwnStage]) -> list[OwnStage]:
        stages = _opening(written)
        shift, scale = torch.zeros(1).double(), torch.ones(1).double()
        for stage in written:
            if "Normalize" not in _kinds(step := stage.function):
                stages.append(_adapt(*stage))
                continue
            mean, std = (torch.as_tensor(vars(step)[key], dtype=torch.float64) for key in ("mean", "std"))
            white = 255 if max(mean.max(), std.max()) > 10 else 1
            shift, scale = shift + scale * mean.flatten() / white, scale * std.flatten() / white
            shift, scale = torch.broadcast_tensors(shift, scale)
            stages.append(OwnStage(partial(_rescale, -mean / std, white / std), False))
            self.normalization = shift.tolist(), scale.tolist()
        # Later steps must see normalised images, so the normalisation is done in its place, then undone.
        stages.append(OwnStage(partial(_rescale, shift, scale) if self.normalization else _to_floats, False))
        # One conversion straight after another would only cost time and precision.
        changes = (_to_floats, _to_bytes, _to_pil)
        kept = [a for a, b in pairwise(stages) if a.function not in changes or b.function not in changes]
        return [*kept, stages[-1]]

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if self._stages[0].function in (_to_bytes, _to_pil) and not torch.equal(images, images.clamp(0, 1)):
            raise CifarlabError(
                "augment is written for plain pictures, but these images are already standardised. "
                "Load them as they were before that, or use only transforms that take float tensors."
            )
        for per_image, stages in groupby(self._stages, lambda stage: stage.per_image):
            functions = [stage.function for stage in stages]
            if per_image:
                drawn = [reduce(lambda x, step: step(x), functions, image) for image in images.cpu()]
                images = torch.stack([_to_tensor(image) for image in drawn]).to(images.device)
            else:
                for function in functions:
                    images, labels = function(images, labels)
        return images, labels

    def check(self, images: Tensor, labels: Tensor) -> None:
        """Refuse a function that moves images to another scale, which validation would not follow.

        Noise and brightness also leave 0-1, but by chance: a fault must show in every one of many draws.
        """
        if self._as_written:
            return
        for _ in range(16):
            changed = self(images.clone(), labels.clone())[0].float()
            black = self(torch.zeros_like(images), labels.clone())[0].float()
            shifted = black.flatten(1).median(1).values.max() < -0.25
            centred = changed.min() < -0.25 and changed.mean().abs() < images.mean() / 10
            scaled = changed.mean() > 1.5 or changed.max() < images.max() / 100
            if not (shifted or centred or scaled):
                return
        raise CifarlabError(
            f"augment rescales the images: 0 to 1 becomes {changed.min():.3g} to {changed.max():.3g}. "
            "Validation and prediction would not follow, so take that step out: images are normalised "
            "after augment. To choose the mean and deviation, end a Compose with torchvision's Normalize."
        )


def _kinds(step: Any) -> set[str]:
    """The torchvision classes that a step is. Names serve v1 and v2 alike, and need no slow import."""
    classes = type(step).__mro__
    return {kind.__name__ for kind in classes if kind.__module__.startswith("torchvision.transforms")}


def _within(step: Any) -> list[Any]:
    """A step, and all that it chooses from if it is one of torchvision's containers."""
    parts = getattr(step, "transforms", ()) if _kinds(step) else ()
    return [step, *(inner for part in parts for inner in _within(part))]


def _flatten(step: Any, composed: bool = False) -> Iterator[OwnStage]:
    is_compose = "Compose" in _kinds(step) and type(step).__module__.startswith("torchvision")
    if is_compose or type(step) is nn.Sequential:
        for part in step.transforms if is_compose else step:
            yield from _flatten(part, composed or is_compose)
    else:
        mixes = any(_kinds(part) & {"MixUp", "CutMix"} or _arguments(part)[0] > 1 for part in _within(step))
        yield OwnStage(step, not mixes and (composed or bool(_kinds(step))))


def _opening(written: list[OwnStage]) -> list[OwnStage]:
    """Steps before a ToTensor were written for PIL images, and those before a ToDtype for bytes."""
    for step, per_image in written:
        if not per_image or _kinds(step) & {"ToPILImage", "Normalize"}:
            break
        if _kinds(step) & {"ToTensor", "PILToTensor", "ToImage"}:
            return [OwnStage(_to_pil, True)]
        if _adapt(step, True).function is _to_floats and getattr(step, "scale", True):
            return [OwnStage(_to_bytes, True)]
    return []


def _adapt(step: Any, per_image: bool) -> OwnStage:
    # Our own stand in for steps that only change an image's form. Ours take any form, and floats are 0-1.
    forms = {"ToTensor": _to_floats, "PILToTensor": _to_bytes, "ToImage": _to_bytes, "ToPILImage": _to_pil}
    name = type(step).__name__ if type(step).__module__.startswith("torchvision") else ""
    if name in ("ToDtype", "ConvertImageDtype"):
        step = _to_bytes if step.dtype == torch.uint8 else _to_floats
    elif not per_image and len(_within(step)) > 1:
        # A choice that includes MixUp is made once a batch, but its other options still draw for each image.
        step = copy.copy(step)
        vars(step)["transforms"] = [OwnAugment(part) for part in step.transforms]
    elif per_image and any(map(_needs_bytes, _within(step))):
        step = partial(_on_bytes, step)
    return OwnStage(forms.get(name, step), per_image)


def _needs_bytes(step: Any) -> bool:
    return bool(_kinds(step) & NEED_BYTES) or ("RandomSolarize" in _kinds(step) and step.threshold > 1)


def _arguments(step: Any) -> tuple[int, bool]:
    """How many arguments a step requires, and whether it takes any number."""
    try:
        parameters = inspect.signature(step.forward if isinstance(step, nn.Module) else step).parameters
    except ValueError:  # Some built-in functions have no signature.
        return 1, False
    kinds = [each.kind.name for each in parameters.values() if each.default is each.empty]
    return sum(kind.startswith("POSITIONAL") for kind in kinds), "VAR_POSITIONAL" in kinds


def _with_labels(augment: Any) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """A function of a batch takes images, or images and labels, and gives back one or both."""
    required, takes_any = _arguments(augment)

    def apply(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        result = augment(images, labels) if required > 1 or takes_any else augment(images)
        if result is None:
            raise CifarlabError("augment returned nothing. Return the images, or the images and the labels.")
        return (result, labels) if isinstance(result, Tensor) else (result[0], result[1])

    return apply


def _rescale(shift: Tensor, scale: Tensor, images: Tensor) -> Tensor:
    images = _to_floats(images)
    if shift.numel() not in (1, images.shape[1]):
        raise CifarlabError(
            f"augment's Normalize has {shift.numel()} means, but the images have {images.shape[1]} "
            "channel(s). Give one mean and one deviation for each channel."
        )
    return images * scale.to(images).view(-1, 1, 1) + shift.to(images).view(-1, 1, 1)


def _on_bytes(step: Any, image: Any) -> Any:
    is_float = isinstance(image, Tensor) and image.is_floating_point()
    return _to_floats(step(_to_bytes(image))) if is_float else step(image)


def _to_tensor(image: Any) -> Tensor:
    if isinstance(image, Tensor):
        return image
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def _to_floats(image: Any) -> Tensor:
    image = _to_tensor(image)
    return image / 255 if image.dtype == torch.uint8 else image.float()


def _to_bytes(image: Any) -> Tensor:
    image = _to_tensor(image)
    return image if image.dtype == torch.uint8 else (image * 255).round_().clamp_(0, 255).byte()


def _to_pil(image: Any) -> Image.Image:
    return Image.fromarray(_to_bytes(image).permute(1, 2, 0).squeeze(2).numpy())
