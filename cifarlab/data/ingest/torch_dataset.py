"""A torch Dataset. It is read once, unless its transform is random: then it runs for every batch."""

import copy
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset
from xxhash import xxh3_64_intdigest

from cifarlab.data.ingest.arrays import channels_last, rescale
from cifarlab.data.ingest.decode import MAX_HASHED_PIXELS, plain_picture
from cifarlab.data.ingest.memory import as_array, encode_picture, is_picture, role_of
from cifarlab.data.ingest.part import Part
from cifarlab.data.split import Split
from cifarlab.data.storage import allocate, copy_of
from cifarlab.errors import CifarlabError, say


def read_dataset(part: Part, may_be_live: bool) -> None:
    """Fill the part in from its Dataset."""
    dataset = part.dataset
    if not len(dataset):
        raise CifarlabError(f"{part.place} is empty. Give a Dataset that holds images.")
    inner = _innermost(dataset)
    names = None if getattr(inner, "target_transform", None) else getattr(inner, "classes", None)
    if isinstance(names, (list, tuple)) and all(isinstance(name, str) for name in names):
        part.names = list(names)
    part.dataset = dataset if may_be_live and _is_random(dataset) else None
    transforms = (getattr(dataset, name, True) for name in ("transform", "target_transform"))
    if not any(transforms) and hasattr(dataset, "samples") and hasattr(dataset, "class_to_idx"):
        paths, part.labels = zip(*dataset.samples, strict=True)
        part.images = part.ids = list(map(str, paths))
        return
    with _seeded(0):
        part.images, labels = _read_items(dataset, part.place, must_stack=part.dataset is not None)
        # So that an image keeps its side of each split when the transform is edited.
        with suppress(Exception):  # The Dataset relies on its transform; the transformed images will serve.
            if getattr(inner, "transform", None) is not None:
                images = map(partial(_pixels_at, _untransformed(dataset)), range(len(dataset)))
                part.hashes = np.array([xxh3_64_intdigest(image.tobytes()) for image in images], np.uint64)
    if labels[0] is not None:
        part.labels = [label.tolist() if hasattr(label, "tolist") else label for label in labels]


def _read_items(dataset: Any, place: str, must_stack: bool) -> tuple[Any, list[Any]]:
    """The images and labels. Pictures that are large, or of several sizes, are encoded instead of stacked."""
    first, rows = _item(dataset, 0)[0], range(len(dataset))
    can_vary = is_picture(first) and not must_stack
    if not can_vary or first.width * first.height <= MAX_HASHED_PIXELS:
        first, reseed = _pixels(first), _is_random(dataset)
        images, labels = allocate((len(rows), *first.shape), first.dtype), []
        # With one seed for all, copies of an image come out alike; unless the images are the draws themselves.
        _seed(0)
        is_generated = reseed and np.array_equal(first, _pixels_at(dataset, rows[-1]))
        for row in rows:
            if reseed:
                _seed(row if is_generated else 0)
            image, label = _item(dataset, row)
            if (pixels := _pixels(image)).shape != first.shape:
                break
            images[row] = pixels
            labels.append(label)
        if len(labels) == len(rows):
            return images, labels
        if not can_vary:
            raise CifarlabError(
                f"{place}: item {row} has shape {pixels.shape} but item 0 has {first.shape}. "
                "Add a Resize or crop to its transform."
            )
    encoded = [(encode_picture(image), label) for image, label in map(partial(_item, dataset), rows)]
    return [image for image, _ in encoded], [label for _, label in encoded]


def redrawn(split: Split, dataset: Any, layout: str, scale: float | None) -> Split:
    """The split, with each batch drawn anew from a copy of the Dataset that later edits do not reach."""
    say("The Dataset's transform is random, so it runs on every batch, and cifarlab adds none of its own.")
    held = getattr(_innermost(dataset), "__dict__", {}).values()
    arrays = {id(a): copy_of(a) for a in held if isinstance(a, np.ndarray) and a.dtype != object}
    try:
        dataset = copy.deepcopy(dataset, arrays)  # Large arrays have gone to disk.
    except Exception:  # It holds an open file or the like, so its images are not in memory to be edited.
        dataset = copy.copy(dataset)
    redraw = partial(_redraw, dataset, layout, scale)
    return Split(split.images, split.labels, split.ids, hashes=split.hashes, redraw=redraw)


def _redraw(dataset: Any, layout: str, scale: float | None, rows: np.ndarray, seed: int) -> np.ndarray:
    with _seeded(seed):
        batch = np.stack([_pixels_at(dataset, row) for row in rows.tolist()])
    return rescale(channels_last(batch, "The Dataset", layout, None)[0], scale)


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
        _seed(0)
        first, second = ([_pixels_at(dataset, row) for row in range(min(16, len(dataset)))] for _ in range(2))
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
    return np.asarray(plain_picture(image)) if is_picture(image) else as_array(image)


def _pixels_at(dataset: Any, row: int) -> np.ndarray:
    return _pixels(_item(dataset, row)[0])


def _innermost(dataset: Any) -> Any:
    return _innermost(dataset.dataset) if isinstance(dataset, Subset) else dataset


def _untransformed(dataset: Any) -> Any:
    if isinstance(dataset, Subset):
        return Subset(_untransformed(dataset.dataset), dataset.indices)
    bare = copy.copy(dataset)
    bare.transform = lambda image: image
    return bare
