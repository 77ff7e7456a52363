"""Where `encode_files` puts its rows: memory, a NumPy file, a Parquet file or an Arrow file."""

import contextlib
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ...batch.batch import Ragged
from ..table import FlatRows, as_arrow

Write = Callable[[FlatRows], None]

_GROUP_VALUES = 1 << 19  # A Parquet row group, which waits in memory, has about this many numbers.
_GUESSED_IDS = 1 << 28  # Room for up to this many ids is taken on a guess.


class InMemory:
    """Collects rows for a `Ragged`. Its room is guessed generously, as unused pages are free."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._ids, self._size, self._bounds = np.empty(0, dtype), 0, [np.zeros(1, np.int64)]

    def add(self, rows: FlatRows, share_done: float) -> None:
        ids = rows.columns["input_ids"]
        start, end = self._size, self._size + len(ids)
        if end > len(self._ids):
            guess = min(int(1.5 * end / max(share_done, 1e-6)), _GUESSED_IDS)
            old, self._ids = self._ids, np.empty(max(guess, 2 * end), self._ids.dtype)
            self._ids[:start] = old[:start]
        self._ids[start:end], self._size = ids, end
        self._bounds.append(rows.bounds[1:] + start)

    def ragged(self) -> Ragged:
        self._ids.resize(self._size, refcheck=False)
        return Ragged(torch.from_numpy(self._ids), torch.from_numpy(np.concatenate(self._bounds)))


@contextlib.contextmanager
def _whole_or_absent(path: Path) -> Iterator[Path]:
    """Gives a hidden name to write to, which becomes `path` only if nothing fails."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _npy_array(
    path: Path, dtype: np.dtype[Any], row_shape: tuple[int, ...]
) -> Iterator[Callable[[Any], int]]:
    """Gives a function that appends to a new .npy file."""

    def write_header(rows: int) -> None:  # NumPy leaves room in it for any number of rows.
        header = {"descr": dtype.str, "fortran_order": False, "shape": (rows, *row_shape)}
        np.lib.format.write_array_header_1_0(file, header)

    with path.open("wb") as file:
        write_header(0)
        start = file.tell()
        yield file.write
        count = (file.tell() - start) // dtype.itemsize
        file.seek(0)
        write_header(count // row_shape[0] if row_shape else count)


@contextlib.contextmanager
def npy_writer(path: Path, empty: FlatRows, block_size: int | None) -> Iterator[Write]:
    """Writes a 2-D array of blocks, or else a flat one, with the rows' bounds in a second file."""
    dtype, size = empty.columns["input_ids"].dtype, 0

    def write(rows: FlatRows) -> None:
        nonlocal size
        append_ids(rows.columns["input_ids"])
        if not block_size:
            append_bounds(rows.bounds[1:] + size)
        size += int(rows.bounds[-1])

    with contextlib.ExitStack() as names, contextlib.ExitStack() as files:
        partial = names.enter_context(_whole_or_absent(path))
        row_shape = (block_size,) if block_size else ()
        append_ids = files.enter_context(_npy_array(partial, dtype, row_shape))
        if not block_size:
            partial = names.enter_context(_whole_or_absent(path.with_suffix(".bounds.npy")))
            append_bounds = files.enter_context(_npy_array(partial, empty.bounds.dtype, ()))
            append_bounds(empty.bounds)
        yield write


def _record_batch(rows: FlatRows, block_size: int | None) -> pa.RecordBatch:
    arrays = as_arrow(rows, block_size)
    return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))


@contextlib.contextmanager
def arrow_writer(path: Path, empty: FlatRows, block_size: int | None) -> Iterator[Write]:
    schema = _record_batch(empty, block_size).schema
    with (
        _whole_or_absent(path) as partial,
        pa.OSFile(str(partial), "wb") as file,
        pa.ipc.new_file(file, schema) as writer,
    ):
        yield lambda rows: writer.write_batch(_record_batch(rows, block_size))


@contextlib.contextmanager
def parquet_writer(path: Path, empty: FlatRows, block_size: int | None) -> Iterator[Write]:
    import pyarrow.parquet as pq

    schema, waiting, values = _record_batch(empty, block_size).schema, [], 0

    def write(rows: FlatRows) -> None:
        nonlocal values
        waiting.append(_record_batch(rows, block_size))
        values += len(rows.bounds) + sum(column.size for column in rows.columns.values())
        if values >= _GROUP_VALUES:
            writer.write_table(pa.Table.from_batches(waiting))
            waiting.clear()
            values = 0

    with (
        _whole_or_absent(path) as partial,
        pa.OSFile(str(partial), "wb") as file,
        pq.ParquetWriter(file, schema, write_statistics=False) as writer,
    ):
        yield write
        if waiting:
            writer.write_table(pa.Table.from_batches(waiting))


WRITERS = {".parquet": parquet_writer, ".arrow": arrow_writer, ".npy": npy_writer}
