"""Many image files to one array: the choice of shape, decoding on every core, and the cache."""

import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from cifarlab.data.ingest.decode import GREY_MODES, Unreadable, decode, open_image
from cifarlab.data.ingest.found import Encoded, Part
from cifarlab.data.ingest.photo_cache import INDEX, Known, Pack, cached_pack
from cifarlab.data.ingest.png_stack import PngStack
from cifarlab.data.sides import hash_images
from cifarlab.data.split import Shape, Split
from cifarlab.data.storage import NoRoom, allocate
from cifarlab.errors import CifarlabError, is_overheard

LARGEST_KEPT_SIDE = 128
DEFAULT_SIDE = 64
TINY_PIXELS = 96 * 96
FEWEST_CACHED = 16
SAMPLED_FILES = 16
QUICK_PIXELS = 50_000_000
MAX_FILE_BYTES = 2**30
FIRST_READ = 2**15
BYTES_PER_TASK = 2**20
OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


def _content(item: Any) -> Any:
    if not isinstance(item, str):
        return item
    try:
        descriptor = os.open(item, OPEN_FLAGS)
        try:
            # Most files end within the first read, which saves asking for their size.
            if len(start := os.read(descriptor, FIRST_READ)) < FIRST_READ:
                return start
            if (size := os.fstat(descriptor).st_size) > MAX_FILE_BYTES:
                raise CifarlabError(
                    f"{item} is {size:,} bytes, past the limit of 1 GiB. Shrink or remove it."
                )
            return start + os.read(descriptor, size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Unreadable(error.strerror) from None


def _headers(images: Encoded) -> list[tuple[int, int, bool, int]]:
    """The height, width, greyness and file size of a few images spread through the list."""
    headers = []
    for item in images.items[:: max(1, len(images) // SAMPLED_FILES)]:
        with suppress(Unreadable):
            image = open_image(content := _content(item), item if isinstance(item, str) else "An image")
            headers.append((image.height, image.width, image.mode in GREY_MODES, len(content)))
    return headers


def are_slow_to_decode(images: Encoded) -> bool:
    """Whether decoding should wait until the size is known. Small images get theirs whatever it is."""
    headers = _headers(images)
    if not headers or _small_common_size(headers):
        return False
    return bool(len(images) * np.mean([height * width for height, width, *_ in headers]) > QUICK_PIXELS)


def _small_common_size(headers: list[tuple[int, int, bool, int]]) -> tuple[int, int] | None:
    for size, count in Counter(header[:2] for header in headers).most_common(1):
        if count >= 0.9 * len(headers) and max(size) <= LARGEST_KEPT_SIDE:
            return size
    return None


def choose_shape(images: Encoded, size: int | None) -> Shape:
    """Squares of the given side; but small images of one size are kept, as arrays of them would be."""
    headers = _headers(images)
    channels = 1 if all(is_grey for _, _, is_grey, _ in headers) else 3
    if (own := _small_common_size(headers)) and (size is None or own[0] == own[1] <= size):
        return channels, *own
    return channels, size or DEFAULT_SIDE, size or DEFAULT_SIDE


def read_training_photos(part: Part, shape: Shape, skipped: dict[str, str]) -> tuple[Split, np.ndarray]:
    """As `read_photos`, but a colour image among grey ones makes them all colour."""
    pack = _pack(part, shape, cached=True)
    if shape[0] == 1 and pack.index["has_colour"].any():
        pack = _pack(part, (3, shape[1], shape[2]), cached=True)
    return _as_split(pack, part, skipped)


def read_photos(
    part: Part, shape: Shape, skipped: dict[str, str], cached: bool = True
) -> tuple[Split, np.ndarray]:
    """The images that can be read, and a mask of which those are. The others are added to `skipped`."""
    return _as_split(_pack(part, shape, cached), part, skipped)


def _as_split(pack: Pack, part: Part, skipped: dict[str, str]) -> tuple[Split, np.ndarray]:
    split = Split(pack.pixels, ids=part.ids, hashes=pack.index["hash"])
    failed = {_name(part, row): reason for row, reason in sorted(pack.failures.items())}
    if len(pack.failures) == len(split):
        name, reason = next(iter(failed.items()))
        raise CifarlabError(
            f"No image in {part.place} can be read: {name} is {reason}. Give whole image files."
        )
    skipped |= failed
    return (split.subset(pack.index["is_whole"]) if failed else split), pack.index["is_whole"]


def _name(part: Part, row: int) -> str:
    item = part.images.items[row]
    return item.removeprefix(part.images.root) if isinstance(item, str) else f"image {row} of {part.place}"


def _pack(part: Part, shape: Shape, cached: bool) -> Pack:
    fill, (channels, height, width), count = partial(_fill, part, shape), shape, len(part.images)
    with suppress(NoRoom):
        if cached and count >= FEWEST_CACHED and (pack := cached_pack(part.images.items, shape, fill)):
            return pack
    fill(pack := Pack(allocate((count, height, width, channels), np.uint8), np.zeros(count, INDEX), {}), {})
    return pack


def _fill(part: Part, shape: Shape, pack: Pack, known: Known) -> None:
    from tqdm.auto import tqdm

    items = part.images.items
    headers = _headers(part.images)
    # Threads that all work on tiny files only fight over the interpreter. They take turns instead, and the
    # one that is out of turn decodes its stack.
    are_tiny = all(height * width <= TINY_PIXELS for height, width, *_ in headers)
    turn: AbstractContextManager[Any] = threading.Lock() if are_tiny else nullcontext()
    pixels = np.asarray(pack.pixels)

    def fill_rows(rows: range) -> int:
        stack, stacked = PngStack(shape), {}
        with turn:
            for row in rows:
                try:
                    key = xxh3_64_intdigest(content := _content(items[row]))
                    if key in known:
                        other, its_row = known[key]
                        pixels[row], pack.index[row] = other.pixels[its_row], other.index[its_row]
                    elif are_tiny and stack.add(content):
                        stacked[row] = key
                    else:
                        pixels[row], identity, has_colour = decode(content, _name(part, row), shape)
                        pack.index[row] = (key, identity, has_colour, True)
                except Unreadable as reason:
                    pack.failures[row] = str(reason)
        if stacked:
            pixels[list(stacked)] = images = stack.decode()
            entries = zip(stacked.values(), hash_images(images).tolist(), strict=True)
            pack.index[list(stacked)] = [(key, identity, shape[0] == 3, True) for key, identity in entries]
        return len(rows)

    step = min(512, max(1, BYTES_PER_TASK // max((header[3] for header in headers), default=1)))
    tasks = [range(start, min(start + step, len(items))) for start in range(0, len(items), step)]
    # Threads suffice because Pillow decodes outside the interpreter lock, and they cannot hang a notebook.
    pool = ThreadPoolExecutor(_cores())
    try:
        with tqdm(total=len(items), desc="Decoding", unit="image", delay=2, disable=is_overheard()) as bar:
            for count in pool.map(fill_rows, tasks):
                bar.update(count)
    finally:
        pool.shutdown(cancel_futures=True)


def _cores() -> int:
    return min(16, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
