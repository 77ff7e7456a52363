"""Writes one column of some planned rows, on the CPU."""

from .._jit.compile import inline, kernel
from .._jit.memory import Int32s, Int64s, Ints
from .._jit.runs import copy_run, fill_run
from .._jit.spans import subspan
from .columns import FIRST_TEXT, PADDING, PER_TOKEN, POSITION, SECOND_TEXT, TEMPLATE
from .layout import Layout
from .plan import FIRST_COUNT, FIRST_START, ROW_CELLS, SECOND_COUNT, SECOND_START

RAGGED = -1  # As a width, this means no padding: each row starts where the last ends.

# This many rows are padded and then written over, while they are in the L1 cache.
_ROWS_AT_ONCE = 8


@inline
def _write_text(
    value: int,
    padded: bool,
    source: Int32s,
    firsts: Int32s,
    start: int,
    count: int,
    out: Ints,
    at: int,
) -> None:
    if value <= PER_TOKEN:
        copy_run(out, at, subspan(source, start, start + count), PER_TOKEN - value)
        if len(firsts) and count:
            out[at], out[at + 1] = firsts[start], firsts[start + 1]
    elif not padded:
        fill_run(out, at, count, value)


@inline
def _write_template(column: Int32s, first: int, count: int, depth: int, out: Ints, at: int) -> None:
    for i in range(count * depth):
        out[at + i] = column[TEMPLATE + first + (i >> depth - 1)]


@kernel
def fill_column(
    layout: Layout,
    rows: Int64s,
    column: Int32s,
    source: Int32s,
    firsts: Int32s,
    depth: int,
    out: Ints,
    at: int,
    width: int,
) -> None:
    """Writes one column of a chunk's rows. Each position has `depth` numbers: two for offsets.

    `source` holds the tokens' own values. Unless `firsts` is empty, it holds other offsets for
    them, which count where a token is the first of its text in the row.
    """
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
        if first_value == POSITION:
            for i in range(length):
                out[to + i] = i
            continue
        _write_template(column, 0, before, depth, out, to)
        to += before * depth
        _write_text(
            first_value,
            padded and first_value == padding,
            source,
            firsts,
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
                firsts,
                rows[row + SECOND_START] * depth,
                second * depth,
                out,
                to,
            )
            to += second * depth
        _write_template(column, before + between, after, depth, out, to)
