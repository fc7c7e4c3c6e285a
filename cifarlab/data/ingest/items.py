"""A Dataset's items: which of their values is the image. The others are a table."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cifarlab.data.ingest.memory import is_picture, pixels_of, role_of
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Part, Parts, taken
from cifarlab.data.ingest.tables.join import Files, Finder
from cifarlab.data.ingest.tables.label_table import LabelTable
from cifarlab.data.ingest.tables.table import LABEL_NAMES, Table, asked_column, named, undecided
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError


@dataclass
class Items:
    """Gives each item as its image and its other values: those under `keys` of a dict, or a pair's label."""

    dataset: Any
    format_1: bool
    image_key: Any = None
    keys: Collection[str] = ()

    @classmethod
    def of(cls, dataset: Any, options: LoadOptions, place: str) -> "Items":
        if not isinstance(item := dataset[0], Mapping):
            return cls(dataset, options.format_1)
        first = {role[1]: key for key in reversed(list(item)) if (role := role_of(key))}
        if options.format_1 and "images" in first:
            return cls(dataset, True, first["images"], [first["labels"]] if "labels" in first else [])
        image_key = _image_key(item, options.image_column, place)
        # Masks and the like are left behind, but one-hot labels are not.
        labels = [*named(item, *LABEL_NAMES, options.label_column), *filter(says_labels, item)]
        keys = [key for key in item if key != image_key and (_is_scalar(item[key]) or key in labels)]
        return cls(dataset, options.format_1, image_key, keys)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> tuple[Any, list[Any]]:
        item = self.dataset[row]
        others: list[Any]
        if isinstance(item, Mapping):
            image, others = item[self.image_key], [item.get(key) for key in self.keys]
        else:
            image, *others = item[:2] if isinstance(item, (tuple, list)) else [item]
        return image, [value.tolist() if hasattr(value, "tolist") else value for value in others]

    def pixels(self, row: int) -> np.ndarray:
        return pixels_of(self[row][0], self.format_1)


def as_table(
    part: Part, table: Table, options: LoadOptions, labelled: bool
) -> dict[str, tuple[Part, list[int]]]:
    """A part whose other values are read by the rules for any table: each split's own, and its rows in `part`."""
    table.images = dict.fromkeys(table.images, np.arange(len(part.images)))
    reading = LabelTable(table, Finder(Files(None, options)), replace(options, image_column=None))
    sources, cells = reading.labels(is_meant=True) if labelled else ([], None)
    found: Parts = reading.parts(sources, cells, is_whole=not labelled)
    splits = {}
    for split, own in found.items():
        rows = own.images.tolist()
        own.images, own.hashes = taken(part.images, rows), taken(part.hashes, rows)
        own.ids, own.read_as = own.ids or taken(part.ids, rows) or rows, part.read_as | own.read_as
        if not sources:
            del own.read_as["labels"]
        splits[split if len(found) > 1 else "all"] = own, rows
    return splits


def says_labels(key: str) -> bool:
    return "labels" in (role_of(key, strict=True) or ())


def _is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float) or getattr(value, "ndim", None) == 0


def _is_image(value: Any) -> bool:
    is_file = isinstance(value, bytes) or (isinstance(value, Mapping) and "bytes" in value)
    is_grid = isinstance(value, list) and value and isinstance(value[0], list)
    return bool(is_file or is_grid or is_picture(value) or getattr(value, "ndim", 0) >= 2)


def _image_key(item: Mapping[str, Any], wanted: str | None, place: str) -> str:
    if wanted is not None:
        return asked_column(list(item), wanted, "image_column", place)
    # Failing pictures, an image may be a flat row or a file's path.
    keys = [key for key in item if _is_image(item[key])]
    keys = keys or [key for key in item if not _is_scalar(item[key]) or os.path.isfile(str(item[key]))]  # noqa: PTH113
    keys = [key for key in keys if "images" in (role_of(key) or ())] or keys
    if not keys:
        raise CifarlabError(f"{place} has no image under any of {listed(item, 12)}. Return (image, label).")
    if len(keys) > 1:
        raise undecided(place, keys, "images", "image_column")
    return keys[0]
