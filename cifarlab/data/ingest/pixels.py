"""Pixel values on any scale, as uint8; standardised ones, as float32."""

import numpy as np

from cifarlab.data.storage import MAX_BYTES_IN_MEMORY, allocate, chunks
from cifarlab.errors import CifarlabError

# Resampling overshoots a little, without making 0-1 images into something else.
OVERSHOOT = 1.02


def as_numbers(array: np.ndarray, place: str) -> np.ndarray:
    if array.size == 0 or array.ndim == 0:
        raise CifarlabError(f"{place} holds no images (its shape is {array.shape}). Give at least one.")
    if array.dtype.kind not in "biuf":
        raise CifarlabError(f"{place} holds {array.dtype} values, not pixels. Give an array of numbers.")
    return array


def value_range(images: np.ndarray, place: str) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for rows in chunks(images.shape):
        block = images[rows]
        least, most = float(block.min()), float(block.max())
        if not (np.isfinite(least) and np.isfinite(most)):
            first = rows.start + int(np.argmin(np.isfinite(block).reshape(len(block), -1).all(axis=1)))
            raise CifarlabError(
                f"{place}: image {first} holds NaN or infinite values. Drop such images or fill the gaps in."
            )
        low, high = min(low, least), max(high, most)
    return low, high


def choose_scale(images: np.ndarray, place: str, stated: float | None = None) -> float | None:
    """The value that means white, for a whole data set; None if its values are to be used as they are."""
    if images.dtype == np.uint8 and stated is None:
        return 255
    low, high = value_range(images, place)
    if stated is not None:
        if high > stated * OVERSHOOT or stated <= 0:
            raise CifarlabError(f"{place} has values up to {high:g}, but scale is {stated:g}. Raise scale.")
        return stated
    if low < (1 - OVERSHOOT) * high:
        return None
    if 0.25 < high <= OVERSHOOT:
        return 1
    if not _in_steps_of(images, 1):
        # Bytes would be too coarse for a narrow range of fractions.
        return 255 if 64 < high <= 255 * OVERSHOOT else 1 if _are_bytes_over_255(images, high) else None
    return max(255, 2 ** int(high).bit_length() - 1)


def follow_scale(images: np.ndarray, place: str, trained: float | None, trained_dtype: str) -> float | None:
    """The scale of further images: training's, unless their values rule that out."""
    if trained is None:
        if images.dtype == np.uint8 or (_look_plain(images, place) and "float" in trained_dtype):
            raise needs_own_preprocessing(place)
        return None
    if images.dtype == np.uint8:
        return trained if trained_dtype == "uint8" else 255
    low, high = value_range(images, place)
    if low >= (1 - OVERSHOOT) * max(high, 1):
        if trained > OVERSHOOT >= high and (images.dtype == bool or not _in_steps_of(images, 1)):
            if "float" not in trained_dtype or _are_bytes_over_255(images, high):
                return 1
        elif high <= trained * OVERSHOOT:
            return trained
        elif trained == 1 and high <= 255 and _in_steps_of(images, 1):
            return 255
    raise CifarlabError(
        f"{place} has values from {low:g} to {high:g}, but the training images ran from 0 to {trained:g}. "
        "Put these on the same scale."
    )


def _look_plain(images: np.ndarray, place: str) -> bool:
    """Whether these are bytes, as they are or over 255, that nobody has standardised."""
    low, high = value_range(images, place)
    if low < 0 or low == high:
        return False
    if high > 1:
        return _in_steps_of(images, 1)
    # A bright image on the scale -1 to 1 is in steps of 1/255 too, but only odd ones.
    return _are_bytes_over_255(images, high) and not _in_steps_of((images[:64] + 1) / 2, 1 / 255)


def needs_own_preprocessing(place: str) -> CifarlabError:
    return CifarlabError(
        f"{place} holds plain images, but the training images were standardised before cifarlab got them. "
        "Give float arrays or a torch Dataset, standardised in the same way."
    )


def _in_steps_of(images: np.ndarray, step: float) -> bool:
    if images.dtype.kind != "f":
        return True
    steps = images[:: max(1, len(images) // 64)].astype(np.float32) / step
    return bool(np.abs(steps - steps.round()).max() < 1e-3)


def _are_bytes_over_255(images: np.ndarray, high: float) -> bool:
    return high <= OVERSHOOT and _in_steps_of(images, 1 / 255)


def rescale(images: np.ndarray, scale: float | None) -> np.ndarray:
    """(N, H, W, C) in its final type, with transparency laid over white."""
    dtype = np.float32 if scale is None else np.uint8
    ready = images.dtype == dtype and scale in (None, 255) and images.shape[3] != 4
    # All else is copied, as its owner may go on to change it. A Split notices when a mapped file changes.
    is_in_file = getattr(images, "filename", None) and getattr(images, "mode", None) == "r"
    if ready and is_in_file and images.nbytes > MAX_BYTES_IN_MEMORY:
        return images
    result = allocate((*images.shape[:3], min(images.shape[3], 3)), dtype)
    for rows in chunks(images.shape):
        block = images[rows]
        if scale is not None and not ready:
            block = np.clip(block.astype(np.float32) * np.float32(255 / scale), 0, 255)
            if block.shape[3] == 4:
                block = 255 + (block[..., :3] - 255) * (block[..., 3:] / 255)
            block = block.round()
        result[rows] = block[..., :3]
    return result
