"""Finds where each string's characters lie in memory, so that kernels read them in place."""

import numpy as np

from ..jit.compile import entry, inline
from ..jit.cpython import chars_at, is_str, list_items, locate_str
from ..jit.memory import Buffer, Bytes, Chars, Int64s, Struct
from ..jit.simd import BLOCK
from ..jit.spans import items, prefetch, reserve

NO_LIMIT = 1 << 40
LONGEST_TEXT = (1 << 31) - 1  # offsets are held as int32
CHARS_PER_WORD = 5  # a guess, for how far to read and for sharing out work

TEXTS_AHEAD = 6

_LINES_AHEAD = 7
_WORK_PER_TEXT = 32
_ADDRESS, _LENGTH, _ITEM_SIZE, _WORD_LIMIT, _CELLS = range(5)


class Texts(Struct):
    """Strings located by `locate_texts`. Their list must live, unchanged, while this is in use."""

    table: Buffer[np.int64]
    from_end: bool  # the word limits count back from each text's end
    aligned: bool  # record where each word came from
    # Given only for the stretches that a caller's normalizer has rewritten:
    shifts: Int64s  # what to add to each text's offsets
    rewritten: Bytes  # whether a text is normalizer output, in which no special token counts


@inline
def text_at(texts: Texts, index: int) -> Chars:
    table, row = items(texts.table), index * _CELLS
    return chars_at(table[row + _ADDRESS], table[row + _LENGTH], table[row + _ITEM_SIZE])


@inline
def word_limit(texts: Texts, index: int) -> int:
    """How many of a text's words can matter. A word gives a token at least, so no more are read."""
    return items(texts.table)[index * _CELLS + _WORD_LIMIT]


@inline
def prefetch_text(texts: Texts, index: int, last: int) -> None:
    """Strings lie all over the heap, so the CPU cannot guess which comes next."""
    if index < last:
        prefetch(items(texts.table), (index + TEXTS_AHEAD) * _CELLS)
        for line in range(_LINES_AHEAD):
            prefetch(text_at(texts, index), line * BLOCK)


@inline
def work_for(texts: Texts, index: int) -> int:
    """About how long a text will take, counted in plain characters."""
    table, row = items(texts.table), index * _CELLS
    chars = min(table[row + _LENGTH], table[row + _WORD_LIMIT] * CHARS_PER_WORD)
    return chars * min(table[row + _ITEM_SIZE], 2) + _WORK_PER_TEXT


@inline
def locate_texts(
    texts: Texts, strings: object, limit: int, tokens_per_char: int
) -> tuple[int, int]:
    """Returns their size and their work; as the size, `~index` of an item that cannot be read.

    Given the most `tokens_per_char`, enough of each two texts is read to tell which has more.
    """
    listed = list_items(strings)
    count, size, work, texts.table.size = len(listed), 0, 0, 0
    table = reserve(texts.table, count * _CELLS)
    texts.table.size = count * _CELLS
    for index in range(count):
        item, row = listed[index], index * _CELLS
        if not is_str(item):
            return ~index, 0
        address, length, item_size = locate_str(item)
        if length > LONGEST_TEXT:
            return ~index, 0
        table[row + _ADDRESS], table[row + _LENGTH] = address, length
        table[row + _ITEM_SIZE], table[row + _WORD_LIMIT] = item_size, limit
        size += length + 1
        if tokens_per_char and index & 1:
            # The text with fewer characters is read whole, and the other until it must be ahead.
            shorter = min(length, table[row - _CELLS + _LENGTH])
            enough = max(limit, tokens_per_char * (shorter + 1))
            table[row + _WORD_LIMIT] = table[row - _CELLS + _WORD_LIMIT] = enough
    for index in range(count):
        work += work_for(texts, index)
    return size, work


@entry
def read_whole(texts: Texts, strings: object) -> int:
    return locate_texts(texts, strings, NO_LIMIT, 0)[0]
