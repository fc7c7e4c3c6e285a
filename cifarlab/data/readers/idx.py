"""IDX files, in which MNIST and its relatives come, gzipped or not."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from cifarlab.data.found import Found
from cifarlab.data.readers.archive import check_expansion
from cifarlab.data.readers.memory import read_keyed
from cifarlab.data.readers.npy import ArrayFiles
from cifarlab.data.storage import allocate, chunks
from cifarlab.errors import CifarlabError

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
ENDING = re.compile(r"[-.]idx\d(-\w+)?(\.gz)?$", re.IGNORECASE)


def read_idx_files(paths: list[Path], place: Path) -> Found:
    # torchvision keeps each file both packed and unpacked; the unpacked one is read.
    by_name = {ENDING.sub("", path.name): path for path in sorted(paths, reverse=True)}
    return read_keyed(ArrayFiles(by_name, read_idx), str(place))


def read_idx(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            zero, code, axes = struct.unpack(">HBB", file.read(4))
            if zero or code not in TYPES or not 1 <= axes <= 4:
                raise ValueError("its header is wrong")
            shape, dtype = struct.unpack(f">{axes}I", file.read(4 * axes)), np.dtype(TYPES[code])
            check_expansion(path, math.prod(shape) * dtype.itemsize)
            array = allocate(shape, dtype)
            for rows in chunks(shape):
                array[rows] = np.frombuffer(file.read(array[rows].nbytes), dtype).reshape(array[rows].shape)
            if file.read(1):
                raise ValueError("it is longer than its header says")
    except (ValueError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise CifarlabError(f"{path} is cut short or not an IDX file ({error}). Download it again.") from None
    return array
