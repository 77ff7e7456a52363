"""Finds where each string's characters lie in memory, so that kernels read them in place."""

import numpy as np

from ..jit.compile import entry, inline
from ..jit.cpython import chars_at, is_str, list_item, list_size, locate_str
from ..jit.memory import Buffer, Bytes, Chars, Int64s, Struct
from ..jit.spans import items, reserve

NO_LIMIT = 1 << 40
LONGEST_TEXT = (1 << 31) - 1  # offsets are held as int32
CHARS_PER_WORD = 5  # a guess, for how far to read and for sharing out work

_ADDRESS, _LENGTH, _ITEM_SIZE, _WORD_LIMIT, _CELLS = range(5)


class Texts(Struct):
    """Strings located by `read_texts`. Their list must live, unchanged, while this is in use."""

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


@entry
def read_texts(
    texts: Texts, strings: object, limit: int, tokens_per_char: int, from_end: bool, aligned: bool
) -> int:
    """Returns about how many characters will be read, or `~index` of an item that cannot be.

    Given the most `tokens_per_char`, enough of each two texts is read to tell which has more.
    """
    count, work = list_size(strings), 0
    texts.from_end, texts.aligned, texts.table.size = from_end, aligned, 0
    table = reserve(texts.table, count * _CELLS)
    texts.table.size = count * _CELLS
    for index in range(count):
        item, row = list_item(strings, index), index * _CELLS
        if not is_str(item):
            return ~index
        address, length, item_size = locate_str(item)
        if length > LONGEST_TEXT:
            return ~index
        table[row + _ADDRESS], table[row + _LENGTH] = address, length
        table[row + _ITEM_SIZE], table[row + _WORD_LIMIT] = item_size, limit
        work += min(length, limit * CHARS_PER_WORD) + 1
        if tokens_per_char and index & 1:
            # The text with fewer characters is read whole, and the other until it must be ahead.
            shorter = min(length, table[row - _CELLS + _LENGTH])
            enough = max(limit, tokens_per_char * (shorter + 1))
            table[row + _WORD_LIMIT] = table[row - _CELLS + _WORD_LIMIT] = enough
    return work


def work_per_text(texts: Texts) -> Int64s:
    table = texts.table.view().reshape(-1, _CELLS)
    return np.minimum(table[:, _LENGTH], table[:, _WORD_LIMIT] * CHARS_PER_WORD) + 1
