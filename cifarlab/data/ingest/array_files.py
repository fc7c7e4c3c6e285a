"""Files that hold arrays: NumPy's npy, MNIST's IDX, and CIFAR's batches in their python and binary versions."""

import gzip
import json
import math
import pickle
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab.data.ingest.archive import check_expansion
from cifarlab.data.ingest.keyed import read_keyed
from cifarlab.data.ingest.options import DEFAULTS, LoadOptions
from cifarlab.data.ingest.part import Part, Parts
from cifarlab.data.labels import natural_order
from cifarlab.data.messages import naming_damage
from cifarlab.data.storage import allocate, chunks
from cifarlab.errors import CifarlabError

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
ENDING = re.compile(r"(\.npy|[-.]idx\d(-\w+)?(\.gz)?)$", re.IGNORECASE)
BATCH_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
IMAGE_BYTES = 3072
OFFICIAL_BATCH_SIZE = 10_000


def array_name(path: Path) -> str:
    """The file's name without its ending, or nothing if it is not an array's."""
    return ENDING.sub("", path.name) if ENDING.search(path.name) else ""


def read_array_files(paths: list[Path], place: Path, options: LoadOptions = DEFAULTS) -> Parts:
    # torchvision keeps each IDX file both packed and unpacked; the unpacked one is read.
    by_name = {array_name(path): path for path in sorted(paths, key=lambda path: path.suffix != ".gz")}
    parts = read_keyed(by_name, str(place), read_array, options)
    # IDX has no field for the order of the axes. EMNIST's files hold columns first, and say so only by name.
    if all(path.name.lower().startswith("emnist-") and ".npy" not in path.name for path in paths):
        for part in [part for part in parts.values() if part.images.ndim == 3 and not options.format_1]:
            part.images = part.images.transpose(0, 2, 1)
            part.read_as["axes"] = "images turned upright, as EMNIST stores them transposed"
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


def read_cifar(paths: list[Path], place: Path) -> Parts:
    parts, names = {}, _class_names(paths[0].parent)
    for split in ("train", "test"):
        if own := [path for path in paths if path.name.startswith("test") == (split == "test")]:
            batches = map(_read_batch, sorted(own, key=natural_order))
            images, labels = map(np.concatenate, zip(*batches, strict=True))
            parts[split] = Part(f"{place}: {split}", images, labels, names=names, layout="planes")
    numbers = {int(number) for path in paths for number in re.findall(r"\d+", path.name)}
    is_official = numbers and len(parts["train"].images) == OFFICIAL_BATCH_SIZE * len(numbers)
    last = 5 if is_official else max(numbers, default=0)
    if len(paths) > 1 and (missing := set(range(1, last + 1)) - numbers):
        raise CifarlabError(f"{place} lacks data_batch_{min(missing)}. Unpack the archive again.")
    return parts


def _read_batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with naming_damage(path, "CIFAR batch"):
        if path.suffix == ".bin":
            label_bytes = 1 if "batch" in path.name else 2  # CIFAR-100 has a coarse label, then the fine one.
            records = np.fromfile(path, np.uint8).reshape(-1, label_bytes + IMAGE_BYTES)
            images, labels = records[:, label_bytes:], records[:, label_bytes - 1]
        else:
            batch = _unpickle(path)
            images, labels = batch["data"], batch["labels" if "labels" in batch else "fine_labels"]
        if not len(images) or images.shape[1:] != (IMAGE_BYTES,):
            raise ValueError(f"its images have shape {images.shape}")
        return images, np.asarray(labels)


def _class_names(folder: Path) -> list[str] | None:
    for name, key in (("batches.meta", "label_names"), ("meta", "fine_label_names")):
        if (folder / name).is_file():
            return [_text(label) for label in _unpickle(folder / name).get(key, ())] or None
    for name in ("batches.meta.txt", "fine_label_names.txt"):
        if (folder / name).is_file():
            return (folder / name).read_text(encoding="utf-8-sig", errors="replace").split() or None
    return None


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file, naming_damage(path, "CIFAR batch"):
        return {_text(key): value for key, value in _ArraysOnly(file, encoding="latin1").load().items()}


class _ArraysOnly(pickle.Unpickler):
    """Builds plain values and arrays, and calls nothing else that a file asks for."""

    def find_class(self, module: str, name: str) -> Any:
        # Stand-ins throughout: NumPy's own helpers would let a file forge an array of objects.
        stand_ins = {
            "ndarray": None,
            "dtype": _number_type,
            "_reconstruct": lambda *_: np.empty(0, np.uint8),
            "_frombuffer": lambda raw, kind, shape, way: np.frombuffer(raw, kind).reshape(shape, order=way),
            "scalar": lambda dtype, raw: np.frombuffer(raw, dtype).item(),
            "encode": lambda text, _: text.encode("latin1"),
        }
        if module.partition(".")[0] not in ("numpy", "_codecs") or name not in stand_ins:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which is not allowed")
        return stand_ins[name]


def _number_type(code: Any, *_: Any) -> np.dtype:
    dtype = np.dtype(_text(code), copy=True)
    if dtype.kind not in "iuf":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}")
    return dtype


def _text(value: Any) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)
