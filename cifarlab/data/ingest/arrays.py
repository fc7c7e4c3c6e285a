"""Arrays in any layout and on any scale, as (N, H, W, C) uint8; standardised ones, as float32."""

from typing import Any

import numpy as np

from cifarlab.data.ingest import depth
from cifarlab.data.ingest.flat_rows import unflatten
from cifarlab.data.ingest.scales import OVERSHOOT, Scale, scale_of, value_range
from cifarlab.data.storage import MAX_BYTES_IN_MEMORY, allocate, chunks
from cifarlab.errors import CifarlabError, did_you_mean

LAYOUTS = ("nhwc", "nchw", "planes", "interleaved", "features")
UNORDERED = "pixels"  # A reader's word for rows that are surely images, in an order yet to be found.
CHANNEL_COUNTS = (1, 3, 4)


def check_layout(layout: str | None) -> None:
    if layout is not None and layout not in LAYOUTS:
        raise CifarlabError(f"layout is {layout!r}.{did_you_mean(layout, LAYOUTS)} Use one of {LAYOUTS}.")


def channels_last(
    array: np.ndarray, place: str, layout: str | None, size: tuple | None
) -> tuple[np.ndarray, str]:
    """A view of the array, and the layout it was read in. `size` is the height and width of flat rows."""
    if array.size == 0 or array.ndim == 0:
        raise CifarlabError(f"{place} holds no images (its shape is {array.shape}). Give at least one.")
    if array.dtype.kind not in "biuf":
        raise CifarlabError(f"{place} holds {array.dtype} values, not pixels. Give an array of numbers.")
    if layout != "features" and array.ndim == 2 and (viewed := unflatten(array, place, layout, size)):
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


def count_first(array: np.ndarray, labels: Any) -> np.ndarray:
    """MATLAB and SVHN keep the images along the last axis. The number of labels shows it."""
    shape = array.shape
    if len(shape) < 2 or not hasattr(labels, "__len__") or getattr(labels, "ndim", 1) == 0:
        return array
    count = np.size(labels) if len(labels) == 1 else len(labels)
    # As many labels as an image is wide must stay a mistake in the labels.
    could_be_count = shape[-1] > max(shape[:-1]) or shape[0] == shape[1] != shape[-1]
    return np.moveaxis(array, -1, 0) if could_be_count and shape[0] != count == shape[-1] else array


def as_batch(array: np.ndarray, trained: tuple[int, int, int]) -> np.ndarray:
    """A single image becomes a batch of one. The training images' shape tells it from a batch, of any kind."""
    (channels, height, width), found = trained, array.shape
    is_grey_stack = found[:-1] == (height, width) and found[-1] not in CHANNEL_COUNTS
    if (is_grey_stack or found[:-1] == (height, width, channels)) and found[1:3] != (height, width):
        return np.moveaxis(array, -1, 0)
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


def choose_scale(images: np.ndarray, place: str, stated: Any = None) -> Scale:
    """The scale of a whole set of (N, H, W, C) images."""
    scale = scale_of(images, place, stated, depth.levels_of)
    check_fourth_band(images, place, scale)
    return scale


def check_fourth_band(images: np.ndarray, place: str, scale: Scale) -> None:
    if images.shape[3] == 4 and not is_transparency(images[:: max(1, len(images) // 64), ..., 3], scale):
        raise fourth_band_error(place)


def is_transparency(band: np.ndarray, scale: Scale) -> bool:
    """Whether it is opaque somewhere, and mostly either opaque or clear, as a measured band is not."""
    is_ever_opaque = not isinstance(scale, int | float) or band.max() * OVERSHOOT >= scale
    return bool(is_ever_opaque and np.isin(band, [band.min(), band.max()]).mean() >= 0.25)


def fourth_band_error(place: str) -> CifarlabError:
    return CifarlabError(
        f"{place} has a fourth band that does not look like transparency, and networks here take one or three. "
        "Choose three as an array: images[..., :3], or images[..., [3, 0, 1]] for infrared, red and green."
    )


def rescale(images: np.ndarray, scale: Scale) -> np.ndarray:
    """(N, H, W, C) in its final type, with transparency laid over white."""
    dtype = np.float32 if scale is None else np.uint8
    ready = images.dtype == dtype and scale in (None, 255) and images.shape[3] != 4
    # All else is copied, as its owner may go on to change it. A Split notices when a mapped file changes.
    is_in_file = getattr(images, "filename", None) and getattr(images, "mode", None) == "r"
    if ready and is_in_file and images.nbytes > MAX_BYTES_IN_MEMORY:
        return images
    result = allocate((*images.shape[:3], min(images.shape[3], 3)), dtype)
    for rows in chunks(images.shape):
        result[rows] = images[rows, ..., :3] if scale is None or ready else _as_bytes(images[rows], scale)
    return result


def _as_bytes(images: np.ndarray, scale: float | depth.Range) -> np.ndarray:
    if isinstance(scale, tuple):
        values: np.ndarray = (images.astype(np.float64) - scale[0]) * (255 / (scale[1] - scale[0]))
        values[..., 3:] = images[..., 3:] * (255 / float(images[..., 3:].max(initial=0) or 1))
    else:
        values = images.astype(np.float32) * np.float32(255 / scale)
    values = values.clip(0, 255)
    if values.shape[3] == 4:
        values = 255 + (values[..., :3] - 255) * (values[..., 3:] / 255)
    return values.round()


def hashes_of(images: np.ndarray, scale: Scale) -> np.ndarray | None:
    """None where the stored bytes serve, since they do not depend on the rest of the set."""
    return np.fromiter(map(depth.deep_hash, images), np.uint64) if isinstance(scale, tuple) else None
