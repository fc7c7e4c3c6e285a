"""Data that is already in memory: arrays, tensors and lists of images."""

import io
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import GeneratorType
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from cifarlab.data.ingest.arrays import channels_last, choose_scale, rescale
from cifarlab.data.ingest.decode import plain_picture
from cifarlab.data.ingest.options import DEFAULTS, LoadOptions
from cifarlab.data.ingest.part import SPLIT_WORDS, Part
from cifarlab.data.ingest.scales import format_1_scale
from cifarlab.data.messages import listed
from cifarlab.data.split import Split, as_picture
from cifarlab.errors import CifarlabError

IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "pixels", "pixelvalues"}
IMAGE_WORDS |= {"data", "features", "inputs", "arr0"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets", "lbl", "lbls", "arr1"}
DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B")
SPLIT_PATTERN = re.compile("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)))


def read_objects(images: Any, options: LoadOptions = DEFAULTS) -> Part:
    """A Dataset, a DataLoader, or a list of pairs or dicts, is left for `read_dataset`."""
    images = [images] if is_picture(images) else images
    is_column = getattr(images, "ndim", 0) == 1 and not np.issubdtype(np.asarray(images).dtype, np.number)
    if is_column or isinstance(images, GeneratorType):  # As from a DataFrame, or from Path.glob.
        images = list(images)
    if isinstance(images, (list, tuple)):
        return _read_list(images, options.format_1)
    if hasattr(images, "__array__"):
        return Part("The array", as_array(images))
    dataset = images.dataset if hasattr(images, "batch_sampler") else images
    if hasattr(dataset, "__getitem__") and not isinstance(dataset, bytes | Split):
        return Part(f"The {type(dataset).__name__}", None, dataset=images)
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


def file_of(image: Any) -> str | bytes | None:
    """The content or the path of an image that is given as a file, as Hugging Face does with decode=False."""
    if isinstance(image, Mapping):
        return image.get("bytes") or image.get("path")
    return os.fspath(image) if isinstance(image, str | bytes | os.PathLike) else None


def existing_files(files: list[Any]) -> list[Any]:
    """Images as files: all paths, or else all contents."""
    paths = [file for file in files if isinstance(file, str)]
    if missing := [path for path in paths if not os.path.isfile(path)]:  # noqa: PTH113
        raise CifarlabError(f"There is no file {listed(missing)}. Give the paths of image files.")
    if len(paths) == len(files):
        return files
    return [Path(file).read_bytes() if isinstance(file, str) else file for file in files]


def _read_list(items: Any, format_1: bool) -> Part:
    if len(items) and all(isinstance(item, (str, os.PathLike)) for item in items):
        paths = existing_files([os.fspath(item) for item in items])
        return Part("The list of files", paths, ids=paths)
    if len(items) and isinstance(items[0], (tuple, Mapping)):
        return Part("The list", None, dataset=items)
    items = [item if is_picture(item) else as_array(item) for item in items]
    if not any(map(is_picture, items)):
        if len({array.shape for array in items}) <= 1:
            return Part("The list", np.array(items))
        if any(array.ndim < 2 for array in items):
            raise CifarlabError("The list holds flat rows of different lengths. Give rows of one length.")
    # Pillow holds colour only as bytes, so that is reduced here, on one scale for the whole list.
    shallow = [item for item in items if not is_picture(item) and not _is_deep(item)]
    scale = _scale_of(shallow, format_1) if shallow and not format_1 else None
    return Part("The list of images", [encode_picture(item, format_1, scale) for item in items])


def encode_picture(image: Any, format_1: bool = False, scale: Any = None) -> bytes:
    """A picture in memory takes the same path as one in a file, and so gives the same pixels.

    A deep grey one keeps its values. Any other array becomes bytes on `scale`, by default its own.
    """
    image = image if is_picture(image) else as_array(image)
    if _is_deep(image) and not format_1:
        values = pixels_of(image, format_1) if is_picture(image) else _as_batch(image)[0, ..., 0]
        is_short = values.dtype.kind in "iu" and values.min() >= 0 and values.max() < 2**16
        image = Image.fromarray(values.astype(np.uint16 if is_short else np.float32))
    else:
        if not is_picture(image):
            image = as_picture(rescale(_as_batch(image), scale or _scale_of([image], format_1))[0])
        image = plain_picture(image)
    buffer = io.BytesIO()
    image.save(buffer, "TIFF" if image.mode == "F" else "PNG", compress_level=0)
    return buffer.getvalue()


def pixels_of(image: Any, format_1: bool) -> np.ndarray:
    """A picture comes upright, and as bytes unless it is deep."""
    if not is_picture(image):
        return as_array(image)
    return np.asarray(
        ImageOps.exif_transpose(image) if _is_deep(image) and not format_1 else plain_picture(image)
    )


def _is_deep(image: Any) -> bool:
    if is_picture(image):
        return image.mode in DEEP_MODES
    return image.dtype not in (np.uint8, bool) and _as_batch(image).shape[3] == 1


def _as_batch(image: np.ndarray) -> np.ndarray:
    return channels_last(image[None], "An image in the list", None, None)[0]


def _scale_of(images: Iterable[np.ndarray], format_1: bool) -> Any:
    values = np.concatenate([image.ravel() for image in images]).reshape(1, -1, 1, 1)
    if (scale := (format_1_scale if format_1 else choose_scale)(values, "The list", None)) is None:
        raise CifarlabError("The list holds standardised images of several sizes. Resize them to one.")
    return scale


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
