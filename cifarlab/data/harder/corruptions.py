"""Corrupted test images, after Hendrycks and Dietterich (2019). They are not the published CIFAR-10-C files.

Each corruption takes one HWC image from 0 to 1, its strength, and that image's own random generator.
"""

import io
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image

from cifarlab.data.harder.steps import STRENGTHS, Corruption
from cifarlab.data.split import Split, as_picture
from cifarlab.data.storage import allocate, chunks
from cifarlab.errors import CifarlabError


def _impulse_noise(image: np.ndarray, share: float, random: Generator) -> np.ndarray:
    draws = random.random(image.shape)
    return np.where(draws < share, draws < share / 2, image)


def _blur(image: np.ndarray, sigma: float, _: Generator) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(image, (sigma, sigma, 0), mode="nearest")


def _contrast(image: np.ndarray, factor: float, _: Generator) -> np.ndarray:
    means = image.mean((0, 1))
    return means + factor * (image - means)


def _brightness(image: np.ndarray, gain: float, _: Generator) -> np.ndarray:
    """It is added to the value of HSV, so hue and saturation stay."""
    value = image.max(2, keepdims=True)
    return np.divide(image, value, np.ones_like(image), where=value > 0) * np.minimum(value + gain, 1)


def _jpeg(image: np.ndarray, quality: float, _: Generator) -> np.ndarray:
    _picture(image).save(file := io.BytesIO(), "jpeg", quality=int(quality))
    return _values(Image.open(file))


def _pixelate(image: np.ndarray, share: float, _: Generator) -> np.ndarray:
    picture = _picture(image)
    small = max(1, int(picture.width * share)), max(1, int(picture.height * share))
    return _values(picture.resize(small, Image.Resampling.BOX).resize(picture.size, Image.Resampling.BOX))


def _values(picture: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(picture)) / 255


def _bytes(image: np.ndarray) -> np.ndarray:
    return np.rint(255 * image.clip(0, 1)).astype(np.uint8)


def _picture(image: np.ndarray) -> Image.Image:
    return as_picture(_bytes(image))


CORRUPTIONS: dict[str, Callable[[np.ndarray, float, Generator], np.ndarray]] = {
    "gaussian_noise": lambda image, deviation, random: random.normal(image, deviation),
    "shot_noise": lambda image, photons, random: random.poisson(image * photons) / photons,
    "impulse_noise": _impulse_noise,
    "blur": _blur,
    "contrast": _contrast,
    "brightness": _brightness,
    "jpeg": _jpeg,
    "pixelate": _pixelate,
}


def corrupted(split: Split, steps: Iterable[Any]) -> Split:
    """After those of the steps that corrupt. An image's draws follow from its content and the seed."""
    for step in (step for step in steps if isinstance(step, Corruption)):
        if split.are_features or split.dtype != np.uint8:
            held = "rows of numbers" if split.are_features else "images that are already standardised"
            raise CifarlabError(f"corrupted needs plain pictures, but this data holds {held}.")
        corrupt, strength = CORRUPTIONS[step.kind], STRENGTHS[step.kind][step.severity - 1]
        pixels = allocate((len(split), *split.shape[1:], split.shape[0]), np.uint8)
        for rows in chunks(pixels.shape):
            for image, key, target in zip(split.take(rows), split.hashes[rows], pixels[rows], strict=True):
                target[:] = _bytes(corrupt(image / 255, strength, np.random.default_rng([step.seed, key])))
        # Near-copies are still told by the clean pictures.
        changed = split.with_images(pixels)._with(_signatures=split.signatures())
        split = changed.marked(" and ".join(filter(None, (split.corruption, step.described))))
    return split
