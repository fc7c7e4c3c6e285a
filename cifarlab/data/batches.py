"""The batch for any step, as a function of the seed and the step alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cifarlab.data.augment import Augmentation, placed
from cifarlab.data.dataset import Split

MOST_STEPS_PER_CHUNK = 256  # Thousands of small tensors at once set off Python's garbage collector.


def batch_edges(count: int, size: int) -> list[int]:
    """Where an epoch's batches start and end. A tiny last batch would upset batch norm, so none is left."""
    edges = [*range(0, count, size), count]
    if len(edges) > 2 and count - edges[-2] <= size // 2:
        edges[-2] = (edges[-3] + count + 1) // 2
        if count - edges[-2] == 1:
            del edges[-2]
    return edges


@dataclass(eq=False)
class Batches:
    """Cuts and augments the images for many steps at once, so that a step only takes a slice."""

    split: Split
    rows: np.ndarray  # They number the split's images for the user.
    size: int
    augmentation: Augmentation
    seed: int
    upload: Callable[[Tensor], Tensor]  # Moves a tensor to the device.
    resident: Tensor | None  # All the images, if they are kept there.
    chunk_values: int

    def __post_init__(self) -> None:
        self.edges = batch_edges(len(self.split), self.size)
        self.per_epoch = len(self.edges) - 1
        fitting = min(MOST_STEPS_PER_CHUNK, self.chunk_values // (self.size * math.prod(self.split.shape)))
        self._steps_per_chunk = 1 if self.split.live else max(1, fitting)
        self._labels, self._rows = (self.upload(torch.tensor(own)) for own in (self.split.labels, self.rows))
        self._epoch = -1
        self._chunk_steps = range(0)

    def __getitem__(self, step: int) -> tuple[Tensor, ...]:
        """Float NCHW images, their labels and their rows. Steps count from 0."""
        if step not in self._chunk_steps:
            self._cut_chunk(step)
        return self._chunk[step - self._chunk_steps.start]

    def _shuffle(self, epoch: int) -> None:
        order = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.split))
        self._order, self._device_order = order, self.upload(torch.from_numpy(order))
        choices = self.augmentation.draw(len(self.split), self.seed, epoch)
        self._choices = placed({kind: drawn[order] for kind, drawn in choices.items()}, self.upload)
        self._epoch = epoch

    def _cut_chunk(self, step: int) -> None:
        epoch, position = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._shuffle(epoch)
        first = position - position % self._steps_per_chunk
        edges = self.edges[first : first + self._steps_per_chunk + 1]
        span = slice(edges[0], edges[-1])
        if self.resident is not None:
            stored = self.resident[self._device_order[span]]
        else:
            draw_seed = int(np.random.SeedSequence([self.seed, 4, step]).generate_state(1)[0])
            stored = self.upload(torch.from_numpy(self.split.take(self._order[span], seed=draw_seed)))
        images = self.augmentation.apply(stored, {kind: drawn[span] for kind, drawn in self._choices.items()})
        sizes = np.diff(edges).tolist()
        parts = images, self._labels[self._device_order[span]], self._rows[self._device_order[span]]
        self._chunk = list(zip(*(part.split(sizes) for part in parts), strict=True))
        start = epoch * self.per_epoch + first
        self._chunk_steps = range(start, start + len(sizes))
