"""A torch Dataset. It is read once, unless its transform is random: then it runs for every batch."""

import copy
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset
from xxhash import xxh3_64_intdigest

from cifarlab.data.ingest.decode import MAX_HASHED_PIXELS, plain_colours, upright
from cifarlab.data.ingest.found import Encoded, Part
from cifarlab.data.ingest.layouts import channels_last
from cifarlab.data.ingest.memory import as_array, encode_picture, is_picture, role_of
from cifarlab.data.ingest.pixels import rescale
from cifarlab.data.reading import Reading
from cifarlab.data.storage import allocate, copy_of
from cifarlab.errors import CifarlabError, say


def read_dataset(part: Part, may_be_live: bool) -> tuple[Part, list[str] | None]:
    """The part with arrays or encoded images in place of its Dataset, and the Dataset's class names."""
    dataset = part.images
    if not len(dataset):
        raise CifarlabError(f"{part.place} is empty. Give a Dataset that holds images.")
    is_live = may_be_live and _is_random(dataset)
    read = _read_once(part, must_stack=is_live)
    read.make_redraw = partial(_Redraw, dataset) if is_live else None
    return read, _class_names(dataset)


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Transforms draw on the global generators, which are put back as they were."""
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()  # noqa: NPY002
    _seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        np.random.set_state(states[2])  # noqa: NPY002


def _is_random(dataset: Any) -> bool:
    def next_draws() -> tuple[float, ...]:
        return torch.rand(1).item(), random.random(), np.random.random()  # noqa: NPY002

    with _seeded(0):
        untouched = next_draws()
    with _seeded(0):
        rows = range(min(16, len(dataset)))
        first, second = ([_pixels(_item(dataset, row)[0]) for row in rows] for _ in range(2))
        # A transform with a generator of its own shows only in its results.
        are_alike = all(map(partial(np.array_equal, equal_nan=True), first, second))
        return next_draws() != untouched or not are_alike


def _item(dataset: Any, row: int) -> tuple[Any, Any]:
    item = dataset[row]
    if isinstance(item, Mapping):
        by_role = {role[1]: value for key, value in list(item.items())[::-1] if (role := role_of(key))}
        if "images" not in by_role:
            raise CifarlabError(f"The Dataset's items have the keys {list(item)}. Return (image, label).")
        return by_role["images"], by_role.get("labels")
    if isinstance(item, (tuple, list)):
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _pixels(image: Any) -> np.ndarray:
    return np.asarray(plain_colours(upright(image))) if is_picture(image) else as_array(image)


def _read_once(part: Part, must_stack: bool) -> Part:
    dataset = part.images
    transforms = (getattr(dataset, name, True) for name in ("transform", "target_transform"))
    if not any(transforms) and hasattr(dataset, "samples") and hasattr(dataset, "class_to_idx"):
        paths, labels = zip(*dataset.samples, strict=True)
        return Part(part.place, Encoded(list(map(str, paths))), labels, list(map(str, paths)))
    with _seeded(0):
        first = _item(dataset, 0)[0]
        can_vary = is_picture(first) and not must_stack
        is_photo = can_vary and first.width * first.height > MAX_HASHED_PIXELS
        images, own_labels = (None, []) if is_photo else _stack(part, _pixels(first), can_vary)
        if images is None:
            pairs = map(partial(_item, dataset), range(len(dataset)))
            encoded = [(encode_picture(image), label) for image, label in pairs]
            images, own_labels = Encoded([each[0] for each in encoded]), [each[1] for each in encoded]
        read = Part(part.place, images, part.labels)
        read.hashes = _untransformed_hashes(dataset)
    if read.labels is None and own_labels[0] is not None:
        read.labels = [label.tolist() if hasattr(label, "tolist") else label for label in own_labels]
    return read


def _stack(part: Part, first: np.ndarray, can_vary: bool) -> tuple[Any, list[Any]]:
    images, labels = allocate((len(part.images), *first.shape), first.dtype), []
    reseed = _is_random(part.images)
    # With one seed for all, copies of an image come out alike; unless the images are the draws themselves.
    _seed(0)
    is_generated = reseed and np.array_equal(first, _pixels(_item(part.images, len(images) - 1)[0]))
    for row in range(len(images)):
        if reseed:
            _seed(row if is_generated else 0)
        image, label = _item(part.images, row)
        if (pixels := _pixels(image)).shape != first.shape:
            if can_vary:
                return None, []
            raise CifarlabError(
                f"{part.place}: item {row} has shape {pixels.shape} but item 0 has {first.shape}. "
                "Add a Resize or crop to its transform."
            )
        images[row] = pixels
        labels.append(label)
    return images, labels


def _untransformed(dataset: Any) -> Any:
    if isinstance(dataset, Subset):
        inner = _untransformed(dataset.dataset)
        return None if inner is None else Subset(inner, dataset.indices)
    if getattr(dataset, "transform", None) is None:
        return None
    bare = copy.copy(dataset)
    bare.transform = lambda image: image
    return bare


def _untransformed_hashes(dataset: Any) -> np.ndarray | None:
    """So that an image keeps its side of each split when the transform is edited."""
    try:
        if (bare := _untransformed(dataset)) is None:
            return None
        images = (_pixels(_item(bare, row)[0]) for row in range(len(bare)))
        return np.array([xxh3_64_intdigest(image.tobytes()) for image in images], np.uint64)
    except Exception:  # The Dataset relies on its transform; the transformed images will serve.
        return None


def _innermost(dataset: Any) -> Any:
    return _innermost(dataset.dataset) if isinstance(dataset, Subset) else dataset


def _class_names(dataset: Any) -> list[str] | None:
    names = getattr(dataset := _innermost(dataset), "classes", None)
    is_usable = isinstance(names, (list, tuple)) and getattr(dataset, "target_transform", None) is None
    return names if is_usable and all(isinstance(name, str) for name in names or ()) else None


def _private_copy(dataset: Any) -> Any:
    """So that later edits to the Dataset or its arrays do not reach the data. Large arrays go to disk."""
    held = getattr(_innermost(dataset), "__dict__", {}).values()
    copies = {id(a): copy_of(a) for a in held if isinstance(a, np.ndarray) and a.dtype != object}
    try:
        return copy.deepcopy(dataset, copies)
    except Exception:  # It holds an open file or the like, so its images are not in memory to be edited.
        return copy.copy(dataset)


class _Redraw:
    def __init__(self, dataset: Any, reading: Reading) -> None:
        say(
            "The Dataset's transform is random, so it runs on every batch, and cifarlab adds none of its own."
        )
        self.dataset, self.reading = _private_copy(dataset), reading

    def __call__(self, rows: np.ndarray, seed: int) -> np.ndarray:
        with _seeded(seed):
            batch = np.stack([_pixels(_item(self.dataset, row)[0]) for row in rows.tolist()])
        images, _ = channels_last(batch, "The Dataset", self.reading.layout, None)
        return rescale(images, self.reading.scale)
