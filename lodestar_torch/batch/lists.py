"""Rows as Python lists, which is what transformers' callers expect."""

from itertools import pairwise
from typing import Any

import numpy as np

from ..jit.compile import entry, inline
from ..jit.cpython import append_list, append_repeated, list_item, list_size, put_item, put_number
from ..jit.memory import Int32s, Int64s
from ..jit.spans import part
from . import output
from .batch import Alignment
from .fill import IDS, RAGGED, fill_columns
from .job import Job
from .request import Request

# Lists share these objects, since making and freeing an int for each token costs far more.
_NUMBERS = list(range(1 << 15))
_FLAGS = [[0], [1]]


@inline
def _append_row(values: Int32s, numbers: object, flags: object, rows: object) -> None:
    varies = 0
    for i in range(len(values)):
        varies |= values[i] ^ values[0]
    if len(values) and not varies and values[0] < 2:  # most masks and type ids
        append_repeated(rows, list_item(flags, values[0]), len(values))
        return
    row, known = append_list(rows, len(values)), list_size(numbers)
    for i in range(len(values)):
        if values[i] < known:
            put_item(row, i, list_item(numbers, values[i]))
        else:
            put_number(row, i, values[i])


@entry
def _append_columns(
    columns: Int32s, bounds: Int64s, numbers: object, flags: object, lists: object
) -> None:
    size = bounds[len(bounds) - 1]
    for r in range(len(bounds) - 1):
        for c in range(list_size(lists)):
            values = part(columns, c * size + bounds[r], c * size + bounds[r + 1])
            _append_row(values, numbers, flags, list_item(lists, c))


def flat_columns(request: Request, job: Job) -> tuple[Int32s, Int64s, Alignment | None]:
    """Each output with its rows end to end, and the rows' bounds and alignment."""
    bounds, width = output.row_bounds(job), RAGGED
    unpadded = bounds
    if request.pads:
        width = output.width_of(request, job)
        bounds = np.arange(job.rows + 1) * width
    columns = np.empty((len(request.names), bounds[-1]), np.int32)
    fill_columns(job.filling, IDS, 0, len(columns), columns, width)
    alignment = output.align(request, job, columns.shape[1:], width) if request.aligned else None
    job.release()

    fixed_width = request.least_width + -request.least_width % request.multiple
    if 0 < fixed_width < width:  # unlike a tensor's, these rows need not grow with an uncut one
        lengths = np.maximum(np.diff(unpadded), fixed_width)
        kept = (np.arange(width) < lengths[:, None])[
            :, :: -1 if request.layout.pad_left else 1
        ].ravel()
        columns, bounds = columns.compress(kept, 1), np.append(0, lengths.cumsum())
        alignment = alignment and Alignment._make(column[kept] for column in alignment)
    return columns, bounds, alignment


def as_lists(request: Request, job: Job) -> dict[str, list[Any]]:
    samples = output.row_samples(job) if request.overflow else None
    columns, bounds, alignment = flat_columns(request, job)
    lists: dict[str, list[Any]] = {name: [] for name in request.names}
    _append_columns(columns, bounds, _NUMBERS, _FLAGS, list(lists.values()))
    if alignment is not None:
        spans = list(zip(*alignment.offsets.T.tolist(), strict=True))
        lists["offset_mapping"] = [spans[first:last] for first, last in pairwise(bounds.tolist())]
    if samples is not None:
        lists["overflow_to_sample_mapping"] = samples.tolist()
    return lists
