"""Figures made of images."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from cifarlab.analysis.figures import shortened
from cifarlab.errors import CifarlabError

MOST_PICTURES = 200
SHEET_WIDTH, PICTURE_HEIGHT, LINE_HEIGHT = 9.0, 1.0, 0.14  # Inches.
LETTERS_PER_INCH = 17


def checked_count(most: int) -> int:
    if not isinstance(most, int) or not 0 < most <= MOST_PICTURES:
        raise CifarlabError(f"most is {most!r}. A figure holds 1 to {MOST_PICTURES} images.")
    return most


def as_colour(images: np.ndarray) -> np.ndarray:
    """NHWC images as bytes in three channels. Floats are stretched, all alike, over the visible range."""
    if images.dtype != np.uint8 and len(images):
        images = np.rint((images - images.min()) * (255 / (np.ptp(images) or 1))).astype(np.uint8)
    return images[..., :3] if images.shape[3] >= 3 else images[..., :1].repeat(3, 3)


def contact_sheet(images: np.ndarray, captions: Sequence[Sequence[str]], title: str) -> Figure:
    """Rows of images, each over its lines of caption."""
    cell = PICTURE_HEIGHT * np.clip(images.shape[2] / images.shape[1], 1, 2.6) + 0.2
    columns, letters = int(SHEET_WIDTH // cell), int(cell * LETTERS_PER_INCH)
    below = 0.15 + LINE_HEIGHT * max(map(len, captions), default=0)
    width = max(cell * min(columns, len(images)), len(title) / 12) + 0.2
    height = 0.45 + (PICTURE_HEIGHT + below) * math.ceil(len(images) / columns)
    figure = Figure(figsize=(width, height))
    figure.text(0.2 / width, 1 - 0.15 / height, title, va="top", size=10, parse_math=False)
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        row, column = divmod(index, columns)
        left, bottom = 0.2 + cell * column, height - 0.45 - PICTURE_HEIGHT - (PICTURE_HEIGHT + below) * row
        axes = figure.add_axes((left / width, bottom / height, (cell - 0.2) / width, PICTURE_HEIGHT / height))
        axes.imshow(image, interpolation="none", aspect="auto" if len(image) == 1 else "equal")
        axes.set_anchor("SW")
        axes.axis("off")
        lines = "\n".join(shortened(line, letters) for line in caption)
        figure.text(left / width, (bottom - 0.04) / height, lines, va="top", size=7, parse_math=False)
    return figure
