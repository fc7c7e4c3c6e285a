"""Where data lives: the cache, and disk for arrays too large for memory."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from cifarlab.errors import CifarlabError

MAX_BYTES_IN_MEMORY = 256 * 2**20
CHUNK_VALUES = 2**22


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("CIFARLAB_CACHE") or Path.home() / ".cache" / "cifarlab") / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CifarlabError(
            f"Cannot create the cache {folder}: {error.strerror}. Set CIFARLAB_CACHE to a writable folder."
        ) from None
    return folder


def require_space(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise CifarlabError(
            f"This data needs {size / 1e9:.1f} GB in {folder}, which has {free / 1e9:.1f} GB free. "
            "Make room, or set CIFARLAB_CACHE to a folder on a larger disk."
        )


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array to fill. A large one is backed by a nameless file, which goes when the array does."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= MAX_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    folder = cache_folder("scratch")
    require_space(folder, size)
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, dtype=dtype, mode="w+", shape=shape)


def chunks(shape: tuple[int, ...]) -> Iterator[slice]:
    """Slices of the first axis, each small enough to convert in memory."""
    rows = max(1, CHUNK_VALUES // max(1, math.prod(shape[1:])))
    return (slice(start, start + rows) for start in range(0, shape[0], rows))
