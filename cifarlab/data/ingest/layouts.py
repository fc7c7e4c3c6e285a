"""Arrays in any layout, viewed as (N, H, W, C)."""

import math

import numpy as np

from cifarlab.errors import CifarlabError, did_you_mean

LAYOUTS = ("nhwc", "nchw", "planes", "interleaved", "features")
UNORDERED = "pixels"  # A reader's word for rows that are surely images, in an order yet to be found.
CHANNEL_COUNTS = (1, 3, 4)
SMALLEST_FLAT_SIDE = 8


def check_layout(layout: str | None) -> None:
    if layout is not None and layout not in LAYOUTS:
        raise CifarlabError(f"layout is {layout!r}.{did_you_mean(layout, LAYOUTS)} Use one of {LAYOUTS}.")


def channels_last(
    array: np.ndarray, place: str, layout: str | None, image_shape: tuple[int, ...] | None
) -> tuple[np.ndarray, str]:
    """A view of the array, and the layout it was read in."""
    if array.ndim == 2:
        return _unflatten(array, place, layout, image_shape)
    if layout == "features":
        return array.reshape(len(array), 1, -1, 1), layout
    if array.ndim == 3:
        return array[..., None], "nhwc"
    if array.ndim == 4:
        layout = layout if layout in ("nhwc", "nchw") else _channel_axis(array.shape, place)
        images = array.transpose(0, 2, 3, 1) if layout == "nchw" else array
        if images.shape[3] in CHANNEL_COUNTS:
            return images, layout
    raise CifarlabError(
        f"{place} has shape {array.shape}. Images must be (N, H, W), (N, H, W, C) or (N, C, H, W) "
        "with 1, 3 or 4 channels, or flat rows (N, values)."
    )


def is_one_image(found: tuple[int, ...], trained: tuple[int, int, int]) -> bool:
    """Whether an array of this shape is a single image, not a batch of those that training had."""
    channels, height, width = trained
    if len(found) == 3:
        is_grey_batch = found[1:] == (height, width) and (channels == 1 or found[0] != 3)
        return not is_grey_batch and (found[2] in CHANNEL_COUNTS or found[0] == 3)
    if len(found) == 2:
        return height > 1 and found[1] not in (height * width, 3 * height * width)
    return len(found) == 1


def _channel_axis(shape: tuple[int, ...], place: str) -> str:
    _, first, middle, last = shape
    if first not in CHANNEL_COUNTS or last not in CHANNEL_COUNTS:
        return "nchw" if first in CHANNEL_COUNTS else "nhwc"
    if first == last == 1 or first == middle != last:
        return "nhwc"
    if first != middle == last:
        return "nchw"
    raise CifarlabError(
        f"{place} has shape {shape}, where the channels could come first or last. "
        "Set layout to 'nchw' or 'nhwc'."
    )


def _unflatten(
    rows: np.ndarray, place: str, layout: str | None, image_shape: tuple[int, ...] | None
) -> tuple[np.ndarray, str]:
    count, values = rows.shape
    features = rows[:, None, :, None], "features"
    if layout == "features":
        return features
    side = math.isqrt(values // 3 if 3 * math.isqrt(values // 3) ** 2 == values else values)
    height, width = image_shape[:2] if image_shape else (side, side)
    stated = bool(layout or image_shape)
    if values not in (height * width, 3 * height * width) or (side < SMALLEST_FLAT_SIDE and not stated):
        if not stated:
            return features
        raise CifarlabError(
            f"{place} has rows of {values:,} values, which do not make a {height}x{width} image. "
            "Set image_shape to (height, width)."
        )
    sample = slice(None, None, max(1, count // 256))
    if values == height * width:
        grey = rows.reshape(count, height, width, 1)
        return (grey, "planes") if stated or _rows_follow_on(grey[sample]) else features
    readings = {
        "planes": rows.reshape(count, 3, height, width).transpose(0, 2, 3, 1),
        "interleaved": rows.reshape(count, height, width, 3),
    }
    if layout not in readings:
        # The true reading is the one in which neighbouring pixels are most alike.
        roughness = {name: _roughness(images[sample]) for name, images in readings.items()}
        if max(roughness.values()) <= 1.2 * min(roughness.values()):
            raise CifarlabError(
                f"{place} has flat rows of {values:,} values, and their order cannot be told. Set layout to "
                "'planes' (all red, all green, all blue, as in CIFAR), 'interleaved' (RGBRGB) or 'features'."
            )
        layout = min(roughness, key=roughness.__getitem__)
    return readings[layout], layout


def _roughness(images: np.ndarray) -> float:
    pixels = np.nan_to_num(images.astype(np.float32))
    return float(sum(np.abs(np.diff(pixels, axis=axis)).mean() for axis in (1, 2)))


def _rows_follow_on(images: np.ndarray) -> bool:
    """Whether each row of pixels is more like the next than like a far one, as in a picture."""
    pixels = np.nan_to_num(images.astype(np.float32))
    near, far = (np.abs(pixels - np.roll(pixels, by, axis=1)).mean() for by in (1, pixels.shape[1] // 3 + 1))
    return bool(near <= 0.9 * far)
