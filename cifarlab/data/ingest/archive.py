"""Zip and tar archives, unpacked once into the cache, within limits and never outside their folder."""

import os
import shutil
import tarfile
import zipfile
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from xxhash import xxh3_128_hexdigest

from cifarlab.data.ingest.found import is_clutter
from cifarlab.data.storage import DISK_FULL, cached, require_space
from cifarlab.errors import CifarlabError

ZIP_ENDINGS = (".zip", ".npz")
ENDINGS = (*ZIP_ENDINGS, ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 256 * 2**20
MAX_MEMBERS = 2_000_000


def check_expansion(path: Path, unpacked: int) -> None:
    packed = path.stat().st_size
    if unpacked > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed):
        raise CifarlabError(
            f"{path} would expand from {packed:,} bytes to {unpacked:,} or more, past the limit of "
            f"{MAX_EXPANSION} times. If you trust it, unpack it yourself and give the result."
        )


def unpack(path: Path) -> Path:
    """The folder that holds the archive's files."""
    stat = path.stat()
    identity = f"{path.resolve()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    home, version = (xxh3_128_hexdigest(os.fsencode(text))[:16] for text in (path.resolve(), identity))
    path.open("rb").close()  # An archive that may not be read is no fault of the cache's.
    folder = cached(f"archives/{home}/{version}", partial(_extract, path))
    for outdated in set(folder.parent.glob("[!.]*")) - {folder}:
        shutil.rmtree(outdated, ignore_errors=True)
    return folder


def _extract(path: Path, folder: Path) -> None:
    try:
        (_unzip if path.name.lower().endswith(ZIP_ENDINGS) else _untar)(path, folder)
    except UnicodeDecodeError:
        raise CifarlabError(
            f"{path} holds file names that are not UTF-8. Unpack it yourself and give the folder."
        ) from None
    except Exception as error:  # Each kind of compression has its own ways to fail.
        if isinstance(error, CifarlabError) or getattr(error, "errno", None) in DISK_FULL:
            raise
        reason = str(error).partition("\n")[0]
        raise CifarlabError(f"{path} cannot be unpacked ({reason}). Download or pack it again.") from None


def _unzip(path: Path, folder: Path) -> None:
    # macOS writes names as UTF-8 without marking them so, and zipfile would garble their accents.
    with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        _check_totals(path, len(members), size := sum(member.file_size for member in members))
        require_space(folder, size)
        for member in members:
            with archive.open(member) as content:
                _write(content, member.filename, folder, path)


def _untar(path: Path, folder: Path) -> None:
    size = 0
    with tarfile.open(path) as archive:
        for count, member in enumerate(archive, 1):
            size += member.size + tarfile.BLOCKSIZE
            _check_totals(path, count, size)
            if member.isdir():
                continue
            try:
                content = None if member.issym() else archive.extractfile(member)
            except KeyError:  # A hard link to something that is not in the archive.
                content = None
            size += _write(content, member.name, folder, path) - member.size


def _check_totals(path: Path, members: int, size: int) -> None:
    check_expansion(path, size)
    if members > MAX_MEMBERS:
        raise CifarlabError(f"{path} holds more than {MAX_MEMBERS:,} files. Unpack it yourself.")


def _write(content: IO[bytes] | None, name: str, folder: Path, archive: Path) -> int:
    """Gives the number of bytes written. Links and devices have no content."""
    inside = PureWindowsPath(name)  # Knows both kinds of slash, and drive letters.
    target = folder.joinpath(*inside.parts)
    if content is None or inside.anchor or ".." in inside.parts or not target.is_relative_to(folder):
        raise CifarlabError(
            f"{archive} holds {name!r}, which is a link or points outside the archive's folder. "
            "Pack it again with plain files and relative paths."
        )
    if not any(map(is_clutter, inside.parts)):
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            shutil.copyfileobj(content, file)
    return content.tell()
