"""Data that is already in memory: arrays, tensors, lists of images, and arrays under keys."""

import io
import os
import re
from collections.abc import Callable, Mapping
from types import GeneratorType
from typing import Any

import numpy as np

from cifarlab.data.ingest.arrays import channels_last, choose_scale, rescale
from cifarlab.data.ingest.decode import as_picture, plain_picture
from cifarlab.data.ingest.part import SPLIT_WORDS, Part, Parts
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError

IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data", "features", "pixels", "inputs", "arr0"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets", "lbl", "lbls", "arr1"}
CLASS_NAME_KEYS = ("classes", "class_names", "label_names", "target_names")
SPLIT_PATTERN = re.compile("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)))


def read_objects(images: Any) -> Part:
    """A torch Dataset, or a list of pairs, is left for `read_dataset`."""
    images = [images] if is_picture(images) else images
    is_column = getattr(images, "ndim", 0) == 1 and not np.issubdtype(np.asarray(images).dtype, np.number)
    if is_column or isinstance(images, GeneratorType):  # As from a DataFrame, or from Path.glob.
        images = list(images)
    if isinstance(images, (list, tuple)):
        return _read_list(images)
    if hasattr(images, "__array__"):
        return Part("The array", as_array(images))
    if hasattr(images, "batch_sampler"):
        images = images.dataset
    if hasattr(images, "__len__") and hasattr(images, "__getitem__") and not isinstance(images, bytes):
        return Part(f"The {type(images).__name__}", None, dataset=images)
    raise CifarlabError(
        f"Images cannot be read from a value of type {type(images).__name__}. "
        "Give a name, a path, an array, or a torch Dataset that has a length."
    )


def as_array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    return np.asanyarray(values)


def is_picture(item: Any) -> bool:
    return hasattr(item, "getbands")


def _read_list(items: Any) -> Part:
    if len(items) and all(isinstance(item, (str, os.PathLike)) for item in items):
        paths = [os.fspath(item) for item in items]
        if missing := [path for path in paths if not os.path.isfile(path)]:  # noqa: PTH113
            raise CifarlabError(f"There is no file {listed(missing)}. Give the paths of image files.")
        return Part("The list of files", paths, ids=paths)
    if len(items) and isinstance(items[0], tuple):
        return Part("The list", None, dataset=items)
    if not any(map(is_picture, items)):
        items = [as_array(item) for item in items]
        if len({array.shape for array in items}) <= 1:
            return Part("The list", np.array(items))
        if any(array.ndim < 2 for array in items):
            raise CifarlabError("The list holds flat rows of different lengths. Give rows of one length.")
    return Part("The list of images", [encode_picture(item) for item in items])


def encode_picture(image: Any) -> bytes:
    """A picture in memory takes the same path as one in a file, and so gives the same pixels."""
    if not is_picture(image):
        batch, _ = channels_last(as_array(image)[None], "An image in the list", None, None)
        if (scale := choose_scale(batch, "An image in the list")) is None:
            raise CifarlabError("The list holds standardised images of several sizes. Resize them to one.")
        image = as_picture(rescale(batch, scale)[0])
    buffer = io.BytesIO()
    plain_picture(image).save(buffer, "PNG", compress_level=0)
    return buffer.getvalue()


def role_of(key: str, strict: bool = False) -> tuple[str, str] | None:
    """'x_train', 'trainX' and 'train_images' are all ('train', 'images'); so is 'my_x_train', unless strict."""
    plain = re.sub("[^a-z0-9]", "", key.lower())
    word = SPLIT_PATTERN.search(plain)
    rest = plain.replace(word[0], "", 1) if word else plain
    words = {rest} - {"data"} if strict else {rest, *re.findall("[a-z]+", key.lower())}
    role = "labels" if words & LABEL_WORDS else "images" if words & IMAGE_WORDS else None
    if role is None or words & {"names", "pred", "predictions"}:
        return None
    return SPLIT_WORDS[word[0]] if word else "all", role


def read_keyed(arrays: Mapping[str, Any], place: str, read: Callable[[Any], Any] = lambda x: x) -> Parts:
    """Arrays under names such as Keras's x_train and y_test. A lone array is images.

    If the values are files, `read` opens those that are wanted.
    """
    keys: dict[tuple[str, str], str] = {}
    exact = {role_of(str(key), strict=True) for key in arrays}
    for key in arrays:
        role = ("all", "images") if len(arrays) == 1 else role_of(str(key))
        if role is None or (role in exact and len(arrays) > 1 and not role_of(str(key), strict=True)):
            continue
        if keys.setdefault(role, key) != key:
            raise CifarlabError(f"{place}: both {keys[role]!r} and {key!r} could be the {role[1]}. Keep one.")
    classes = next((np.ravel(read(arrays[key])) for key in CLASS_NAME_KEYS if key in arrays), np.empty(0))
    parts, names = {}, list(map(str, classes)) if classes.dtype.kind == "U" else None
    for (split, kind), key in keys.items():
        if kind == "images":
            labels = read(arrays[keys[split, "labels"]]) if (split, "labels") in keys else None
            parts[split] = Part(f"{place}: {key}", as_array(read(arrays[key])), labels, names=names)
        elif (split, "images") not in keys:
            raise CifarlabError(f"{place} has the labels {key!r} but not their images. Add them.")
    if not parts:
        raise CifarlabError(
            f"{place} holds {listed(arrays) or 'nothing'}, and none is known as images. "
            "Name the arrays x_train, y_train, x_test and y_test, or x and y."
        )
    return parts
