"""Writes planned rows into the output, on CUDA: the counterpart of `fill.py`."""

import numpy as np
import torch
import triton
import triton.language as tl

from ..batch import columns
from ..batch.fill import RAGGED
from . import staging
from .devices import host_tensor, upload, using
from .scratch import CallScratch

BLOCK, WARPS = 128, 2

_ENOUGH_PROGRAMS = 4096  # With fewer rows than this, several programs share a long row.
_LEAST_TURNS = 2  # Each of them writes this many blocks or more, so a small probe loops too.
_INTERPRETED_BLOCK = 1024

_START, _COUNT, _PAIRED_START, _PAIRED_COUNT = map(
    tl.constexpr, (staging.START, staging.COUNT, staging.PAIRED_START, staging.PAIRED_COUNT)
)
_RAGGED, _POSITION = tl.constexpr(RAGGED), tl.constexpr(columns.POSITION)
_PADDING, _FIRST_TEXT, _SECOND_TEXT, _TEMPLATE, _PER_TOKEN = map(
    tl.constexpr,
    (columns.PADDING, columns.FIRST_TEXT, columns.SECOND_TEXT, columns.TEMPLATE, columns.PER_TOKEN),
)


@triton.jit(
    do_not_specialize=[
        "row_count",
        "cells",
        "planes",
        "plane_size",
        "width",
        "pad_left",
        "before",
        "between",
        "after",
    ]
)
def fill_rows(
    table: tl.tensor,
    ids: tl.tensor,
    out: tl.tensor,
    row_count: tl.int64,
    cells: tl.int32,
    planes: tl.int32,
    plane_size: tl.int64,
    width: tl.int64,
    pad_left: tl.int32,
    before: tl.int32,
    between: tl.int32,
    after: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """Writes one row of every plane. A row from `row_count` on is all padding.

    `table` is what `staging.write_rows` wrote. Each position works out which cell of a column it
    takes its value from, and then looks that cell up for each plane.
    """
    row, template = tl.program_id(0).to(tl.int64), before + between + after
    plan, is_planned = table + row * cells, row < row_count
    is_paired, is_ragged = is_planned & (cells > _PAIRED_COUNT), width == _RAGGED
    first_start = tl.load(plan + _START, mask=is_planned, other=0)
    first = tl.load(plan + _COUNT, mask=is_planned, other=0).to(tl.int64)
    second_start = tl.load(plan + _PAIRED_START, mask=is_paired, other=0)
    second = tl.load(plan + _PAIRED_COUNT, mask=is_paired, other=0)
    earlier_tokens = tl.load(plan + cells - 1, mask=is_ragged, other=0)
    second_at = before + first + between
    length = tl.where(is_planned, second_at + second + after, 0)
    size = tl.maximum(width, length)
    target = out + earlier_tokens + row * tl.where(is_ragged, template, width)

    done = tl.program_id(1).to(tl.int64) * BLOCK
    while done < size:
        place = done + tl.arange(0, BLOCK)
        i = place - pad_left * (size - length)  # The position among the row's own tokens.
        in_first = (i >= before) & (i < before + first)
        in_second = (i >= second_at) & (i < second_at + second)
        slot = i - tl.where(i >= before, first, 0) - tl.where(i >= second_at, second, 0)
        cell = tl.where((i >= 0) & (i < length), _TEMPLATE + slot, _PADDING)
        cell = tl.where(in_first, _FIRST_TEXT, tl.where(in_second, _SECOND_TEXT, cell))
        token = tl.where(in_first, first_start + i - before, second_start + i - second_at)
        token_id = tl.load(ids + token, mask=in_first | in_second, other=0)
        plane = tl.zeros_like(planes)
        while plane < planes:
            column = table + row_count * cells + plane * (_TEMPLATE + template)
            value = tl.load(column + cell)
            value = tl.where(value == _PER_TOKEN, token_id, value).to(out.dtype.element_ty)
            counts = (tl.load(column + _FIRST_TEXT) == _POSITION) & (cell != _PADDING)
            value = tl.where(counts, i.to(out.dtype.element_ty), value)
            tl.store(target + plane * plane_size + place, value, mask=place < size)
            plane += 1
        done += tl.num_programs(1) * BLOCK


def planes(
    scratch: CallScratch, ids: torch.Tensor, shape: tuple[int, ...], width: int
) -> torch.Tensor:
    """Returns the first `shape[0]` columns, as one tensor on the ids' device.

    This runs on the caller's stream and waits for nothing, since the ids are already complete.
    """
    layout, device, is_ragged = scratch.request.layout, ids.device, width == RAGGED
    out = torch.empty(shape, dtype=scratch.request.dtype, device=device)
    if not out.numel():
        return out
    cells = staging.CELLS_PER_TEXT * layout.texts_per_row + is_ragged
    table = host_tensor(
        (scratch.rows * cells + np.asarray(layout.columns).size,), torch.int32, device
    )
    staging.write_rows(scratch.staging, table.numpy(), cells)

    block = BLOCK if isinstance(fill_rows, triton.runtime.JITFunction) else _INTERPRETED_BLOCK
    rows = scratch.rows if is_ragged else shape[1]
    parts = min(
        -(-max(width, scratch.longest) // (_LEAST_TURNS * block)), -(-_ENOUGH_PROGRAMS // rows)
    )
    with using(device):
        fill_rows[rows, parts](
            upload(table, device),
            ids,
            out,
            scratch.rows,
            cells,
            shape[0],
            out.stride(0),
            width,
            layout.pad_left,
            layout.before,
            layout.between,
            layout.after,
            BLOCK=block,
            num_warps=WARPS,
            enable_fp_fusion=False,
        )
    return out
