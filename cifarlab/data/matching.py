"""Test and prediction input, read as an earlier run's training data was."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from cifarlab.data.assemble import has_datasets, own_labels, skipped_notice
from cifarlab.data.dataset import Data, Split
from cifarlab.data.found import Encoded, Found, Part
from cifarlab.data.labels import as_targets, class_indices, named
from cifarlab.data.reading import Reading, Shape, read_further
from cifarlab.errors import CifarlabError, say


def match_found(
    found: Found, classes: Sequence[Any], shape: Shape, reading: Reading, labelled: bool
) -> Split:
    """The part meant for testing: the test split, else all of the data, else validation, else training."""
    for key in ("test", "all", "val", "train"):
        if key not in found.parts:
            continue
        part = found.parts[key]
        if has_datasets(single := replace(found, parts={key: part})):
            from cifarlab.data.readers.torch_dataset import read_datasets

            single, _ = read_datasets(single)
            part, found = single.parts[key], replace(found, names=single.names)
        if part.labels is not None or not labelled:
            break
    else:
        raise CifarlabError(f"{part.place} has no labels to test against. Give labelled images, or predict.")
    if len(found.parts) > 1:
        say(f"Using {part.place}.")
    skipped = dict(found.skipped)
    split, kept = read_further(part, shape, reading, skipped)
    if skipped:
        say(skipped_notice(skipped, most=100))
    if labelled:
        labels = own_labels(part, regression=not classes)
        split.labels = _in_classes(labels, found.names, classes, reading, part.place)[kept]
    elif reading.ids_are_stems and isinstance(part.images, Encoded) and not found.ids_are_stems:
        stems = [PurePosixPath(str(name)).stem for name in split.ids.tolist()]
        split.ids = np.array(stems) if len(set(stems)) == len(stems) else split.ids
    return split


def match_data(data: Data, classes: Sequence[Any], shape: Shape, reading: Reading, labelled: bool) -> Split:
    data = data.at_size(shape[1] if shape[1] == shape[2] else None)
    split = match_split(data.test, shape, reading)
    if labelled and split.labels is not None:
        if not classes and data.classes:
            split.labels = as_targets(np.array(data.classes)[split.labels], data.name)
        elif data.reading.get("numbered") or not data.classes:
            split.labels = _in_classes(split.labels, data.classes, classes, reading, data.name)
        else:
            own = np.array(data.classes)[split.labels]
            split.labels = _in_classes(own, None, classes, reading, data.name)
    return split


def match_split(split: Split, shape: Shape, reading: Reading) -> Split:
    if split.shape == shape and (split.dtype == np.uint8) == (reading.scale is not None):
        return split.subset(slice(None))
    part = Part("The data", split.images, split.labels, split.ids, layout="nhwc")
    fitted, _ = read_further(part, shape, replace(reading, dtype="") if reading.scale else reading, {})
    return Split(fitted.images, split.labels, split.ids, hashes=split.hashes)


def _in_classes(
    labels: np.ndarray, names: Sequence[Any] | None, classes: Sequence[Any], reading: Reading, place: str
) -> np.ndarray:
    if not classes:
        return labels
    # A run that knew its classes only by number takes the numbers of a named set, and the other way round.
    if names and (isinstance(classes[0], str) or str(names[0]).isdigit()):
        labels = named(labels, names, place)
    elif not names and reading.numbered:
        labels = named(labels, classes, place)
    return class_indices(labels, classes, place)
