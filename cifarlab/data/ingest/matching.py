"""Images for validation, testing and prediction, read as the training images were."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from cifarlab.data.dataset import Data
from cifarlab.data.ingest import arrays
from cifarlab.data.ingest.decode import refit
from cifarlab.data.ingest.part import Part, Parts, first_of
from cifarlab.data.ingest.photos import read_photos
from cifarlab.data.labels import as_targets, class_indices, read_labels, with_names
from cifarlab.data.messages import describe_shape, skipped_notice
from cifarlab.data.split import Shape, Split
from cifarlab.errors import CifarlabError, say


@dataclass
class Reading:
    """The choices made for the training images, which a run stores so that all later images follow them."""

    scale: float | None = 255
    dtype: str = "uint8"
    layout: str = "nhwc"
    label_column: str | None = None
    numbered: bool = False
    ids_are_stems: bool = False

    @property
    def for_export(self) -> dict[str, str]:
        """How to bring other pictures to a run's stored form."""
        return {"other_sizes": "turn upright, crop the centre to these proportions and resize (bicubic)"}

    @classmethod
    def from_json(cls, stored: dict[str, Any], shape: Shape) -> "Reading":
        if not stored and shape[:2] == (1, 1):
            return cls(scale=None, layout="features")
        return cls(**{key: stored[key] for key in stored.keys() & cls.__dataclass_fields__})


@dataclass
class Matcher:
    """Brings other data to the training data's shape, scale and classes. Regression has no classes."""

    shape: Shape
    reading: Reading
    classes: Sequence[Any]

    def match_parts(self, parts: Parts, labelled: bool) -> Split:
        """The part meant for testing: the test split, else all of the data, else validation, else training."""
        ranked = [parts[split] for split in ("test", "all", "val", "train") if split in parts]
        part = next((part for part in ranked if part.labels is not None or not labelled), ranked[-1])
        if labelled and part.labels is None:
            raise CifarlabError(f"{part.place} has no labels to test against. Give labels, or predict.")
        if len(parts) > 1:
            say(f"Using {part.place}.")
        if labelled:
            labels = read_labels(part.labels, len(part.images), part.place, regression=not self.classes)
            part.labels = self._indices(labels, part.names or first_of(parts).names, part.place)
        elif part.labels is None and not part.is_encoded:
            part.images = arrays.as_batch(part.images, self.shape)
        split = self.read(part if labelled else replace(part, labels=None))
        if part.skipped:
            say(skipped_notice(part.skipped, most=100))
        if not labelled and self.reading.ids_are_stems and part.is_encoded and not part.ids_are_stems:
            stems = [PurePosixPath(str(name)).stem for name in split.ids.tolist()]
            return split._with(ids=np.array(stems)) if len(set(stems)) == len(stems) else split
        return split

    def match_data(self, data: Data, labelled: bool) -> Split:
        _, height, width = self.shape
        data = data.at_size(height if height == width else None)
        split = self.match_split(data.test)
        if not labelled or split.labels is None:
            return split
        if not data.classes or (self.classes and data.reading.get("numbered")):
            return split._with(labels=self._indices(split.labels, data.classes, data.name))
        return split._with(labels=self._indices(np.array(data.classes)[split.labels], None, data.name))

    def match_split(self, split: Split) -> Split:
        if split.shape == self.shape and (split.dtype == np.uint8) == (self.reading.scale is not None):
            return split.subset(slice(None))
        # Its bytes already run to 255, whatever those that training was given ran to.
        matcher = replace(self, reading=replace(self.reading, dtype="")) if self.reading.scale else self
        part = Part("The data", split.images, split.labels, split.ids, layout="nhwc", hashes=split.hashes)
        return matcher.read(part)

    def read(self, part: Part) -> Split:
        """The part's images, under its labels as they stand."""
        reading, (channels, height, width) = self.reading, self.shape
        if part.is_encoded:
            if reading.scale is None:
                raise arrays.needs_own_preprocessing(part.place)
            return read_photos(part, self.shape)
        array, layout = part.images, part.layout
        is_flat_again = array.ndim == 2 and reading.layout in ("planes", "interleaved")
        fits_both_ways = array.shape[1:] == (height, width, channels) == self.shape
        is_open = layout not in arrays.LAYOUTS and (is_flat_again or fits_both_ways)
        if is_open or reading.layout == "features":
            layout = reading.layout
        fits = array.shape[1:] in ((height * width,), (3 * height * width,))
        images, layout = arrays.channels_last(array, part.place, layout, (height, width) if fits else None)
        scale = None
        if layout != "features":
            scale = arrays.follow_scale(images, part.place, reading.scale, reading.dtype)
        split = Split(arrays.rescale(images, scale), part.labels, part.ids, hashes=part.hashes)
        if split.shape == self.shape:
            return split
        if scale is None:
            raise CifarlabError(
                f"{part.place}, of shape {array.shape}, holds {describe_shape(split.shape)}, but training had "
                f"{describe_shape(self.shape)}. Bring them to the same shape."
            )
        return Split(refit(split.images, self.shape), part.labels, part.ids, hashes=split.hashes)

    def _indices(self, labels: np.ndarray, names: Sequence[Any] | None, place: str) -> np.ndarray:
        if not self.classes:
            return as_targets(labels, place)
        # A run that knew its classes only by number takes the numbers of a named set, and the other way round.
        if names and (isinstance(self.classes[0], str) or str(names[0]).isdigit()):
            labels = with_names(labels, names, place)
        elif not names and self.reading.numbered:
            labels = with_names(labels, self.classes, place)
        return class_indices(labels, self.classes, place)
