"""The policies that `augment=` takes by name, and their arguments. The defaults are torchvision's."""

import re
from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from cifarlab.calls import Call, as_text, read_calls


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError("give the lower end first")
    return ends


Chance = Annotated[float, Field(gt=0, le=1)]
Shares = Annotated[tuple[Chance, Chance], AfterValidator(_rising)]
Ratio = Annotated[float, Field(ge=0.01, le=100)]
Ratios = Annotated[tuple[Ratio, Ratio], AfterValidator(_rising)]
Angles = Annotated[tuple[float, float], AfterValidator(_rising)]


class TrivialAugment(Call):
    names = ("trivialaugment", "trivialaugmentwide")


class RandAugment(Call):
    names = ("randaugment",)
    aliases: ClassVar[dict[str, str]] = {"num_ops": "n", "magnitude": "m"}
    n: int = Field(2, ge=1, le=16)
    m: int = Field(9, ge=0, le=30)


class AutoAugment(Call):
    names = ("autoaugment",)
    policy: Literal["cifar10", "svhn", "imagenet"] = "cifar10"


class ResizedCrop(Call):
    names = ("random_resized_crop", "resized_crop")
    scale: Shares = (0.08, 1.0)
    ratio: Ratios = (3 / 4, 4 / 3)


class Rotation(Call):
    names = ("rotation", "random_rotation", "rotate")
    degrees: Annotated[float, Field(gt=0, le=180)] | Angles = 15.0  # torchvision has no default.


class VerticalFlip(Call):
    names = ("vertical_flip", "random_vertical_flip", "vflip")
    p: Chance = 0.5


class Erasing(Call):
    names = ("erasing", "random_erasing")
    p: Chance = 0.5
    scale: Shares = (0.02, 0.33)
    ratio: Ratios = (0.3, 3.3)
    value: Annotated[float, Field(ge=0, le=1)] | Literal["mean"] = 0.0


POLICIES = (TrivialAugment, RandAugment, AutoAugment, ResizedCrop, Rotation, VerticalFlip, Erasing)
ELSEWHERE = dict.fromkeys(("flip", "hflip", "horizontalflip", "randomhorizontalflip"), "flip=True")
ELSEWHERE |= {"crop": "crop=4", "randomcrop": "crop=4", "jitter": "jitter=0.2", "colorjitter": "jitter=0.2"}
ELSEWHERE |= {"cutout": "cutout=8", "mixup": "mixup=0.2", "cutmix": "cutmix=1"}


def policy_text(augment: Any) -> str | None:
    """The setting as it is stored, so that two spellings are one experiment. An import path stays as it is."""
    if isinstance(augment, list | tuple) and any(map(callable, augment)):
        raise ValueError("give either policies by name, or your own steps in one torchvision Compose")
    return (
        augment if _is_path(augment) else as_text(read_calls("augment", augment, POLICIES, ELSEWHERE)) or None
    )


@cache
def policies_in(augment: str | None) -> tuple[Call, ...]:
    """Empty if the setting stands for the user's own code."""
    return () if _is_path(augment) else read_calls("augment", augment, POLICIES)


def _is_path(augment: Any) -> bool:
    return isinstance(augment, str) and bool(re.fullmatch(r"[^:(){}\[\]]+:[^:(){}\[\]=]+", augment))
