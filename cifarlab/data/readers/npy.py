"""NumPy's npy and npz files."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from cifarlab.data.found import Found
from cifarlab.data.readers.memory import read_keyed
from cifarlab.errors import CifarlabError


def read_npy(path: Path) -> np.ndarray:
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


class ArrayFiles(Mapping[str, np.ndarray]):
    """Files by name, each opened only if it is wanted."""

    def __init__(self, paths: dict[str, Path], read: Callable[[Path], np.ndarray]) -> None:
        self.paths, self.read = paths, read

    def __getitem__(self, key: str) -> np.ndarray:
        return self.read(self.paths[key])

    def __contains__(self, key: object) -> bool:
        return key in self.paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)


def read_npy_files(paths: list[Path], place: Path) -> Found:
    found = read_keyed(ArrayFiles({path.stem: path for path in paths}, read_npy), str(place))
    if (names := paths[0].with_name("classes.json")).exists():
        try:
            found.names = json.loads(names.read_text(encoding="utf-8-sig"))
        except ValueError:
            found.names = None
        if not isinstance(found.names, list):
            raise CifarlabError(f'{names} is not a list of class names. Write it as ["cat", "dog"].')
    return found
