"""A torch Dataset. It is read once, unless its transform is random: then it runs for every batch."""

import copy
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset
from xxhash import xxh3_64_intdigest

from cifarlab.data.dataset import Split
from cifarlab.data.decode import MAX_HASHED_PIXELS, plain_colours, upright
from cifarlab.data.found import Encoded, Found, Part
from cifarlab.data.layouts import channels_last
from cifarlab.data.pixels import rescale
from cifarlab.data.readers.memory import as_array, encode_picture, is_picture, role_of
from cifarlab.data.reading import Reading
from cifarlab.data.storage import allocate
from cifarlab.errors import CifarlabError, say


def read_datasets(found: Found) -> tuple[Found, Callable[[Split, Reading], Split] | None]:
    """Arrays in place of Datasets; and, if training's is random, what makes its Split live."""
    result, make_live = replace(found, parts={}), None
    for split, part in found.parts.items():
        if isinstance(part.images, (np.ndarray, Encoded)):
            result.add(split, part, found.names)
            continue
        dataset = part.images
        if not len(dataset):
            raise CifarlabError(f"{part.place} is empty. Give a Dataset that holds images.")
        is_live = split in ("all", "train") and _is_random(dataset)
        read = _read_once(part, must_stack=is_live)
        result.add(split, read, _class_names(dataset))
        if is_live:
            make_live = partial(_live_split, dataset)
    return result, make_live


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


def _random_state() -> tuple[Any, ...]:
    return torch.get_rng_state(), random.getstate(), np.random.get_state()  # noqa: NPY002


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Transforms draw on the global generators, which are put back as they were."""
    of_torch, of_python, of_numpy = _random_state()
    _seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(of_torch)
        random.setstate(of_python)
        np.random.set_state(of_numpy)  # noqa: NPY002


def _is_random(dataset: Any) -> bool:
    def next_draws() -> tuple[float, ...]:
        return torch.rand(1).item(), random.random(), np.random.random()  # noqa: NPY002

    with _seeded(0):
        untouched = next_draws()
    with _seeded(0):
        rows = range(min(16, len(dataset)))
        first, second = ([_pixels(_item(dataset, row)[0]) for row in rows] for _ in range(2))
        # A transform with a generator of its own shows only in its results.
        return next_draws() != untouched or not all(
            map(partial(np.array_equal, equal_nan=True), first, second)
        )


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
            pairs = (_item(dataset, row) for row in range(len(dataset)))
            contents, own_labels = zip(
                *((encode_picture(image), label) for image, label in pairs), strict=True
            )
        read = Part(part.place, Encoded(list(contents)) if images is None else images, part.labels)
        read.hashes = _untransformed_hashes(dataset)
    if read.labels is None and own_labels[0] is not None:
        read.labels = [label.tolist() if hasattr(label, "tolist") else label for label in own_labels]
    return read


def _stack(part: Part, first: np.ndarray, can_vary: bool) -> tuple[np.ndarray | None, Any]:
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
    bare.transform = _unchanged
    return bare


def _unchanged(image: Any) -> Any:
    return image


def _untransformed_hashes(dataset: Any) -> np.ndarray | None:
    """So that an image keeps its side of each split when the transform is edited."""
    try:
        if (bare := _untransformed(dataset)) is None:
            return None
        images = (_pixels(_item(bare, row)[0]) for row in range(len(bare)))
        return np.array([xxh3_64_intdigest(image.tobytes()) for image in images], np.uint64)
    except Exception:  # The Dataset relies on its transform; the transformed images will serve.
        return None


def _class_names(dataset: Any) -> list[str] | None:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    is_usable = isinstance(names, (list, tuple)) and getattr(dataset, "target_transform", None) is None
    return names if is_usable and all(isinstance(name, str) for name in names or ()) else None


@dataclass
class _Redraw:
    dataset: Any
    reading: Reading

    def __call__(self, rows: np.ndarray, seed: int) -> np.ndarray:
        with _seeded(seed):
            batch = np.stack([_pixels(_item(self.dataset, row)[0]) for row in rows.tolist()])
        images, _ = channels_last(batch, "The Dataset", self.reading.layout, None)
        return rescale(images, self.reading.scale)


def _live_split(dataset: Any, split: Split, reading: Reading) -> Split:
    say("The Dataset's transform is random, so it runs on every batch, and cifarlab adds none of its own.")
    return Split(split.images, ids=split.ids, hashes=split.hashes, redraw=_Redraw(dataset, reading))
