"""What each named policy draws for an image, and what it then does to a batch."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cifarlab.calls import Call
from cifarlab.data.policies import geometry
from cifarlab.data.policies.tables import Tabled, apply_operations, draw_operations
from cifarlab.data.split import Split
from cifarlab.errors import CifarlabError
from cifarlab.policy_names import Erasing, ResizedCrop, Rotation, VerticalFlip, policies_in

ATTEMPTS = 10  # At a box that fits, as in torchvision.


@dataclass(frozen=True)
class Policy:
    """One of those that `augment` names, for images of this size."""

    asked: Call
    height: int
    width: int

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """A row for each image."""
        match asked := self.asked:
            case Rotation(degrees=degrees):
                return random.uniform(*degrees if isinstance(degrees, tuple) else (-degrees, degrees), count)
            case VerticalFlip():
                return random.random(count) < asked.p
            case ResizedCrop():
                # Where no box fits, the central one of the nearest proportions is taken.
                whole = np.array([self.height, self.width])
                sides = np.minimum(
                    whole, np.rint([self.width / asked.ratio[0], self.height * asked.ratio[1]])
                )
                central = np.concatenate([(whole - sides.clip(1)) // 2, sides.clip(1)]).astype(int)
                boxes = self._boxes(random, count, asked.scale, (1 / asked.ratio[1], 1 / asked.ratio[0]), 0)
                return np.where(boxes[:, 2:3] > 0, boxes, central)
            case Erasing():  # Zhong et al. (2020).
                return self._boxes(random, count, asked.scale, asked.ratio, 1) * (
                    random.random((count, 1)) < asked.p
                )
        assert isinstance(asked, Tabled)
        return draw_operations(asked, self.height, self.width, random, count)

    def apply(self, images: Tensor, drawn: np.ndarray) -> Tensor:
        """NHWC images, changed by their rows of what was drawn."""
        match asked := self.asked:
            case Rotation():
                return geometry.warp(images, geometry.matrices("Rotate", drawn, self.height, self.width))
            case VerticalFlip():
                rows = np.arange(len(images) * self.height).reshape(-1, self.height)
                sources = geometry.beside(images, np.where(drawn[:, None], rows[:, ::-1], rows).ravel())
                return images.flatten(0, 1).index_select(0, sources).view(images.shape)
            case ResizedCrop():
                return geometry.resize_boxes(images, drawn)
            case Erasing():
                return torch.where(geometry.in_boxes(images, drawn), _filling(images, asked.value), images)
        return apply_operations(images, drawn)

    def _boxes(
        self,
        random: np.random.Generator,
        count: int,
        scale: tuple[float, float],
        tallness: tuple[float, float],
        spare: int,
    ) -> np.ndarray:
        """Rows of (top, left, height, width), with `spare` pixels to spare. Sides are zero where none fitted."""
        whole, sides = np.array([self.height, self.width]), np.zeros((count, 2), int)
        for _ in range(ATTEMPTS):
            rows = np.flatnonzero(sides[:, 0] == 0)
            area = whole.prod() * random.uniform(*scale, (len(rows), 1))
            tall = np.exp(random.uniform(math.log(tallness[0]), math.log(tallness[1]), (len(rows), 1)))
            tried = np.rint(np.sqrt(area * np.hstack([tall, 1 / tall])))
            sides[rows] = tried * ((tried > 0) & (tried <= whole - spare)).all(1, keepdims=True)
        return np.hstack([random.integers(whole - sides + 1), sides])


def _filling(images: Tensor, value: float | str) -> Tensor:
    if isinstance(value, str):
        return images.float().mean(1, keepdim=True).mean(2, keepdim=True).to(images.dtype)
    return images.new_full((), round(255 * value) if images.dtype == torch.uint8 else value)


def policies_for(augment: str | None, images: Split) -> tuple[Policy, ...]:
    """Those that the setting names. One that cannot act on these images is refused."""
    for asked in (named := policies_in(augment)):
        if images.are_features:
            raise CifarlabError(f"augment is {augment!r}, but the data is rows of numbers. Leave it out.")
        if isinstance(asked, Tabled) and images.dtype != np.uint8:
            raise CifarlabError(
                f"augment: {asked} changes the colours of plain pictures, but these images are already "
                "standardised. Load them as they were before that, or use a policy that only moves pixels."
            )
    return tuple(Policy(asked, *images.shape[1:]) for asked in named)
