"""Fills a call's outputs on the CPU, with each thread taking the chunks that it encoded."""

import numpy as np

from .._jit.calls import address_of
from .._jit.compile import entry, inline, kernel
from .._jit.memory import Buffer, Int32s, Int64s, Ints, Struct
from .._jit.runs import fill_run
from .._jit.spans import items, subspan
from .._jit.threads import run_tasks
from ..batch.columns import PADDING, TEMPLATE
from ..batch.fill import RAGGED, fill_column
from ..batch.layout import template_size
from ..batch.plan import FIRST_COUNT, ROW_CELLS, SAMPLE, SECOND_COUNT
from .chunks import Chunks, chunk_count

IDS, OFFSETS, WORD_IDS = range(3)  # These say where a column's per-token values come from.


class Filling(Struct):
    """The arguments of `fill_columns`, for each thread to see."""

    chunks: Chunks
    values: int
    first: int
    count: int
    out: Ints
    width: int
    bounds: Int64s
    # A result that becomes lists is first filled in here.
    spare_columns: Buffer[np.int32]
    spare_bounds: Buffer[np.int64]


@inline
def _column_and_plane(filling: Filling, i: int) -> tuple[Int32s, Ints]:
    layout, column = filling.chunks.layout, filling.first + i
    cells, size = TEMPLATE + template_size(layout), len(filling.out) // filling.count
    return (
        subspan(layout.columns, column * cells, (column + 1) * cells),
        subspan(filling.out, i * size, (i + 1) * size),
    )


@kernel
def _fill_chunk(filling: Filling, index: int, worker: int) -> None:
    layout, chunk, values = filling.chunks.layout, filling.chunks.each[index], filling.values
    tokens, rows, width = chunk.tokens, items(chunk.plan.rows), filling.width
    source = items(
        tokens.ids if values == IDS else tokens.offsets if values == OFFSETS else tokens.word_ids
    )
    firsts = subspan(
        items(tokens.first_offsets), 0, tokens.first_offsets.size * (values == OFFSETS)
    )
    at = chunk.first_position if width == RAGGED else chunk.first_row * width
    for i in range(filling.count):
        column, plane = _column_and_plane(filling, i)
        fill_column(layout, rows, column, source, firsts, 1 + (values == OFFSETS), plane, at, width)


@entry
def fill_columns(
    filling: Filling, values: int, first: int, count: int, out: Ints, width: int
) -> None:
    """Fills `count` of the layout's columns from `first` on, each in an equal part of `out`.

    If `out` has more rows than were planned, the rest become padding.
    """
    chunks, filling.values, filling.first = filling.chunks, values, first
    filling.count, filling.out, filling.width = count, out, width
    run_tasks(chunks.pool, address_of(_fill_chunk), address_of(filling), 0, chunk_count(chunks))
    filled = chunks.plan.count * width * (1 + (values == OFFSETS))
    if width != RAGGED and count * filled < len(out):
        for i in range(count):
            column, plane = _column_and_plane(filling, i)
            fill_run(plane, filled, len(plane) - filled, column[PADDING])


@kernel
def _fill_chunk_bounds(filling: Filling, index: int, worker: int) -> None:
    chunk, template = filling.chunks.each[index], template_size(filling.chunks.layout)
    rows, end = items(chunk.plan.rows), chunk.first_position
    bounds = subspan(filling.bounds, chunk.first_row + 1, len(filling.bounds))
    for r in range(chunk.plan.count):
        end += template + rows[r * ROW_CELLS + FIRST_COUNT] + rows[r * ROW_CELLS + SECOND_COUNT]
        bounds[r] = end


@entry
def fill_bounds(filling: Filling, bounds: Int64s) -> None:
    """Writes where each row starts and ends when rows are not padded."""
    chunks, filling.bounds, bounds[0] = filling.chunks, bounds, 0
    task = address_of(_fill_chunk_bounds)
    run_tasks(chunks.pool, task, address_of(filling), 0, chunk_count(chunks))


@entry
def fill_samples(chunks: Chunks, samples: Int64s) -> None:
    """Writes the number of the sample that each row came from."""
    for index in range(chunk_count(chunks)):
        chunk = chunks.each[index]
        for r in range(chunk.plan.count):
            samples[chunk.first_row + r] = items(chunk.plan.rows)[r * ROW_CELLS + SAMPLE]
