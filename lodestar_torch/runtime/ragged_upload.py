"""Delivers a large CPU-matched batch as one narrow number a token, which the device then pads.

Three padded planes of int64 are about 13 times the text, and these *codes* are about half of it. A
code says all that any column needs to know about a position. With V ids in the vocabulary:

    0 to V - 1      that id, in the first text
    V to 2V - 1     that id less V, in the second text, if rows have one
    the next        padding
    the rest        the template's tokens, in order

A table on the device gives every column's value for every code. Only torch's own operations run
there, so this needs no Triton.
"""

import functools
import math

import numpy as np
import torch
from numpy.typing import NDArray

from ..batch.columns import FIRST_TEXT, PADDING, PER_TOKEN, POSITION, TEMPLATE
from ..batch.fill import RAGGED
from ..batch.request import Request
from .devices import host_tensor, upload
from .fill_chunks import IDS, fill_bounds, fill_columns
from .scratch import CallScratch

LEAST_BYTES = 1 << 22  # A smaller output arrives sooner as it is, without the launches.

_KEPT_TABLES = 16


def pays(request: Request, shape: tuple[int, ...], device: torch.device) -> bool:
    """Tells whether an output of this shape should take this way. No code holds a position."""
    return (
        math.prod(shape) * request.dtype.itemsize >= LEAST_BYTES
        and device.type == "cuda"
        and all(column[FIRST_TEXT] != POSITION for column in request.columns)
    )


@functools.lru_cache(_KEPT_TABLES)
def _table(
    columns: tuple[tuple[int, ...], ...],
    id_count: int,
    texts_per_row: int,
    dtype: torch.dtype,
    device: torch.device,
) -> torch.Tensor:
    """Returns each column's value for each code. Any stream may read it at once."""

    def values(column: tuple[int, ...]) -> NDArray[np.int64]:
        texts = (
            np.arange(id_count) if value == PER_TOKEN else np.full(id_count, value)
            for value in column[FIRST_TEXT : FIRST_TEXT + texts_per_row]
        )
        return np.concatenate([*texts, [column[PADDING], *column[TEMPLATE:]]])

    return torch.from_numpy(np.stack(list(map(values, columns)))).to(device, dtype)


def planes(
    scratch: CallScratch, shape: tuple[int, ...], width: int, device: torch.device
) -> torch.Tensor:
    """Returns the first `shape[0]` columns as one tensor on the device, without waiting for it."""
    request, total = scratch.request, scratch.total
    is_narrow = max(request.columns[-1]) < 1 << 16
    rows, margin = (0, 0) if width == RAGGED else (shape[1], width)

    # One copy holds each row's start and length, the positions in a row, and then the codes. These
    # have a margin on both sides, so that a window of the full width fits wherever a row lies.
    code_cells = -(-(total + 2 * margin) // (4 if is_narrow else 2))
    sizes = [rows, rows, margin, code_cells]
    host = host_tensor((sum(sizes),), torch.int64, device)
    array = host.numpy()
    codes: NDArray[np.signedinteger] = array[len(array) - code_cells :].view(
        np.int16 if is_narrow else np.int32
    )
    fill_columns(scratch.filling, IDS, len(request.columns) - 1, 1, codes[margin:], RAGGED)
    if width != RAGGED:
        _describe_rows(scratch, array[:rows], array[rows : 2 * rows], array[2 * rows :][:width])

    columns, texts_per_row = request.columns[: shape[0]], request.layout.texts_per_row
    table = _table(columns, scratch.encoder.id_count, texts_per_row, request.dtype, device)
    if table.is_cuda:  # The cache may drop the table while this stream still reads it.
        table.record_stream(torch.cuda.current_stream(device))
    starts, lengths, positions, cells = upload(host, device).split_with_sizes(sizes)
    flat = cells.view(torch.uint16).int() if is_narrow else cells.view(torch.int32)
    if width == RAGGED:
        return table.index_select(1, flat[:total])
    windows = flat.unfold(0, width, 1)[starts]
    windows.masked_fill_(positions >= lengths.unsqueeze(1), request.columns[-1][PADDING])
    return table.index_select(1, windows.flatten()).view(shape)


def _describe_rows(
    scratch: CallScratch,
    starts: NDArray[np.int64],
    lengths: NDArray[np.int64],
    positions: NDArray[np.int64],
) -> None:
    """Says where each row's window on the codes starts, and which part of it is the row's own."""
    width, bounds = len(positions), np.full(len(starts) + 1, scratch.total)
    fill_bounds(scratch.filling, bounds)
    np.subtract(bounds[1:], bounds[:-1], out=lengths)
    if scratch.request.layout.pad_left:
        starts[:], positions[::-1] = bounds[1:], np.arange(width)
    else:
        np.add(bounds[:-1], width, out=starts)
        positions[:] = np.arange(width)
