"""The project folder, and writing files and folders so that nobody meets half of one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from cifarlab.errors import CifarlabError

Root = str | os.PathLike[str] | None
RUN_FOLDERS = frozenset({"checkpoint", "history_csv"})


def project_root(root: Root = None) -> Path:
    """`root`, else the nearest folder upward that holds checkpoint/ and history_csv/, else this one."""
    if root is not None:
        return Path(root).expanduser().resolve()
    here = Path.cwd()
    for folder in (here, *here.parents):
        if all((folder / name).is_dir() for name in RUN_FOLDERS):
            return folder
    return here


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` once it is whole and on the disk."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        mode = draft.stat().st_mode
        yield draft
        draft.chmod(mode)  # safetensors makes files that only their owner can read.
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except (OSError, SafetensorError) as error:
        raise CifarlabError(
            f"Cannot write {path}: {getattr(error, 'strerror', None) or error}. What was saved before is "
            "intact. Make room or mend that, then run the same thing again to go on."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """A draft that takes the name `folder` once it is complete, so that no reader meets half of it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = folder.with_name(f".partial-{os.urandom(6).hex()}")
    draft.mkdir()
    try:
        yield draft
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # Otherwise another process has just finished the same work.
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def check_output(path: str | os.PathLike[str]) -> Path:
    """The file to write, with its folder made: called first, so that no long work ends in a bad path."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise CifarlabError(f"{path} exists and is not a plain file. Give the name of a file to write.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CifarlabError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    return target
