"""Arrays in any layout and on any scale, as (N, H, W, C) uint8; standardised ones, as float32."""

import math

import numpy as np

from cifarlab.data.storage import MAX_BYTES_IN_MEMORY, allocate, chunks
from cifarlab.errors import CifarlabError, did_you_mean

LAYOUTS = ("nhwc", "nchw", "planes", "interleaved", "features")
UNORDERED = "pixels"  # A reader's word for rows that are surely images, in an order yet to be found.
CHANNEL_COUNTS = (1, 3, 4)
SMALLEST_FLAT_SIDE = 8
Viewed = tuple[np.ndarray, str]
OVERSHOOT = 1.02  # Resampling overshoots a little, without making 0-1 images into something else.


def check_layout(layout: str | None) -> None:
    if layout is not None and layout not in LAYOUTS:
        raise CifarlabError(f"layout is {layout!r}.{did_you_mean(layout, LAYOUTS)} Use one of {LAYOUTS}.")


def channels_last(array: np.ndarray, place: str, layout: str | None, size: tuple | None) -> Viewed:
    """A view of the array, and the layout it was read in. `size` is the height and width of flat rows."""
    if array.size == 0 or array.ndim == 0:
        raise CifarlabError(f"{place} holds no images (its shape is {array.shape}). Give at least one.")
    if array.dtype.kind not in "biuf":
        raise CifarlabError(f"{place} holds {array.dtype} values, not pixels. Give an array of numbers.")
    if layout != "features" and array.ndim == 2 and (viewed := _unflatten(array, place, layout, size)):
        return viewed
    if layout == "features" or array.ndim == 2:
        value_range(array, place)  # Refuses NaN.
        return array.reshape(len(array), 1, -1, 1), "features"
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


def as_batch(array: np.ndarray, trained: tuple[int, int, int]) -> np.ndarray:
    """A single image becomes a batch of one. The training images' shape tells it from a batch."""
    (channels, height, width), found = trained, array.shape
    is_single = array.ndim == 1
    if array.ndim == 2:
        is_single = height > 1 and found[1] not in (height * width, 3 * height * width)
    elif array.ndim == 3:
        is_grey_batch = found[1:] == (height, width) and (channels == 1 or found[0] != 3)
        is_single = not is_grey_batch and (found[2] in CHANNEL_COUNTS or found[0] == 3)
    return array[None] if is_single else array


def _channel_axis(shape: tuple[int, ...], place: str) -> str:
    _, first, middle, last = shape
    if first not in CHANNEL_COUNTS or last not in CHANNEL_COUNTS:
        return "nchw" if first in CHANNEL_COUNTS else "nhwc"
    if first == last == 1 or first == middle != last:
        return "nhwc"
    if first != middle == last:
        return "nchw"
    raise CifarlabError(f"{place} is {shape}, with channels first or last. Set layout to 'nchw' or 'nhwc'.")


def _unflatten(rows: np.ndarray, place: str, layout: str | None, size: tuple | None) -> Viewed | None:
    """None if the rows make no picture."""
    count, values = rows.shape
    side = math.isqrt(values // 3 if 3 * math.isqrt(values // 3) ** 2 == values else values)
    height, width = size[:2] if size else (side, side)
    stated, fits = layout or size, values in (height * width, 3 * height * width)
    if not stated and (not fits or side < SMALLEST_FLAT_SIDE):
        return None
    if not fits:
        raise CifarlabError(
            f"{place} has rows of {values:,} values, which do not make a {height}x{width} image. "
            "Set image_shape to (height, width)."
        )
    sample = np.nan_to_num(rows[:: max(1, count // 256)].astype(np.float32))
    if values == height * width:
        # In a picture, each row of pixels is more like the next than like a far one.
        grey = sample.reshape(-1, height, width)
        near, far = (np.abs(grey - np.roll(grey, by, axis=1)).mean() for by in (1, height // 3 + 1))
        return (rows.reshape(count, height, width, 1), "planes") if stated or near <= 0.9 * far else None
    views = {
        "planes": lambda flat: flat.reshape(-1, 3, height, width).transpose(0, 2, 3, 1),
        "interleaved": lambda flat: flat.reshape(-1, height, width, 3),
    }
    if layout not in views:
        # The true reading is the one in which neighbouring pixels are most alike.
        roughness = {
            name: sum(np.abs(np.diff(view(sample), axis=axis)).mean() for axis in (1, 2))
            for name, view in views.items()
        }
        if max(roughness.values()) <= 1.2 * min(roughness.values()):
            raise CifarlabError(
                f"{place} has flat rows of {values:,} values, and their order cannot be told. Set layout to "
                "'planes' (all red, all green, all blue, as in CIFAR), 'interleaved' (RGBRGB) or 'features'."
            )
        layout = min(roughness, key=roughness.__getitem__)
    return views[layout](rows), layout


def value_range(images: np.ndarray, place: str) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for rows in chunks(images.shape):
        least, most = float(images[rows].min()), float(images[rows].max())
        if not np.isfinite([least, most]).all():
            first = rows.start + np.argwhere(~np.isfinite(images[rows]))[0, 0]
            raise CifarlabError(f"{place}: image {first} holds NaN or infinite values. Drop or mend it.")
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
