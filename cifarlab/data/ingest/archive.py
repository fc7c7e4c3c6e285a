"""Zip and tar archives, unpacked once into the cache, within limits and never outside their folder."""

import os
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from xxhash import xxh3_128_hexdigest

from cifarlab.data.ingest.folders import is_clutter
from cifarlab.data.messages import naming_damage
from cifarlab.data.storage import cached
from cifarlab.errors import CifarlabError

ZIP_ENDINGS = (".zip", ".npz")
ENDINGS = (*ZIP_ENDINGS, ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 256 * 2**20
MAX_MEMBERS = 2_000_000


def check_expansion(path: Path, unpacked: int) -> None:
    if unpacked > ALWAYS_ALLOWED_BYTES and unpacked > MAX_EXPANSION * (packed := path.stat().st_size):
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
    written = 0
    with naming_damage(path, "archive"):
        for count, (name, size, content) in enumerate(_members(path), 1):
            check_expansion(path, written + size)
            if count > MAX_MEMBERS:
                raise CifarlabError(f"{path} holds more than {MAX_MEMBERS:,} files. Unpack it yourself.")
            if name.endswith("/"):
                continue
            inside = PureWindowsPath(name)  # Knows both kinds of slash, and drive letters.
            target = folder.joinpath(*inside.parts)
            if content is None or inside.anchor or ".." in inside.parts or not target.is_relative_to(folder):
                raise CifarlabError(
                    f"{path} holds {name!r}, which is a link or points outside the archive's folder. "
                    "Pack it again with plain files and relative paths."
                )
            if not any(map(is_clutter, inside.parts)):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
            written += max(size, content.tell())  # A hard link states no size.


def _members(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Each name, with its size and content. A folder's ends in a slash. Links and devices have no content."""
    if not path.name.lower().endswith(ZIP_ENDINGS):
        with tarfile.open(path) as tar:
            for member in tar:
                content = None if member.issym() else tar.extractfile(member)
                yield f"{member.name}/" if member.isdir() else member.name, member.size, content
        return
    try:
        # macOS writes names as UTF-8 without marking them so, and zipfile would garble their accents.
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            check_expansion(path, sum(entry.file_size for entry in archive.infolist()))
            for entry in archive.infolist():
                yield entry.filename, entry.file_size, archive.open(entry)
    except UnicodeDecodeError:
        raise CifarlabError(f"{path} holds file names that are not UTF-8. Give it unpacked.") from None
