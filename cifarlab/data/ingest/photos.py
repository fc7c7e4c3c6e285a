"""Many image files to one array: the choice of shape, decoding on every core, and the cache.

The cache has a pack for each list of files and shape. It is found again by the files' paths, sizes and times.
When any of those differ, the files are read, and only content that no pack holds is decoded.
"""

import json
import os
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_digest, xxh3_64_intdigest, xxh3_128_hexdigest

from cifarlab.data.ingest.decode import GREY_MODES, PngStack, Unreadable, decode, open_image
from cifarlab.data.ingest.part import Part
from cifarlab.data.split import Shape, Split, hash_images
from cifarlab.data.storage import NoRoom, allocate, cached, require_space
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
CACHE_FOLDER = "photos-1"  # A change to what decoding gives needs a new number.
FEWEST_CACHED = 16
KEPT_SECONDS = 30 * 24 * 3600
STAMP = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")
INDEX = np.dtype([("content", np.uint64), ("hash", np.uint64), ("has_colour", bool), ("is_whole", bool)])


@dataclass
class Pack:
    """One row per file. `failures` gives the reason for each row that is not whole."""

    pixels: np.ndarray
    index: np.ndarray
    failures: dict[int, str]


Known = dict[int, tuple[Pack, int]]  # For each content, a pack of the same shape and a row that hold it.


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


class Survey:
    """What the headers of a few files, spread through a part, say about them all."""

    def __init__(self, part: Part) -> None:
        sizes, self.is_grey, self.most_bytes = [], True, 1
        for row in range(0, len(part.images), max(1, len(part.images) // SAMPLED_FILES)):
            with suppress(Unreadable):
                image = open_image(content := _content(part, row), _name(part, row))
                sizes.append((image.height, image.width))
                self.is_grey &= image.mode in GREY_MODES
                self.most_bytes = max(self.most_bytes, len(content))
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


def read_photos(part: Part, shape: Shape, keep_colour: bool = False, keep: bool = True) -> Split:
    """The images that can be read. The others are added to `part.skipped`.

    With `keep_colour`, a colour image among grey ones makes them all colour. `keep` puts them in the cache.
    """
    pack = _pack_of(part, shape, keep)
    if keep_colour and shape[0] == 1 and pack.index["has_colour"].any():
        return read_photos(part, (3, shape[1], shape[2]))
    failed = {_name(part, row): reason for row, reason in sorted(pack.failures.items())}
    if len(pack.failures) == len(part.images):
        name, reason = next(iter(failed.items()))
        raise CifarlabError(f"No image in {part.place} can be read: {name} is {reason}. Give whole files.")
    part.skipped |= failed
    split = Split(pack.pixels, part.labels, part.ids, hashes=pack.index["hash"])
    return split.subset(pack.index["is_whole"]) if failed else split


def _decode_all(part: Part, shape: Shape, into: np.ndarray, known: Known) -> Pack:
    survey, pixels, every = Survey(part), np.asarray(into), range(len(into))
    pack = Pack(into, np.zeros(len(into), INDEX), {})
    # Threads that all work on tiny files only fight over the interpreter. They take turns instead, and the
    # one that is out of turn decodes its stack.
    are_tiny = max(survey.pixels) <= TINY_PIXELS
    turn: AbstractContextManager[Any] = threading.Lock() if are_tiny else nullcontext()

    def fill_rows(rows: range) -> int:
        stack, stacked = PngStack(shape), {}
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
                        pixels[row], identity, has_colour = decode(content, _name(part, row), shape)
                        pack.index[row] = (key, identity, has_colour, True)
                except Unreadable as reason:
                    pack.failures[row] = str(reason)
        if stacked:
            pixels[list(stacked)] = images = stack.decode()
            entries = zip(stacked.values(), hash_images(images).tolist(), strict=True)
            pack.index[list(stacked)] = [(key, identity, shape[0] == 3, True) for key, identity in entries]
        return len(rows)

    step = min(512, max(1, BYTES_PER_TASK // survey.most_bytes))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Threads suffice because Pillow decodes outside the interpreter lock, and they cannot hang a notebook.
    with slow_work("Decoding", len(every)) as bar, ThreadPoolExecutor(min(16, cores)) as pool:
        for count in pool.map(fill_rows, [every[start : start + step] for start in every[::step]]):
            bar.update(count)
    return pack


def _pack_of(part: Part, shape: Shape, keep: bool) -> Pack:
    """The pack of a part's files: from the cache, or else decoded, and kept if there is room."""
    count, (channels, height, width) = len(part.images), shape
    array_shape = (count, height, width, channels)

    def write(draft: Path) -> None:
        require_space(draft, int(np.prod(array_shape)))
        pixels = np.lib.format.open_memmap(draft / "pixels.npy", "w+", np.uint8, array_shape)
        pack = _decode_all(part, shape, pixels, _known_images(draft.parent))
        pixels.flush()
        np.save(draft / "index.npy", pack.index)
        (draft / "failures.json").write_text(json.dumps(sorted(pack.failures.items())), encoding="utf-8")
        _prune(draft.parent, pack.index["content"])

    if keep and count >= FEWEST_CACHED:
        key = f"{CACHE_FOLDER}/{channels}x{height}x{width}/{_digest(part)}"
        with suppress(NoRoom):
            folder = cached(key, write)
            with suppress(OSError):
                os.utime(folder)
            if pack := _open_pack(folder) or _open_pack(cached(key, write)):  # Damage removed the first.
                return pack
    return _decode_all(part, shape, allocate(array_shape, np.uint8), {})


def _digest(part: Part) -> str:
    if not isinstance(part.images[0], str):
        return xxh3_128_hexdigest(b"".join(map(xxh3_64_digest, part.images)))
    paths = [part.root + path for path in part.images]
    return xxh3_128_hexdigest("\0".join(paths).encode(errors="surrogatepass") + _stamps(paths))


def _stamps(paths: list[str]) -> bytes:
    try:
        return np.fromiter(map(hash, map(STAMP, map(os.stat, paths))), np.int64, len(paths)).tobytes()
    except OSError:  # A broken link, which decoding will name.
        return _stamps(list(filter(os.path.exists, paths)))


def _open_pack(folder: Path) -> Pack | None:
    try:
        failures = dict(json.loads((folder / "failures.json").read_text(encoding="utf-8")))
        return Pack(np.load(folder / "pixels.npy", mmap_mode="r"), np.load(folder / "index.npy"), failures)
    except (OSError, ValueError, EOFError):
        shutil.rmtree(folder, ignore_errors=True)
        return None


def _known_images(shelf: Path) -> Known:
    known: Known = {}
    for pack in filter(None, map(_open_pack, shelf.glob("[!.]*"))):
        pack.pixels, contents = np.asarray(pack.pixels), pack.index["content"].tolist()
        known |= {contents[row]: (pack, row) for row in np.flatnonzero(pack.index["is_whole"]).tolist()}
    return known


def _prune(shelf: Path, contents: np.ndarray) -> None:
    """Remove the packs that these contents have grown out of, and any that have long been unused."""
    for other in shelf.parent.glob("*/*"):
        with suppress(OSError, ValueError, EOFError):
            is_stale = time.time() - other.stat().st_mtime > KEPT_SECONDS
            if not is_stale and other.parent == shelf and other.name[0] != ".":
                theirs = np.load(other / "index.npy")["content"]
                is_stale = np.isin(theirs, contents).sum() >= max(0.9 * len(theirs), 0.5 * len(contents))
            if is_stale:
                shutil.rmtree(other)
