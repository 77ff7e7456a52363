"""A call's outputs as Arrow's list columns, which use the kernels' arrays without a copy."""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..batch.fill import RAGGED
from ..batch.request import Request
from ..runtime import output
from ..runtime.fill_chunks import IDS, fill_columns
from ..runtime.pipeline import Pipeline
from ..runtime.scratch import CallScratch
from ..text.inputs import Shape, gather

SAMPLES = "overflow_to_sample_mapping"

_INT8, _INT32 = np.dtype(np.int8), np.dtype(np.int32)
_FLAGS = ("attention_mask", "special_tokens_mask", "token_type_ids")


class FlatRows(NamedTuple):
    """Rows laid end to end. Row i of each column is `column[bounds[i] : bounds[i + 1]]`."""

    columns: dict[str, NDArray[Any]]
    bounds: NDArray[np.int64]
    samples: NDArray[np.int64] | None = None  # For windows, this is the text that each is from.


def encode_table(
    pipeline: Pipeline, table: Any, column: str | Sequence[str], keywords: dict[str, Any]
) -> Any:
    """Implements `Tokenizer.encode_table`."""
    names = text_columns(column, keywords.pop("text_pair", None))
    request, arrow = request_for_lists(pipeline, names, keywords), _as_table(table)
    check_columns(names, arrow.column_names, "the table")
    texts = [arrow.column(name) for name in names]
    inputs = gather(
        texts[0], texts[1] if texts[1:] else None, keywords.get("is_split_into_words", False)
    )
    finish = functools.partial(flat_rows, None if "dtype" in keywords else _INT32)
    rows = pipeline.run(inputs, request, None, finish)
    if rows.samples is not None:
        arrow = _taken(arrow, rows.samples)
    for name, values in as_arrow(rows).items():
        if name in arrow.column_names:
            raise ValueError(f"the table has a column {name!r} already; drop or rename it first")
        arrow = arrow.append_column(name, values)
    polars = sys.modules.get("polars")
    return polars.from_arrow(arrow) if polars and isinstance(table, polars.DataFrame) else arrow


def text_columns(column: str | Sequence[str], text_pair: str | None) -> list[str]:
    """Returns the name of the column of texts, followed by that of any second texts."""
    names = list(column) if isinstance(column, list | tuple) else [column]
    names += [] if text_pair is None else [text_pair]
    if len(names) not in (1, 2) or not all(isinstance(name, str) for name in names):
        raise TypeError("column must be a column's name, and so must text_pair if it is given")
    return names  # type: ignore[return-value]


def check_columns(wanted: list[str], present: list[str], owner: str, hint: str = "") -> None:
    for name in wanted:
        if name not in present:
            raise ValueError(
                f"{owner} has no column {name!r}, only {', '.join(map(repr, present))[:300]}; "
                f"name one with column={hint}"
            )
        if present.count(name) > 1:
            raise ValueError(f"{owner} has more than one column {name!r}")


def request_for_lists(pipeline: Pipeline, names: list[str], keywords: dict[str, Any]) -> Request:
    """Settles the call's keywords for list columns, which are padded only on request."""
    for name in ("return_tensors", "packed"):
        if keywords.get(name):
            raise ValueError(f"{name} is for tensors, but this makes lists; leave it out")
    shape = Shape(len(names), bool(keywords.get("is_split_into_words")))
    request = pipeline.request(shape, **{"padding": False} | keywords)
    for name in ("pad_to_multiple_of", "padding_side"):
        if keywords.get(name) and not request.pads:
            raise ValueError(
                f"{name} needs padding=..., since these rows are not padded without it"
            )
    return request


def _as_table(table: Any) -> pa.Table:
    if isinstance(table, pa.Table):
        return table
    if isinstance(table, Mapping):
        return pa.table(dict(table))
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns"):
        return pa.table(table)
    raise TypeError(
        f"table must be a pyarrow Table, a DataFrame or a dict of columns, not "
        f'{type(table).__name__}; for a Dataset, use ds.with_format("arrow").map(tok.encode_table, '
        "batched=True)"
    )


def _taken(table: pa.Table, rows: NDArray[np.int64]) -> pa.Table:
    def take(column: pa.ChunkedArray) -> pa.ChunkedArray:
        try:
            return column.take(_array(rows))
        except pa.ArrowNotImplementedError:  # pyarrow cannot take from views, which polars uses.
            slices = [chunk for row in rows.tolist() for chunk in column.slice(row, 1).chunks]
            return pa.chunked_array(slices, column.type).combine_chunks()

    return pa.Table.from_arrays(list(map(take, table.columns)), schema=table.schema)


def flat_rows(id_dtype: np.dtype[Any] | None, scratch: CallScratch) -> FlatRows:
    """Returns a call's outputs. With an `id_dtype`, the others are narrow too."""
    request = scratch.request
    shape: tuple[int, ...]
    if request.pads:
        width = output.width_of(scratch)
        bounds, shape = np.arange(scratch.rows + 1) * width, (scratch.rows, width)
    else:
        width, bounds, shape = RAGGED, output.row_bounds(scratch), (scratch.total,)
    planes = None
    if scratch.device_ids is not None:
        planes = output.planes(scratch, (len(request.names), *shape), width).cpu().numpy()

    columns, size = {}, int(bounds[-1])
    usual = request.numpy_dtype if id_dtype is None else _INT32
    for index, name in enumerate(request.names):
        dtype = usual
        if id_dtype is not None and name == "input_ids":
            dtype = id_dtype
        elif id_dtype is not None and name in _FLAGS and max(request.columns[index]) < 128:
            dtype = _INT8
        if planes is None:  # The kernels store signed integers of at least two bytes.
            column = np.empty(size, f"i{max(dtype.itemsize, 2)}")
            fill_columns(scratch.filling, IDS, index, 1, column, width)
        else:
            column = planes[index].ravel()
        is_as_wide = column.itemsize == dtype.itemsize
        columns[name] = column.view(dtype) if is_as_wide else column.astype(dtype)
    if request.aligned:
        offsets, word_ids, _ = output.align(scratch, (size,), width)
        if request.keywords["return_offsets_mapping"]:
            columns["offset_mapping"] = offsets.astype(usual, copy=False)
        if request.keywords["is_split_into_words"]:
            columns["word_ids"] = word_ids.astype(usual, copy=False)
    return FlatRows(columns, bounds, output.row_samples(scratch) if request.overflow else None)


def as_arrow(rows: FlatRows, row_size: int | None = None) -> dict[str, pa.Array]:
    """Returns a list array for each column. With `row_size`, its type says that size."""
    count, arrays = len(rows.bounds) - 1, {}
    is_large = rows.bounds[-1] >= 1 << 31
    bounds = pa.py_buffer(rows.bounds if is_large else rows.bounds.astype(_INT32))
    for name, column in rows.columns.items():
        values = _array(column)
        if row_size:
            arrays[name] = pa.FixedSizeListArray.from_arrays(values, row_size)
        else:
            kind = (pa.large_list if is_large else pa.list_)(values.type)
            arrays[name] = pa.Array.from_buffers(kind, count, [None, bounds], children=[values])
    return arrays if rows.samples is None else arrays | {SAMPLES: _array(rows.samples)}


def _array(values: NDArray[Any]) -> pa.Array:
    """Wraps an array's memory. `pyarrow.array` would import pandas, which takes time and memory."""
    kind = pa.from_numpy_dtype(values.dtype)
    flat = pa.Array.from_buffers(kind, values.size, [None, pa.py_buffer(values.ravel())])
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
