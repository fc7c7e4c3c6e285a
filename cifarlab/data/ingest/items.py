"""A Dataset's items: which of their values is the image, and which the label."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab.data.ingest.memory import is_picture, pixels_of, role_of
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Part
from cifarlab.data.ingest.table import ID_NAMES, LABEL_NAMES, choose_label_column, named_column, plain_name
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError, did_you_mean


@dataclass
class Items:
    """Gives each item as its image, its label, and its other plain values. Keys are for items that are dicts."""

    dataset: Any
    format_1: bool
    image_key: Any = None
    label_key: Any = None

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> tuple[Any, Any, dict[str, Any]]:
        item = self.dataset[row]
        if isinstance(item, Mapping):
            others = {key: _plain(value) for key, value in item.items() if is_scalar(value)}
            return item[self.image_key], _plain(item.get(self.label_key)), others
        if isinstance(item, (tuple, list)):
            return item[0], _plain(item[1]) if len(item) > 1 else None, {}
        return item, None, {}

    def pixels(self, row: int) -> np.ndarray:
        return pixels_of(self[row][0], self.format_1)

    def choose_keys(
        self, options: LoadOptions, labelled: bool, features: Mapping[str, Any], place: str
    ) -> None:
        if not isinstance(item := self.dataset[0], Mapping):
            return
        if options.format_1:
            first = {role[1]: key for key in reversed(list(item)) if (role := role_of(key))}
            self.image_key, self.label_key = first.get("images"), first.get("labels")
        if self.image_key is None:
            self.image_key = _image_key(item, options.image_column, place)
            others = [key for key in item if key != self.image_key and not _is_image(item[key])]
            wanted = options.label_column
            self.label_key = _label_key(others, wanted, features, place) if labelled else None

    def describe(self, part: Part, labels: list[Any], columns: dict[str, list[Any]]) -> None:
        """Fill in all but the part's images."""
        # The Hub marks a split whose labels are withheld by setting them all to -1.
        part.labels = labels if any(label not in (None, -1) for label in labels) else None
        keys = {"images": self.image_key, "labels": self.label_key}
        part.columns = {key: values for key, values in columns.items() if key not in keys.values()}
        part.read_as |= {role: f"{role} from {key!r}" for role, key in keys.items() if key is not None}
        if (at := named_column(names := list(part.columns), ID_NAMES)) is not None:
            part.ids = part.columns[names[at]]


def is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float) or getattr(value, "ndim", None) == 0


def file_of(image: Any) -> str | bytes | None:
    """The content or the path of an image that is given as a file, as Hugging Face does with decode=False."""
    if isinstance(image, Mapping):
        return image.get("bytes") or image.get("path")
    return os.fspath(image) if isinstance(image, str | bytes | os.PathLike) else None


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _is_image(value: Any) -> bool:
    is_file = isinstance(value, bytes) or (isinstance(value, Mapping) and "bytes" in value)
    is_grid = isinstance(value, list) and value and isinstance(value[0], list)
    return bool(is_file or is_grid or is_picture(value) or getattr(value, "ndim", 0) >= 2)


def _image_key(item: Mapping[str, Any], wanted: str | None, place: str) -> str:
    if wanted is not None:
        keys = [key for key in item if plain_name(key) == plain_name(wanted)]
    else:
        # Failing pictures, an image may be a flat row or a file's path.
        keys = [key for key, value in item.items() if _is_image(value)] or [
            key
            for key, value in item.items()
            if not is_scalar(value) or os.path.isfile(str(value))  # noqa: PTH113
        ]
        keys = [key for key in keys if "images" in (role_of(key) or ())] or keys
    if len(keys) != 1:
        fault = (
            f"any of {listed(keys)} could hold the images" if keys else "no key is known to hold the images"
        )
        hint = did_you_mean(wanted, item) if wanted else ""
        raise CifarlabError(f"{place}: {fault}.{hint} Set image_column to one of {listed(item, 12)}.")
    return keys[0]


def _label_key(keys: list[str], wanted: str | None, features: Mapping[str, Any], place: str) -> str | None:
    """By the rule for a table's columns. If none has a usual name, one that says it holds labels goes first."""
    keys = [key for key in keys if plain_name(key) not in ID_NAMES or key == wanted]
    if wanted is None and named_column(keys, LABEL_NAMES) is None:
        stated = [
            key for key in keys if hasattr(features.get(key), "names") or "labels" in (role_of(key) or ())
        ]
        keys = stated or keys
    at = choose_label_column(keys, wanted, Path(place))
    return None if at is None else keys[at]
