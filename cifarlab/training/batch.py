"""The Method seam: a function from the model and a batch to its loss. `usual_step` is the default one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from cifarlab.training.losses import Criterion, Loss


@dataclass(slots=True)
class Batch:
    """`images` are normalised, `index` holds their rows of `data.train`, and `step` counts from 0."""

    images: Tensor
    own_labels: Tensor
    index: Tensor
    step: int
    _criterion: Criterion
    # Under mixup and CutMix: the labels of the images mixed in, and the share that stays each image's own.
    blend: tuple[Tensor, ...] = ()

    @property
    def labels(self) -> Tensor:
        """Class numbers or target values. Of mixed images, the share of each class."""
        if not self.blend:
            return self.own_labels
        pair = [self.own_labels, self.blend[0]]
        if not self.own_labels.is_floating_point():
            pair = [functional.one_hot(labels, self._criterion.outputs).float() for labels in pair]
        return pair[1].lerp(pair[0], self.blend[1][0])

    def loss(self, outputs: Tensor) -> Tensor:
        """The run's own loss of these outputs, with its label smoothing and mixing."""
        return self.blended(self._criterion, outputs)

    def blended(self, measure: Loss, outputs: Tensor) -> Tensor:
        own = measure(outputs, self.own_labels)
        if not self.blend:
            return own
        share = self.blend[1][0]
        return share * own + (1 - share) * measure(outputs, self.blend[0])

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.images, self.own_labels, self.index, *self.blend

    def holding(self, images: Tensor, labels: Tensor, index: Tensor, *blend: Tensor) -> "Batch":
        return Batch(images, labels, index, self.step, self._criterion, blend)

    def split(self, count: int) -> list["Batch"]:
        parts = zip(*(tensor.tensor_split(count) for tensor in self.tensors), strict=True)
        return [self.holding(*part) for part in parts]


Method = Callable[[nn.Module, Batch], Any]


def usual_step(model: nn.Module, batch: Batch) -> dict[str, Any]:
    outputs = model(batch.images)
    return {"loss": batch.loss(outputs), "outputs": outputs}
