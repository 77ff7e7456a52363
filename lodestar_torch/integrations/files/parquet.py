"""Reads Parquet. Threads decode small row groups side by side, and one streams each large group."""

import functools
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...text.inputs import Inputs
from ..table import check_columns
from .source import PART_ROWS, Part, Source

_SMALL_GROUP = 8  # A row group is small if its text would make no more parts than this.
_READ_BYTES = 1 << 20
_SAMPLED_ROWS = 32


def parquet_parts(source: Source) -> Iterator[Part]:
    file, disk_size = _uncompressed(source), source.path.stat().st_size
    metadata = pq.read_metadata(file)
    check_columns(source.columns, metadata.schema.to_arrow_schema().names, "the file")

    def batches(group: int, rows: int) -> Iterator[Any]:
        # Without these settings, pyarrow reads all of a row group's column before it decodes any.
        reader = pq.ParquetFile(file, metadata=metadata, buffer_size=_READ_BYTES, pre_buffer=False)
        return reader.iter_batches(rows, [group], source.columns, use_threads=False)

    def read_group(group: int, rows: int) -> Iterator[Inputs]:
        for batch in batches(group, rows):
            yield from source.inputs(batch)

    done = sampled_size = 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        if not group.num_rows:
            continue
        if not sampled_size:  # Repeated texts are stored once, so the metadata can be far too low.
            sample = next(batches(index, _SAMPLED_ROWS))
            sampled_size = sample.nbytes // sample.num_rows + 1
        row_size = max(_stored_size(group, source.columns) // group.num_rows, sampled_size)
        rows = min(source.part_bytes // row_size + 1, PART_ROWS)
        if row_size * group.num_rows <= _SMALL_GROUP * source.part_bytes:
            reads: Any = [(functools.partial(read_group, index, rows), group.num_rows)]
        else:
            reads = (
                (functools.partial(source.inputs, b), b.num_rows) for b in batches(index, rows)
            )
        for read, count in reads:
            done += count
            yield Part(read, row_size * count, disk_size * done // metadata.num_rows)


def _stored_size(group: Any, names: list[str]) -> int:
    columns = map(group.column, range(group.num_columns))
    own = (c for c in columns if {c.path_in_schema, c.path_in_schema.split(".")[0]} & set(names))
    return sum(column.total_uncompressed_size for column in own)


def _uncompressed(source: Source) -> Any:
    """Opens the file. Parquet is read from its end, so one compressed whole is unpacked first."""
    file = pa.OSFile(str(source.path))
    if not source.compression or file.read(4) == b"PAR1":  # Some name a file by its inner codec.
        return file
    unpacked = tempfile.TemporaryFile()  # noqa: SIM115 (It lives as long as the parts do.)
    with source.opened() as (stream, _):
        shutil.copyfileobj(stream, unpacked)
    return pa.PythonFile(unpacked, "r")
