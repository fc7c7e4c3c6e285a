"""Parquet files as Hugging Face writes them: a column of encoded images and a column of labels."""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cifarlab.data.ingest.archive import check_expansion
from cifarlab.data.ingest.found import Encoded, Found, Part, split_named
from cifarlab.data.ingest.table import ID_NAMES, choose_label_column, plain_name
from cifarlab.data.storage import DISK_FULL, scratch_file
from cifarlab.errors import CifarlabError


def read_parquet(paths: list[Path], label_column: str | None) -> Found:
    shards: dict[str, list[Path]] = {}
    for path in paths:
        shards.setdefault(split_named(path.stem) or "all", []).append(path)
    if "all" in shards and "train" in shards:
        del shards["all"]
    found = Found({})
    for split in sorted(shards, key=lambda split: split not in ("train", "all")):
        found.add(split, *_read_shards(shards[split], label_column))
    return found


def _read_shards(paths: list[Path], label_column: str | None) -> tuple[Part, list[str] | None]:
    ends, names = [0], None
    labels: list[Any] = []
    ids: list[Any] = []
    # The encoded images wait on disk, as there may be more than fit in memory.
    with scratch_file(sum(path.stat().st_size for path in paths)) as spool:
        for path in paths:
            start = ends[-1]
            try:
                with pq.ParquetFile(path) as file:
                    groups = map(file.metadata.row_group, range(file.num_row_groups))
                    check_expansion(path, sum(group.total_byte_size for group in groups))
                    image, label, identifier = _columns(file.schema_arrow, path, label_column)
                    names = _class_names(file.schema_arrow, label)
                    wanted = [column for column in (image, label, identifier) if column]
                    for batch in file.iter_batches(1024, columns=wanted):
                        column = batch[image].field("bytes") if batch[image].type.num_fields else batch[image]
                        for content in column.to_pylist():
                            ends.append(ends[-1] + spool.write(content or b""))
                        check_expansion(path, ends[-1] - start)
                        labels += batch[label].to_pylist() if label else []
                        ids += batch[identifier].to_pylist() if identifier else []
            except (pa.ArrowException, OSError) as error:
                if getattr(error, "errno", None) in DISK_FULL:
                    raise
                raise CifarlabError(
                    f"{path} is not a whole parquet file ({error}). Download it again."
                ) from None
        if not ends[-1]:
            raise CifarlabError(f"{paths[0]} holds no image bytes. Save it again with the images embedded.")
        spool.flush()
        contents = np.asarray(np.memmap(spool, np.uint8, "r"))
    images = Encoded([contents[start:end] for start, end in pairwise(ends)])
    # The Hub marks a split whose labels are withheld by setting them all to -1.
    is_labelled = any(label not in (None, -1) for label in labels)
    return Part(str(paths[0]), images, labels if is_labelled else None, ids or None), names


def _columns(schema: Any, path: Path, label_column: str | None) -> tuple[str, str | None, str | None]:
    images = [field.name for field in schema if _holds_bytes(field.type)]
    if not images:
        raise CifarlabError(
            f"{path} has the columns {schema.names}, and none holds images. Give one that does."
        )
    others = [name for name in schema.names if name not in images]
    identifier = next((name for name in others if plain_name(name) in ID_NAMES), None)
    others = [name for name in others if name != identifier]
    label = choose_label_column(others, label_column, path)
    return images[0], None if label is None else others[label], identifier


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _class_names(schema: Any, label: str | None) -> list[str] | None:
    try:
        return list(json.loads(schema.metadata[b"huggingface"])["info"]["features"][label]["names"])
    except (KeyError, TypeError, ValueError):
        return None
