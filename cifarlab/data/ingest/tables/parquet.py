"""Parquet files as a table. Hugging Face writes a column of encoded images, and names the classes."""

import json
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cifarlab.data.ingest.archive import check_expansion
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.tables.frame import frame_table
from cifarlab.data.ingest.tables.table import LABEL_NAMES, Table, image_column_among, named
from cifarlab.data.messages import naming_damage
from cifarlab.data.storage import scratch_file


def parquet_table(shards: list[Path], options: LoadOptions, has_files: bool) -> Table:
    for path in shards:
        with naming_damage(path, "parquet file"), pq.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_expansion(path, sum(group.total_byte_size for group in groups))
            schema = file.schema_arrow
    if not (table := _with_encoded_images(shards, schema, options)):
        with naming_damage(shards[0], "parquet file"):
            frame = pa.concat_tables(map(pq.read_table, shards)).to_pandas()
        table = frame_table(frame, options, str(shards[0]), has_files)
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        table.class_names = {name: list(kind["names"]) for name, kind in features.items() if "names" in kind}
    return table


def has_encoded_images(path: Path) -> bool:
    with naming_damage(path, "parquet file"):
        return any(_holds_bytes(field.type) for field in pq.read_schema(path))


def _with_encoded_images(shards: list[Path], schema: pa.Schema, options: LoadOptions) -> Table | None:
    images = [field.name for field in schema if _holds_bytes(field.type)]
    if not images:
        return None
    place, ends = str(shards[0]), [0]
    image = image_column_among(images, options, place)
    wanted = named(schema.names, *LABEL_NAMES, options.label_column)
    plain = [field.name for field in schema if not field.type.num_fields or field.name in wanted]
    columns: dict[str, Any] = {name: [] for name in plain if name not in images}
    # The encoded images wait on disk, as there may be more than fit in memory.
    with scratch_file(sum(path.stat().st_size for path in shards)) as spool:
        for path in shards:
            with naming_damage(path, "parquet file"), pq.ParquetFile(path) as file:
                start = ends[-1]
                for batch in file.iter_batches(1024, columns=[image, *columns]):
                    column = batch[image].field("bytes") if batch[image].type.num_fields else batch[image]
                    for content in column.to_pylist():
                        ends.append(ends[-1] + spool.write(content or b""))
                    check_expansion(path, ends[-1] - start)
                    for name, cells in columns.items():
                        cells += batch[name].to_pylist()
        if not ends[-1]:  # It has only their paths.
            return None
        spool.flush()
        contents = np.asarray(np.memmap(spool, np.uint8, "r"))
    return Table(place, columns, {image: [contents[start:end] for start, end in pairwise(ends)]})


def _holds_bytes(kind: pa.DataType) -> bool:
    is_wrapped = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return is_wrapped or kind in (pa.binary(), pa.large_binary())
