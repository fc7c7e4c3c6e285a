"""From what a reader found to a Data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from cifarlab.data.dataset import Data, UndecodedData
from cifarlab.data.ingest import photos
from cifarlab.data.ingest.found import Encoded, Found
from cifarlab.data.ingest.layouts import UNORDERED
from cifarlab.data.ingest.parts import read_further, read_training_array, without_datasets
from cifarlab.data.labels import class_indices, class_list, read_labels, with_names
from cifarlab.data.messages import describe_shape, listed, skipped_notice
from cifarlab.data.reading import Reading
from cifarlab.data.sides import hold_out
from cifarlab.data.split import Shape, Split
from cifarlab.data.storage import copy_of
from cifarlab.data.symmetry import may_flip
from cifarlab.errors import CifarlabError, say


@dataclass(frozen=True)
class LoadOptions:
    """The keywords of `load_data` that say how to read."""

    classes: Sequence[Any] | None = None
    layout: str | None = None
    image_shape: tuple[int, ...] | None = None
    scale: float | None = None
    label_column: str | None = None
    test_fraction: float = 0.1
    flip: bool | None = None
    regression: bool = False


def assemble(found: Found, name: str, source: dict[str, Any] | None, options: LoadOptions) -> Data:
    found = without_datasets(found)
    main = found.parts.get("train") or found.parts.get("all")
    if main is None or main.labels is None:
        place = (main or found.first).place
        missing = "has no training split" if main is None else "has no labels"
        raise CifarlabError(
            f"{place} {missing}. To train, give one folder per class, a labels CSV, or images and labels as "
            "load_data(images, labels). Unlabelled images can be given to predict."
        )
    parts = {"train": main}
    are_photos = isinstance(main.images, Encoded)
    for split in ("val", "test"):
        if (part := found.parts.get(split)) and part.labels is None:
            say(f"{part.place} has no labels, so it is not scored. It can be given to predict.")
        elif part:
            # Beside photos, an array is read again at each size, and its owner may have changed it by then.
            is_reread = are_photos and isinstance(part.images, np.ndarray)
            parts[split] = replace(part, images=copy_of(part.images)) if is_reread else part
    build = _Assembly(replace(found, parts=parts), name, source, options).build
    if are_photos and not main.make_redraw and photos.are_slow_to_decode(main.images):
        return UndecodedData(name, source, build)
    return build(None)


class _Assembly:
    """Builds the Data at each photo size that is asked for, and tells the user each thing once."""

    def __init__(self, found: Found, name: str, source: dict[str, Any] | None, options: LoadOptions) -> None:
        self.found, self.name, self.source, self.options = found, name, source, options
        self.built: dict[Shape | None, Data] = {}
        self.notes: set[str] = set()
        self.labels = {
            split: read_labels(part.labels, len(part.images), part.place, options.regression)
            for split, part in found.parts.items()
        }
        train, given = self.labels["train"], options.classes
        order = found.names if given is None else given
        # What the labels 0, 1, 2 and on stand for. The data's own labels in another order rename nothing.
        renames = given is not None and set(given) != set(found.names or np.unique(train).tolist())
        names = given if renames else found.names
        self.numbered = names is not None and names == order and train.dtype.kind in "biu"
        self.classes = [] if options.regression else self._index_labels(names, order)

    def _index_labels(self, names: Sequence[Any] | None, order: Sequence[Any] | None) -> list[Any]:
        """Turn the labels into indices, and give the class list that they index."""
        labels, parts = self.labels, self.found.parts
        if names is not None:
            labels = {split: with_names(own, names, parts[split].place) for split, own in labels.items()}
        seen = (own for split, own in labels.items() if split != "test")
        classes = class_list(*seen) if order is None else np.array(order).tolist()
        if len(classes) < 2 or len(set(classes)) < len(classes):
            raise CifarlabError(
                f"{parts['train'].place} has the classes {listed(classes)}. "
                "Classifying needs two or more, each with its own name."
            )
        self.labels = {
            split: class_indices(own, classes, parts[split].place) for split, own in labels.items()
        }
        return classes

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.add(text)
            say(text)

    def build(self, size: int | None) -> Data:
        main, options, skipped = self.found.parts["train"], self.options, dict(self.found.skipped)
        shape = None
        if isinstance(main.images, Encoded):
            if (shape := photos.choose_shape(main.images, size)) in self.built:
                return self.built[shape]
            (train, kept), reading = photos.read_training_photos(main, shape, skipped), Reading()
        else:
            train, reading = read_training_array(main, options.layout, options.image_shape, options.scale)
            kept = np.ones(len(train), bool)
            if main.images.ndim == 2 and (options.layout or main.layout) in (None, UNORDERED):
                order = f" in layout '{reading.layout}'" if train.shape[0] == 3 else ""
                self.note(f"{main.place}: flat rows are read as {describe_shape(train.shape)}{order}.")
        _refuse_constant(train, main.place)
        if main.make_redraw and size is None:
            train = Split(train.images, ids=train.ids, hashes=train.hashes, redraw=main.make_redraw(reading))
        splits: dict[str, Any] = {"train": train.with_labels(self.labels["train"][kept])}
        for split, part in list(self.found.parts.items())[1:]:
            further, kept = read_further(part, train.shape, reading, skipped)
            splits[split] = further.with_labels(self.labels[split][kept])
        if skipped:
            self.note(skipped_notice(skipped) + " All are listed in data.skipped.")
        if "test" not in splits:
            splits["train"], splits["test"] = self._hold_out_test(splits["train"])
        reading.numbered, reading.ids_are_stems = self.numbered, self.found.ids_are_stems
        reading.label_column = options.label_column
        data = Data(
            name=self.name,
            **splits,
            classes=self.classes,
            flip=may_flip(splits["train"]) if options.flip is None else options.flip,
            source=self.source,
            reading=asdict(reading),
            skipped=skipped,
            decode=None if shape is None else self.build,
        )
        if shape is not None:
            self.built[shape] = data
        return data

    def _hold_out_test(self, whole: Split) -> tuple[Split, Split]:
        held = hold_out(whole.hashes, whole.labels, self.options.test_fraction, "test")
        if not held.any():
            raise CifarlabError(
                f"{self.name}: {len(whole):,} images are too few to hold some out for testing. "
                "Give several different images of each class."
            )
        self.note(
            f"{self.name} has no labelled test split, so {held.sum():,} of its {len(whole):,} images "
            "are held out for testing."
        )
        return whole.subset(~held), whole.subset(held)


def _refuse_constant(split: Split, place: str) -> None:
    if len(split) > 1 and (split.hashes == split.hashes[0]).all():
        first = split.take([0])
        how = f"every pixel is {first.flat[0]:g}" if first.min() == first.max() else "all are the same"
        raise CifarlabError(
            f"{place}: the images are constant ({how}), so nothing can be learnt. Check how they were saved."
        )
