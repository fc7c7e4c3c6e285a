"""A Dataset of Hugging Face's `datasets`, known by its methods, so that the library is never imported."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cifarlab.data.ingest.items import Items
from cifarlab.data.ingest.memory import existing_files

ROWS_AT_A_TIME = 4096


def is_stored(dataset: Any) -> bool:
    """Whether its items are what its table stores, with no transform of the user's."""
    return hasattr(dataset, "with_format") and dataset.format["type"] != "custom"


def as_stored(dataset: Any, rows: list[int] | None) -> Any:
    """These rows, in no format, as none changes what the values mean."""
    chosen = dataset if rows is None else dataset.select(rows, keep_in_memory=True)
    columns = None if dataset.format["output_all_columns"] else dataset.format["columns"]
    return chosen.with_format(None, columns)


def class_names(dataset: Any, rows: list[int] | None, columns: dict[str, Any]) -> dict[str, list[str]]:
    """For each column that holds a ClassLabel feature as it is stored: a transform may rename or change one."""
    if not isinstance(features := getattr(dataset, "features", None), Mapping):
        return {}
    found: dict[str, list[str]] = {}
    for name, feature in features.items():
        if names := list(getattr(feature, "names", None) or ()):
            stored = columns.get(name)
            if hasattr(dataset, "with_format"):
                stored = dataset.with_format("arrow", [name])[:][name].to_pylist()
                stored = stored if rows is None else [stored[row] for row in rows]
            keys = [key for key in columns if key == name or key not in features]
            found |= {key: names for key in keys if columns[key] == stored}
    return found


def has_files(items: Items) -> bool:
    feature = items.dataset.features[items.image_key]
    return type(feature).__name__ == "Image" and not feature.mode


def read_files(items: Items) -> tuple[list[Any], list[Any], list[list[Any]]]:
    """An Image column's files as stored, to be decoded all at once; their paths; and the other columns."""
    files, paths, columns = [], [], list[list[Any]]([] for _ in items.keys)
    for table in items.dataset.with_format("arrow", [items.image_key, *items.keys]).iter(ROWS_AT_A_TIME):
        flat = table.select([items.image_key]).flatten()
        contents, own = flat[f"{items.image_key}.bytes"], flat[f"{items.image_key}.path"].to_pylist()
        for content, path in zip(contents, own, strict=True):
            # A view of the Dataset's own memory or mapped file, as there may be more than fit in memory.
            files.append(np.frombuffer(content.as_buffer(), np.uint8) if content.is_valid else path or b"")
        paths += own
        for key, cells in zip(items.keys, columns, strict=True):
            cells += table[key].to_pylist()
    return existing_files(files), paths, columns
