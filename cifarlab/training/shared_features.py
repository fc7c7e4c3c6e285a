"""A frozen backbone's features, computed once for all the folds of a probe."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_128

from cifarlab.data.dataset import Split
from cifarlab.data.split import hash_images
from cifarlab.data.storage import chunks

_current: ContextVar["SharedFeatures | None"] = ContextVar("features", default=None)


class SharedFeatures:
    """The features of the images that were last computed, which serve any of those images again."""

    def __init__(self) -> None:
        self._key, self._rows, self._features = "", dict[int, int](), torch.empty(0)
        self.serves_outputs = False  # Only for trained probes: then scoring runs their heads alone.

    @staticmethod
    def current() -> "SharedFeatures | None":
        return _current.get()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Inside, a `Scorer` takes its model's features from here."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def get(self, model: Any, arithmetic: object, split: Split, compute: Callable[[Split], Tensor]) -> Tensor:
        """`arithmetic` is all but the weights and the pixels that decides the features."""
        key, pixels = _digest(model, arithmetic), _pixel_hashes(split)
        if key != self._key or not all(each in self._rows for each in pixels):
            self._key, self._features = key, compute(split)
            self._rows = {each: row for row, each in enumerate(pixels)}
        return self._features[[self._rows[each] for each in pixels]]


def _digest(model: Any, arithmetic: object) -> str:
    head = {id(weight) for weight in model.get_classifier().parameters()}
    digest = xxh3_128(repr(arithmetic).encode())
    for tensor in (*model.parameters(), *model.buffers()):
        if id(tensor) not in head:
            digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _pixel_hashes(split: Split) -> list[int]:
    """A split's own hashes are blind to the size and fit of a photo, and to a Dataset's transform."""
    blocks = (hash_images(split.take(rows)) for rows in chunks((len(split), *split.shape)))
    return np.concatenate(list(blocks)).tolist()
