"""Rows as Python lists, which is what transformers' callers expect."""

from itertools import pairwise
from typing import Any

import numpy as np

from ..jit.compile import entry
from ..jit.cpython import append_list, list_item, list_size, put_item, put_number
from ..jit.memory import Int32s, Int64s
from . import output
from .batch import Alignment
from .fill import IDS, RAGGED
from .request import Request
from .shares import Share, give_back

# Lists share these objects, since making and freeing an int for each token costs far more.
_NUMBERS = list(range(1 << 15))


@entry
def _append_rows(values: Int32s, bounds: Int64s, numbers: object, rows: object) -> None:
    known = list_size(numbers)
    for r in range(len(bounds) - 1):
        row, first = append_list(rows, bounds[r + 1] - bounds[r]), bounds[r]
        for i in range(bounds[r + 1] - first):
            value = values[first + i]
            if value < known:
                put_item(row, i, list_item(numbers, value))
            else:
                put_number(row, i, value)


def flat_columns(
    request: Request, shares: list[Share]
) -> tuple[Int32s, Int64s, Alignment | None, Int64s]:
    """Each output with its rows end to end, and the rows' bounds, alignment and samples."""
    (bounds, samples), width = output.bounds_and_samples(request, shares), RAGGED
    lengths = bounds[1:] - bounds[:-1]
    if request.pads:
        rows, width = output.measure(request, shares)
        bounds = np.arange(rows + 1) * width
    columns = np.empty((len(request.names), bounds[-1]), np.int32)
    output.fill(request, shares, width, IDS, 0, len(columns), columns)
    alignment = output.align(request, shares, columns.shape[1:], width) if request.aligned else None
    give_back(shares, columns.size + len(bounds))

    fixed_width = request.least_width + -request.least_width % request.multiple
    if 0 < fixed_width < width:  # unlike a tensor's, these rows need not grow with an uncut one
        lengths = np.maximum(lengths, fixed_width)
        kept = (np.arange(width) < lengths[:, None])[
            :, :: -1 if request.layout.pad_left else 1
        ].ravel()
        columns, bounds = columns.compress(kept, 1), np.append(0, lengths.cumsum())
        alignment = alignment and Alignment._make(column[kept] for column in alignment)
    return columns, bounds, alignment, samples


def as_lists(request: Request, shares: list[Share]) -> dict[str, list[Any]]:
    columns, bounds, alignment, samples = flat_columns(request, shares)
    lists: dict[str, list[Any]] = {}
    for i, name in enumerate(request.names):
        lists[name] = []
        _append_rows(columns[i], bounds, _NUMBERS, lists[name])
    if alignment is not None:
        spans = list(zip(*alignment.offsets.T.tolist(), strict=True))
        lists["offset_mapping"] = [spans[first:last] for first, last in pairwise(bounds.tolist())]
    if request.overflow:
        lists["overflow_to_sample_mapping"] = samples.tolist()
    return lists
