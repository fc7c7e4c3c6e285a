"""From what a reader found to a Data, or to one Split that matches an earlier run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cifarlab.data import labels as labelling
from cifarlab.data.dataset import Data, Split, describe_shape
from cifarlab.data.found import Encoded, Found, Part, listed
from cifarlab.data.layouts import UNORDERED
from cifarlab.data.pixels import refuse_constant
from cifarlab.data.reading import Reading, Shape, read_further, read_training_array
from cifarlab.data.sides import hold_out
from cifarlab.data.symmetry import may_flip
from cifarlab.errors import CifarlabError, say


@dataclass(frozen=True)
class Options:
    """The keywords of `load_data` that say how to read."""

    classes: Sequence[Any] | None = None
    layout: str | None = None
    image_shape: tuple[int, ...] | None = None
    scale: float | None = None
    label_column: str | None = None
    test_fraction: float = 0.1
    flip: bool | None = None
    regression: bool = False


def assemble(found: Found, name: str, source: dict[str, Any] | None, options: Options) -> Data:
    if has_datasets(found):
        from cifarlab.data.readers.torch_dataset import read_datasets

        found, redraw = read_datasets(found)
    else:
        redraw = None
    main = found.parts.get("train") or found.parts.get("all")
    if main is None or main.labels is None:
        place = (main or found.first).place
        missing = "has no training split" if main is None else "has no labels"
        raise CifarlabError(
            f"{place} {missing}. To train, give one folder per class, a labels CSV, or images and labels as "
            "load_data(images, labels). Unlabelled images can be given to predict."
        )
    parts = {"train": main}
    for split in ("val", "test"):
        if split in found.parts and found.parts[split].labels is None:
            say(f"{found.parts[split].place} has no labels, so it is not scored. It can be given to predict.")
        elif split in found.parts:
            parts[split] = found.parts[split]
    assembly = _Assembly(replace(found, parts=parts), name, source, options)
    if redraw is not None:
        return assembly.build(None, redraw)
    if isinstance(main.images, Encoded):
        from cifarlab.data.photos import are_slow_to_decode

        if are_slow_to_decode(main.images):
            return Data.undecoded(name, source, assembly.build)
    return assembly.build(None)


def has_datasets(found: Found) -> bool:
    return not all(isinstance(part.images, (np.ndarray, Encoded)) for part in found.parts.values())


class _Assembly:
    """Builds the Data at each photo size that is asked for, and tells the user each thing once."""

    def __init__(self, found: Found, name: str, source: dict[str, Any] | None, options: Options) -> None:
        self.found, self.name, self.source, self.options = found, name, source, options
        self.built: dict[Shape | None, Data] = {}
        self.notes: set[str] = set()
        self.labels = {split: own_labels(part, options.regression) for split, part in found.parts.items()}
        order = found.names if options.classes is None else options.classes
        names = _names_of_numbers(self.labels["train"], found.names, options.classes)
        self.numbered = names is not None and names == order and self.labels["train"].dtype.kind in "biu"
        if names is not None and not options.regression:
            self.labels = {
                split: labelling.named(labels, names, found.parts[split].place)
                for split, labels in self.labels.items()
            }
        if options.regression:
            self.classes = []
        elif order is not None:
            self.classes = np.array(order).tolist()
        else:
            self.classes = labelling.class_list(*(v for k, v in self.labels.items() if k != "test"))
        if not options.regression:
            if len(self.classes) < 2 or len(set(self.classes)) < len(self.classes):
                raise CifarlabError(
                    f"{found.parts['train'].place} has the classes {listed(self.classes)}. "
                    "Classifying needs two or more, each with its own name."
                )
            self.labels = {
                split: labelling.class_indices(labels, self.classes, found.parts[split].place)
                for split, labels in self.labels.items()
            }

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.add(text)
            say(text)

    def build(self, size: int | None, redraw: Any = None) -> Data:
        main, options, skipped = self.found.parts["train"], self.options, dict(self.found.skipped)
        shape = None
        if isinstance(main.images, Encoded):
            from cifarlab.data.photos import choose_shape, read_training_photos

            if (shape := choose_shape(main.images, size)) in self.built:
                return self.built[shape]
            (train, kept), reading = read_training_photos(main, shape, skipped), Reading()
        else:
            train, reading = read_training_array(main, options.layout, options.image_shape, options.scale)
            kept = np.ones(len(train), bool)
            if main.images.ndim == 2 and (options.layout or main.layout) in (None, UNORDERED):
                order = f" in layout '{reading.layout}'" if train.shape[0] == 3 else ""
                self.note(f"{main.place}: flat rows are read as {describe_shape(train.shape)}{order}.")
        refuse_constant(train.take(slice(2)), train.hashes, main.place)
        splits = {"train": train if redraw is None else redraw(train, reading)}
        splits["train"].labels = self.labels["train"][kept]
        for split, part in self.found.parts.items():
            if split != "train":
                splits[split], kept = read_further(part, train.shape, reading, skipped)
                splits[split].labels = self.labels[split][kept]
        if skipped:
            self.note(skipped_notice(skipped) + " All are listed in data.skipped.")
        if "test" not in splits:
            splits["train"], splits["test"] = self._hold_out_test(splits["train"])
        reading.numbered, reading.ids_are_stems = self.numbered, self.found.ids_are_stems
        reading.label_column = options.label_column
        data = Data(
            name=self.name,
            train=splits["train"],
            val=splits.get("val"),
            test=splits["test"],
            classes=self.classes,
            flip=may_flip(splits["train"]) if options.flip is None else options.flip,
            source=self.source,
            reading=reading.as_json(),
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


def _names_of_numbers(
    labels: np.ndarray, own: Sequence[Any] | None, given: Sequence[Any] | None
) -> Sequence[Any] | None:
    """What the labels 0, 1, 2 and on stand for. The data's own labels in another order rename nothing."""
    if given is None or set(given) == set(own or np.unique(labels).tolist()):
        return own
    return given


def own_labels(part: Part, regression: bool) -> np.ndarray:
    labels = labelling.as_label_array(part.labels, len(part.images), part.place)
    return (labelling.as_targets if regression else labelling.as_class_labels)(labels, part.place)


def skipped_notice(skipped: dict[str, str], most: int = 10) -> str:
    named = "; ".join(f"{name} ({reason})" for name, reason in list(skipped.items())[:most])
    more = f"; and {len(skipped) - most:,} more" if len(skipped) > most else ""
    return f"Skipped {len(skipped):,} file{'s' * (len(skipped) > 1)}: {named}{more}."
