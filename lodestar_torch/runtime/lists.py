"""Rows as Python lists, which is what transformers' callers expect."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._jit.compile import entry
from .._jit.cpython import list_items
from .._jit.memory import Int32s, Int64s, Struct
from .._jit.objects import give_entry, give_item, new_dict, new_int, new_list, owned, repeated
from .._jit.spans import subspan
from ..batch.batch import Alignment
from ..batch.fill import RAGGED
from ..batch.plan import padded_width
from . import output
from .fill_chunks import IDS, fill_columns
from .scratch import CallScratch

_INT32 = np.dtype(np.int32)


class Numbers(Struct):
    """Holds the objects that lists share, since an int made for each token costs far more."""

    known: object  # This lists the smaller ints.
    flags: object  # This is `[[0], [1]]`.


NUMBERS = Numbers(known=list(range(1 << 15)), flags=[[0], [1]])


@entry
def new_row(numbers: Numbers, values: Int32s) -> object:
    """Returns some values as a list."""
    varies = 0
    for i in range(len(values)):
        varies |= values[i] ^ values[0]
    if len(values) and not varies and values[0] < 2:  # Most masks and type ids are like this.
        return repeated(list_items(numbers.flags)[values[0]], len(values))
    row, known = new_list(len(values)), list_items(numbers.known)
    for i in range(len(values)):
        number = owned(known[values[i]]) if values[i] < len(known) else new_int(values[i])
        give_item(list_items(row), i, number)
    return row


@entry
def new_lists(numbers: Numbers, names: object, columns: Int32s, bounds: Int64s) -> object:
    """Returns a dict with a list of rows for each name. `columns` has an equal part for each."""
    lists, rows, size = new_dict(), len(bounds) - 1, bounds[len(bounds) - 1]
    for c in range(len(list_items(names))):
        column = new_list(rows)
        for r in range(rows):
            values = subspan(columns, c * size + bounds[r], c * size + bounds[r + 1])
            give_item(list_items(column), r, new_row(numbers, values))
        give_entry(lists, list_items(names)[c], column)
    return lists


def ids_as_list(scratch: CallScratch) -> list[int]:
    """Returns the ids of a call that has one row."""
    return output.ragged_ids(scratch).tolist()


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

    fixed_width = padded_width(0, request.least_width, request.multiple)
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
    lists: Any = new_lists(NUMBERS, request.names, columns, bounds)
    if alignment is not None:
        spans = list(zip(*alignment.offsets.T.tolist(), strict=True))
        lists["offset_mapping"] = [spans[first:last] for first, last in pairwise(bounds.tolist())]
    if samples is not None:
        lists["overflow_to_sample_mapping"] = samples.tolist()
    return lists
