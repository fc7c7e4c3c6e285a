"""Images with more values than a byte holds: which of them are black and white for a whole set."""

import math

import numpy as np
from xxhash import xxh3_64_intdigest

from cifarlab.data.storage import chunks

Range = tuple[float, float]  # The values that mean black and white.
LEVELS = LEAST, LOW, MIDDLE, HIGH, MOST = range(5)  # What is measured of each image.
FULL_16_BITS = 65535
ODD_IMAGES = 0.05  # So many may be far brighter or darker than the rest, at no cost to their contrast.
MARGIN = 0.25  # What lies this far outside the usual range is still kept.
NEARLY_FULL = 0.8


def levels_of(images: np.ndarray) -> np.ndarray:
    """(N, 5) values of (N, H, W, C) images. LOW and HIGH disregard hot pixels, dead pixels and filled areas."""
    return np.concatenate([_levels(np.asarray(images[rows, ..., :3])) for rows in chunks(images.shape)])


def _levels(images: np.ndarray) -> np.ndarray:
    # For 16 bits, numpy's stable sort is a radix sort, and several times quicker.
    ordered = np.sort(images.reshape(len(images), -1), kind="stable" if images.itemsize <= 2 else None)
    least, most, rows = ordered[:, 0], ordered[:, -1], np.arange(len(images))
    # Borders, masks and burnt-in labels are filled with zero, a negative code or the largest value there is.
    is_below = images <= np.minimum(least, 0)[:, None, None, None]
    is_above = images == np.int32(FULL_16_BITS)
    below, above = (np.array([*map(np.count_nonzero, mask)]) for mask in (is_below, is_above))
    first = np.minimum(below, ordered.shape[1] - 1)
    last = np.maximum(ordered.shape[1] - 1 - above, first)
    low, middle, high = (ordered[rows, first + (last - first) * share // 100] for share in (1, 50, 99))
    if min(images.shape[1:3]) > 1:
        # A spot may be far less than 1% of an image. Unlike a hot pixel, it covers a square of 2x2.
        inner = np.where(is_below | is_above, middle[:, None, None, None], images)
        low = np.minimum(low, _of_each_square(np.maximum, inner).min(axis=(1, 2, 3)))
        high = np.maximum(high, _of_each_square(np.minimum, inner).max(axis=(1, 2, 3)))
    return np.stack([least, low, middle, high, most], axis=1)


def _of_each_square(extreme: np.ufunc, images: np.ndarray) -> np.ndarray:
    pairs = extreme(images[:, 1:], images[:, :-1])
    return extreme(pairs[:, :, 1:], pairs[:, :, :-1])


def usual_range(levels: np.ndarray) -> Range:
    """What nearly all the images keep within."""
    low = float(np.quantile(levels[:, LOW], ODD_IMAGES, method="higher"))
    high = float(np.quantile(levels[:, HIGH], 1 - ODD_IMAGES, method="lower"))
    return (low, high) if low < high else (float(levels.min()), float(levels.max()))


def choose_range(levels: np.ndarray) -> Range:
    """All of a bit depth if the images nearly fill it; else the band that they lie in."""
    values, (low, high) = levels.astype(np.float64), usual_range(levels)
    lowest, highest = low - MARGIN * (high - low), high + MARGIN * (high - low)
    kept = values[(values >= lowest) & (values <= highest)]
    full = 1 if kept.max() <= 1 else max(255, 2 ** int(kept.max()).bit_length() - 1)
    if kept.min() >= 0 and (np.ptp(kept) >= NEARLY_FULL * full or in_steps_of(kept, full / 255)):
        return 0, full
    black, white = max(lowest, float(values.min())), min(highest, float(values.max()))
    # Round numbers seldom change when images are added.
    digits = -math.floor(math.log10((white - black or 1) / 30))
    first, last = math.floor(black * 10**digits), math.ceil(white * 10**digits)
    return round(first / 10**digits, digits), round(max(last, first + 1) / 10**digits, digits)


def lies_far_outside(levels: np.ndarray, black: float, white: float) -> bool:
    """Whether these images are, on the whole, on another scale."""
    typical, span = np.median(levels, axis=0), white - black
    return bool(typical[MIDDLE] > white + span or typical[HIGH] < black - span)


def in_steps_of(values: np.ndarray, step: float) -> bool:
    if values.dtype.kind != "f":
        return True
    steps = values[:: max(1, len(values) // 64)].astype(np.float32) / step
    return bool(np.abs(steps - steps.round()).max() <= 1e-3 * min(1, np.abs(steps).max()))


def deep_hash(image: np.ndarray) -> int:
    """By its own values, so whatever the scale of its set. Bytes kept in a wider type are known as bytes."""
    values = np.ascontiguousarray(image, np.float32)
    step = 257 if (most := values.max()) > 255 else 1
    are_bytes = most % step == 0 and most <= FULL_16_BITS and values.min() >= 0 and not (values % step).any()
    return xxh3_64_intdigest(((values // step).astype(np.uint8) if are_bytes else values).data)
