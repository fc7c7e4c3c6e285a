"""Image files to upright pixels of a given shape."""

import io
import struct
import zlib
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError
from xxhash import xxh3_64_intdigest

from cifarlab.data.ingest.arrays import rescale
from cifarlab.data.ingest.deep_files import deep_values, upright
from cifarlab.data.ingest.depth import deep_hash, levels_of
from cifarlab.data.ingest.fitting import fitted
from cifarlab.data.signatures import sign_picture
from cifarlab.data.split import Shape, as_picture
from cifarlab.errors import CifarlabError

MAX_PIXELS = 80_000_000
# Up to this size an image is known by its pixels, as in an array. Above it, by its file, which saves
# decoding a large JPEG in full.
MAX_HASHED_PIXELS = 256 * 256
SIGNED_SIDE = 96  # A large JPEG is signed at one scale, so that its near-copies are the same at any size.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1", b"ftyphevc")
GREY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16L", "I;16B")
CHUNK_START = struct.Struct(">I4s")
# None of these changes the pixels that Pillow gives for a PNG, as transparency or an orientation would.
HARMLESS_CHUNKS = {b"pHYs", b"sRGB", b"gAMA", b"cHRM", b"iCCP", b"tIME", b"bKGD", b"sBIT"}
FILTER_TYPES = bytes(range(5))
BY_TYPE = "by-type"  # In place of a scale: each deep file runs to the most that its type holds.


class Form(NamedTuple):
    """All that decides which pixels a file gives. `scale` is for deep files; without one they are only measured."""

    shape: Shape
    fit: str
    scale: Any = None


class Unreadable(Exception):
    """A file to skip. The text is the reason."""


@cache
def _formats() -> tuple[str, ...]:
    Image.init()
    if find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    return tuple(name for name in FORMATS if name in Image.OPEN)


def open_image(content: Any, name: str) -> Image.Image:
    """An image of which only the header has been read."""
    try:
        image = Image.open(io.BytesIO(content), formats=_formats())
        if image.width * image.height <= MAX_PIXELS:
            return image
        size = f"{image.width}x{image.height}"
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        size = "too many"
    except UnidentifiedImageError:
        if bytes(content[4:12]) in HEIF_BRANDS and "HEIF" not in _formats():
            raise CifarlabError(f"{name} is a HEIC photo. To read it: pip install 'cifarlab[heic]'") from None
        if bytes(content[:4]) in (b"II*\0", b"MM\0*"):
            raise Unreadable("a TIFF that Pillow cannot read, which you can give as an array") from None
        raise Unreadable("not an image" if len(content) else "empty") from None
    except Exception as error:  # Each format's decoder has its own ways to fail.
        raise Unreadable(f"damaged: {error}") from None
    raise CifarlabError(f"{name} has {size} pixels, past the limit of {MAX_PIXELS:,}. Shrink or remove it.")


def decode(content: Any, name: str, form: Form) -> tuple[Any, int, Any, bool, Any]:
    """The pixels, their hash and signature, whether there is colour, and the levels of a deep file with no scale."""
    image, identity = open_image(content, name), None
    is_small = image.width * image.height <= MAX_HASHED_PIXELS
    signed = None
    try:
        if not is_small:
            # JPEG can decode at 1/2, 1/4 or 1/8 size, in a fraction of the time. Both sides stay this long.
            side = max(form.shape[1:]) * 3 // 2
            if image.draft(None, (side, side)) and side != SIGNED_SIDE:
                (other := open_image(content, name)).draft(None, (SIGNED_SIDE, SIGNED_SIDE))
                signed = None if other.size == image.size else plain_picture(other).copy()
        values = None if form.scale == BY_TYPE else deep_values(image, content, name)
        if values is None:
            image.load()
            image = plain_picture(image)
    except CifarlabError:
        raise
    except Exception as error:
        raise Unreadable(f"damaged: {error}") from None
    if values is not None:
        if form.scale is None:
            return 0, 0, 0, values.shape[2] > 1, levels_of(values[None])[0]
        image = as_picture(rescale(values[None], form.scale)[0])
        identity = deep_hash(values) if is_small and isinstance(form.scale, tuple) else None
    result = fitted(image, form.shape, form.fit)
    pixels = result.tobytes()
    if identity is None:
        identity = xxh3_64_intdigest(
            content if not is_small else pixels if result is image else image.tobytes()
        )
    array = np.frombuffer(pixels, np.uint8).reshape(result.height, result.width, -1)
    return array, identity, sign_picture(signed or image), image.mode == "RGB", np.nan


def plain_picture(image: Image.Image) -> Image.Image:
    """Upright, in 8-bit grey or RGB, and with transparency laid over white."""
    image = upright(image)
    if image.mode in ("L", "RGB") and "transparency" not in image.info:
        return image
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips these at 255 instead of scaling them.
        values = np.asarray(image, np.float32)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        return Image.fromarray(np.clip(values * (255 / white), 0, 255).round().astype(np.uint8))
    mode = "L" if image.mode in GREY_MODES else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


class PngStack:
    """Many small PNG files decoded as one tall image, since for each Pillow takes longest to set up."""

    def __init__(self, shape: Shape) -> None:
        self.channels, self.height, self.width = shape
        fields = struct.pack(">4sIIBBBBB", b"IHDR", self.width, self.height, 8, self.channels - 1, 0, 0, 0)
        self.start = b"\x89PNG\r\n\x1a\n" + struct.pack(">I17sI", 13, fields, zlib.crc32(fields))
        self.line_bytes = 1 + self.width * self.channels
        self.scanlines: list[bytes] = []

    def add(self, content: Any) -> bool:
        """Take the file if it is a whole 8-bit PNG of this shape and nothing more."""
        content, size = bytes(content), self.height * self.line_bytes
        if not content.startswith(self.start):
            return False
        position, packed = len(self.start), b""
        try:
            while (chunk := CHUNK_START.unpack_from(content, position))[1] != b"IEND":
                length, kind = chunk
                if kind == b"IDAT":
                    packed += content[position + 8 : position + 8 + length]
                elif kind not in HARMLESS_CHUNKS:
                    return False
                position += length + 12
            inflater = zlib.decompressobj()
            lines = inflater.decompress(packed, size + 1)
        except (struct.error, zlib.error):
            return False
        if not inflater.eof or len(lines) != size or lines[:: self.line_bytes].strip(FILTER_TYPES):
            return False
        self.scanlines.append(lines)
        return True

    def decode(self) -> np.ndarray:
        """The images taken, as (N, H, W, C)."""
        count = len(self.scanlines)
        # A PNG's first line is filtered against zeros, so a black line goes above each image.
        black = bytes(self.line_bytes)
        stream = zlib.compress(black + black.join(self.scanlines), level=0)
        mode = "L" if self.channels == 1 else "RGB"
        tall = Image.frombytes(mode, (self.width, count * (self.height + 1)), stream, "zip", mode)
        return np.asarray(tall).reshape(count, self.height + 1, self.width, self.channels)[:, 1:]
