"""Writes planned rows into the output, on CUDA: the counterpart of `fill.py`."""

import torch
import triton
import triton.language as tl

from . import layout as columns
from .devices import host_tensor, upload, using
from .fill import RAGGED
from .job import Job
from .staging import write_rows

BLOCK, WARPS = 128, 2

_ENOUGH_PROGRAMS = 4096  # With fewer rows than this, several programs share a long row.
_INTERPRETED_BLOCK = 1024

_RAGGED = tl.constexpr(RAGGED)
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
    is_paired, is_ragged = is_planned & (cells >= 4), width == _RAGGED
    first_start = tl.load(plan, mask=is_planned, other=0)
    first = tl.load(plan + 1, mask=is_planned, other=0).to(tl.int64)
    second_start = tl.load(plan + 2, mask=is_paired, other=0)
    second = tl.load(plan + 3, mask=is_paired, other=0)
    passed = tl.load(plan + cells - 1, mask=is_ragged, other=0)
    second_at = before + first + between
    length = tl.where(is_planned, second_at + second + after, 0)
    size = tl.maximum(width, length)
    target = out + passed + row * tl.where(is_ragged, template, width)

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
            value = tl.load(table + row_count * cells + plane * (_TEMPLATE + template) + cell)
            value = tl.where(value == _PER_TOKEN, token_id, value).to(out.dtype.element_ty)
            tl.store(target + plane * plane_size + place, value, mask=place < size)
            plane += 1
        done += tl.num_programs(1) * BLOCK


def planes(job: Job, ids: torch.Tensor, shape: tuple[int, ...], width: int) -> torch.Tensor:
    """The first `shape[0]` columns, as one tensor on the ids' device.

    This runs on the caller's stream and waits for nothing, since the ids are already complete.
    """
    layout, device, is_ragged = job.request.layout, ids.device, width == RAGGED
    out = torch.empty(shape, dtype=job.request.dtype, device=device)
    if not out.numel():
        return out
    cells = 2 * layout.texts_per_row + is_ragged
    table = host_tensor((job.rows * cells + layout.columns.size,), torch.int32, device)
    write_rows(job.staging, table.numpy(), cells)

    block = BLOCK if isinstance(fill_rows, triton.runtime.JITFunction) else _INTERPRETED_BLOCK
    rows = job.rows if is_ragged else shape[1]
    parts = min(-(-max(width, job.longest) // block), -(-_ENOUGH_PROGRAMS // rows))
    with using(device):
        fill_rows[rows, parts](
            upload(table, device),
            ids,
            out,
            job.rows,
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
