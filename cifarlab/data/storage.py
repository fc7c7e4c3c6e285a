"""Where data lives: the cache, and disk for arrays too large for memory."""

import errno
import functools
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from cifarlab.errors import CifarlabError, say
from cifarlab.files import building

MAX_BYTES_IN_MEMORY = 256 * 2**20
CHUNK_VALUES = 2**22
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NoRoom(CifarlabError):
    """Neither the cache nor its stand-in can be written."""

    @classmethod
    def after(cls, error: OSError) -> "NoRoom":
        return cls(
            f"Cannot write to the cache {cache_root()} or to a temporary folder: {error.strerror or error}. "
            "Make room, or set CIFARLAB_CACHE to a writable folder on a larger disk."
        )


def cache_root() -> Path:
    return Path(os.environ.get("CIFARLAB_CACHE") or Path.home() / ".cache" / "cifarlab")


@functools.cache
def _stand_in() -> tempfile.TemporaryDirectory[str]:
    say(f"The cache {cache_root()} is read-only or full, so nothing more is kept. CIFARLAB_CACHE moves it.")
    return tempfile.TemporaryDirectory(prefix="cifarlab-", ignore_cleanup_errors=True)


def _in_cache(work: Callable[[Path], Any]) -> Any:
    """Work in the cache, or else in a temporary folder that lasts as long as this process."""
    try:
        return work(cache_root())
    except OSError as error:
        with suppress(OSError):
            return work(Path(_stand_in().name))
        raise NoRoom.after(error) from None


def cached(key: str, fill: Callable[[Path], object], is_whole: Callable[[Path], bool] = Path.is_dir) -> Path:
    """The cache's folder `key`. If it is not there or no longer whole, `fill` writes it, whole or not at all."""

    def find(root: Path) -> Path:
        if (root / key).is_dir() and not is_whole(root / key):
            shutil.rmtree(root / key)
        if not (root / key).is_dir():
            with building(root / key) as draft:
                fill(draft)
        return root / key

    return _in_cache(find)


def require_space(folder: Path, size: int) -> None:
    """Writing to a mapped file on a full disk would end the process, not raise."""
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(errno.ENOSPC, f"this data needs {size / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free")


def scratch_file(size: int) -> IO[bytes]:
    """A nameless file, which goes when nothing has it open or mapped."""

    def create(root: Path) -> IO[bytes]:
        root.mkdir(parents=True, exist_ok=True)
        require_space(root, size)
        return tempfile.TemporaryFile(dir=root)

    return _in_cache(create)


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array to fill. A large one lies on disk."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= MAX_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    with scratch_file(size) as file:
        array = np.memmap(file, dtype=dtype, mode="w+", shape=shape)
    array.filename = None  # On Windows the file has a name, but a search's workers could not open it by that.
    return array


def copy_of(array: np.ndarray) -> np.ndarray:
    result = allocate(array.shape, array.dtype)
    result[...] = array
    return result


def chunks(shape: tuple[int, ...]) -> Iterator[slice]:
    """Slices of the first axis, each small enough to convert in memory."""
    rows = max(1, CHUNK_VALUES // max(1, math.prod(shape[1:])))
    return (slice(start, start + rows) for start in range(0, shape[0], rows))
