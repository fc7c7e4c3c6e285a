"""Pictures brought to one shape: stretched, padded or cropped, and resized once."""

import numpy as np
from PIL import Image

from cifarlab.data.split import Shape, as_picture
from cifarlab.data.storage import allocate

DEFAULT_FIT = "stretch"  # Chosen with benchmarks/fit.py.


def fitted(image: Image.Image, shape: Shape, fit: str) -> Image.Image:
    channels, height, width = shape
    if image.size != (width, height):
        size, left, top = (width, height), 0.0, 0.0
        if fit == "crop":
            zoom = min(image.width / width, image.height / height)
            left, top = max(0, image.width - width * zoom) / 2, max(0, image.height - height * zoom) / 2
        elif fit == "pad":
            zoom = max(image.width / width, image.height / height)
            size = max(1, round(image.width / zoom)), max(1, round(image.height / zoom))
        box = (left, top, image.width - left, image.height - top)
        image = image.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=3)
        if size != (width, height):  # Pillow fills what lies outside a picture with black.
            left, top = round((width - size[0]) / 2), round((height - size[1]) / 2)
            image = image.crop((-left, -top, width - left, height - top))
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def refit(images: np.ndarray, shape: Shape, fit: str) -> np.ndarray:
    """uint8 arrays brought to a shape just as their files would be."""
    channels, height, width = shape
    result = allocate((len(images), height, width, channels), np.uint8)
    for row, pixels in enumerate(images):
        result[row] = np.atleast_3d(np.asarray(fitted(as_picture(pixels), shape, fit)))
    return result
