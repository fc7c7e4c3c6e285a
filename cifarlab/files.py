"""The project folder, and writing files and folders so that nobody meets half of one."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError

from cifarlab.errors import CifarlabError

Root = str | os.PathLike[str] | None
RUN_FOLDERS = frozenset({"checkpoint", "history_csv"})
PATIENCE_SECONDS = 2.0
Value = TypeVar("Value")


def project_root(root: Root = None) -> Path:
    """`root`, else the nearest folder upward that holds checkpoint/ and history_csv/, else this one."""
    if root is not None:
        return Path(root).expanduser().resolve()
    here = Path.cwd()
    for folder in (here, *here.parents):
        if all((folder / name).is_dir() for name in RUN_FOLDERS):
            return folder
    return here


def patiently(action: Callable[[], Value], is_patient: bool = True) -> Value:
    """Windows will not move or replace what is open, and a virus scanner or another reader soon lets go."""
    deadline = time.monotonic() + PATIENCE_SECONDS * is_patient
    while time.monotonic() < deadline:
        try:
            return action()
        except PermissionError:
            time.sleep(0.02)
    return action()


def reason(error: BaseException) -> str:
    """Why a file cannot be changed. Windows calls it a matter of permission when the file is merely open."""
    text = str(getattr(error, "strerror", None) or error).rstrip(".")
    is_refusal = isinstance(error, PermissionError)
    return f"{text} (it is read-only, or open in another program)" if is_refusal else text


def unwritten(path: Path, error: Exception) -> CifarlabError:
    return CifarlabError(
        f"Cannot write {path}: {reason(error)}. What was saved before is intact. "
        "Make room or mend that, then run the same thing again to go on."
    )


@contextmanager
def replacing(path: Path, is_patient: bool = True) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` once it is whole and on the disk."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        mode = draft.stat().st_mode
        yield draft
        with suppress(OSError):  # Some shared disks have no modes.
            draft.chmod(mode)  # safetensors makes files that only their owner can read.
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        patiently(lambda: draft.replace(path), is_patient)
    except (OSError, SafetensorError) as error:
        raise unwritten(path, error) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_if_possible(path: Path, text: str, is_patient: bool = False) -> None:
    """For a file that can be done without, and that several processes may write at once."""
    draft = path.with_name(f".{os.urandom(6).hex()}.draft")
    with suppress(OSError):
        try:
            draft.write_text(text, encoding="utf-8")
            patiently(lambda: draft.replace(path), is_patient)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """A draft that takes the name `folder` once it is complete, so that no reader meets half of it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = folder.with_name(f".partial-{os.urandom(6).hex()}")
    draft.mkdir()
    try:
        yield draft
        with suppress(OSError):
            folder.rmdir()  # Windows renames over nothing, not even an empty folder.
        try:
            patiently(lambda: draft.rename(folder))
        except OSError:
            if not folder.is_dir():  # Otherwise another process has just finished the same work.
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def remove_together(paths: list[Path]) -> None:
    """Remove all of these or, if one is open or read-only, none. A kill leaves no half of one under its name."""
    moved: dict[Path, Path] = {}
    try:
        for path in filter(Path.exists, paths):
            aside = path.with_name(f".deleted-{os.urandom(6).hex()}")
            moved[path] = patiently(partial(path.rename, aside))
    except OSError as error:
        for place, aside in moved.items():
            aside.rename(place)
        raise CifarlabError(f"Cannot delete {path}: {reason(error)}. Nothing was removed.") from error
    for aside in moved.values():
        shutil.rmtree(aside, ignore_errors=True)
        with suppress(OSError):
            aside.unlink()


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
