"""Zip and tar archives, unpacked once into the cache, within limits and never outside their folder."""

import codecs
import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from xxhash import xxh3_128_hexdigest

from cifarlab.data.ingest.folders import is_clutter
from cifarlab.data.ingest.options import DEFAULTS, LoadOptions
from cifarlab.data.messages import naming_damage
from cifarlab.data.storage import cached
from cifarlab.errors import CifarlabError, say

ZIP_ENDINGS = (".zip", ".npz")
ENDINGS = (*ZIP_ENDINGS, ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 256 * 2**20
MAX_MEMBERS = 2_000_000
RECEIPT = ".unpacked"  # A digest of the files' names, by which a cleaner's work is noticed.
MARKED_UTF8 = 0x800
WESTERN_CODE_PAGE = "cp850"
NOT_WESTERN = re.compile(r"[^ -~À-ÖØ-öø-ÿ°ºªµ²³§]|[^ -~]{4}")
# Those that tables are saved in. Windows writes a zip's names in its OEM code page, which is none of them.
NOT_FOR_NAMES = ("utf", "cp125", "iso8859", "mac", "ascii")


def check_expansion(path: Path, unpacked: int) -> None:
    if unpacked > ALWAYS_ALLOWED_BYTES and unpacked > MAX_EXPANSION * (packed := path.stat().st_size):
        raise CifarlabError(
            f"{path} would expand from {packed:,} bytes to {unpacked:,} or more, past the limit of "
            f"{MAX_EXPANSION} times. If you trust it, unpack it yourself and give the result."
        )


def unpack(path: Path, options: LoadOptions = DEFAULTS) -> Path:
    """The folder that holds the archive's files."""
    stat = path.stat()
    stated = options.encoding if path.suffix.lower() == ".zip" else None
    code_page = stated if stated and not codecs.lookup(stated).name.startswith(NOT_FOR_NAMES) else None
    identity = f"{path.resolve()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {code_page}"
    home, version = (xxh3_128_hexdigest(os.fsencode(text))[:16] for text in (path.resolve(), identity))
    path.open("rb").close()  # An archive that may not be read is no fault of the cache's.
    folder = cached(f"archives/{home}/{version}", partial(_extract, path, code_page), _is_whole)
    for outdated in set(folder.parent.glob("[!.]*")) - {folder}:
        shutil.rmtree(outdated, ignore_errors=True)
    return folder


def _digest_of_names(folder: Path) -> str:
    start = len(str(folder))
    names = (f"{at[start:]}/{name}" for at, _, files in os.walk(folder) for name in files if name[0] != ".")
    return xxh3_128_hexdigest(os.fsencode("\0".join(sorted(names))))


def _is_whole(folder: Path) -> bool:
    receipt = folder / RECEIPT
    return receipt.is_file() and receipt.read_bytes() == _digest_of_names(folder).encode()


def _extract(path: Path, code_page: str | None, folder: Path) -> None:
    written = 0
    with naming_damage(path, "archive"):
        for count, (name, size, content) in enumerate(_members(path, code_page), 1):
            check_expansion(path, written + size)
            if count > MAX_MEMBERS:
                raise CifarlabError(f"{path} holds more than {MAX_MEMBERS:,} files. Unpack it yourself.")
            inside = PureWindowsPath(name)  # Knows both kinds of slash, and drive letters.
            target = folder.joinpath(*inside.parts)
            is_outside = inside.anchor or ".." in inside.parts or not target.is_relative_to(folder)
            if name.endswith("/"):
                if not is_outside:  # An empty class folder is worth a notice.
                    target.mkdir(parents=True, exist_ok=True)
                continue
            if content is None or is_outside:
                raise CifarlabError(
                    f"{path} holds {name!r}, which is a link or points outside the archive's folder. "
                    "Pack it again with plain files and relative paths."
                )
            if not any(map(is_clutter, inside.parts)):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
            written += max(size, content.tell())  # A hard link states no size.
    (folder / RECEIPT).write_text(_digest_of_names(folder))


def _members(path: Path, code_page: str | None) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Each name, with its size and content. A folder's ends in a slash. Links and devices have no content."""
    if not path.name.lower().endswith(ZIP_ENDINGS):
        with tarfile.open(path) as tar:
            for member in tar:
                content = None if member.issym() else tar.extractfile(member)
                yield f"{member.name}/" if member.isdir() else member.name, member.size, content
        return
    with _open_zip(path, code_page) as archive:
        check_expansion(path, sum(entry.file_size for entry in archive.infolist()))
        for entry in archive.infolist():
            yield entry.filename, entry.file_size, archive.open(entry)


def _open_zip(path: Path, code_page: str | None) -> zipfile.ZipFile:
    """Names that are not marked as UTF-8 are in it all the same from macOS, and in a code page from Windows."""
    with suppress(UnicodeDecodeError):
        return zipfile.ZipFile(path, metadata_encoding=code_page or "utf-8")
    archive = zipfile.ZipFile(path, metadata_encoding=WESTERN_CODE_PAGE)
    unmarked = [entry.filename for entry in archive.infolist() if not entry.flag_bits & MARKED_UTF8]
    # Other alphabets come out as signs, such as ¬«Ô, or as runs of accented letters.
    odd = next(filter(NOT_WESTERN.search, unmarked), None)
    example = odd or next(name for name in unmarked if not name.isascii())
    if odd or code_page:
        archive.close()
        raise CifarlabError(
            f"{path} has file names in another code page than {code_page or WESTERN_CODE_PAGE}, such as "
            f"{example!r}. Set encoding to that of the Windows that made it: cp852 (Central Europe), "
            "cp866 (Cyrillic), cp932 (Japanese), cp936 (Chinese) or the like. Or give it unpacked."
        )
    say(f"{path}: file names are read as {WESTERN_CODE_PAGE}, as in {example!r}. encoding= chooses another.")
    return archive
