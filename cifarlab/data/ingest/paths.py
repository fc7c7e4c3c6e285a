"""Tells which form a file or folder is in, and hands it to that form's reader."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab.data.ingest import archive, cifar, folders
from cifarlab.data.ingest.array_files import IDX_ENDING, array_name, read_array, read_array_files
from cifarlab.data.ingest.found import Encoded, Found, Part, is_clutter, split_named
from cifarlab.data.ingest.memory import role_of
from cifarlab.data.ingest.tables import read_tables
from cifarlab.data.labels import natural_order
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError

TABLE_ENDINGS = (".csv", ".tsv", ".csv.gz")
FORMS = (
    "Give class folders, images with a labels CSV, npy or npz arrays, CIFAR batches, IDX files, "
    "parquet, a CSV of pixels, or a zip or tar of these."
)


def read_path(path: Path, label_column: str | None = None, labelled: bool = True) -> Found:
    """`labelled` is False for prediction, where every image is wanted whether or not a table lists it."""
    if path.is_dir():
        return _read_folder(path, label_column, labelled)
    name = path.name.lower()
    if name.endswith(archive.ENDINGS):
        return _read_archive(path, label_column, labelled)
    if folders.is_image(name):
        return Found({"all": Part(str(path), Encoded([str(path)]), ids=[path.name])})
    if name.endswith((*TABLE_ENDINGS, ".txt")):
        found = read_tables([path], path.parent, None, label_column, chosen=True)
    else:
        found = _read_files([path, *(_labels_beside(path) if labelled else ())], path, label_column)
    if found is None:
        raise CifarlabError(f"{path} is in no form that cifarlab reads. {FORMS}")
    return found.as_whole()


def read_labelled_path(path: Path, labels: Any, label_column: str | None) -> Found:
    """Images whose labels are given apart: a table to join by id, or an array in the images' order."""
    if isinstance(labels, Path) and path.is_dir():
        found = read_tables([labels], path, folders.list_images(path), label_column, chosen=True)
        assert found is not None
        return found.as_whole()
    if isinstance(labels, Path):
        if not array_name(labels):
            raise CifarlabError(f"{labels} cannot label the rows of {path.name}. Give an npy or IDX file.")
        labels = np.array(read_array(labels))
    elif path.is_dir():
        raise CifarlabError(
            f"The files in {path} have no order to match labels to. Give a CSV of id and label."
        )
    found = read_path(path, label_column, labelled=False)
    return replace(found, parts={"all": replace(found.first, labels=labels)})


def _read_archive(path: Path, label_column: str | None, labelled: bool) -> Found:
    inside = archive.unpack(path)
    try:
        found = _read_folder(inside, label_column, labelled)
    except CifarlabError as error:
        raise CifarlabError(str(error).replace(str(inside), str(path))) from None
    for part in found.parts.values():
        part.place = part.place.replace(str(inside), str(path))
    return found


def _labels_beside(path: Path) -> list[Path]:
    """y_test.npy for x_test.npy, and likewise for IDX files."""
    if (role := role_of(array_name(path))) is None or role[1] != "images":
        return []
    others = path.parent.glob(f"*{path.suffix}")
    return [other for other in others if role_of(array_name(other)) == (role[0], "labels")]


def _read_files(paths: list[Path], place: Path, label_column: str | None) -> Found | None:
    """The forms that keep many images in each file."""
    if arrays := [path for path in paths if path.suffix.lower() == ".npy"]:
        return read_array_files(arrays, place)
    if batches := [path for path in paths if cifar.BATCH_NAME.fullmatch(path.name)]:
        return cifar.read_cifar(batches, place)
    if idx_files := [path for path in paths if IDX_ENDING.search(path.name)]:
        return read_array_files(idx_files, place)
    if shards := [path for path in paths if path.suffix.lower() == ".parquet"]:
        from cifarlab.data.ingest.parquet import read_parquet

        return read_parquet(sorted(shards, key=natural_order), label_column)
    return None


def _read_folder(folder: Path, label_column: str | None, labelled: bool) -> Found:
    with os.scandir(folder) as entries:
        others = [entry.name for entry in entries if not folders.is_image(entry.name) and entry.is_file()]
    files = [folder / name for name in sorted(others) if not is_clutter(name)]
    # A stray array beside photos is not the data.
    has_arrays = any(path.suffix == ".npy" and "images" in (role_of(path.stem) or ()) for path in files)
    known = [path for path in files if has_arrays or path.suffix != ".npy"]
    if found := _read_files(known, folder, label_column):
        return found
    listing = folders.list_images(folder)
    tables = [folder / name for name in listing.others if name.lower().endswith(TABLE_ENDINGS)]
    are_wanted = labelled or not listing.images
    if are_wanted and (found := read_tables(tables, folder, listing, label_column, chosen=False)):
        return found
    if listing.images:
        return folders.read_folders(folder, listing, labelled)
    return _read_nested(folder, [folder / name for name in listing.others], label_column, labelled)


def _read_nested(folder: Path, files: list[Path], label_column: str | None, labelled: bool) -> Found:
    """A folder that only wraps the data, as a torchvision root or an unpacked download does."""
    by_folder: dict[Path, list[Path]] = {}
    for path in files:
        if array_name(path) or path.suffix == ".parquet" or cifar.BATCH_NAME.fullmatch(path.name):
            by_folder.setdefault(path.parent, []).append(path)
    if len(by_folder) == 1:
        [(inner, paths)] = by_folder.items()
        if found := _read_files(paths, inner, label_column):
            return found
    packed = [path for path in files if path.name.lower().endswith(archive.ENDINGS)]
    choices = list(by_folder) or packed
    splits = [split_named(choice.name) for choice in choices]
    if len(choices) == 1:
        return read_path(choices[0], label_column, labelled)
    if choices and None not in splits and len(set(splits)) == len(splits):
        each = [read_path(choice, label_column, labelled) for choice in choices]
        parts = {str(split): one.first for split, one in zip(splits, each, strict=True)}
        return replace(each[0], parts=parts)
    if choices:
        names = listed(choice.relative_to(folder).as_posix() for choice in choices)
        raise CifarlabError(f"{folder} holds several data sets: {names}. Give the path of one.")
    held = f"only {listed(path.name for path in files)}" if files else "it is empty"
    raise CifarlabError(f"{folder} holds no images ({held}). {FORMS}")
