"""BERT's normalizer: code points in, UTF-8 out.

    "Héllo\\t中—"  ->  b"hello  \\xe4\\xb8\\xad \\xff\\xe2\\x80\\x94\\xff"

`_write_char` states the rules. Its answers for the first 65,536 code points are kept in a table,
and printable ASCII goes 64 characters at a time.
"""

import functools

import numpy as np

from .._jit.compile import entry, inline, kernel
from .._jit.cpython import chars_at
from .._jit.memory import Bytes, Chars, Int32s, Struct
from .._jit.scalars import low_bits, popcount, trailing_zeros
from .._jit.simd import (
    BLOCK,
    LANES,
    add_where,
    between,
    equal,
    load_chars,
    put_where,
    store_block,
    store_series,
)
from .._jit.spans import copy16, item_size, load8, reserve, start_of, store8, subspan
from . import unicode
from .unicode import BREAK, Unicode, find_replacement, load_unicode, to_utf8, without_surrogate
from .words import SLACK, Words, check_size

STRETCH = 1 << 13  # Text is normalized this many characters at a time.
TABLE_CHARS = 0x10000
ENTRY = 16  # A table entry holds a character's bytes, and their count in its last byte.
MOST_BYTES_PER_CHAR = ENTRY - 1
SPACE = ord(" ")

_FEW = 5  # With more irregular characters than this in a block, all of it goes through the table.


class Normalizer(Struct):
    unicode: Unicode
    clean: bool  # Controls are deleted, and whitespace becomes spaces.
    space_cjk: bool
    strip_marks: bool
    lowercase: bool
    break_punctuation: bool  # BREAK goes around non-ASCII punctuation, for `split_bert`.
    table: Bytes


@functools.cache
def load_normalizer(**steps: bool) -> Normalizer:
    table = np.zeros((TABLE_CHARS + 1) * ENTRY, np.uint8)
    normalizer = Normalizer(unicode=load_unicode(), table=table, **steps)
    _fill_table(normalizer)
    return normalizer


@kernel
def write_code(normalizer: Normalizer, code: int, out: Bytes, at: int) -> int:
    """Writes a code point that is already normalized, and returns the end."""
    utf8, size = to_utf8(code)
    punctuation = normalizer.unicode.flags[code] & unicode.PUNCTUATION
    if punctuation and size > 1 and normalizer.break_punctuation:
        utf8, size = (utf8 | BREAK << 8 * size) << 8 | BREAK, size + 2
    store8(out, at, utf8)
    return at + size


@kernel
def _write_lowered(normalizer: Normalizer, code: int, out: Bytes, at: int) -> int:
    if not (normalizer.lowercase and normalizer.unicode.flags[code] & unicode.LOWERS):
        return write_code(normalizer, code, out, at)
    rows = normalizer.unicode.lowered
    row = find_replacement(rows, code)
    for i in range(rows[row + 1]):
        at = write_code(normalizer, rows[row + 2 + i], out, at)
    return at


@kernel
def _write_char(normalizer: Normalizer, code: int, out: Bytes, at: int) -> int:
    code = without_surrogate(code)
    flags = normalizer.unicode.flags[code]
    if normalizer.clean and flags & unicode.CONTROL:
        return at
    if normalizer.clean and flags & unicode.SPACE:
        code, flags = SPACE, 0
    spaced = normalizer.space_cjk and flags & unicode.CJK != 0
    out[at] = SPACE
    at += spaced
    if normalizer.strip_marks and flags & unicode.STRIPS:
        rows = normalizer.unicode.stripped
        row = find_replacement(rows, code)
        for i in range(rows[row + 1]):
            at = _write_lowered(normalizer, rows[row + 2 + i], out, at)
    else:
        at = _write_lowered(normalizer, code, out, at)
    out[at] = SPACE
    return at + spaced


@entry
def _fill_table(normalizer: Normalizer) -> None:
    table = normalizer.table
    for code in range(TABLE_CHARS):
        start = code * ENTRY
        table[start + ENTRY - 1] = _write_char(normalizer, code, table, start) - start


@inline
def first_byte(normalizer: Normalizer, code: int) -> int:
    """Returns a character's first normalized byte, or 0 if it vanishes or is outside the table."""
    table = normalizer.table
    return table[code * ENTRY] if code < TABLE_CHARS and table[code * ENTRY + ENTRY - 1] else 0


@inline
def _copy_entry(table: Bytes, code: int, out: Bytes, at: int) -> int:
    size = table[code * ENTRY + ENTRY - 1]
    store8(out, at, load8(table, code * ENTRY))
    if size > 8:
        copy16(out, at, table, code * ENTRY)
    return at + size


@kernel
def _copy_entries(table: Bytes, text: Chars, first: int, last: int, out: Bytes, at: int) -> int:
    for i in range(first, last):
        at = _copy_entry(table, text[i], out, at)
    return at


@inline
def normalize(
    normalizer: Normalizer, text: Chars, out: Bytes, at: int, origins: Int32s, first_origin: int
) -> int:
    """Writes at `out[at]` and returns the end. It needs 15 bytes a character and a block to spare.

    Unless `origins` is empty, it gets the position of the character behind each byte.
    """
    table, clean, aligned = normalizer.table, normalizer.clean, len(origins) > 0
    case_shift = 32 if normalizer.lowercase else 0
    # Uncleaned text keeps its tabs and line ends, so then these compare against plain spaces.
    tab, line_feed, carriage_return = (9, 10, 13) if clean else (SPACE, SPACE, SPACE)
    i = 0
    while i < len(text):
        count = min(BLOCK, len(text) - i)
        block = load_chars(text, i, count)
        blanks = between(block, tab, line_feed) | equal(block, carriage_return)
        irregular = ~(between(block, SPACE, 126) | blanks) & low_bits(count)
        block = add_where(block, between(block, ord("A"), ord("Z")), case_shift)
        store_block(out, at, put_where(block, blanks, SPACE))
        if aligned:
            for lane in range(0, BLOCK, LANES):
                store_series(origins, at + lane, first_origin + i + lane, 1)
        if not irregular:
            i, at = i + count, at + count
            continue
        regular = trailing_zeros(irregular)
        stop = i + (count if popcount(irregular) > _FEW else regular + 1)
        i, at = i + regular, at + regular
        if item_size(text) == 2 and not aligned:  # Most scripts need only this quicker loop.
            wide = chars_at(start_of(text), len(text), 2)
            at, i = _copy_entries(table, wide, i, stop, out, at), stop
        while i < stop:
            code = text[i]
            if aligned:
                store_series(origins, at, first_origin + i, 0)
            if code < TABLE_CHARS:
                at = _copy_entry(table, code, out, at)
            else:
                at = _write_char(normalizer, code, out, at)
            i += 1
    return at


@inline
def append_normalized(
    normalizer: Normalizer, text: Chars, words: Words, aligned: bool, first_origin: int
) -> None:
    """Appends to `words.text`, and if `aligned` is set, to `words.origins`."""
    for first in range(0, len(text), STRETCH):  # This keeps the room for the worst case small.
        chars = subspan(text, first, min(first + STRETCH, len(text)))
        room = len(chars) * MOST_BYTES_PER_CHAR + BLOCK + SLACK
        out, origins = reserve(words.text, room), reserve(words.origins, room if aligned else 0)
        end = normalize(normalizer, chars, out, words.text.size, origins, first_origin + first)
        check_size(end)
        words.text.size, words.origins.size = end, end if aligned else 0
