"""The batches in which CIFAR-10 and CIFAR-100 are published, in their python and binary versions."""

import codecs
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab.data.ingest.found import Found, Part
from cifarlab.data.labels import natural_order
from cifarlab.errors import CifarlabError

BATCH_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
IMAGE_BYTES = 3072
OFFICIAL_BATCH_SIZE = 10_000


def read_cifar(paths: list[Path], place: Path) -> Found:
    parts = {}
    for split in ("train", "test"):
        own = [path for path in paths if path.name.startswith("test") == (split == "test")]
        if own:
            read = _binary_batch if own[0].suffix == ".bin" else _python_batch
            images, labels = zip(*map(read, sorted(own, key=natural_order)), strict=True)
            parts[split] = Part(
                f"{place}: {split}", np.concatenate(images), np.concatenate(labels), layout="planes"
            )
    numbers = {int(number) for path in paths for number in re.findall(r"\d+", path.name)}
    is_official = numbers and len(parts["train"].images) == OFFICIAL_BATCH_SIZE * len(numbers)
    last = 5 if is_official else max(numbers, default=0)
    if len(paths) > 1 and (missing := set(range(1, last + 1)) - numbers):
        raise CifarlabError(f"{place} lacks data_batch_{min(missing)}. Unpack the archive again.")
    return Found(parts, _class_names(paths[0].parent))


def _binary_batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    label_bytes = 1 if "batch" in path.name else 2  # CIFAR-100 has a coarse label, then the fine one.
    values = np.fromfile(path, np.uint8)
    if not values.size or values.size % (label_bytes + IMAGE_BYTES):
        raise _damaged(path, f"{values.size:,} bytes are not a whole number of images")
    records = values.reshape(-1, label_bytes + IMAGE_BYTES)
    return records[:, label_bytes:], records[:, label_bytes - 1]


def _python_batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    batch = _unpickle(path)
    images, labels = batch.get("data"), batch.get("labels", batch.get("fine_labels"))
    if not isinstance(images, np.ndarray) or images.shape[1:] != (IMAGE_BYTES,) or labels is None:
        raise _damaged(path, "it lacks 'data' or 'labels'")
    return images, np.asarray(labels)


def _class_names(folder: Path) -> list[str] | None:
    for name, key in (("batches.meta", "label_names"), ("meta", "fine_label_names")):
        if (folder / name).is_file():
            return [_text(label) for label in _unpickle(folder / name).get(key, ())] or None
    for name in ("batches.meta.txt", "fine_label_names.txt"):
        if (folder / name).is_file():
            return (folder / name).read_text(encoding="utf-8-sig", errors="replace").split() or None
    return None


class _ArraysOnly(pickle.Unpickler):
    """Builds plain values and arrays, and calls nothing else that a file asks for."""

    def find_class(self, module: str, name: str) -> Any:
        # Stand-ins throughout: NumPy's own helpers would let a file forge an array of objects.
        stand_ins = {
            "ndarray": None,
            "dtype": _number_type,
            "_reconstruct": lambda *_: np.empty(0, np.uint8),
            "_frombuffer": lambda raw, dtype, shape, order: np.frombuffer(raw, dtype).reshape(
                shape, order=order
            ),
            "scalar": lambda dtype, raw: np.frombuffer(raw, dtype).item(),
        }
        if module.partition(".")[0] == "numpy" and name in stand_ins:
            return stand_ins[name]
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: codecs.encode(text, "latin1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which is not allowed")


def _number_type(code: Any, *_: Any) -> np.dtype:
    dtype = np.dtype(_text(code), copy=True)
    if dtype.kind not in "iuf":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}")
    return dtype


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            return {_text(key): value for key, value in _ArraysOnly(file, encoding="latin1").load().items()}
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise _damaged(path, str(error)) from None


def _text(value: Any) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)


def _damaged(path: Path, reason: str) -> CifarlabError:
    return CifarlabError(f"{path} is not a whole CIFAR batch ({reason}). Download it again.")
