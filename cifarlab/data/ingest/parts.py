"""A part's images, whatever holds them, read into a Split: training's first, and others in the same way."""

from dataclasses import replace

import numpy as np

from cifarlab.data.ingest import pixels
from cifarlab.data.ingest.decode import refit
from cifarlab.data.ingest.found import Encoded, Found, Part
from cifarlab.data.ingest.layouts import LAYOUTS, channels_last
from cifarlab.data.ingest.photos import read_photos
from cifarlab.data.messages import describe_shape
from cifarlab.data.reading import Reading
from cifarlab.data.split import Shape, Split
from cifarlab.errors import CifarlabError


def without_datasets(found: Found) -> Found:
    """Each torch Dataset replaced by the images that it gives. Only then is torch imported."""
    result = replace(found, parts={})
    for split, part in found.parts.items():
        if isinstance(part.images, (np.ndarray, Encoded)):
            result.add(split, part, found.names)
        else:
            from cifarlab.data.ingest.torch_dataset import read_dataset

            result.add(split, *read_dataset(part, may_be_live=split in ("all", "train")))
    return result


def read_training_array(
    part: Part, layout: str | None, image_shape: tuple[int, ...] | None, scale: float | None
) -> tuple[Split, Reading]:
    array = pixels.as_numbers(part.images, part.place)
    images, layout = channels_last(array, part.place, layout or part.layout, image_shape)
    if layout == "features":
        pixels.value_range(images, part.place)
        scale = None
    elif scale is None:
        scale = pixels.choose_scale(images, part.place)
    elif (high := pixels.value_range(images, part.place)[1]) > scale * pixels.OVERSHOOT or scale <= 0:
        raise CifarlabError(f"{part.place} has values up to {high:g}, but scale is {scale:g}. Raise scale.")
    split = Split(pixels.rescale(images, scale), ids=part.ids, hashes=part.hashes)
    return split, Reading(scale, array.dtype.name, layout)


def read_further(
    part: Part, shape: Shape, reading: Reading, skipped: dict[str, str]
) -> tuple[Split, np.ndarray]:
    """Images in the given shape, and a mask of those in the part that could be read."""
    if isinstance(part.images, Encoded):
        if reading.scale is None:
            raise pixels.needs_own_preprocessing(part.place)
        return read_photos(part, shape, skipped)
    images = _like_training(pixels.as_numbers(part.images, part.place), part, shape, reading)
    if reading.layout == "features":
        pixels.value_range(images, part.place)
        scale = None
    else:
        scale = pixels.follow_scale(images, part.place, reading.scale, reading.dtype)
    split = Split(pixels.rescale(images, scale), ids=part.ids, hashes=part.hashes)
    if split.shape != shape:
        if scale is None:
            raise CifarlabError(
                f"{part.place} holds {describe_shape(split.shape)}, but training had "
                f"{describe_shape(shape)}. Bring them to the same shape."
            )
        split = Split(refit(split.images, shape), ids=part.ids, hashes=split.hashes)
    return split, np.ones(len(split), bool)


def _like_training(array: np.ndarray, part: Part, shape: Shape, reading: Reading) -> np.ndarray:
    channels, height, width = shape
    values = channels * height * width
    if part.labels is None and _is_one_image(array.shape, shape):
        array = array[None]
    layout = part.layout
    is_flat_again = array.ndim == 2 and reading.layout in ("planes", "interleaved")
    fits_both_ways = array.shape[1:] == (height, width, channels) == (channels, height, width)
    if reading.layout == "features" or (layout not in LAYOUTS and (is_flat_again or fits_both_ways)):
        layout = reading.layout
    fits = array.ndim == 2 and array.shape[1] in (values, height * width, 3 * height * width)
    images, layout = channels_last(array, part.place, layout, (height, width) if fits else None)
    if layout == "features" != reading.layout:
        raise CifarlabError(
            f"{part.place} has shape {array.shape}, which is not {describe_shape(shape)} images like "
            "training's. Give an array of shape (N, H, W) or (N, H, W, C)."
        )
    return images


def _is_one_image(found: tuple[int, ...], shape: Shape) -> bool:
    channels, height, width = shape
    if len(found) == 3:
        is_grey_batch = found[1:] == (height, width) and (channels == 1 or found[0] != 3)
        return not is_grey_batch and (found[2] in (1, 3, 4) or found[0] == 3)
    if len(found) == 2:
        return height > 1 and found[1] not in (height * width, 3 * height * width)
    return len(found) == 1
