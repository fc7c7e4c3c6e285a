"""Writing to a path that the user names, without destroying a file of another kind."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from cifarlab.errors import CifarlabError
from cifarlab.files import check_output, reason


def claim(path: str | os.PathLike[str], kind: str, is_earlier: Callable[[Path], bool]) -> Path:
    """The file to write, if its place is writable and holds nothing but perhaps an earlier `kind`."""
    try:
        target = check_output(path)
        tempfile.TemporaryFile(dir=target.parent).close()
        if target.exists():
            target.open("rb+").close()  # Renaming a draft over it would ignore that it is read-only.
            if target.stat().st_size and not is_earlier(target):
                raise CifarlabError(
                    f"{path} exists, and cifarlab cannot tell that it is {kind}, so it is left as it is. "
                    "Give another file name, or delete the file first."
                )
    except OSError as error:
        raise CifarlabError(
            f"Cannot write {path}: {reason(error)}. Mend that, or choose another place."
        ) from None
    return target


def is_marked(path: Path, start: bytes, mark: bytes) -> bool:
    """Whether a file begins as its format does, and holds the words by which its writer is known."""
    with path.open("rb") as file:
        return file.read(len(start)) == start and mark in file.read()
