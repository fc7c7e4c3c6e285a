"""Folders of image files: one per class, with or without train, val and test above them."""

import os
import re
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

import numpy as np

from cifarlab.data.ingest.found import SPLIT_WORDS, Encoded, Found, Part, is_clutter, split_named
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError, say
from cifarlab.files import RUN_FOLDERS

IMAGE_ENDINGS = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)
NUMBER = re.compile(r"\d+")
DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)


@dataclass
class Listing:
    """What a folder holds: image names by relative folder ('' or 'a/b/'), and the other files' paths."""

    images: dict[str, list[str]] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_ENDINGS)


def list_images(root: Path) -> Listing:
    listing = Listing()

    def visit(folder: str, above: frozenset[str]) -> None:
        real = os.path.realpath(root / folder)
        if real in above:  # A link back to a folder above.
            return
        names = os.listdir(real)  # noqa: PTH208
        # Numbered files share a few patterns, and judging those is many times faster than judging each name.
        patterns = set("/".join(names).translate(DIGITS_TO_ZERO).split("/"))
        names = _in_natural_order(names, patterns)
        if len(names) > 2 * len(patterns) and all(is_image(n) and not is_clutter(n) for n in patterns):
            listing.images[folder] = names
            return
        with os.scandir(real) as entries:
            subfolders = {entry.name for entry in entries if entry.is_dir()}
        if subfolders >= RUN_FOLDERS:  # Training from inside the data's folder leaves its runs there.
            names = [name for name in names if name not in RUN_FOLDERS]
        images = []
        for name in filterfalse(is_clutter, names):
            if name in subfolders:
                visit(f"{folder}{name}/", above | {real})
            elif is_image(name):
                images.append(name)
            else:
                listing.others.append(folder + name)
        if images:
            listing.images[folder] = images

    visit("", frozenset())
    return listing


def _in_natural_order(names: list[str], patterns: set[str]) -> list[str]:
    if len(forms := {NUMBER.sub("0", pattern) for pattern in patterns}) == 1 and forms.pop().count("0") == 1:
        return sorted(sorted(names), key=len)
    return sorted(sorted(names), key=lambda name: NUMBER.sub(lambda digits: digits[0].zfill(20), name))


def read_folders(root: Path, listing: Listing, labelled: bool) -> Found:
    paths = _unwrapped({folder: folder.split("/")[:-1] for folder in listing.images})
    tops = {path[0] for path in paths.values() if path}
    splits = {top: split for top in tops if (split := split_named(top) or SPLIT_WORDS.get(top.lower()))}
    is_split = _are_splits(splits, tops, nesting={path[0] for path in paths.values() if len(path) > 1})
    test = [top for top in tops if top.lower() == "test"]
    if labelled and test and not is_split and len(tops) > 1:
        raise CifarlabError(
            f"{root} has {test[0]}/ beside its class folders. Move those into a folder named train, "
            "or rename it if it is a class."
        )
    found = Found({})
    groups: dict[str, dict[str, list[str]]] = {}
    for folder, path in paths.items():
        if not is_split:
            groups.setdefault("all", {})[folder] = path
        elif not path:
            found.skipped |= {folder + name: "not in a split's folder" for name in listing.images[folder]}
        elif path[0] in splits:
            groups.setdefault(splits[path[0]], {})[folder] = path[1:]
    if is_split and (ignored := sorted(tops - set(splits))):
        say(f"{root}: {listed(ignored)} is not named train, val or test, and is left out.")
    for split, own in groups.items():
        if len(names := sorted(top for top in splits if splits[top] == split)) > 1:
            raise CifarlabError(f"{root}: {listed(names)} could each be the {split} split. Keep one.")
        place = root / names[0] if is_split else root
        found.parts[split] = _read_part(root, place, listing, own, found.skipped if labelled else None)
    inside = tuple(folder for own in groups.values() for folder, path in own.items() if path or not labelled)
    found.skipped |= {name: "not an image" for name in listing.others if name.startswith(inside)}
    return found


def _are_splits(splits: dict[str, str], tops: set[str], nesting: set[str]) -> bool:
    """A class may be called 'train' too, but then it has no folders of its own nor a 'test' beside it."""
    plain = {top for top in splits if top.lower() in SPLIT_WORDS}
    has_nested_training = any(splits.get(top) == "train" for top in nesting)
    counted = splits if len(splits) == len(tops) or has_nested_training else plain
    return len({splits[top] for top in counted}) > 1 or bool(plain & nesting)


def _unwrapped(paths: dict[str, list[str]]) -> dict[str, list[str]]:
    """Without the folders that only wrap the rest, as in photos.zip/photos/ or train/train/."""
    while all(len(path) > 1 for path in paths.values()) and len({path[0] for path in paths.values()}) == 1:
        paths = {folder: path[1:] for folder, path in paths.items()}
    return paths


def _read_part(
    root: Path, place: Path, listing: Listing, paths: dict[str, list[str]], skipped: dict[str, str] | None
) -> Part:
    """`skipped` is None when labels are not wanted."""
    paths = _unwrapped(paths)
    classes = {path[0] for path in paths.values() if path}
    # A lone folder such as test/test/ or test/images/ holds the images, and is not their class.
    is_holder = len(classes) == 1 and any(
        n.lower() in ("images", "unknown") or split_named(n) for n in classes
    )
    labels = None
    if skipped is not None and classes and not is_holder:
        for folder in [folder for folder, path in paths.items() if not path]:
            skipped |= {folder + name: "not in a class folder" for name in listing.images[folder]}
            del paths[folder]
        labels = np.repeat([path[0] for path in paths.values()], [len(listing.images[f]) for f in paths])
    ids = [folder + name for folder in paths for name in listing.images[folder]]
    prefix = f"{root}{os.sep}"
    return Part(str(place), Encoded([prefix + name for name in ids], prefix), labels, ids)
