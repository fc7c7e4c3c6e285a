"""Spends the backward pass on the images that the model is still wrong about (after Jiang et al., 2019)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from cifarlab.training.batch import Batch

FEWEST = 2  # Batch norm refuses a single image.


@dataclass
class Doubted:
    """A method. One cheap pass scores the whole batch, and a sample of it is run again with gradients.

    An image's chance follows the slope of its loss, so those left out would have added little.
    """

    share: float

    def __call__(self, model: nn.Module, batch: Batch) -> dict[str, Any]:
        count = max(FEWEST, round(self.share * len(batch.images)))
        with torch.set_grad_enabled(count >= len(batch.images)):
            outputs = model(batch.images).float()
        if not outputs.requires_grad:
            (slopes,) = torch.autograd.grad(batch.loss(looked := outputs.clone().requires_grad_()), looked)
            doubts = slopes.norm(dim=1)
            rows = (doubts / (1 - torch.rand_like(doubts))).topk(count).indices
            outputs = outputs.index_copy(0, rows, model(batch.images[rows]).float())
        return {"loss": batch.loss(outputs), "outputs": outputs}
