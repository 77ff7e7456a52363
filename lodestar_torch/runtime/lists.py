"""Rows as Python lists, which is what transformers' callers expect."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._jit.compile import entry, inline
from .._jit.cpython import append_list, append_repeated, list_items, put_item, put_number
from .._jit.memory import Int32s, Int64s
from .._jit.spans import subspan
from ..batch.batch import Alignment
from ..batch.fill import RAGGED
from . import output
from .fill_chunks import IDS, fill_columns
from .scratch import CallScratch

# Lists share these objects, since making and freeing an int for each token costs far more.
_NUMBERS = list(range(1 << 15))
_FLAGS = [[0], [1]]
_INT32 = np.dtype(np.int32)


@inline
def _append_row(values: Int32s, numbers: object, flags: object, rows: object) -> None:
    varies = 0
    for i in range(len(values)):
        varies |= values[i] ^ values[0]
    if len(values) and not varies and values[0] < 2:  # Most masks and type ids are like this.
        append_repeated(rows, list_items(flags)[values[0]], len(values))
        return
    row, known = list_items(append_list(rows, len(values))), list_items(numbers)
    for i in range(len(values)):
        if values[i] < len(known):
            put_item(row, i, known[values[i]])
        else:
            put_number(row, i, values[i])


@entry
def _append_columns(
    columns: Int32s, bounds: Int64s, numbers: object, flags: object, lists: object
) -> None:
    size = bounds[len(bounds) - 1]
    for r in range(len(bounds) - 1):
        for c in range(len(list_items(lists))):
            values = subspan(columns, c * size + bounds[r], c * size + bounds[r + 1])
            _append_row(values, numbers, flags, list_items(lists)[c])


@entry
def _append_one(values: Int32s, numbers: object, flags: object, rows: object) -> None:
    _append_row(values, numbers, flags, rows)


def ids_as_list(scratch: CallScratch) -> list[int]:
    """Returns the ids of a call that has one row and asks for int32."""
    ids = output.ragged_ids(scratch)
    rows: list[list[int]] = []
    _append_one(ids, _NUMBERS, _FLAGS, rows)
    return rows[0]


def flat_columns(
    scratch: CallScratch,
) -> tuple[NDArray[np.int32], NDArray[np.int64], Alignment | None]:
    """Returns each output with its rows end to end, and the rows' bounds and alignment."""
    request, bounds, width, size = (
        scratch.request,
        output.row_bounds(scratch),
        RAGGED,
        scratch.total,
    )
    unpadded = bounds
    if request.pads:
        width = output.width_of(scratch)
        bounds, size = np.arange(scratch.rows + 1) * width, scratch.rows * width
    columns = np.empty((len(request.names), size), _INT32)
    fill_columns(scratch.filling, IDS, 0, len(columns), columns, width)
    alignment = output.align(scratch, columns.shape[1:], width) if request.aligned else None

    fixed_width = request.least_width + -request.least_width % request.multiple
    # Unlike a tensor's rows, these need not all grow to the width of one that was not cut.
    if 0 < fixed_width < width:
        lengths = np.maximum(np.diff(unpadded), fixed_width)
        kept = (np.arange(width) < lengths[:, None])[
            :, :: -1 if request.layout.pad_left else 1
        ].ravel()
        columns, bounds = columns.compress(kept, 1), np.append(0, lengths.cumsum())
        alignment = alignment and Alignment._make(column[kept] for column in alignment)
    return columns, bounds, alignment


def as_lists(scratch: CallScratch) -> dict[str, list[Any]]:
    request = scratch.request
    samples = output.row_samples(scratch) if request.overflow else None
    columns, bounds, alignment = flat_columns(scratch)
    lists: dict[str, list[Any]] = {name: [] for name in request.names}
    _append_columns(columns, bounds, _NUMBERS, _FLAGS, list(lists.values()))
    if alignment is not None:
        spans = list(zip(*alignment.offsets.T.tolist(), strict=True))
        lists["offset_mapping"] = [spans[first:last] for first, last in pairwise(bounds.tolist())]
    if samples is not None:
        lists["overflow_to_sample_mapping"] = samples.tolist()
    return lists
