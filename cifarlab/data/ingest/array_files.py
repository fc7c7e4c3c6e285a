"""Files that hold one array each: NumPy's npy, and the IDX files of MNIST and its relatives."""

import gzip
import json
import math
import re
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np

from cifarlab.data.ingest.archive import check_expansion
from cifarlab.data.ingest.memory import read_keyed
from cifarlab.data.ingest.part import Parts
from cifarlab.data.messages import naming_damage
from cifarlab.data.storage import allocate, chunks
from cifarlab.errors import CifarlabError

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
ENDING = re.compile(r"(\.npy|[-.]idx\d(-\w+)?(\.gz)?)$", re.IGNORECASE)


def array_name(path: Path) -> str:
    """The file's name without its ending, or nothing if it is not an array's."""
    return ENDING.sub("", path.name) if ENDING.search(path.name) else ""


def read_array_files(paths: list[Path], place: Path) -> Parts:
    # torchvision keeps each IDX file both packed and unpacked; the unpacked one is read.
    by_name = {array_name(path): path for path in sorted(paths, key=lambda path: path.suffix != ".gz")}
    parts = read_keyed(by_name, str(place), read_array)
    if paths[0].suffix.lower() == ".npy" and (file := paths[0].with_name("classes.json")).exists():
        for part in parts.values():
            with suppress(ValueError):
                part.names = json.loads(file.read_text(encoding="utf-8-sig"))
            if not isinstance(part.names, list):
                raise CifarlabError(f'{file} is not a list of class names. Write it as ["cat", "dog"].')
    return parts


def read_array(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        with naming_damage(path, "npy file of numbers or text"):  # A map takes no pickled Python objects.
            return np.lib.format.open_memmap(path, mode="r")
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "rb") as file, naming_damage(path, "IDX file"):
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
        return array
