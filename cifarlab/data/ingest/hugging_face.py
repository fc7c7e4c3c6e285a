"""A Dataset of Hugging Face's `datasets`, known by its methods, so that the library is never imported."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cifarlab.data.ingest.items import Items, is_scalar
from cifarlab.data.ingest.memory import existing_files
from cifarlab.data.ingest.part import Part

ROWS_AT_A_TIME = 4096


def features_of(dataset: Any) -> Mapping[str, Any]:
    features = getattr(dataset, "features", None)
    return features if isinstance(features, Mapping) else {}


def is_stored(dataset: Any) -> bool:
    """Whether its items are what its table stores, with no transform of the user's."""
    return hasattr(dataset, "with_format") and dataset.format["type"] != "custom"


def as_stored(dataset: Any, rows: list[int] | None) -> Any:
    """These rows, in no format, as none changes what the values mean."""
    chosen = dataset if rows is None else dataset.select(rows, keep_in_memory=True)
    columns = None if dataset.format["output_all_columns"] else dataset.format["columns"]
    return chosen.with_format(None, columns)


def class_names(dataset: Any, rows: list[int] | None, labels: list[Any], key: str) -> list[str] | None:
    """Those of the ClassLabel feature that holds these labels; a transform may have renamed or changed it."""
    features = features_of(dataset)
    for column in sorted(features, key=lambda column: column != key):
        if names := getattr(features[column], "names", None):
            if not hasattr(dataset, "with_format"):
                return list(names) if column == key else None
            stored = dataset.with_format("arrow", [column])[:][column].to_numpy()
            if (stored if rows is None else stored[rows]).tolist() == labels:
                return list(names)
    return None


def read_files(part: Part, items: Items) -> bool:
    """Take an Image column's files as they are stored, to be decoded all at once. False for any other column."""
    dataset, feature = items.dataset, features_of(items.dataset)[items.image_key]
    if type(feature).__name__ != "Image" or feature.mode:
        return False
    keys = [key for key, value in dataset[0].items() if is_scalar(value) or key == items.label_key]
    columns: dict[str, list[Any]] = {key: [] for key in keys}
    contents, paths = [], []
    for table in dataset.with_format("arrow", [items.image_key, *keys]).iter(ROWS_AT_A_TIME):
        flat = table.select([items.image_key]).flatten()
        content, path = (flat[f"{items.image_key}.{name}"] for name in ("bytes", "path"))
        # Views of the Dataset's own memory or mapped file, as there may be more than fit in memory.
        contents += [np.frombuffer(each.as_buffer(), np.uint8) if each.is_valid else None for each in content]
        paths += path.to_pylist()
        for key in keys:
            columns[key] += table[key].to_pylist()
    files = [
        (path or b"") if content is None else content for content, path in zip(contents, paths, strict=True)
    ]
    part.images, part.ids = existing_files(files), paths if all(paths) else part.ids
    items.describe(part, columns.get(items.label_key, []), columns)
    return True
