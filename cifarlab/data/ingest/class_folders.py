"""Folders of image files: one per class, with or without train, val and test above them."""

import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from cifarlab.data.check import EMPTY_FOLDER
from cifarlab.data.ingest.folders import COMPANIONS, PICTURES, Listing, file_key
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import FROM_FOLDERS, SPLIT_WORDS, Part, Parts, split_named
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError

BY_FOLDER = "folder"  # As label_column, it says that the folders are the classes.
BATCH = re.compile(r"(.*[\W_])?(batch|part|shard|chunk|fold(er)?|images|imgs)[\W_]*\d+|\d{4}-\d\d-\d\d", re.I)
NEGATION = re.compile(r"(?:no[nt]?|without)[\W_]*(.+)", re.IGNORECASE)
Nesting = dict[str, list[str]]  # For each folder of images, the names on the way down to it.


def read_folders(listing: Listing, options: LoadOptions, labelled: bool) -> Parts:
    left_out = listing.companions if labelled and not options.format_1 else ()
    skipped = dict.fromkeys(left_out, "masks or annotations of the images beside it")
    ways = {folder: folder.split("/")[:-1] for folder in listing.images if not folder.startswith(left_out)}
    place, nesting = listing.folder, _unwrapped(ways or {"": []})
    tops = {way[0] for way in nesting.values() if way}
    named = {top: split_named(top) or SPLIT_WORDS.get(top.lower()) for top in sorted(tops)}
    splits = {top: split for top, split in named.items() if split}
    read_classes = partial(_read_classes, listing, options, labelled, skipped)
    if not _are_splits(splits, tops, deep={way[0] for way in nesting.values() if len(way) > 1}):
        test = [top for top in tops if top.lower() == "test" and options.label_column != BY_FOLDER]
        if labelled and len(tops) > 1 and test:
            raise CifarlabError(
                f"{place} has {test[0]}/ beside its class folders. Move those into a folder named train, "
                f"or set label_column to {BY_FOLDER!r} if it is a class."
            )
        return {"all": read_classes(place, nesting)}
    clause = f"splits from the folders {listed(splits)}"
    if ignored := sorted(tops - set(splits)):
        clause += f" ({listed(ignored)} is not named train, val or test, and is left out)"
    loose = [path for folder, way in nesting.items() if not way for path in listing.images[folder]]
    skipped |= dict.fromkeys(loose, "not in a split's folder")
    parts = {}
    for top in dict.fromkeys(way[0] for way in nesting.values() if way and way[0] in splits):
        if len(rivals := [other for other in splits if splits[other] == splits[top]]) > 1:
            raise CifarlabError(f"{place}: {listed(rivals)} could each be the {splits[top]} split. Keep one.")
        below = {folder: way[1:] for folder, way in nesting.items() if way[:1] == [top]}
        parts[splits[top]] = part = read_classes(place / top, below)
        part.read_as["splits"] = clause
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


def _read_classes(
    listing: Listing, options: LoadOptions, labelled: bool, skipped: dict, place: Path, nesting: Nesting
) -> Part:
    ways = {folder: way for folder, way in _unwrapped(nesting).items() if way}
    classes = {folder: way[0] for folder, way in ways.items()}
    names = set(classes.values())
    # A lone folder such as test/test/ or test/images/ holds the images, and is not their class.
    lone = names.pop() if len(names) == 1 else ""
    is_holder = lone.lower() == "unknown" or PICTURES.fullmatch(lone) or split_named(lone)
    part, folders = Part(str(place), [], root=listing.root, skipped=skipped), list(nesting)
    if labelled and classes and not is_holder:
        if options.label_column == BY_FOLDER:
            part.followed.add("label_column")
        elif not options.format_1:
            _check_classes(place, listing, classes)
        loose = [path for folder in folders if folder not in classes for path in listing.images[folder]]
        skipped |= dict.fromkeys(loose, "not in a class folder")
        skipped |= dict.fromkeys(_empty_beside(listing, *next(iter(ways.items()))), EMPTY_FOLDER)
        folders = list(classes)
        part.labels = np.repeat(list(classes.values()), [len(listing.images[folder]) for folder in folders])
        part.read_as = {"images": "images from its folders", "labels": FROM_FOLDERS}
        part.is_ordered = False
    inside = tuple(classes if labelled else nesting)
    skipped |= {path: "not an image" for path in listing.others if path.startswith(inside)}
    part.images = part.ids = [path for folder in folders for path in listing.images[folder]]
    return part


def _check_classes(place: Path, listing: Listing, classes: dict[str, str]) -> None:
    names = sorted(set(classes.values()))
    # part1/ and part2/ are classes if another split has them too, and so is mask/ beside no_mask/.
    homes = Counter(folder[:-1].rpartition("/")[2] for folder in listing.folders)
    recur = place != listing.folder and all(homes[name] > 1 for name in names)
    are_batches = all(map(BATCH.fullmatch, names)) and not recur
    denied = {match[1].lower().rstrip("s") for name in names if (match := NEGATION.fullmatch(name))}
    suspects = [name for name in names if name.lower().rstrip("s") not in denied]
    doubtful = names if are_batches else list(filter(PICTURES.fullmatch, suspects))
    for name in filter(COMPANIONS.fullmatch, suspects):
        # Masks can be a class, but then its files are not named after the other pictures.
        own = [path for folder in classes if classes[folder] == name for path in listing.images[folder]]
        if all(len(listing.by_key[file_key(path)]) > 1 for path in own):
            doubtful.append(name)
    if doubtful:
        raise CifarlabError(
            f"{place}: the folders {listed(names)} could be classes, but {listed(doubtful)} seems only to store "
            "files. Give the labels as a table, load_data(folder, table), or give the folder that holds the "
            f"classes. If these are the classes, set label_column (--label-column) to {BY_FOLDER!r}."
        )


def _empty_beside(listing: Listing, folder: str, way: list[str]) -> list[str]:
    """The folders with no image in them, at the level of the class that `way` leads down from to `folder`."""
    above = folder.removesuffix("/".join(way) + "/")
    filled = {path[len(above) :].partition("/")[0] for path in listing.images if path.startswith(above)}
    inside = (path for path in listing.folders if path.startswith(above) and path != above)
    return [path for path in inside if "/" not in (name := path[len(above) : -1]) and name not in filled]
