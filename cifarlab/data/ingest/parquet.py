"""Parquet files as Hugging Face writes them: a column of encoded images and a column of labels."""

import json
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cifarlab.data.ingest.archive import check_expansion
from cifarlab.data.ingest.part import Part, Parts, split_named
from cifarlab.data.ingest.table import ID_NAMES, choose_label_column, plain_name
from cifarlab.data.messages import naming_damage
from cifarlab.data.storage import scratch_file
from cifarlab.errors import CifarlabError


def read_parquet(paths: list[Path], label_column: str | None) -> Parts:
    shards: dict[str, list[Path]] = {}
    for path in paths:
        shards.setdefault(split_named(path.stem) or "all", []).append(path)
    if "train" in shards:
        shards.pop("all", None)
    training_first = sorted(shards, key=lambda split: split not in ("train", "all"))
    return {split: _read_shards(shards[split], label_column) for split in training_first}


def _read_shards(paths: list[Path], label_column: str | None) -> Part:
    ends, names = [0], None
    labels: list[object] = []
    ids: list[object] = []
    # The encoded images wait on disk, as there may be more than fit in memory.
    with scratch_file(sum(path.stat().st_size for path in paths)) as spool:
        for path in paths:
            with naming_damage(path, "parquet file"), pq.ParquetFile(path) as file:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                check_expansion(path, sum(group.total_byte_size for group in groups))
                start, schema = ends[-1], file.schema_arrow
                image, label, identifier = columns = _columns(schema, path, label_column)
                with suppress(KeyError, TypeError, ValueError):
                    features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
                    names = list(features[label]["names"])
                for batch in file.iter_batches(1024, columns=list(filter(None, columns))):
                    column = batch[image].field("bytes") if batch[image].type.num_fields else batch[image]
                    for content in column.to_pylist():
                        ends.append(ends[-1] + spool.write(content or b""))
                    check_expansion(path, ends[-1] - start)
                    labels += batch[label].to_pylist() if label else []
                    ids += batch[identifier].to_pylist() if identifier else []
        if not ends[-1]:
            raise CifarlabError(f"{paths[0]} holds no image bytes. Save it again with the images embedded.")
        spool.flush()
        contents = np.asarray(np.memmap(spool, np.uint8, "r"))
    images = [contents[start:end] for start, end in pairwise(ends)]
    # The Hub marks a split whose labels are withheld by setting them all to -1.
    is_labelled = any(label not in (None, -1) for label in labels)
    return Part(str(paths[0]), images, labels if is_labelled else None, ids or None, names=names)


def _columns(schema: pa.Schema, path: Path, label_column: str | None) -> tuple[str, str | None, str | None]:
    """The names of the columns of images, labels and ids."""
    images = [
        field.name
        for field in schema
        if field.type in (pa.binary(), pa.large_binary())
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]
    if not images:
        raise CifarlabError(f"{path} has no column of images among {schema.names}. Give a file that has.")
    others = [name for name in schema.names if name not in images]
    identifier = next((name for name in others if plain_name(name) in ID_NAMES), None)
    others = [name for name in others if name != identifier]
    label = choose_label_column(others, label_column, path)
    return images[0], None if label is None else others[label], identifier
