"""Zip and tar archives, unpacked once into the cache, within limits and never outside their folder."""

import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath
from typing import IO

from xxhash import xxh3_128_hexdigest

from cifarlab.data.found import is_clutter
from cifarlab.data.storage import cache_folder, require_space
from cifarlab.errors import CifarlabError
from cifarlab.files import building

ZIP_ENDINGS = (".zip", ".npz")
TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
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
    home = cache_folder("archives") / xxh3_128_hexdigest(bytes(path.resolve()))[:16]
    folder = home / xxh3_128_hexdigest(identity.encode(errors="replace"))[:16]
    if not folder.is_dir():
        try:
            with building(folder) as draft:
                (_unzip if path.name.lower().endswith(ZIP_ENDINGS) else _untar)(path, draft)
        except UnicodeDecodeError:
            raise CifarlabError(
                f"{path} holds file names that are not UTF-8. Unpack it yourself and give the folder."
            ) from None
        except (
            *(zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError),
            *(EOFError, RuntimeError),  # The last is zipfile's word for a password or an unknown method.
        ) as error:
            reason = str(error).splitlines()[0]
            raise CifarlabError(f"{path} cannot be unpacked ({reason}). Download or pack it again.") from None
        for outdated in home.glob("[!.]*"):
            if outdated != folder:
                shutil.rmtree(outdated, ignore_errors=True)
    return folder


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
            if member.issym() or member.isdev():
                raise _escapes(path, member.name)
            if not member.isdir():
                try:
                    content = archive.extractfile(member)
                except KeyError:  # A hard link to something that is not in the archive.
                    content = None
                if content is None:
                    raise _escapes(path, member.name)
                _write(content, member.name, folder, path)
                size += content.tell() - member.size


def _check_totals(path: Path, members: int, size: int) -> None:
    check_expansion(path, size)
    if members > MAX_MEMBERS:
        raise CifarlabError(f"{path} holds more than {MAX_MEMBERS:,} files. Unpack it yourself.")


def _write(content: IO[bytes], name: str, folder: Path, archive: Path) -> None:
    inside = PureWindowsPath(name)  # Knows both kinds of slash, and drive letters.
    if inside.anchor or ".." in inside.parts:
        raise _escapes(archive, name)
    if not any(map(is_clutter, inside.parts)):
        target = folder.joinpath(*inside.parts)
        if not target.is_relative_to(folder):
            raise _escapes(archive, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            shutil.copyfileobj(content, file)


def _escapes(archive: Path, name: str) -> CifarlabError:
    return CifarlabError(
        f"{archive} holds {name!r}, which is a link or points outside the archive's folder. "
        "Pack it again with plain files and relative paths."
    )
