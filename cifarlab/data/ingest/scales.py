"""What pixel values mean: decided once from the training images, and followed by all later ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cifarlab.data.ingest import depth
from cifarlab.data.ingest.depth import Range, in_steps_of
from cifarlab.data.storage import chunks
from cifarlab.errors import CifarlabError

# White, for plain images; black and white, for deep ones; None for standardised values, which stay as they are.
Scale = float | Range | None
Measure = Callable[[np.ndarray], np.ndarray]  # Gives the levels of images. For files, levels are all we have.
OVERSHOOT = 1.02  # Resampling overshoots a little, without making 0-1 images into something else.
WIDEST_STANDARDISED = 2 * 255  # As when a mean is taken from bytes.


def value_range(images: np.ndarray, place: str) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for rows in chunks(images.shape):
        least, most = float(images[rows].min()), float(images[rows].max())
        if not np.isfinite([least, most]).all():
            first = rows.start + np.argwhere(~np.isfinite(images[rows]))[0, 0]
            raise CifarlabError(f"{place}: image {first} holds NaN or infinite values. Drop or mend it.")
        low, high = min(low, least), max(high, most)
    return low, high


def stated_range(stated: Any) -> Range:
    try:
        black, white = map(float, stated if np.ndim(stated) else (0, stated))
        if -np.inf < black < white < np.inf:
            return black, white
    except (TypeError, ValueError):
        pass
    raise CifarlabError(
        f"scale is {stated!r}. Give the value of white, or (black, white) with black the lower."
    )


def scale_of(images: np.ndarray, place: str, stated: Any, measure: Measure) -> Scale:
    if images.dtype == np.uint8 and stated in (None, 255):
        return 255
    low, high = value_range(images, place)
    white = _evident_white(images, low, high)
    if stated is not None:
        if images.dtype == np.uint8 and stated_range(stated)[1] > 256:
            raise CifarlabError(f"scale is {stated}, but {place} holds 8-bit images. Leave out scale.")
        is_passed = not np.ndim(stated) and high > stated_range(stated)[1] * OVERSHOOT
        if is_passed and depth.usual_range(measure(images))[1] > stated_range(stated)[1] * OVERSHOOT:
            raise CifarlabError(
                f"{place} has values up to {high:g}, but scale is {stated}. "
                f"Raise scale, or give scale=(0, {stated}) to clip them."
            )
        return white if white in (1, 255) and stated == white and not is_passed else stated_range(stated)
    if white is not None and white <= 255 and (high - low > white / 4 or in_steps_of(images, white / 255)):
        return (0, white) if images.dtype.name in ("uint16", "int16") else white
    if low < (1 - OVERSHOOT) * high and high - low <= WIDEST_STANDARDISED and not in_steps_of(images, 1):
        return None
    return depth.choose_range(measure(images))


def format_1_scale(images: np.ndarray, place: str, stated: float | None) -> float | None:
    if stated is not None or images.dtype == np.uint8:
        return stated or 255
    return _evident_white(images, *value_range(images, place))


def _evident_white(images: np.ndarray, low: float, high: float) -> float | None:
    if low < (1 - OVERSHOOT) * high:
        return None
    if 0.25 < high <= OVERSHOOT:
        return 1
    if not in_steps_of(images, 1):
        # Bytes would be too coarse for a narrow range of fractions.
        return 255 if 64 < high <= 255 * OVERSHOOT else 1 if _are_bytes_over_255(images, high) else None
    return max(255, 2 ** int(high).bit_length() - 1)


def follow_scale(
    images: np.ndarray, place: str, trained: Scale, trained_dtype: str, measure: Measure
) -> Scale:
    """The scale of further images: training's, unless their values rule that out."""
    if trained is None:
        if images.dtype == np.uint8 or (_look_plain(images, place) and "float" in trained_dtype):
            raise needs_own_preprocessing(place)
        return None
    if images.dtype == np.uint8:
        return trained if trained_dtype == "uint8" else 255
    low, high = value_range(images, place)
    black, white = trained if isinstance(trained, tuple) else (0, trained)
    is_signed = low < (1 - OVERSHOOT) * max(high, 1)
    has_fractions = images.dtype == bool or not in_steps_of(images, 1)
    is_unit = not is_signed and has_fractions and white > OVERSHOOT >= high
    if is_unit and ("float" not in trained_dtype or _are_bytes_over_255(images, high)):
        return 1
    if isinstance(trained, tuple):
        is_standardised = is_signed and has_fractions and black >= 0 and "float" not in trained_dtype
        if not is_standardised and not depth.lies_far_outside(measure(images), black, white):
            return trained
    elif not is_signed and not is_unit:
        if high <= white * OVERSHOOT:
            return trained
        if white == 1 and high <= 255 and not has_fractions:
            return 255
        if white in (1, 255) and images.dtype.name == "uint16" and high - low >= 2**14:
            return 0, depth.FULL_16_BITS  # No shallower camera gives so wide a range.
    raise CifarlabError(
        f"{place} has values from {low:g} to {high:g}, but the training images ran from {black:g} to {white:g}. "
        "Put these on the same scale, or load them with load_data(..., scale=)."
    )


def _look_plain(images: np.ndarray, place: str) -> bool:
    """Whether these are bytes, as they are or over 255, that nobody has standardised."""
    low, high = value_range(images, place)
    if low < 0 or low == high:
        return False
    if high > 1:
        return in_steps_of(images, 1)
    # A bright image on the scale -1 to 1 is in steps of 1/255 too, but only odd ones.
    return _are_bytes_over_255(images, high) and not in_steps_of((images[:64] + 1) / 2, 1 / 255)


def needs_own_preprocessing(place: str) -> CifarlabError:
    return CifarlabError(
        f"{place} holds plain images, but the training images were standardised before cifarlab got them. "
        "Give float arrays or a torch Dataset, standardised in the same way."
    )


def _are_bytes_over_255(images: np.ndarray, high: float) -> bool:
    return high <= OVERSHOOT and in_steps_of(images, 1 / 255)
