"""The values in a file with more than 8 bits to a channel, some of which Pillow would reduce on opening."""

import io
import sys
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

from cifarlab.errors import CifarlabError

OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def upright(image: Image.Image) -> Image.Image:
    has_tags = image.info or image.format == "TIFF"
    if has_tags and image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        return ImageOps.exif_transpose(image) or image
    return image


def deep_values(image: Any, content: Any, name: str) -> np.ndarray | None:
    """Upright (H, W, C) values of an image that has only been opened. None if it has 8 bits or fewer."""
    if image.format not in ("PNG", "TIFF", "PPM"):
        return None
    decoder, _, start, arguments = image.tile[0]
    if decoder == "ppm" and arguments[1] > 255:  # Pillow would stretch these to the file's stated maximum.
        shape = image.height, image.width, len(image.getbands())
        return np.frombuffer(content, ">u2", np.prod(shape), start).reshape(shape).astype(np.uint16)
    if image.mode.startswith("I") or image.mode == "F":
        image.load()
        if not np.isfinite(values := np.asarray(upright(image))).all():
            raise CifarlabError(f"{name} holds NaN or infinite values. Drop or mend it.")
        return values[..., None]
    packing, tags = arguments if isinstance(arguments, str) else arguments[0], getattr(image, "tag_v2", {})
    if ";16" not in packing and max(tags.get(BITSPERSAMPLE, [8])) <= 8:
        return None
    if packing[:-1] not in ("RGB;16", "RGBA;16", "RGBX;16") or tags.get(PLANAR_CONFIGURATION) == 2:
        raise CifarlabError(
            f"{name} has 16 bits in an arrangement of which Pillow reads only 8. "
            "Save it as plain grey or RGB, or give the images as an array."
        )
    # Pillow keeps the high byte of each value. Told the other byte order, it keeps the low one.
    again: Any = Image.open(io.BytesIO(content))
    swapped = packing[:-1] + OTHER_BYTE_ORDER[packing[-1]]
    again.tile = [_with_packing(tile, swapped) for tile in again.tile]
    image.load()
    again.load()
    return np.asarray(upright(image), np.uint16) << 8 | np.asarray(upright(again))


def _with_packing(tile: Any, packing: str) -> Any:
    arguments = packing if isinstance(tile[3], str) else (packing, *tile[3][1:])
    return tile._replace(args=arguments) if hasattr(tile, "_replace") else (*tile[:3], arguments)
