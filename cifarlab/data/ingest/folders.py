"""What lies under a folder, without the clutter."""

import os
import re
import unicodedata
from functools import cached_property
from itertools import chain, filterfalse
from pathlib import Path

from cifarlab.files import RUN_FOLDERS

IMAGE_ENDINGS = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)
NUMBER = re.compile(r"\d+")
RESPELT_NUMBER = re.compile(r"0*(\d+)([.,]0+)?")
DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
# Names that say what kind of file a folder holds, and not what its pictures show.
PICTURES = re.compile(r"(jpeg)?(images?|imgs?)|unlabell?ed|unsorted", re.IGNORECASE)
COMPANIONS = re.compile(
    r"annotations?|masks?|labels?|segmentation\w*|trimaps|ground.?truth|gt|thumb(nail)?s", re.I
)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_ENDINGS)


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that operating systems and editors leave behind."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


def file_key(path: str) -> str:
    """A file's name without its ending, however a spreadsheet has respelt it."""
    name = unicodedata.normalize("NFC", path.rpartition("/")[2]).casefold()
    stem = name.rpartition(".")[0] if name.endswith(IMAGE_ENDINGS) else name
    return number[1] if (number := RESPELT_NUMBER.fullmatch(stem)) else stem


class Listing:
    """The paths after `root` of all that lies under a folder: `images` by folder ('' or 'a/b/'), and `others`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.root = folder, f"{folder}{os.sep}"
        self.images: dict[str, list[str]] = {}
        self.others: list[str] = []
        self.folders: list[str] = []
        self._visit("", set())

    @cached_property
    def by_key(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for path in chain(*self.images.values()):
            paths.setdefault(file_key(path), []).append(path)
        return paths

    @cached_property
    def companions(self) -> tuple[str, ...]:
        """Folders such as masks/ beside images/, which say something about the pictures."""
        ways = [folder[:-1].rpartition("/") for folder in self.folders]
        homes = {above for above, _, name in ways if PICTURES.fullmatch(name)}
        beside = ("".join(way) + "/" for way in ways if way[0] in homes and COMPANIONS.fullmatch(way[2]))
        return tuple(top for top in beside if any(folder.startswith(top) for folder in self.images))

    def _visit(self, folder: str, above: set[str]) -> None:
        real = os.path.realpath(self.root + folder)
        if real in above:  # A link back to a folder above.
            return
        self.folders.append(folder)
        names = sorted(os.listdir(real))  # noqa: PTH208
        # Numbered files share a few patterns, and judging those is many times faster than judging each name.
        patterns = set("/".join(names).translate(DIGITS_TO_ZERO).split("/"))
        form, *other_forms = {NUMBER.sub("0", pattern) for pattern in patterns}
        names.sort(key=len if form.count("0") == 1 and not other_forms else _with_padded_numbers)
        if len(names) > 2 * len(patterns) and all(is_image(n) and not is_clutter(n) for n in patterns):
            self.images[folder] = [folder + name for name in names]
            return
        subfolders = {entry.name for entry in os.scandir(real) if entry.is_dir()}
        if subfolders >= RUN_FOLDERS:  # Training from inside the data's folder leaves its runs there.
            names = [name for name in names if name not in RUN_FOLDERS]
        images: list[str] = []
        for name in filterfalse(is_clutter, names):
            if name in subfolders:
                self._visit(f"{folder}{name}/", above | {real})
            else:
                (images if is_image(name) else self.others).append(folder + name)
        if images:
            self.images[folder] = images


def _with_padded_numbers(name: str) -> str:
    return NUMBER.sub(lambda digits: digits[0].zfill(20), name)
