"""Writes planned rows into the output, on CUDA: the counterpart of `fill.py`."""

import contextlib

import numpy as np
import torch
import triton
import triton.language as tl

from ..jit.memory import Int64s
from . import layout as columns
from . import plan as planned
from .layout import Layout

BLOCK, WARPS = 128, 4

_FIRST_START, _FIRST_COUNT, _SECOND_START, _SECOND_COUNT, _ROW_CELLS = map(
    tl.constexpr,
    (
        planned.FIRST_START,
        planned.FIRST_COUNT,
        planned.SECOND_START,
        planned.SECOND_COUNT,
        planned.ROW_CELLS,
    ),
)
_OUT_START = tl.constexpr(
    planned.SAMPLE
)  # the upload puts it in the cell that the device has no use for
_PADDING, _FIRST_TEXT, _SECOND_TEXT, _TEMPLATE, _PER_TOKEN = map(
    tl.constexpr,
    (columns.PADDING, columns.FIRST_TEXT, columns.SECOND_TEXT, columns.TEMPLATE, columns.PER_TOKEN),
)


@triton.jit(
    do_not_specialize=[
        "row_count",
        "first_column",
        "plane_size",
        "width",
        "pad_left",
        "before",
        "between",
        "after",
    ],
    do_not_specialize_on_alignment=["out"],
)
def fill_rows(
    table: tl.tensor,
    ids: tl.tensor,
    out: tl.tensor,
    row_count: tl.int64,
    first_column: tl.int32,
    plane_size: tl.int64,
    width: tl.int64,
    pad_left: tl.int32,
    before: tl.int32,
    between: tl.int32,
    after: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """One program for each row of each column. `table` holds the plan and then the columns."""
    row, plane = table + tl.program_id(0).to(tl.int64) * _ROW_CELLS, tl.program_id(1).to(tl.int64)
    column = (
        table
        + row_count * _ROW_CELLS
        + (first_column + plane) * (_TEMPLATE + before + between + after)
    )
    first_start, first = tl.load(row + _FIRST_START), tl.load(row + _FIRST_COUNT)
    second_start, second = tl.load(row + _SECOND_START), tl.load(row + _SECOND_COUNT)
    second_at = before + first + between
    length = second_at + second + after
    size = tl.maximum(width, length)
    target = out + plane * plane_size + tl.load(row + _OUT_START)
    done = size * 0
    while done < size:
        place = done + tl.arange(0, BLOCK)
        i = place - pad_left * (size - length)  # the position within the row's own tokens
        in_first = (i >= before) & (i < before + first)
        in_second = (i >= second_at) & (i < second_at + second)
        slot = i - tl.where(i >= before, first, 0) - tl.where(i >= second_at, second, 0)
        cell = tl.where((i >= 0) & (i < length), _TEMPLATE + slot, _PADDING)
        value = tl.load(
            column + tl.where(in_first, _FIRST_TEXT, tl.where(in_second, _SECOND_TEXT, cell))
        )
        token = tl.where(in_first, first_start + i - before, second_start + i - second_at)
        own = value == _PER_TOKEN
        value = tl.where(own, tl.load(ids + token, own, 0).to(tl.int64), value)
        tl.store(target + place, value.to(out.dtype.element_ty), place < size)
        done += BLOCK


def fill(
    layout: Layout, plan: Int64s, ids: torch.Tensor, width: int, outputs: list[torch.Tensor]
) -> None:
    """Each output holds one or more of the layout's columns along its first dimension.

    This runs on the caller's stream and waits for nothing, since the ids are already complete.
    """
    rows, device = plan.reshape(-1, planned.ROW_CELLS), ids.device
    if not outputs[0].numel():
        return
    size, pinned = rows.size + layout.columns.size, device.type == "cuda"
    host = torch.empty(size, dtype=torch.int64, device="cpu", pin_memory=pinned)
    table = np.concatenate([rows.ravel(), layout.columns.ravel()], out=host.numpy())
    template = layout.before, layout.between, layout.after
    sizes = np.maximum(
        width, rows[:, planned.FIRST_COUNT] + rows[:, planned.SECOND_COUNT] + sum(template)
    )
    table[planned.SAMPLE : rows.size : planned.ROW_CELLS] = sizes.cumsum() - sizes
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            ids.record_stream(torch.cuda.current_stream())
        uploaded, first = host.to(device, non_blocking=True), 0
        for out in outputs:
            fill_rows[len(rows), len(out)](
                uploaded,
                ids,
                out,
                len(rows),
                first,
                out.stride(0),
                width,
                int(layout.pad_left),
                *template,
                BLOCK=BLOCK,
                num_warps=WARPS,
            )
            first += len(out)
