"""A pandas DataFrame as a table."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab.data.ingest.folders import is_image
from cifarlab.data.ingest.memory import existing_files, file_of, is_picture, read_objects
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.tables.pixels import (
    FEWEST_PIXELS,
    PIXELS,
    layout_of,
    pixel_columns,
    with_pixel_cells,
)
from cifarlab.data.ingest.tables.table import ID_NAMES, LABEL_NAMES, Table, named, titles
from cifarlab.errors import CifarlabError


def frame_table(frame: Any, options: LoadOptions, place: str, has_files: bool = False) -> Table:
    """`has_files` says that the images lie in a folder, so that no numbers are taken for pixels."""
    if not len(frame):
        raise CifarlabError(f"{place} has no rows. Give one for each image.")
    # Numbers in an index that has no name are what sorting and filtering left, not the names of files.
    if any(frame.index.names) or frame.index.dtype.kind not in "iu" or options.image_column == "index":
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.set_axis(names := titles(frame.columns), axis=1)
    firsts = [_unwrapped(cell) for cell in frame.iloc[0]]
    has_files = has_files or any(isinstance(cell, str | Path) and is_image(str(cell)) for cell in firsts)
    table, others = Table(place, {}), {name: name for name in names}
    if not has_files or sum(map(bool, map(layout_of, names))) >= FEWEST_PIXELS:
        pixels, others = pixel_columns(names, lambda name: list(map(str, frame[name])), options, place)
        if pixels:
            table.images[PIXELS], table.layout = _numbers(frame[pixels], place), layout_of(pixels[0])
    for title, name in others.items():
        cells = list(map(_unwrapped, frame[name].astype(object).where(frame[name].notna(), None)))
        first = next((cell for cell in cells if cell is not None), None)
        is_label = named([title], *LABEL_NAMES, options.label_column)
        if not is_label and _is_image(first, may_be_flat=not has_files):
            table.images[title] = _images(cells, f"{place}: column {title!r}")
        else:
            table.columns[title] = cells
    return with_pixel_cells(table)


def is_plain_array(frame: Any, options: LoadOptions) -> bool:
    """Whether it is all numbers under names that say nothing, as the x of load_data(x, y) may be."""
    names = titles(frame.columns)
    is_telling = named(names, *LABEL_NAMES, *ID_NAMES, options.label_column) or any(map(layout_of, names))
    return not is_telling and all(dtype.kind in "biuf" for dtype in frame.dtypes)


def _unwrapped(cell: Any) -> Any:
    """Hugging Face keeps an image as its bytes, or else its path."""
    return file_of(cell) if isinstance(cell, dict) and "bytes" in cell else cell


def _is_image(cell: Any, may_be_flat: bool) -> bool:
    with suppress(ValueError):  # A ragged list has no shape.
        shape = np.shape(cell)
        is_array = math.prod(shape) >= FEWEST_PIXELS and (may_be_flat or len(shape) > 1)
        return is_array or isinstance(cell, bytes) or is_picture(cell)
    return False


def _numbers(frame: Any, place: str) -> np.ndarray:
    try:
        return values if (values := frame.to_numpy()).dtype != object else frame.to_numpy(np.float32)
    except (TypeError, ValueError) as error:
        raise CifarlabError(
            f"{place} has a pixel that is no number ({error}). Mend or drop its row."
        ) from None


def _images(cells: list[Any], place: str) -> Any:
    if gaps := [row for row, cell in enumerate(cells) if cell is None]:
        raise CifarlabError(f"{place} has no image in row {gaps[0]}. Fill it in or drop the row.")
    if any(isinstance(cell, bytes) for cell in cells):
        return existing_files(cells)
    return read_objects(cells).images
