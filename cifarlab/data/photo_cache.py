"""Decoded images kept on disk, by their files' content and the shape they were decoded to.

A pack holds one list of files. It is found again by the files' paths, sizes and times, without reading them.
When any of those differ, the files are read, and only content that no pack holds is decoded.
"""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_digest, xxh3_128

from cifarlab.data.storage import allocate, cache_folder, require_space
from cifarlab.files import building

FOLDER = "photos-1"  # A change to what decoding gives needs a new number.
KEPT_SECONDS = 30 * 24 * 3600
STAMP = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")
INDEX = np.dtype([("content", np.uint64), ("hash", np.uint64), ("has_colour", bool), ("is_whole", bool)])


@dataclass
class Pack:
    """One row per file. `failures` gives the reason for each row that is not whole."""

    pixels: np.ndarray
    index: np.ndarray
    failures: dict[int, str]

    @classmethod
    def in_memory(cls, shape: tuple[int, ...]) -> "Pack":
        return cls(allocate(shape, np.uint8), np.zeros(shape[0], INDEX), {})


def pack_folder(items: list[Any], shape: tuple[int, int, int]) -> Path:
    key = xxh3_128()
    if isinstance(items[0], str):
        key.update("\0".join(items).encode(errors="surrogatepass"))
        key.update(_stamps(items))
    else:
        key.update(b"".join(map(xxh3_64_digest, items)))
    return cache_folder(FOLDER) / "x".join(map(str, shape)) / key.hexdigest()


def _stamps(paths: list[str]) -> bytes:
    try:
        return np.fromiter(map(hash, map(STAMP, map(os.stat, paths))), np.int64, len(paths)).tobytes()
    except OSError:  # A broken link, which decoding will name.
        return _stamps(list(filter(os.path.exists, paths)))


def open_pack(folder: Path) -> Pack | None:
    try:
        failures = dict(json.loads((folder / "failures.json").read_text(encoding="utf-8")))
        return Pack(np.load(folder / "pixels.npy", mmap_mode="r"), np.load(folder / "index.npy"), failures)
    except (OSError, ValueError, EOFError):
        shutil.rmtree(folder, ignore_errors=True)
        return None


def known_images(folder: Path) -> dict[int, tuple[Pack, int]]:
    """Where each content is to be found among the packs of the same shape as `folder`."""
    known = {}
    for other in folder.parent.glob("[!.]*"):
        if pack := open_pack(other):
            rows = np.flatnonzero(pack.index["is_whole"])
            pack.pixels = np.asarray(pack.pixels)
            contents = pack.index["content"][rows].tolist()
            known.update({content: (pack, row) for content, row in zip(contents, rows.tolist(), strict=True)})
    return known


@contextmanager
def writing_pack(folder: Path, shape: tuple[int, ...]) -> Iterator[Pack]:
    with building(folder) as draft:
        require_space(draft, int(np.prod(shape)))
        pixels: Any = np.lib.format.open_memmap(draft / "pixels.npy", "w+", np.uint8, shape)
        pack = Pack(pixels, np.zeros(shape[0], INDEX), {})
        yield pack
        pixels.flush()
        pack.pixels = pixels = np.empty(0)  # Windows cannot rename a folder that holds a mapped file.
        np.save(draft / "index.npy", pack.index)
        (draft / "failures.json").write_text(json.dumps(sorted(pack.failures.items())), encoding="utf-8")
    _prune(folder, pack.index["content"])


def mark_used(folder: Path) -> None:
    with suppress(OSError):
        folder.touch()


def _prune(newest: Path, contents: np.ndarray) -> None:
    """Remove the packs that the newest one has grown out of, and any that have long been unused."""
    for other in newest.parent.parent.glob("*/*"):
        with suppress(OSError, ValueError, EOFError):
            is_stale = time.time() - other.stat().st_mtime > KEPT_SECONDS
            if not is_stale and other.parent == newest.parent and other != newest and other.name[0] != ".":
                shared = np.isin(np.load(other / "index.npy")["content"], contents).sum()
                is_stale = shared >= max(0.9 * len(np.load(other / "index.npy")), 0.5 * len(contents))
            if is_stale:
                shutil.rmtree(other)
