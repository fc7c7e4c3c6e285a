"""Spends the backward pass on the images that the model is still wrong about."""

from typing import Any

import torch
from torch import Tensor, nn

from cifarlab.training.batch import Batch

FEWEST = 2  # Batch norm refuses a single image.


class Doubted:
    """A method. One cheap pass scores the whole batch, and a sample of it is run again with gradients.

    An image is drawn by the size of its loss's slope (Katharopoulos and Fleuret, 2018), and counts for the
    images that it was drawn in place of. So the gradient is the whole batch's, on average.
    """

    def __init__(self, share: float) -> None:
        self.share = share

    def __call__(self, model: nn.Module, batch: Batch) -> dict[str, Any]:
        count = max(FEWEST, round(self.share * len(batch.images)))
        if count >= len(batch.images):
            outputs = model(batch.images)
        else:
            with torch.no_grad():
                outputs = model(batch.images).float()
            (slopes,) = torch.autograd.grad(batch.loss(looked := outputs.clone().requires_grad_()), looked)
            rows, chances = draw(slopes.norm(dim=1), count)
            again = model(batch.images[rows]).float()
            outputs = outputs.index_copy(
                0, rows, again.detach() + (again - again.detach()) / chances[:, None]
            )
        return {"loss": batch.loss(outputs), "outputs": outputs}


def draw(sizes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`count` rows and the chance that each had, by priority sampling (Duffield, Lund and Thorup, 2007)."""
    sizes = sizes + 1e-20
    priorities, rows = (sizes / (1 - torch.rand_like(sizes))).topk(count + 1)
    return rows[:count], (sizes[rows[:count]] / priorities[count]).clamp(max=1)
