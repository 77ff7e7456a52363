"""Writes planned rows into the output, on the CPU."""

from ..jit.calls import address_of
from ..jit.compile import entry, inline, kernel
from ..jit.memory import Int32s, Int64s, Ints, Struct
from ..jit.runs import copy_run, fill_run
from ..jit.spans import items, part
from ..jit.threads import run_tasks
from .layout import FIRST_TEXT, PADDING, PER_TOKEN, SECOND_TEXT, TEMPLATE, Layout, template_size
from .plan import FIRST_COUNT, FIRST_START, ROW_CELLS, SAMPLE, SECOND_COUNT, SECOND_START
from .shares import Shares, share_count

RAGGED = -1  # as a width: no padding, each row straight after the last
IDS, OFFSETS, WORD_IDS = range(3)  # where a column's per-token values come from

_ROWS_AT_ONCE = 8  # padded first and then written over, while they are in the L1 cache


class Filling(Struct):
    """The arguments of `fill_columns`, for each thread to see."""

    shares: Shares
    values: int
    first: int
    count: int
    out: Ints
    width: int
    bounds: Int64s


@inline
def _write_text(
    value: int, padded: bool, source: Int32s, start: int, count: int, out: Ints, at: int
) -> None:
    if value <= PER_TOKEN:
        copy_run(out, at, part(source, start, start + count), PER_TOKEN - value)
    elif not padded:
        fill_run(out, at, count, value)


@inline
def _write_template(column: Int32s, first: int, count: int, depth: int, out: Ints, at: int) -> None:
    for i in range(count * depth):
        out[at + i] = column[TEMPLATE + first + (i >> depth - 1)]


@kernel
def _fill_column(
    layout: Layout,
    rows: Int64s,
    column: Int32s,
    source: Int32s,
    depth: int,
    out: Ints,
    at: int,
    width: int,
) -> None:
    """`depth` numbers stand at each position: two for offsets, else one."""
    before, between, after, pad_left = layout.before, layout.between, layout.after, layout.pad_left
    padding, first_value, second_value = column[PADDING], column[FIRST_TEXT], column[SECOND_TEXT]
    count, padded = len(rows) // ROW_CELLS, width != RAGGED
    for r in range(count):
        row = r * ROW_CELLS
        first, second = rows[row + FIRST_COUNT], rows[row + SECOND_COUNT]
        length = before + first + between + second + after
        if padded and r % _ROWS_AT_ONCE == 0:
            fill_run(out, at * depth, min(_ROWS_AT_ONCE, count - r) * width * depth, padding)
        to = (at + width - length if padded and pad_left else at) * depth
        at += width if padded else length
        _write_template(column, 0, before, depth, out, to)
        to += before * depth
        _write_text(
            first_value,
            padded and first_value == padding,
            source,
            rows[row + FIRST_START] * depth,
            first * depth,
            out,
            to,
        )
        to += first * depth
        if layout.texts_per_row == 2:
            _write_template(column, before, between, depth, out, to)
            to += between * depth
            _write_text(
                second_value,
                padded and second_value == padding,
                source,
                rows[row + SECOND_START] * depth,
                second * depth,
                out,
                to,
            )
            to += second * depth
        _write_template(column, before + between, after, depth, out, to)


@inline
def _column_and_plane(filling: Filling, i: int) -> tuple[Int32s, Ints]:
    layout, column = filling.shares.layout, filling.first + i
    cells, size = TEMPLATE + template_size(layout), len(filling.out) // filling.count
    return (
        part(layout.columns, column * cells, (column + 1) * cells),
        part(filling.out, i * size, (i + 1) * size),
    )


@kernel
def _fill_share(filling: Filling, index: int, member: int) -> None:
    layout, share, values = filling.shares.layout, filling.shares.each[index], filling.values
    tokens, rows, width = share.tokens, items(share.plan.rows), filling.width
    source = items(
        tokens.ids if values == IDS else tokens.offsets if values == OFFSETS else tokens.word_ids
    )
    at = share.first_position if width == RAGGED else share.first_row * width
    for i in range(filling.count):
        column, plane = _column_and_plane(filling, i)
        _fill_column(layout, rows, column, source, 1 + (values == OFFSETS), plane, at, width)


@entry
def fill_columns(
    filling: Filling, values: int, first: int, count: int, out: Ints, width: int
) -> None:
    """Fills `count` of the layout's columns from `first` on, each in an equal part of `out`.

    If `out` has more rows than were planned, the rest become padding.
    """
    shares, filling.values, filling.first = filling.shares, values, first
    filling.count, filling.out, filling.width = count, out, width
    run_tasks(shares.team, address_of(_fill_share), address_of(filling), 0, share_count(shares))
    filled = shares.plan.count * width * (1 + (values == OFFSETS))
    if width != RAGGED and count * filled < len(out):
        for i in range(count):
            column, plane = _column_and_plane(filling, i)
            fill_run(plane, filled, len(plane) - filled, column[PADDING])


@kernel
def _fill_share_bounds(filling: Filling, index: int, member: int) -> None:
    share, template = filling.shares.each[index], template_size(filling.shares.layout)
    rows, end = items(share.plan.rows), share.first_position
    bounds = part(filling.bounds, share.first_row + 1, len(filling.bounds))
    for r in range(share.plan.count):
        end += template + rows[r * ROW_CELLS + FIRST_COUNT] + rows[r * ROW_CELLS + SECOND_COUNT]
        bounds[r] = end


@entry
def fill_bounds(filling: Filling, bounds: Int64s) -> None:
    """Writes where each row starts and ends when rows are not padded."""
    shares, filling.bounds, bounds[0] = filling.shares, bounds, 0
    task = address_of(_fill_share_bounds)
    run_tasks(shares.team, task, address_of(filling), 0, share_count(shares))


@entry
def fill_samples(shares: Shares, samples: Int64s) -> None:
    for index in range(share_count(shares)):
        share = shares.each[index]
        for r in range(share.plan.count):
            samples[share.first_row + r] = items(share.plan.rows)[r * ROW_CELLS + SAMPLE]
