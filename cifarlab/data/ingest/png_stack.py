"""Many small PNG files decoded as one tall image.

For a 32x32 file, Pillow spends longer setting up than decoding. So plain files of one shape are inflated
and stacked, and Pillow decodes the stack in one call. Any other file takes the ordinary path.
"""

import struct
import zlib
from typing import Any

import numpy as np
from PIL import Image

SIGNATURE = b"\x89PNG\r\n\x1a\n"
CHUNK_START = struct.Struct(">I4s")
# None of these changes the pixels that Pillow gives, as transparency or an orientation would.
HARMLESS_CHUNKS = {b"pHYs", b"sRGB", b"gAMA", b"cHRM", b"iCCP", b"tIME", b"bKGD", b"sBIT"}
FILTER_TYPES = bytes(range(5))


class PngStack:
    def __init__(self, shape: tuple[int, int, int]) -> None:
        self.channels, self.height, self.width = shape
        fields = struct.pack(">4sIIBBBBB", b"IHDR", self.width, self.height, 8, self.channels - 1, 0, 0, 0)
        self.start = SIGNATURE + struct.pack(">I17sI", 13, fields, zlib.crc32(fields))
        self.line_bytes = 1 + self.width * self.channels
        self.scanlines: list[bytes] = []

    def add(self, content: Any) -> bool:
        """Take the file if it is a whole 8-bit PNG of this shape and nothing more."""
        position, packed = len(self.start), b""
        if bytes(content[:position]) != self.start:
            return False
        content = bytes(content)
        size = self.height * self.line_bytes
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
