"""Images saved as one row of values each. Their order is measured: in a picture, neighbours are alike."""

import math

import numpy as np

from cifarlab.errors import CifarlabError

SMALLEST_SIDE = 8


def unflatten(
    rows: np.ndarray, place: str, layout: str | None, size: tuple | None
) -> tuple[np.ndarray, str] | None:
    """A view as (N, H, W, C), and its layout. None if the rows make no picture."""
    count, values = rows.shape
    side = math.isqrt(values // 3 if 3 * math.isqrt(values // 3) ** 2 == values else values)
    height, width = size[:2] if size else (side, side)
    stated, fits = layout or size, values in (height * width, 3 * height * width)
    if not stated and (not fits or side < SMALLEST_SIDE):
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


def check_width(images: np.ndarray, place: str) -> None:
    """Refuse a square that was only assumed, if the values repeat better at another width."""
    count, height, width, channels = images.shape
    plane = images[:: max(1, count // 64), ..., 0].astype(np.float32).reshape(-1, height * width)

    def roughness(lag: int) -> float:
        return float(np.abs(plane[:, lag:] - plane[:, :-lag]).mean())

    widths = range(SMALLEST_SIDE, height * width // SMALLEST_SIDE + 1)
    fitting = (other for other in widths if height * width * channels % other == 0)
    dips = (other for other in fitting if roughness(other) < min(roughness(other - 1), roughness(other + 1)))
    if roughness(best := min(dips, key=roughness, default=width)) < 0.8 * roughness(width):
        raise CifarlabError(
            f"{place} has flat rows that could be {height}x{width} images, but their values repeat as in images "
            f"{best} wide. Set image_shape to (height, width), or reshape them to (N, H, W, C)."
        )
