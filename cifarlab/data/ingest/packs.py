"""The cache of decoded photos.

It has a pack for each list of files and form, which is found again by the files' paths, sizes and times.
When any of those differ, the files are read, and only content that no pack holds is decoded.
"""

import json
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_digest, xxh3_128_hexdigest

from cifarlab.data.ingest.decode import Form
from cifarlab.data.ingest.depth import LEVELS
from cifarlab.data.ingest.part import Part
from cifarlab.data.signatures import LENGTH
from cifarlab.data.storage import NoRoom, allocate, cached, require_space

CACHE_FOLDER = "photos-2"  # A change to what decoding gives needs a new number.
FEWEST_CACHED = 16
KEPT_SECONDS = 30 * 24 * 3600
STAMP = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")
INDEX = np.dtype(
    [
        ("content", "u8"),
        ("hash", "u8"),
        ("signature", "i2", LENGTH),
        ("has_colour", "?"),
        ("levels", "f8", len(LEVELS)),
        ("is_whole", "?"),
    ]
)


@dataclass
class Pack:
    """One row per file. `failures` gives the reason for each row that is not whole."""

    pixels: np.ndarray
    index: np.ndarray
    failures: dict[int, str]


Known = dict[int, tuple[Pack, int]]  # For each content, a pack of the same form and a row that hold it.


def pack_of(part: Part, form: Form, keep: bool, fill: Callable[[np.ndarray, Known], Pack]) -> Pack:
    """The pack of a part's files: from the cache, or else decoded by `fill`, and kept if there is room."""
    count, (channels, height, width) = len(part.images), form.shape
    array_shape = (count, height, width, channels)

    def write(draft: Path) -> None:
        require_space(draft, int(np.prod(array_shape)))
        pixels = np.lib.format.open_memmap(draft / "pixels.npy", "w+", np.uint8, array_shape)
        pack = fill(pixels, _known_images(draft.parent))
        pixels.flush()
        np.save(draft / "index.npy", pack.index)
        (draft / "failures.json").write_text(json.dumps(sorted(pack.failures.items())), encoding="utf-8")
        _prune(draft.parent, pack.index["content"])

    if keep and count >= FEWEST_CACHED:
        scale = "to".join(map(str, np.ravel(form.scale)))
        key = f"{CACHE_FOLDER}/{channels}x{height}x{width}-{form.fit}-{scale}/{_digest(part)}"
        with suppress(NoRoom):
            folder = cached(key, write)
            with suppress(OSError):
                os.utime(folder)
            if pack := _open_pack(folder) or _open_pack(cached(key, write)):  # Damage removed the first.
                return pack
    return fill(allocate(array_shape, np.uint8), {})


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
                # First, since Windows keeps pixels that are mapped, and the pack then stays whole.
                (other / "pixels.npy").unlink(missing_ok=True)
                shutil.rmtree(other)
