"""Many image files to one array: the choice of shape, and decoding on every core."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import SAMPLESPERPIXEL
from xxhash import xxh3_64_intdigest

from cifarlab.data.ingest.arrays import fourth_band_error, is_transparency
from cifarlab.data.ingest.decode import BY_TYPE, GREY_MODES, Form, PngStack, Unreadable, decode, open_image
from cifarlab.data.ingest.fitting import DEFAULT_FIT
from cifarlab.data.ingest.packs import INDEX, Known, Pack, pack_of
from cifarlab.data.ingest.part import Part
from cifarlab.data.ingest.scales import Scale
from cifarlab.data.signatures import sign_images
from cifarlab.data.split import Shape, Split, hash_images
from cifarlab.errors import CifarlabError
from cifarlab.progress_bar import slow_work

LARGEST_KEPT_SIDE = 128
DEFAULT_SIDE = 64
TINY_PIXELS = 96 * 96
SAMPLED_FILES = 16
QUICK_PIXELS = 50_000_000
MAX_FILE_BYTES = 2**30
FIRST_READ = 2**15
BYTES_PER_TASK = 2**20
OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


def _content(part: Part, row: int) -> Any:
    if not isinstance(file := part.images[row], str):
        return file
    try:
        descriptor = os.open(part.root + file, OPEN_FLAGS)
        try:
            # Most files end within the first read, which saves asking for their size.
            if len(start := os.read(descriptor, FIRST_READ)) < FIRST_READ:
                return start
            if (size := os.fstat(descriptor).st_size) > MAX_FILE_BYTES:
                raise CifarlabError(f"{file} is {size:,} bytes, past the limit of 1 GiB. Shrink it.")
            return start + os.read(descriptor, size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Unreadable(error.strerror) from None


def _name(part: Part, row: int) -> str:
    return part.images[row] if isinstance(part.images[row], str) else f"image {row} of {part.place}"


def _sampled(part: Part) -> Iterator[tuple[Image.Image, int]]:
    """A few files, spread through the part, each with its length."""
    for row in range(0, len(part.images), max(1, len(part.images) // SAMPLED_FILES)):
        with suppress(Unreadable):
            yield open_image(content := _content(part, row), _name(part, row)), len(content)


def check_transparency(part: Part) -> None:
    """Programs mark any fourth band as transparency. One that is not would wash out the other three."""
    with suppress(OSError, SyntaxError):  # A damaged file, which decoding will name.
        are_bands = (
            image.mode == "RGBA" and not is_transparency(np.asarray(image)[..., 3], 255)
            for image, _ in _sampled(part)
        )
        if next(are_bands, False) and all(are_bands):
            raise fourth_band_error(part.place)


class Survey:
    """What the headers of a few files say about them all."""

    def __init__(self, part: Part) -> None:
        sizes, self.is_grey, self.most_bytes, self.drops_bands = [], True, 1, False
        for image, length in _sampled(part):
            sizes.append((image.height, image.width))
            self.is_grey &= image.mode in GREY_MODES
            self.most_bytes = max(self.most_bytes, length)
            self.drops_bands |= getattr(image, "tag_v2", {}).get(SAMPLESPERPIXEL, 1) > len(image.getbands())
        self.are_square = all(height == width for height, width in sizes)
        self.pixels = [height * width for height, width in sizes] or [0]
        common = (size for size, count in Counter(sizes).items() if count >= 0.9 * len(sizes))
        self.small_size = next((size for size in common if max(size) <= LARGEST_KEPT_SIDE), None)
        # If so, decoding should wait until the size is known. Small images get theirs whatever it is.
        self.is_slow = not self.small_size and len(part.images) * np.mean(self.pixels) > QUICK_PIXELS

    def shape(self, size: int | None) -> Shape:
        """Squares of the given side; but small images of one size are kept, as arrays of them would be."""
        channels, own = 1 if self.is_grey else 3, self.small_size
        if own and (size is None or own[0] == own[1] <= size):
            return channels, *own
        return channels, size or DEFAULT_SIDE, size or DEFAULT_SIDE


def read_photos(
    part: Part,
    shape: Shape,
    fit: str = DEFAULT_FIT,
    scale_for: Callable[[np.ndarray, np.ndarray], Scale] | None = None,
    keep_colour: bool = False,
    keep: bool = True,
) -> Split:
    """The images that can be read. The others are added to `part.skipped`.

    If any files are deep, `scale_for` is given their levels and their rows. Without it, their type sets their scale.
    With `keep_colour`, a colour image among grey ones makes them all colour. `keep` puts them in the cache.
    """

    def read(scale: Any) -> Pack:
        form = Form(shape, fit, scale)
        return pack_of(part, form, keep, partial(_decode_all, part, form))

    pack = read(None if scale_for else BY_TYPE)
    if keep_colour and shape[0] == 1 and pack.index["has_colour"].any():
        return read_photos(part, (3, shape[1], shape[2]), fit, scale_for)
    deep = np.flatnonzero(pack.index["is_whole"] & ~np.isnan(pack.index["levels"][:, 0]))
    if scale_for and len(deep):
        levels = pack.index["levels"][deep]
        are_16_bit = (levels == levels.clip(0, 2**16 - 1).round()).all()
        pack = read(scale_for(levels.astype(np.uint16) if are_16_bit else levels, deep))
    failed = {_name(part, row): reason for row, reason in sorted(pack.failures.items())}
    if len(pack.failures) == len(part.images):
        name, reason = next(iter(failed.items()))
        raise CifarlabError(f"No image in {part.place} can be read: {name} is {reason}. Give whole files.")
    part.skipped |= failed
    split = Split(
        pack.pixels, part.labels, part.ids, hashes=pack.index["hash"], signatures=pack.index["signature"]
    )
    return split.subset(pack.index["is_whole"]) if failed else split


def _decode_all(part: Part, form: Form, into: np.ndarray, known: Known) -> Pack:
    survey, pixels, every = Survey(part), np.asarray(into), range(len(into))
    pack = Pack(into, np.zeros(len(into), INDEX), {})
    # Threads that all work on tiny files only fight over the interpreter. They take turns instead, and the
    # one that is out of turn decodes its stack.
    are_tiny = max(survey.pixels) <= TINY_PIXELS
    turn: AbstractContextManager[Any] = threading.Lock() if are_tiny else nullcontext()

    def fill_rows(rows: range) -> int:
        stack, stacked = PngStack(form.shape), {}
        with turn:
            for row in rows:
                try:
                    key = xxh3_64_intdigest(content := _content(part, row))
                    if key in known:
                        other, its_row = known[key]
                        pixels[row], pack.index[row] = other.pixels[its_row], other.index[its_row]
                    elif are_tiny and stack.add(content):
                        stacked[row] = key
                    else:
                        pixels[row], *facts = decode(content, _name(part, row), form)
                        pack.index[row] = (key, *facts, True)
                except Unreadable as reason:
                    pack.failures[row] = str(reason)
        if stacked:
            pixels[list(stacked)] = images = stack.decode()
            pack.index[list(stacked)] = (0, 0, 0, form.shape[0] == 3, np.nan, True)
            pack.index["content"][list(stacked)] = np.array(list(stacked.values()), np.uint64)
            pack.index["hash"][list(stacked)] = hash_images(images)
            pack.index["signature"][list(stacked)] = sign_images(images)
        return len(rows)

    step = min(512, max(1, BYTES_PER_TASK // survey.most_bytes))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Threads suffice because Pillow decodes outside the interpreter lock, and they cannot hang a notebook.
    with slow_work("Decoding", len(every)) as bar, ThreadPoolExecutor(min(16, cores)) as pool:
        for count in pool.map(fill_rows, [every[start : start + step] for start in every[::step]]):
            bar.update(count)
    return pack
