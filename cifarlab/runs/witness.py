"""A model's outputs on two fixed images, kept with its best weights.

The user's class may be edited after training and still take the weights. Then these outputs change,
whereas a digest of the code also changes for reasons that do not matter, such as a new Python.
"""

from collections.abc import Sequence

import torch
from torch import nn

from cifarlab.training.hardware import Hardware

TOLERANCE = 0.02  # Of the largest output; a GPU's float32 convolutions are less exact than a CPU's.


def outputs(model: nn.Module, shape: Sequence[int], hardware: Hardware, seed: int = 0) -> torch.Tensor:
    """`model` must be in evaluation mode."""
    images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad(), hardware.seeded(seed):
        return model(images.to(hardware.device, hardware.weight_type)).flatten()[:200].float().cpu()


def take(model: nn.Module, shape: Sequence[int], hardware: Hardware) -> list[float] | None:
    """None for a model that draws at random even when it is evaluated."""
    first, second = (outputs(model, shape, hardware, seed) for seed in (0, 1))
    return first.tolist() if torch.allclose(first, second, rtol=1e-4, atol=1e-5) else None


def agrees(model: nn.Module, shape: Sequence[int], hardware: Hardware, kept: list[float] | None) -> bool:
    if kept is None:
        return True
    expected = torch.tensor(kept)
    return bool((outputs(model, shape, hardware) - expected).abs().max() <= TOLERANCE * expected.abs().max())
