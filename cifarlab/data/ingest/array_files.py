"""Files that hold one array each: NumPy's npy, and the IDX files of MNIST and its relatives."""

import gzip
import json
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from cifarlab.data.ingest.archive import check_expansion
from cifarlab.data.ingest.found import Found
from cifarlab.data.ingest.memory import read_keyed
from cifarlab.data.storage import allocate, chunks
from cifarlab.errors import CifarlabError

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
IDX_ENDING = re.compile(r"[-.]idx\d(-\w+)?(\.gz)?$", re.IGNORECASE)


def array_name(path: Path) -> str:
    """The file's name without its ending, or nothing if it is not an array's."""
    if path.suffix.lower() == ".npy":
        return path.stem
    return IDX_ENDING.sub("", path.name) if IDX_ENDING.search(path.name) else ""


def read_array(path: Path) -> np.ndarray:
    return _read_npy(path) if path.suffix.lower() == ".npy" else _read_idx(path)


def read_array_files(paths: list[Path], place: Path) -> Found:
    # torchvision keeps each IDX file both packed and unpacked; the unpacked one is read.
    is_npy = paths[0].suffix.lower() == ".npy"
    by_name = {array_name(path): path for path in (paths if is_npy else sorted(paths, reverse=True))}
    found = read_keyed(by_name, str(place), read_array)
    if is_npy and (names := paths[0].with_name("classes.json")).exists():
        try:
            found.names = json.loads(names.read_text(encoding="utf-8-sig"))
        except ValueError:
            found.names = None
        if not isinstance(found.names, list):
            raise CifarlabError(f'{names} is not a list of class names. Write it as ["cat", "dog"].')
    return found


def _read_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        if "objects" in str(error):
            raise CifarlabError(
                f"{path.name} holds Python objects, which are unsafe to load. "
                "Save it again as numbers, or as text with array.astype(str)."
            ) from None
        raise CifarlabError(
            f"{path} is cut short or not an npy file ({error}). Save or copy it again."
        ) from None


def _read_idx(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            zero, code, axes = struct.unpack(">HBB", file.read(4))
            if zero or code not in IDX_TYPES or not 1 <= axes <= 4:
                raise ValueError("its header is wrong")
            shape, dtype = struct.unpack(f">{axes}I", file.read(4 * axes)), np.dtype(IDX_TYPES[code])
            check_expansion(path, math.prod(shape) * dtype.itemsize)
            array = allocate(shape, dtype)
            for rows in chunks(shape):
                array[rows] = np.frombuffer(file.read(array[rows].nbytes), dtype).reshape(array[rows].shape)
            if file.read(1):
                raise ValueError("it is longer than its header says")
    except (ValueError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise CifarlabError(f"{path} is cut short or not an IDX file ({error}). Download it again.") from None
    return array
