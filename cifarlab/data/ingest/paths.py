"""Tells which form a file or folder is in, and hands it to that form's reader."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab.data.ingest import archive
from cifarlab.data.ingest.array_files import BATCH_NAME, array_name, read_array, read_array_files, read_cifar
from cifarlab.data.ingest.class_folders import read_folders
from cifarlab.data.ingest.folders import is_clutter, is_image
from cifarlab.data.ingest.keyed import read_keyed
from cifarlab.data.ingest.memory import role_of
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Part, Parts, as_whole, first_of, split_named
from cifarlab.data.ingest.tables.in_folder import read_with_tables
from cifarlab.data.ingest.tables.join import Files
from cifarlab.data.ingest.tables.opening import TABLE_ENDINGS, read_frame, read_named_table, read_parquet
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError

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
    elif name.endswith(TABLE_ENDINGS):
        parts = read_named_table([path], None, options, labelled)
    else:
        split, role = role_of(array_name(path)) or ("", "")
        # y_test.npy labels x_test.npy, and likewise for IDX files.
        others = path.parent.glob(f"*{path.suffix}") if labelled and role == "images" else ()
        beside = [other for other in others if role_of(array_name(other)) == (split, "labels")]
        if not (parts := _read_files([path, *beside], path, options, labelled)):
            raise CifarlabError(f"{path} is in no form that cifarlab reads. {FORMS}")
    return as_whole(parts)


def read_labelled_path(path: Path, labels: Any, options: LoadOptions) -> Parts:
    """Images whose labels are given apart: a table to join by id, or an array in the images' order."""
    if path.is_dir():
        if hasattr(labels, "to_frame"):  # A Series, with the files' names as its index.
            return read_frame(labels.to_frame(), path, options, labelled=True)
        if not isinstance(labels, Path):
            raise CifarlabError(f"The files in {path} have no order for labels. Give a CSV of id and label.")
        return as_whole(read_named_table([labels], path, options, labelled=True))
    labels = _unpacked(labels) if isinstance(labels, Path) else labels
    if isinstance(labels, Path) and not array_name(labels):
        raise CifarlabError(f"{labels} cannot label the rows of {path.name}. Give an npy or IDX file.")
    labels = np.array(read_array(labels)) if isinstance(labels, Path) else labels
    return {"all": replace(first_of(read_path(path, options, labelled=False)), labels=labels)}


def _unpacked(path: Path) -> Path:
    """The array in an npz file that holds only one. Any other file is itself."""
    inside = list(archive.unpack(path).glob("*.npy")) if path.suffix.lower() == ".npz" else []
    return inside[0] if len(inside) == 1 else path


def _read_archive(path: Path, options: LoadOptions, labelled: bool) -> Parts:
    inside = archive.unpack(path, options)
    try:
        parts = _read_folder(inside, options, labelled)
    except CifarlabError as error:
        raise CifarlabError(str(error).replace(str(inside), str(path))) from None
    for part in parts.values():
        part.place = part.place.replace(str(inside), str(path))
        part.followed.add("encoding")  # Of its file names.
    return parts


def _read_files(paths: list[Path], place: Path, options: LoadOptions, labelled: bool) -> Parts:
    """The forms that keep many images in each file."""
    if arrays := [path for path in paths if path.suffix.lower() == ".npy"]:
        return read_array_files(arrays, place, options)
    if batches := [path for path in paths if BATCH_NAME.fullmatch(path.name)]:
        return read_cifar(batches, place)
    if idx_files := list(filter(array_name, paths)):
        return read_array_files(idx_files, place, options)
    return read_parquet([path for path in paths if path.suffix.lower() == ".parquet"], options, labelled)


def _read_folder(folder: Path, options: LoadOptions, labelled: bool) -> Parts:
    names = [entry.name for entry in os.scandir(folder) if not is_image(entry.name) and entry.is_file()]
    files = [folder / name for name in sorted(names) if not is_clutter(name)]
    # A stray array beside photos is not the data.
    if not any(path.suffix == ".npy" and "images" in (role_of(path.stem) or ()) for path in files):
        files = [path for path in files if path.suffix != ".npy"]
    if shards := {path for path in files if path.suffix.lower() == ".parquet"}:
        from cifarlab.data.ingest.tables.parquet import has_encoded_images

        files = [path for path in files if path not in shards or has_encoded_images(path)]
    if parts := _read_files(files, folder, options, labelled):
        return parts
    listing = (under := Files(folder, options)).listing
    if listing.images and not labelled:
        return read_folders(listing, options, labelled)
    others = [folder / name for name in listing.others]
    return read_with_tables(under, options) or _read_nested(folder, others, options, labelled)


def _read_nested(folder: Path, files: list[Path], options: LoadOptions, labelled: bool) -> Parts:
    """A folder that only wraps the data, as a torchvision root or an unpacked download does."""
    is_batch = BATCH_NAME.fullmatch
    known = [path for path in files if array_name(path) or path.suffix == ".parquet" or is_batch(path.name)]
    homes = list(dict.fromkeys(path.parent for path in known))
    if len(homes) == 1:
        return _read_files(known, homes[0], options, labelled)
    choices = homes or [path for path in files if path.name.lower().endswith(archive.ENDINGS)]
    if not choices:
        held = f"only {listed(path.name for path in files)}" if files else "it is empty"
        raise CifarlabError(f"{folder} holds no images ({held}). {FORMS}")
    if len(choices) == 1:
        return read_path(choices[0], options, labelled)
    # Kuzushiji-MNIST has an npz file for each array.
    arrays = {path.stem: path for path in choices if path.suffix.lower() == ".npz"}
    if any("labels" in (role_of(name) or ()) for name in arrays):
        return read_keyed(arrays, str(folder), lambda path: read_array(_unpacked(path)), options)
    by_split = {split: choice for choice in choices if (split := split_named(choice.name))}
    if len(by_split) < len(choices):
        names = listed(choice.relative_to(folder).as_posix() for choice in choices)
        raise CifarlabError(f"{folder} holds several data sets: {names}. Give the path of one.")
    return {split: first_of(read_path(choice, options, labelled)) for split, choice in by_split.items()}
