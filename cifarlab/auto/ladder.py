"""The pretrained backbones that `auto` chooses among, with their sizes and costs."""

import time
from collections.abc import Callable
from typing import NamedTuple

from cifarlab.errors import CifarlabError
from cifarlab.models.catalogue import cached_file, hub_file

WEIGHTS = "model.safetensors"


class Rung(NamedTuple):
    model: str
    size: int
    gflop: float  # Of one image's forward pass.
    enough: int = 1500  # The images that it must see, of a large set, to be worth more than the rung below.
    is_vit: bool = True
    is_for_photos: bool = False

    def at(self, size: int) -> "Rung":
        return self._replace(size=size, gflop=self.gflop * (size / self.size) ** 2)

    def __str__(self) -> str:
        return f"{self.model.partition('.')[0]} at {self.size} pixels"


def _vit(model: str, width: int, size: int, enough: int = 1500, patch: int = 16) -> Rung:
    tokens = (size // patch) ** 2 + 1
    return Rung(model, size, 12 * tokens * width * (24 * width + 4 * tokens) / 1e9, enough)


TINY, SMALL = (f"vit_{size}_patch16_224.augreg_in21k_ft_in1k" for size in ("tiny", "small"))
DINO = "vit_small_patch14_dinov2.lvd142m"
BASE = "vit_base_patch16_224.augreg2_in21k_ft_in1k"
# The worst first. The other recipes' backbones cost more than better ones, so they serve only offline.
LADDER = (
    Rung("resnet18.a1_in1k", 128, 1.2, is_vit=False),
    _vit(TINY, 192, 96),
    _vit(TINY, 192, 128),
    _vit("vit_base_patch32_224.augreg_in21k", 768, 224, patch=32),
    _vit(SMALL, 384, 128),
    _vit(SMALL, 384, 160, 7000),
    _vit(SMALL, 384, 224, 12_000),
    *(_vit(DINO, 384, size, patch=14)._replace(is_for_photos=True) for size in (154, 224)),
    _vit(BASE, 768, 224, 12_000),
)


def climb(rungs: list[Rung], is_affordable: Callable[[Rung], bool]) -> tuple[Rung, float]:
    """The best rung that is affordable, or else the cheapest; and the seconds that its download took.

    Once a download has failed, only the weights that are on this machine count.
    """
    affordable = [rung for rung in reversed(rungs) if is_affordable(rung)]
    started, fault = time.perf_counter(), None
    for rung in [*affordable, *sorted(rungs, key=lambda rung: rung.gflop)]:
        try:
            if cached_file(f"timm/{rung.model}", WEIGHTS) or (
                not fault and hub_file(f"timm/{rung.model}", WEIGHTS)
            ):
                return rung, time.perf_counter() - started
        except ConnectionError as error:
            fault = error
    raise CifarlabError(
        f"The recipe 'auto' has no pretrained weights on this machine, and cannot download any: {fault}. "
        "Connect to the internet once, or pass pretrained=False (--no-pretrained) to train from scratch."
    )
