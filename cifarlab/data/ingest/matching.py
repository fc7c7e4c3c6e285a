"""Images for validation, testing and prediction, read as the training images were."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from cifarlab.data.dataset import Data
from cifarlab.data.harder.corruptions import corrupted
from cifarlab.data.ingest import arrays, depth, scales
from cifarlab.data.ingest.fitting import refit
from cifarlab.data.ingest.part import Part, Parts, first_of
from cifarlab.data.ingest.photos import check_transparency, read_photos
from cifarlab.data.ingest.reading import Reading
from cifarlab.data.ingest.stated_groups import groups_by_rule
from cifarlab.data.labels import as_targets, class_indices, read_labels, with_names
from cifarlab.data.messages import describe_shape, skipped_notice
from cifarlab.data.split import Shape, Split
from cifarlab.errors import CifarlabError, say


@dataclass
class Originals:
    """A Data's `decode`. It also has the images to score as they were saved, for a run that reads them otherwise."""

    build: Callable[[int | None], Data]
    scored: Part
    has_stated_scale: bool

    def __call__(self, size: int | None) -> Data:
        return self.build(size)


@dataclass
class Matcher:
    """Brings other data to the training data's shape, scale and classes. Regression has no classes."""

    shape: Shape
    reading: Reading
    classes: Sequence[Any]
    own_test: np.ndarray | None = None  # The hashes of the run's test images, by which its own data is known.

    def match_parts(self, parts: Parts, labelled: bool) -> Split:
        """The part meant for testing: the test split, else all of the data, else validation, else training."""
        ranked = [parts[split] for split in ("test", "all", "val", "train") if split in parts]
        part = next((part for part in ranked if part.labels is not None or not labelled), ranked[-1])
        if labelled and part.labels is None:
            raise CifarlabError(f"{part.place} has no labels to test against. Give labels, or predict.")
        if len(parts) > 1:
            say(f"Using {part.place}.")
        if not part.is_encoded:
            part.images = arrays.count_first(part.images, part.labels)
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
        return self._in_groups(split, part) if labelled else split

    def _in_groups(self, split: Split, part: Part) -> Split:
        """Images that come without groups get them by the run's own column or pattern."""
        keys = groups_by_rule(self.reading, part) if split.stated is None else None
        return split if keys is None else split.in_groups(keys)

    def match_data(self, data: Data, labelled: bool) -> Split:
        """Its test split. If it was we who held that out, and not for this run, then all of it."""
        _, height, width = self.shape
        data = data.at_size(height if height == width else None)
        tests = data.test, data.test.marked("")
        is_own = self.own_test is not None and any(np.array_equal(t.hashes, self.own_test) for t in tests)
        split = data.test if is_own else data.whole or data.test
        if split is data.whole and data.val:
            say(f"Using the {len(split):,} images of {data.name} that are not in its validation split.")
        if isinstance(originals := data.decode, Originals):
            split = self._in_groups(self._read_again(data, split, originals), originals.scored)
        # Only the test split that the data holds is corrupted already.
        split = self.match_split(split if split.corruption else corrupted(split, data.harder))
        if not labelled or split.labels is None:
            return split
        if not data.classes or (self.classes and data.reading.get("numbered")):
            return split._with(labels=self._indices(split.labels, data.classes, data.name))
        return split._with(labels=self._indices(np.array(data.classes)[split.labels], None, data.name))

    def _read_again(self, data: Data, split: Split, originals: Originals) -> Split:
        """These images of the data, with the run's fit and scale in place of those that it was loaded with."""
        run, own = self.reading, Reading.from_json(data.reading, data.shape)
        # A run on plain images has no scale for deep ones, so those keep the scale of their set.
        has_scale = run.scale not in (None, 1, 255) or (run.format_1 and originals.scored.is_encoded)
        wanted = replace(own, fit=run.fit)
        if has_scale and not originals.has_stated_scale:
            wanted = replace(wanted, scale=run.scale, dtype=run.dtype, format_1=run.format_1)
        if wanted == own and split.shape == self.shape:
            return split
        again = replace(self, reading=wanted).read(originals.scored)
        again = again.subset(np.isin(again.source_rows, split.source_rows))
        return again._with(groups=split.marked("").groups, stated=split.stated)

    def match_split(self, split: Split) -> Split:
        if split.shape == self.shape and (split.dtype == np.uint8) == (self.reading.scale is not None):
            return split.subset(slice(None))
        # Its bytes already run to 255, whatever those that training was given ran to.
        matcher = replace(self, reading=replace(self.reading, dtype="")) if self.reading.scale else self
        part = Part("The data", split.images, split.labels, split.ids, layout="nhwc", hashes=split.hashes)
        matched = matcher.read(part)._with(
            groups=split.groups, stated=split.stated, corruption=split.corruption
        )
        return matched._with(_signatures=split.signatures()) if split.corruption else matched

    def read(self, part: Part) -> Split:
        """The part's images, under its labels as they stand."""
        reading, (channels, height, width) = self.reading, self.shape
        if part.is_encoded:
            return self._read_files(part)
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
            scale = scales.follow_scale(images, part.place, reading.scale, reading.dtype, depth.levels_of)
        if not reading.format_1:
            arrays.check_fourth_band(images, part.place, scale)
        hashes = arrays.hashes_of(images, scale) if part.hashes is None else part.hashes
        split = Split(arrays.rescale(images, scale), part.labels, part.ids, hashes=hashes)
        if split.shape == self.shape:
            return split
        if scale is None:
            raise CifarlabError(
                f"{part.place}, of shape {array.shape}, holds {describe_shape(split.shape)}, but training had "
                f"{describe_shape(self.shape)}. Bring them to the same shape."
            )
        return split.with_images(refit(split.images, self.shape, reading.fit))

    def _read_files(self, part: Part) -> Split:
        reading = self.reading
        if reading.scale is None:
            raise scales.needs_own_preprocessing(part.place)
        if reading.format_1:
            return read_photos(part, self.shape, reading.fit)

        def scale_for(levels: np.ndarray, _: np.ndarray) -> scales.Scale:
            return scales.follow_scale(levels, part.place, reading.scale, reading.dtype, np.asarray)

        check_transparency(part)
        return with_scaled_bytes(read_photos(part, self.shape, reading.fit, scale_for), reading)

    def _indices(self, labels: np.ndarray, names: Sequence[Any] | None, place: str) -> np.ndarray:
        if not self.classes:
            return as_targets(labels, place)
        # A run that knew its classes only by number takes the numbers of a named set, and the other way round.
        if names and (isinstance(self.classes[0], str) or str(names[0]).isdigit()):
            labels = with_names(labels, names, place)
        elif not names and self.reading.numbered:
            labels = with_names(labels, self.classes, place)
        return class_indices(labels, self.classes, place)


def with_scaled_bytes(photos: Split, reading: Reading) -> Split:
    """A scale reaches 8-bit files only if it was stated for a set of them. Beside deep files they stay as they are."""
    if reading.dtype != "uint8" or reading.scale == 255:
        return photos
    return photos.with_images(arrays.rescale(photos.images, reading.scale))
