"""Writes planned rows into the output, on the CPU."""

from ..jit.compile import entry, inline, kernel
from ..jit.memory import Int32s, Int64s, Ints
from ..jit.simd import copy_run, fill_run
from ..jit.spans import items, part
from ..match.tokens import Tokens
from .layout import FIRST_TEXT, PADDING, PER_TOKEN, SECOND_TEXT, TEMPLATE, Layout
from .plan import FIRST_COUNT, FIRST_START, ROW_CELLS, SECOND_COUNT, SECOND_START, Plan

RAGGED = -1  # as a width: no padding, each row straight after the last
IDS, OFFSETS, WORD_IDS = range(3)  # where a column's per-token values come from

_ROWS_AT_ONCE = 8  # padded first and then written over, while they are in the L1 cache


@inline
def _write_text(
    value: int, padded: bool, source: Int32s, start: int, count: int, out: Ints, at: int
) -> None:
    if value == PER_TOKEN:
        copy_run(out, at, count, source, start)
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


@entry
def fill_columns(
    layout: Layout,
    plan: Plan,
    tokens: Tokens,
    values: int,
    first: int,
    count: int,
    out: Ints,
    at: int,
    width: int,
) -> None:
    """Fills `count` of the layout's columns, each in an equal part of `out`, from position `at`."""
    source = items(
        tokens.ids if values == IDS else tokens.offsets if values == OFFSETS else tokens.word_ids
    )
    cells, size = TEMPLATE + layout.before + layout.between + layout.after, len(out) // count
    for i in range(count):
        column = part(layout.columns, (first + i) * cells, (first + i + 1) * cells)
        plane = part(out, i * size, (i + 1) * size)
        _fill_column(
            layout, items(plan.rows), column, source, 1 + (values == OFFSETS), plane, at, width
        )
