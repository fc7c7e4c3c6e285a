"""Folders of image files: one per class, with or without train, val and test above them."""

import os
import re
import unicodedata
from functools import cached_property
from itertools import chain, filterfalse
from pathlib import Path

import numpy as np

from cifarlab.data.ingest.part import SPLIT_WORDS, Part, Parts, split_named
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError, say
from cifarlab.files import RUN_FOLDERS

IMAGE_ENDINGS = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)
NUMBER = re.compile(r"\d+")
DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
Nesting = dict[str, list[str]]  # For each folder of images, the names on the way down to it.


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_ENDINGS)


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that operating systems and editors leave behind."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


def file_key(path: str) -> str:
    """A file's name without its ending, however a spreadsheet has respelt it."""
    name = unicodedata.normalize("NFC", path.rpartition("/")[2]).casefold()
    stem = name.rpartition(".")[0] if is_image(name) else name
    number = re.fullmatch(r"0*(\d+)([.,]0+)?", stem)
    return number[1] if number else stem


class Listing:
    """The paths after `root` of all that lies under a folder: `images` by folder ('' or 'a/b/'), and `others`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.root = folder, f"{folder}{os.sep}"
        self.images: dict[str, list[str]] = {}
        self.others: list[str] = []
        self._visit("", set())

    @cached_property
    def by_key(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for path in chain(*self.images.values()):
            paths.setdefault(file_key(path), []).append(path)
        return paths

    def _visit(self, folder: str, above: set[str]) -> None:
        real = os.path.realpath(self.root + folder)
        if real in above:  # A link back to a folder above.
            return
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


def read_folders(listing: Listing, labelled: bool) -> Parts:
    place, nesting = listing.folder, _unwrapped({folder: folder.split("/")[:-1] for folder in listing.images})
    tops = {way[0] for way in nesting.values() if way}
    named = {top: split_named(top) or SPLIT_WORDS.get(top.lower()) for top in sorted(tops)}
    splits = {top: split for top, split in named.items() if split}
    if not _are_splits(splits, tops, deep={way[0] for way in nesting.values() if len(way) > 1}):
        if labelled and len(tops) > 1 and (test := [top for top in tops if top.lower() == "test"]):
            raise CifarlabError(
                f"{place} has {test[0]}/ beside its class folders. Move those into a folder named train, "
                "or rename it if it is a class."
            )
        return {"all": _read_classes(place, listing, nesting, labelled, {})}
    if ignored := sorted(tops - set(splits)):
        say(f"{place}: {listed(ignored)} is not named train, val or test, and is left out.")
    loose = [path for folder, way in nesting.items() if not way for path in listing.images[folder]]
    parts, skipped = {}, dict.fromkeys(loose, "not in a split's folder")
    for top in dict.fromkeys(way[0] for way in nesting.values() if way and way[0] in splits):
        if len(rivals := [other for other in splits if splits[other] == splits[top]]) > 1:
            raise CifarlabError(f"{place}: {listed(rivals)} could each be the {splits[top]} split. Keep one.")
        below = {folder: way[1:] for folder, way in nesting.items() if way[:1] == [top]}
        parts[splits[top]] = _read_classes(place / top, listing, below, labelled, skipped)
    return parts


def _are_splits(splits: dict[str, str], tops: set[str], deep: set[str]) -> bool:
    """A class may be called 'train' too, but then it has no folders of its own nor a 'test' beside it."""
    plain = {top for top in splits if top.lower() in SPLIT_WORDS}
    has_deep_training = any(splits.get(top) == "train" for top in deep)
    counted = splits if len(splits) == len(tops) or has_deep_training else plain
    return len({splits[top] for top in counted}) > 1 or bool(plain & deep)


def _unwrapped(nesting: Nesting) -> Nesting:
    """Without the folders that only wrap the rest, as in photos.zip/photos/ or train/train/."""
    while all(len(way) > 1 for way in nesting.values()) and len({way[0] for way in nesting.values()}) == 1:
        nesting = {folder: way[1:] for folder, way in nesting.items()}
    return nesting


def _read_classes(place: Path, listing: Listing, nesting: Nesting, labelled: bool, skipped: dict) -> Part:
    classes = {folder: way[0] for folder, way in _unwrapped(nesting).items() if way}
    names = set(classes.values())
    # A lone folder such as test/test/ or test/images/ holds the images, and is not their class.
    is_holder = len(names) == 1 and any(n.lower() in ("images", "unknown") or split_named(n) for n in names)
    folders, labels = list(nesting), None
    if labelled and classes and not is_holder:
        loose = [path for folder in folders if folder not in classes for path in listing.images[folder]]
        skipped |= dict.fromkeys(loose, "not in a class folder")
        folders = list(classes)
        labels = np.repeat(list(classes.values()), [len(listing.images[folder]) for folder in folders])
    inside = tuple(classes if labelled else nesting)
    skipped |= {path: "not an image" for path in listing.others if path.startswith(inside)}
    paths = [path for folder in folders for path in listing.images[folder]]
    return Part(str(place), paths, labels, paths, listing.root, skipped)
