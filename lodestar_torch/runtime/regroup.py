"""Keeps a call's tokens and planned rows, so that batches can be made of any of those rows."""

import numpy as np
import torch
from numpy.typing import NDArray

from .._jit.compile import entry, inline
from .._jit.memory import Buffer, Int32s, Int64s
from .._jit.runs import copy_run
from .._jit.spans import as_ints, assign, items, reserve
from ..batch.layout import template_size
from ..batch.plan import (
    FIRST_COUNT,
    FIRST_START,
    ROW_CELLS,
    SAMPLE,
    SECOND_COUNT,
    SECOND_START,
)
from . import output
from .chunks import Chunks, chunk_count, take_as_one_chunk
from .scratch import CallScratch


@inline
def _place(buffer: Buffer[np.int32], at: int, values: Int32s) -> None:
    """Copies values into a buffer from `at` on, and grows the buffer to hold them."""
    if len(values):
        extra = max(at + len(values) - buffer.size, 0)
        copy_run(as_ints(reserve(buffer, extra)), at, values, 0)
        buffer.size += extra


@entry
def _merge(chunks: Chunks, is_on_device: bool, merged: Chunks, rows: Int64s) -> None:
    """Copies every chunk's tokens into `merged`'s one chunk, and their planned rows into `rows`."""
    whole = merged.each[0].tokens
    for index in range(chunk_count(chunks)):
        chunk = chunks.each[index]
        # A row has one start for the ids and for the offsets, so these lie as the device's ids do.
        first = chunk.first_token if is_on_device else whole.ids.size
        _place(whole.ids, first, items(chunk.tokens.ids))
        _place(whole.offsets, 2 * first, items(chunk.tokens.offsets))
        _place(whole.word_ids, first, items(chunk.tokens.word_ids))
        own, at = items(chunk.plan.rows), chunk.first_row * ROW_CELLS
        for i in range(len(own)):
            is_start = i % ROW_CELLS == FIRST_START or i % ROW_CELLS == SECOND_START
            rows[at + i] = own[i] + first * is_start


@entry
def _plan_as(merged: Chunks, rows: Int64s) -> tuple[int, int, int]:
    """Makes some rows the whole plan. Returns their count, longest length and total length."""
    whole, own = merged.plan, merged.each[0].plan
    assign(own.rows, rows)
    whole.count = own.count = len(rows) // ROW_CELLS
    whole.total, whole.longest, whole.shortest = 0, 0, 1 << 62
    for row in range(0, len(rows), ROW_CELLS):
        length = template_size(merged.layout) + rows[row + FIRST_COUNT] + rows[row + SECOND_COUNT]
        whole.total += length
        whole.longest, whole.shortest = max(whole.longest, length), min(whole.shortest, length)
    return whole.count, whole.longest, whole.total


class PlannedRows:
    """A copy of what a call has planned. As a `Finish`, this outlives the call's scratch.

    Attributes:
        lengths: Each row's number of tokens.
        samples: The sample that each row came from.
    """

    def __init__(self, scratch: CallScratch) -> None:
        own = self._scratch = CallScratch(scratch.encoder, scratch.maker)
        own.request, own.device, own.first_row = scratch.request, scratch.device, scratch.first_row
        own.device_ids = scratch.device_ids
        take_as_one_chunk(own.chunks, scratch.request.layout, 0)
        self._rows = np.empty((scratch.rows, ROW_CELLS), np.int64)
        _merge(scratch.chunks, scratch.device_ids is not None, own.chunks, self._rows)
        self.lengths, self.samples = output.counts(scratch), self._rows[:, SAMPLE]

    def choose(self, rows: NDArray[np.int64]) -> CallScratch:
        """Returns scratch that plans these rows in this order, until the next choice."""
        own = self._scratch
        own.rows, own.longest, own.total = _plan_as(own.chunks, self._rows.take(rows, 0))
        if own.device_ids is not None and own.device_ids.is_cuda:
            # The caller may have changed streams since the ids were made.
            own.device_ids.record_stream(torch.cuda.current_stream(own.device))
        return own
