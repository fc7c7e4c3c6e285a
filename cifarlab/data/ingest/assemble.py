"""From the parts that a reader found to a Data."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from cifarlab.data.check import may_flip
from cifarlab.data.dataset import Data, UndecodedData
from cifarlab.data.ingest.arrays import count_first
from cifarlab.data.ingest.matching import Matcher, Originals
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Parts, first_of
from cifarlab.data.ingest.reading import Reading
from cifarlab.data.ingest.sides import Sides
from cifarlab.data.ingest.stated_groups import note_rule
from cifarlab.data.ingest.training_images import TrainingImages
from cifarlab.data.labels import class_indices, class_list, read_labels, with_names
from cifarlab.data.messages import listed, reading_line, skipped_notice
from cifarlab.data.split import Shape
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
            self.others[split] = part
        self.parts = [main, *self.others.values()]
        for part in self.parts:
            if not part.is_encoded and (turned := count_first(part.images, part.labels)) is not part.images:
                part.read_as = part.read_as | {"axis": f"images along the last axis of {part.images.shape}"}
                part.images = turned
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
        note_rule(options.groups, self.sides.parts, self.reading)
        self.images = TrainingImages(main, options, self.reading)
        for part in self.parts:
            if self.images.may_be_read_again and not part.is_encoded:
                part.images = copy_of(part.images)  # Its owner may have changed it by then.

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
        if self.images.survey and self.images.survey.is_slow and self.main.dataset is None:
            return UndecodedData(self.name, self.source, self.build)
        return self.build(None)

    def build(self, size: int | None) -> Data:
        main, flip, shape = self.main, self.options.flip, self.images.shape(size)
        if shape in self.built:
            return self.built[shape]
        settled = self._splits(shape)
        if self.images.settle_scale(settled["train"]):
            settled = self._splits(shape)
        skipped = {file: reason for part in self.parts for file, reason in part.skipped.items()}
        if skipped and not self.built:
            say(skipped_notice(skipped) + " All are listed in data.skipped.")
        read_as = main.read_as | self.images.read_as() | self.sides.read_as
        if read_as and not self.built:
            say(f"{self.name}: {reading_line(read_as)}")
        originals = Originals(self.build, self.others.get("test", main), self.options.scale is not None)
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
            decode=originals if self.images.may_be_read_again else None,
        )
        return self.built[shape]

    def _splits(self, shape: Shape | None) -> dict[str, Any]:
        main, train = self.main, self.images.read(shape)
        if len(train) > 1 and (train.hashes == train.hashes[0]).all():
            first = train.take([0])
            how = f"every pixel is {first.flat[0]:g}" if first.min() == first.max() else "all are the same"
            raise CifarlabError(f"{main.place}: the images are constant ({how}). Check how they were saved.")
        if main.dataset is not None:
            from cifarlab.data.ingest.torch_dataset import redrawn

            train = redrawn(train, main.dataset, self.reading.layout, self.reading.scale)
        matcher = Matcher(train.shape, self.reading, self.classes)
        others = {side: matcher.read(part) for side, part in self.others.items()}
        return self.sides.settle({"train": train, **others})
