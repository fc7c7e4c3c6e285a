"""From the parts that a reader found to a Data."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from cifarlab.data.check import may_flip
from cifarlab.data.dataset import Data, UndecodedData
from cifarlab.data.ingest import photos
from cifarlab.data.ingest.arrays import UNORDERED, channels_last, choose_scale, rescale
from cifarlab.data.ingest.matching import Matcher, Reading
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Part, Parts, first_of
from cifarlab.data.ingest.sides import Sides
from cifarlab.data.labels import class_indices, class_list, read_labels, with_names
from cifarlab.data.messages import describe_shape, listed, reading_line, skipped_notice
from cifarlab.data.split import Shape, Split
from cifarlab.data.storage import copy_of
from cifarlab.errors import CifarlabError, say


class Assembly:
    """Settles the splits and classes once, and builds the Data at each photo size that is asked for."""

    def __init__(self, found: Parts, name: str, source: dict[str, Any] | None, options: LoadOptions) -> None:
        self.name, self.source, self.options, self.read_at = name, source, options, time.time_ns()
        self.built: dict[Shape | None, Data] = {}
        main = found.get("train") or found.get("all")
        if main is None or main.labels is None:
            missing = "has no training split" if main is None else "has no labels"
            raise CifarlabError(
                f"{(main or first_of(found)).place} {missing}. To train, give one folder per class, a labels "
                "CSV, or load_data(images, labels). Unlabelled images can be given to predict."
            )
        self.main, self.others = main, {}
        for split in filter(found.get, ("val", "test")):
            if (part := found[split]).labels is None:
                say(f"{part.place} has no labels, so it is not scored. It can be given to predict.")
                continue
            if main.is_encoded and not part.is_encoded:
                # Beside photos, an array is read again at each size, and its owner may have changed it by then.
                part.images = copy_of(part.images)
            self.others[split] = part
        self.parts = [main, *self.others.values()]
        for part in self.parts:
            part.labels = read_labels(part.labels, len(part.images), part.place, options.regression)
        given = options.classes
        order = main.names if given is None else given
        # What the labels 0, 1, 2 and on stand for. The data's own labels in another order rename nothing.
        renames = given is not None and set(given) != set(main.names or np.unique(main.labels).tolist())
        names = given if renames else main.names
        numbered = names is not None and names == order and main.labels.dtype.kind in "biu"
        self.reading = Reading(numbered=numbered, ids_are_stems=main.ids_are_stems)
        self.reading.label_column = options.label_column
        self.classes = [] if options.regression else self._index_labels(names, order)
        self.sides = Sides(name, {"train": main, **self.others}, options)
        self.survey = photos.Survey(main) if main.is_encoded else None

    def _index_labels(self, names: Sequence[Any] | None, order: Sequence[Any] | None) -> list[Any]:
        """Turn the labels into indices, and give the class list that they index."""
        goes_by_name = self.main.names or self.main.labels.dtype.kind == "U"
        for part in self.parts:
            is_numbered_otherwise = goes_by_name and part.names and part.names != self.main.names
            if (own := part.names if is_numbered_otherwise else names) is not None:
                part.labels = with_names(part.labels, own, part.place)
        seen = (part.labels for part in self.parts if part is not self.others.get("test"))
        classes = class_list(*seen) if order is None else np.array(order).tolist()
        if len(classes) < 2 or len(set(classes)) < len(classes):
            raise CifarlabError(
                f"{self.main.place} has the classes {listed(classes)}. "
                "Classifying needs two or more, each with its own name."
            )
        for part in self.parts:
            part.labels = class_indices(part.labels, classes, part.place)
        return classes

    def data(self) -> Data:
        if self.survey and self.survey.is_slow and self.main.dataset is None:
            return UndecodedData(self.name, self.source, self.build)
        return self.build(None)

    def build(self, size: int | None) -> Data:
        main, flip = self.main, self.options.flip
        shape = self.survey.shape(size) if self.survey else None
        if shape in self.built:
            return self.built[shape]
        train = photos.read_photos(main, shape, keep_colour=True) if shape else self._read_array(main)
        if len(train) > 1 and (train.hashes == train.hashes[0]).all():
            first = train.take([0])
            how = f"every pixel is {first.flat[0]:g}" if first.min() == first.max() else "all are the same"
            raise CifarlabError(f"{main.place}: the images are constant ({how}). Check how they were saved.")
        if main.dataset is not None and size is None:
            from cifarlab.data.ingest.torch_dataset import redrawn

            train = redrawn(train, main.dataset, self.reading.layout, self.reading.scale)
        matcher = Matcher(train.shape, self.reading, self.classes)
        splits: dict[str, Any] = {split: matcher.read(part) for split, part in self.others.items()}
        skipped = {file: reason for part in self.parts for file, reason in part.skipped.items()}
        if skipped and not self.built:
            say(skipped_notice(skipped) + " All are listed in data.skipped.")
        settled = self.sides.settle({"train": train, **splits})
        read_as = main.read_as | self.sides.read_as
        if read_as and not self.built:
            say(f"{self.name}: {reading_line(read_as)}")
        self.built[shape] = Data(
            name=self.name,
            **settled,
            read_as=read_as,
            classes=self.classes,
            flip=may_flip(settled["train"]) if flip is None else flip,
            source=self.source,
            reading=asdict(self.reading),
            skipped=skipped,
            read_at=self.read_at,
            decode=self.build if shape else None,
        )
        return self.built[shape]

    def _read_array(self, part: Part) -> Split:
        """Also settles the layout and scale that later images follow."""
        array, stated = part.images, self.options.layout or part.layout
        images, layout = channels_last(array, part.place, stated, self.options.image_shape)
        scale = None if layout == "features" else choose_scale(images, part.place, self.options.scale)
        self.reading.scale, self.reading.dtype, self.reading.layout = scale, array.dtype.name, layout
        split = Split(rescale(images, scale), part.labels, part.ids, hashes=part.hashes)
        if array.ndim == 2 and stated in (None, UNORDERED):
            order = f" in layout '{layout}'" if split.shape[0] == 3 else ""
            say(f"{part.place}: flat rows are read as {describe_shape(split.shape)}{order}.")
        return split
