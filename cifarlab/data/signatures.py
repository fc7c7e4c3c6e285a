"""A few numbers for each image that resizing and recompressing hardly change: its lowest spatial frequencies.

Every sum is of whole numbers that its float type holds exactly, so all machines get the same result.
"""

import math
from functools import lru_cache

import numpy as np
from PIL import Image

LUMA_BANDS, CHROMA_BANDS = 12, 6
SMALLEST_SIDE = 6  # Smaller images are alike by chance. They get zeros, which match nothing.
LARGEST_SIDE, SHRUNK_SIDE = 128, 48
UNITS_PER_LEVEL = 16
COSINE_UNITS = 127
FLOAT_CONTRAST = 32
VALUES_AT_ONCE = 2**17
TO_LUMA_AND_CHROMA = np.array([[77, 150, 29], [-43, -85, 128], [128, -107, -21]])  # JPEG's, in 256ths.

# The plane, and the vertical and horizontal frequency, of each number.
PLANE, DOWN, ACROSS = np.array(
    [
        (plane, down, across)
        for plane, bands in enumerate((LUMA_BANDS, CHROMA_BANDS, CHROMA_BANDS))
        for down in range(bands)
        for across in range(bands - down)
    ]
).T
LENGTH = len(PLANE)
FINENESS = DOWN**2 + ACROSS**2  # Blurring takes from each number in proportion to this.
MIRROR = (-1) ** ACROSS  # Times a signature, it gives that of the mirror image.
WEIGHTS = UNITS_PER_LEVEL * np.sqrt((1 + (DOWN > 0)) * (1 + (ACROSS > 0))) / (1 + FINENESS / 30)
WEIGHTS[0] /= 4  # JPEG's ripples lighten a black background, so brightness counts for less.


def sign_images(images: np.ndarray) -> np.ndarray:
    """int16 (N, LENGTH) for images (N, H, W, C)."""
    # Small blocks stay in the CPU's cache, and need no fresh memory from the system.
    step = max(1, VALUES_AT_ONCE // max(1, math.prod(images.shape[1:])))
    blocks = [images[start : start + step] for start in range(0, len(images), step)]
    return np.concatenate([_sign_block(block) for block in blocks or [images]])


def _sign_block(images: np.ndarray) -> np.ndarray:
    count, height, width, channels = images.shape
    if min(height, width) < SMALLEST_SIDE:
        return np.zeros((count, LENGTH), np.int16)
    values = images.reshape(count, height, width * channels).astype(np.float32)
    if images.dtype == np.uint8:
        values -= 128
    else:  # Floats come on any scale.
        values -= values.mean(axis=(1, 2), keepdims=True)
        values = np.rint(values * FLOAT_CONTRAST / values.std(axis=(1, 2), keepdims=True).clip(1e-20))
    columns = (_cosines(height) @ values).reshape(-1, width * channels).astype(np.float64)
    spectra = (columns @ _row_transform(width, channels)).reshape(count, LUMA_BANDS, LUMA_BANDS, 3)
    levels = spectra[:, DOWN, ACROSS, PLANE] / (256 * COSINE_UNITS**2 * height * width)
    return np.rint(levels * WEIGHTS).astype(np.int16)


def sign_picture(picture: Image.Image) -> np.ndarray:
    """The signature of one whole picture in 8-bit grey or RGB."""
    if max(picture.size) > LARGEST_SIDE:
        picture = picture.resize((SHRUNK_SIDE, SHRUNK_SIDE), Image.Resampling.BILINEAR, reducing_gap=1)
    return sign_images(np.atleast_3d(np.asarray(picture))[None])[0]


@lru_cache(256)
def _cosines(length: int) -> np.ndarray:
    """The first rows of the discrete cosine transform, with zeros for those that are finer than the pixels."""
    bands = np.arange(LUMA_BANDS)[:, None]
    waves = np.cos(np.pi * bands * (np.arange(length) + 0.5) / length) * (bands < length)
    # Rounded twice, so that a half does not hang on the last bit of a cosine.
    return np.rint((waves * COSINE_UNITS).round(6)).astype(np.float32)


@lru_cache(256)
def _row_transform(width: int, channels: int) -> np.ndarray:
    planes = TO_LUMA_AND_CHROMA if channels == 3 else TO_LUMA_AND_CHROMA.sum(axis=1, keepdims=True)
    return np.kron(_cosines(width), planes).T.astype(np.float64)
