"""Tells which form a file or folder is in, and hands it to that form's reader."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab.data.ingest import archive, table
from cifarlab.data.ingest.array_files import BATCH_NAME, array_name, read_array, read_array_files, read_cifar
from cifarlab.data.ingest.folders import Listing, is_clutter, is_image, read_folders
from cifarlab.data.ingest.label_table import add_unlisted, read_label_table
from cifarlab.data.ingest.memory import role_of
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Part, Parts, first_of, split_named
from cifarlab.data.labels import natural_order
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError, say

TABLE_ENDINGS = (".csv", ".tsv", ".csv.gz")
FORMS = (
    "Give class folders, images with a labels CSV, npy or npz arrays, CIFAR batches, IDX files, "
    "parquet, a CSV of pixels, or a zip or tar of these."
)


def read_path(path: Path, options: LoadOptions, labelled: bool = True) -> Parts:
    """`labelled` is False for prediction, where every image is wanted whether or not a table lists it."""
    name = path.name.lower()
    if path.is_dir():
        return _read_folder(path, options, labelled)
    if name.endswith(archive.ENDINGS):
        return _read_archive(path, options, labelled)
    if is_image(name):
        parts = {"all": Part(str(path), [str(path)], ids=[path.name])}
    elif name.endswith((*TABLE_ENDINGS, ".txt")):
        parts = _read_tables([path], None, options, chosen=True)
    else:
        split, role = role_of(array_name(path)) or ("", "")
        # y_test.npy labels x_test.npy, and likewise for IDX files.
        others = path.parent.glob(f"*{path.suffix}") if labelled and role == "images" else ()
        beside = [other for other in others if role_of(array_name(other)) == (split, "labels")]
        if not (parts := _read_files([path, *beside], path, options)):
            raise CifarlabError(f"{path} is in no form that cifarlab reads. {FORMS}")
    return _as_whole(parts)


def read_labelled_path(path: Path, labels: Any, options: LoadOptions) -> Parts:
    """Images whose labels are given apart: a table to join by id, or an array in the images' order."""
    if path.is_dir():
        if not isinstance(labels, Path):
            raise CifarlabError(f"The files in {path} have no order for labels. Give a CSV of id and label.")
        return _as_whole(_read_tables([labels], Listing(path), options, chosen=True))
    if isinstance(labels, Path) and not array_name(labels):
        raise CifarlabError(f"{labels} cannot label the rows of {path.name}. Give an npy or IDX file.")
    labels = np.array(read_array(labels)) if isinstance(labels, Path) else labels
    return {"all": replace(first_of(read_path(path, options, labelled=False)), labels=labels)}


def read_frame(frame: Any, folder: Path | None, options: LoadOptions, labelled: bool) -> Parts:
    """A DataFrame that names the image files under `folder`, or else holds their paths or the images themselves."""
    raise NotImplementedError


def _as_whole(parts: Parts) -> Parts:
    """A lone part is all the data there is, whatever its name says."""
    return {"all": first_of(parts)} if len(parts) == 1 else parts


def _read_archive(path: Path, options: LoadOptions, labelled: bool) -> Parts:
    inside = archive.unpack(path)
    try:
        parts = _read_folder(inside, options, labelled)
    except CifarlabError as error:
        raise CifarlabError(str(error).replace(str(inside), str(path))) from None
    for part in parts.values():
        part.place = part.place.replace(str(inside), str(path))
    return parts


def _read_files(paths: list[Path], place: Path, options: LoadOptions) -> Parts:
    """The forms that keep many images in each file."""
    if arrays := [path for path in paths if path.suffix.lower() == ".npy"]:
        return read_array_files(arrays, place)
    if batches := [path for path in paths if BATCH_NAME.fullmatch(path.name)]:
        return read_cifar(batches, place)
    if idx_files := list(filter(array_name, paths)):
        return read_array_files(idx_files, place)
    if shards := [path for path in paths if path.suffix.lower() == ".parquet"]:
        from cifarlab.data.ingest.parquet import read_parquet

        return read_parquet(sorted(shards, key=natural_order), options.label_column)
    return {}


def _read_folder(folder: Path, options: LoadOptions, labelled: bool) -> Parts:
    names = [entry.name for entry in os.scandir(folder) if not is_image(entry.name) and entry.is_file()]
    files = [folder / name for name in sorted(names) if not is_clutter(name)]
    # A stray array beside photos is not the data.
    if not any(path.suffix == ".npy" and "images" in (role_of(path.stem) or ()) for path in files):
        files = [path for path in files if path.suffix != ".npy"]
    if parts := _read_files(files, folder, options):
        return parts
    listing = Listing(folder)
    others = [folder / name for name in listing.others]
    tables = [path for path in others if path.name.lower().endswith(TABLE_ENDINGS)]
    are_wanted = labelled or not listing.images
    if are_wanted and (parts := _read_tables(tables, listing, options, chosen=False)):
        return parts
    if listing.images:
        return read_folders(listing, labelled)
    return _read_nested(folder, others, options, labelled)


def _read_nested(folder: Path, files: list[Path], options: LoadOptions, labelled: bool) -> Parts:
    """A folder that only wraps the data, as a torchvision root or an unpacked download does."""
    is_batch = BATCH_NAME.fullmatch
    known = [path for path in files if array_name(path) or path.suffix == ".parquet" or is_batch(path.name)]
    homes = list(dict.fromkeys(path.parent for path in known))
    if len(homes) == 1:
        return _read_files(known, homes[0], options)
    choices = homes or [path for path in files if path.name.lower().endswith(archive.ENDINGS)]
    if not choices:
        held = f"only {listed(path.name for path in files)}" if files else "it is empty"
        raise CifarlabError(f"{folder} holds no images ({held}). {FORMS}")
    if len(choices) == 1:
        return read_path(choices[0], options, labelled)
    by_split = {split: choice for choice in choices if (split := split_named(choice.name))}
    if len(by_split) < len(choices):
        names = listed(choice.relative_to(folder).as_posix() for choice in choices)
        raise CifarlabError(f"{folder} holds several data sets: {names}. Give the path of one.")
    return {split: first_of(read_path(choice, options, labelled)) for split, choice in by_split.items()}


def _read_tables(paths: list[Path], listing: Listing | None, options: LoadOptions, chosen: bool) -> Parts:
    """`chosen` says that the user named the table, so that it may not be passed over."""
    parts: Parts = {}
    for path in paths:
        table.check_packed_size(path)
        if not chosen and listing and _is_beside_the_point(path, listing, options):
            continue
        if not (listing and listing.images) and table.holds_pixels(path):
            own = {split_named(path.name) or "all": table.read_pixel_table(path, options.label_column)}
        else:
            listing = listing or Listing(path.parent)
            own = read_label_table(path, listing, options.label_column)
            if not own and (chosen or "label" in path.name.lower()):
                cells = [cell for row in table.read_rows(path, 3)[-1:] for cell in row.cells[:3]]
                raise CifarlabError(
                    f"{path} neither holds pixels nor names image files in {listing.folder}: a row is "
                    f"{listed(cells) or 'not to be found'}. Give columns id and label, with a file's name as id."
                )
        if other := next((parts[split] for split in own if split in parts), None):
            raise CifarlabError(f"{other.place} and {path} both describe the data. Give the path of one.")
        parts |= own
    if not chosen and listing and listing.images and all(part.labels is None for part in parts.values()):
        return {}
    if "all" in parts and "train" in parts:
        rivals = f"{parts['all'].place} and {parts['train'].place}"
        raise CifarlabError(f"{rivals} could each be the training data. Give the path of one.")
    return add_unlisted(parts, listing, chosen) if listing and listing.images else parts


def _is_beside_the_point(path: Path, listing: Listing, options: LoadOptions) -> bool:
    name = path.name.lower()
    # A model's output, such as a sample submission or our own predictions, is not the truth.
    if "submission" in name or "prediction" in name:
        return True
    if any(table.named_column(row.cells, ["confidence"]) == 2 for row in table.read_rows(path, 1)):
        return True
    folders = {folder.split("/")[-2] for folder in listing.images if folder}
    if (
        options.label_column is not None
        or "label" in name
        or sum(not split_named(each) for each in folders) < 2
    ):
        return False
    if any(table.named_column(row.cells, table.LABEL_NAMES) is not None for row in table.read_rows(path, 20)):
        return False
    say(f"{path} has no label column, so the folders are the classes. Set label_column to use it.")
    return True
