"""TrivialAugment, RandAugment and AutoAugment: operations and magnitudes drawn from torchvision's tables.

Müller and Hutter (2021), Cubuk et al. (2020) and Cubuk et al. (2019).
"""

from functools import cache

import numpy as np
from torch import Tensor

from cifarlab.data.policies import colour
from cifarlab.data.policies.geometry import MOVES, beside, matrices, warp
from cifarlab.policy_names import AutoAugment, RandAugment, TrivialAugment

NAMES = ("Identity", *MOVES, *colour.OPERATIONS)  # A drawn operation is its place here.
TRIVIAL_SIDE = 32  # TrivialAugment's shifts are in pixels, and would leave nothing of a smaller image.
Tabled = TrivialAugment | RandAugment | AutoAugment


@cache
def _table(policy: Tabled, height: int, width: int) -> tuple[np.ndarray, int]:
    """Every equally likely choice, as steps of (operation, magnitude, is signed, chance); and how many are made."""
    from torchvision import transforms

    if isinstance(policy, AutoAugment):
        theirs = transforms.AutoAugment(transforms.AutoAugmentPolicy(policy.policy))
        space, choices = theirs._augmentation_space(10, (height, width)), theirs.policies
    elif isinstance(policy, RandAugment):
        space = transforms.RandAugment()._augmentation_space(31, (height, width))
        choices = [[(name, 1, policy.m)] for name in space]
    else:
        space = transforms.TrivialAugmentWide()._augmentation_space(31)
        choices = [[(name, 1, level)] for name in space for level in range(31)]
        for name, side in (("TranslateX", width), ("TranslateY", height)):
            space[name][0].mul_(min(1, side / TRIVIAL_SIDE))

    def step(name: str, chance: float, level: int) -> tuple[float, ...]:
        magnitudes, is_signed = space[name]
        return NAMES.index(name), float(magnitudes[level]) if magnitudes.ndim else 0, is_signed, chance

    return np.array([[step(*each) for each in choice] for choice in choices]), getattr(policy, "n", 1)


def draw_operations(
    policy: Tabled, height: int, width: int, random: np.random.Generator, count: int
) -> np.ndarray:
    """(count, steps, 2): each image's operations in turn, with their magnitudes."""
    table, repeats = _table(policy, height, width)
    steps = table[random.integers(len(table), size=(count, repeats))].reshape(count, -1, 4)
    operation, magnitude, is_signed, chance = np.moveaxis(steps, 2, 0)
    happens, is_negative = random.random(chance.shape) < chance, random.random(chance.shape) < is_signed / 2
    return np.stack([operation * happens, np.where(is_negative, -magnitude, magnitude)], 2)


def apply_operations(images: Tensor, drawn: np.ndarray) -> Tensor:
    """The images are sorted by operation, so that each operation runs once, on a slice."""
    place = np.arange(len(images))  # Where each image now lies.
    for operations, magnitudes in drawn.transpose(1, 2, 0):
        order = np.argsort(operations, kind="stable")
        images, place = images.index_select(0, beside(images, place[order])), np.argsort(order)
        sizes = np.bincount(operations.astype(int), minlength=len(NAMES))
        groups = dict(zip(NAMES, np.split(magnitudes[order], sizes.cumsum()), strict=False))
        maps = np.concatenate([matrices(move, groups[move], *images.shape[1:3]) for move in MOVES])
        _, moved, *coloured = images.split([sizes[0], len(maps), *sizes[1 + len(MOVES) :]])
        if len(moved):
            moved.copy_(warp(moved, maps))
        for part, (name, operation) in zip(coloured, colour.OPERATIONS.items(), strict=True):
            if len(part):
                part.copy_(operation(part, beside(part, groups[name]).view(-1, 1, 1, 1)))
    return images.index_select(0, beside(images, place))
