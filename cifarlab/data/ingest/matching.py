"""Test and prediction input, read as an earlier run's training data was."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from cifarlab.data.dataset import Data
from cifarlab.data.ingest.found import Encoded, Found, Part
from cifarlab.data.ingest.parts import read_further, without_datasets
from cifarlab.data.labels import as_targets, class_indices, read_labels, with_names
from cifarlab.data.messages import skipped_notice
from cifarlab.data.reading import Reading
from cifarlab.data.split import Shape, Split
from cifarlab.errors import CifarlabError, say


def match_found(
    found: Found, classes: Sequence[Any], shape: Shape, reading: Reading, labelled: bool
) -> Split:
    """The part meant for testing: the test split, else all of the data, else validation, else training."""
    for key in filter(found.parts.__contains__, ("test", "all", "val", "train")):
        single = without_datasets(replace(found, parts={key: found.parts[key]}))
        if (part := single.first).labels is not None or not labelled:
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
        labels = read_labels(part.labels, len(part.images), part.place, regression=not classes)
        return split.with_labels(_in_classes(labels, single.names, classes, reading, part.place)[kept])
    if reading.ids_are_stems and isinstance(part.images, Encoded) and not found.ids_are_stems:
        stems = [PurePosixPath(str(name)).stem for name in split.ids.tolist()]
        return split._with(ids=np.array(stems)) if len(set(stems)) == len(stems) else split
    return split


def match_data(data: Data, classes: Sequence[Any], shape: Shape, reading: Reading, labelled: bool) -> Split:
    data = data.at_size(shape[1] if shape[1] == shape[2] else None)
    split = match_split(data.test, shape, reading)
    if not labelled or split.labels is None:
        return split
    if not data.classes or (classes and data.reading.get("numbered")):
        return split.with_labels(_in_classes(split.labels, data.classes, classes, reading, data.name))
    own = np.array(data.classes)[split.labels]
    labels = _in_classes(own, None, classes, reading, data.name) if classes else as_targets(own, data.name)
    return split.with_labels(labels)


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
        labels = with_names(labels, names, place)
    elif not names and reading.numbered:
        labels = with_names(labels, classes, place)
    return class_indices(labels, classes, place)
