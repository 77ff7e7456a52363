"""Finds where each string's characters lie in memory, so that kernels read them in place."""

import numpy as np

from .._jit.calls import address_of
from .._jit.compile import entry, inline, kernel
from .._jit.cpython import chars_at, is_list, is_str, list_items, locate_str
from .._jit.memory import Buffer, Bytes, Chars, Int64s, Struct
from .._jit.simd import BLOCK
from .._jit.spans import items, prefetch, reserve, start_of
from . import utf8

NO_LIMIT = 1 << 40
LONGEST_TEXT = (1 << 31) - 1  # Offsets are held as int32.
CHARS_PER_WORD = 5  # This guess decides how far to read, and how work is shared out.

TEXTS_AHEAD = 6
WORK_PER_TEXT = 32

# Work is summed for each *group* of strings, so that a large batch is cut without a look at each.
GROUP = 32
_TASK = 32 * GROUP  # A thread locates this many strings at a time.

_LINES_AHEAD = 7
_HEADERS_AHEAD = 16
_ADDRESS, _LENGTH, _ITEM_SIZE, _WORD_LIMIT, _CELLS = range(5)
_GROUP_SIZE, _GROUP_WORK, _GROUP_CELLS = range(3)


class Texts(Struct):
    """Strings located in memory. They must live, unchanged, while this is in use."""

    strings: object  # This is a list of strings or a single one, unless they are UTF-8.
    is_single: bool
    is_utf8: bool
    places: Int64s  # This is `Utf8Strings.places`, if they are.
    word_limit: int
    tokens_per_char: int  # If given, enough of each two texts is read to tell which is longer.
    table: Buffer[np.int64]
    groups: Buffer[np.int64]
    from_end: bool  # The word limits count back from each text's end.
    aligned: bool  # Where each word came from is recorded.
    # These are given only for the stretches that a caller's normalizer has rewritten.
    shifts: Int64s  # This is added to each text's offsets.
    rewritten: Bytes  # This marks the normalizer's output, in which no special token counts.


class Decoded(Struct):
    """One worker's room for the code points of UTF-8 strings."""

    memory: Buffer[np.uint8]


@inline
def text_at(texts: Texts, index: int) -> Chars:
    table, row = items(texts.table), index * _CELLS
    return chars_at(table[row + _ADDRESS], table[row + _LENGTH], table[row + _ITEM_SIZE])


@inline
def word_limit(texts: Texts, index: int) -> int:
    """Returns how many of a text's words can matter, since each gives at least one token."""
    return items(texts.table)[index * _CELLS + _WORD_LIMIT]


@inline
def prefetch_text(texts: Texts, index: int, last: int) -> None:
    """Starts loading a string. They lie all over the heap, so the CPU cannot guess the next."""
    if index < last:
        prefetch(items(texts.table), (index + TEXTS_AHEAD) * _CELLS)
        for line in range(_LINES_AHEAD):
            prefetch(text_at(texts, index), line * BLOCK)


@inline
def work_for(texts: Texts, index: int) -> int:
    """Estimates how long a text will take, counted in plain characters."""
    table, row = items(texts.table), index * _CELLS
    chars = min(table[row + _LENGTH], table[row + _WORD_LIMIT] * CHARS_PER_WORD)
    return chars * min(table[row + _ITEM_SIZE], 2) + WORK_PER_TEXT


@inline
def work_for_group(texts: Texts, group: int) -> int:
    return items(texts.groups)[group * _GROUP_CELLS + _GROUP_WORK]


@inline
def start_locating(texts: Texts, strings: object, word_limit: int, tokens_per_char: int) -> int:
    """Makes room for the strings, and returns how many tasks `locate_some` then has.

    Unless `strings` is a list or one `str`, they are those of `texts.places`.
    """
    texts.strings, texts.is_single, texts.is_utf8, count = strings, False, False, 1
    if is_list(strings):
        count = len(list_items(strings))
    elif is_str(strings):
        texts.is_single = True
    else:
        texts.is_utf8, count = True, len(texts.places) // utf8.CELLS
    texts.word_limit, texts.tokens_per_char = word_limit, tokens_per_char
    texts.table.size = texts.groups.size = 0
    texts.table.size = len(reserve(texts.table, count * _CELLS))
    texts.groups.size = len(reserve(texts.groups, (count + GROUP - 1) // GROUP * _GROUP_CELLS))
    return (count + _TASK - 1) // _TASK


@inline
def _locate(texts: Texts, index: int) -> tuple[int, int, int]:
    """Returns a string's address, length and item size. The length is negative for no string.

    Until UTF-8 is decoded, its size in bytes stands for its length, which is never more.
    """
    if texts.is_utf8:
        row = index * utf8.CELLS
        return texts.places[row + utf8.ADDRESS], texts.places[row + utf8.SIZE], 1
    if texts.is_single:
        return locate_str(texts.strings)
    listed = list_items(texts.strings)
    ahead = listed[min(index + _HEADERS_AHEAD, len(listed) - 1)]
    prefetch(chars_at(address_of(ahead), 0, 1), 0)
    if not is_str(listed[index]):
        return 0, -1, 1
    return locate_str(listed[index])


@inline
def _locate_group(texts: Texts, first: int, last: int) -> tuple[int, int]:
    table = items(texts.table)
    limit, tokens_per_char, size, work = texts.word_limit, texts.tokens_per_char, 0, 0
    for index in range(first, last):
        row = index * _CELLS
        address, length, item_size = _locate(texts, index)
        if not 0 <= length <= LONGEST_TEXT:
            return ~index, 0
        table[row + _ADDRESS], table[row + _LENGTH] = address, length
        table[row + _ITEM_SIZE], table[row + _WORD_LIMIT] = item_size, limit
        size += length + 1
        if tokens_per_char and index & 1:
            # The text with fewer characters is read whole, and the other until it must be ahead.
            shorter = min(length, table[row - _CELLS + _LENGTH])
            enough = max(limit, tokens_per_char * (shorter + 1))
            table[row + _WORD_LIMIT] = table[row - _CELLS + _WORD_LIMIT] = enough
    for index in range(first, last):
        work += work_for(texts, index)
    return size, work


@kernel
def locate_some(texts: Texts, task: int, worker: int) -> None:
    """Locates one task's strings. The thread that called `start_locating` must hold the GIL."""
    groups, last = items(texts.groups), min((task + 1) * _TASK, texts.table.size // _CELLS)
    for first in range(task * _TASK, last, GROUP):
        row = first // GROUP * _GROUP_CELLS
        size, work = _locate_group(texts, first, min(first + GROUP, last))
        groups[row + _GROUP_SIZE], groups[row + _GROUP_WORK] = size, work


@inline
def finish_locating(texts: Texts) -> tuple[int, int]:
    """Returns the strings' size and work. A negative size is `~index` of an unreadable item."""
    groups, size, work = items(texts.groups), 0, 0
    for row in range(0, len(groups), _GROUP_CELLS):
        if groups[row + _GROUP_SIZE] < 0:
            return groups[row + _GROUP_SIZE], 0
        size, work = size + groups[row + _GROUP_SIZE], work + groups[row + _GROUP_WORK]
    return size, work


@inline
def _utf8_at(texts: Texts, index: int) -> Chars:
    row = index * utf8.CELLS
    return chars_at(texts.places[row + utf8.ADDRESS], texts.places[row + utf8.SIZE], 1)


@kernel
def decode_texts(texts: Texts, first: int, last: int, decoded: Decoded) -> None:
    """Makes `text_at` right for some strings, until `decoded` is used again.

    It does nothing for a list's strings, and raises a `UnicodeError` for invalid UTF-8.
    """
    if not texts.is_utf8:
        return
    table, room = items(texts.table), 0
    for index in range(first, last):
        prefetch_text(texts, index + TEXTS_AHEAD, last)
        text = _utf8_at(texts, index)
        size = table[index * _CELLS + _ITEM_SIZE] = utf8.item_size_for(text)
        room += (len(text) + 1) * size
    address = start_of(reserve(decoded.memory, room))
    for index in range(first, last):
        text, row = _utf8_at(texts, index), index * _CELLS
        size = table[row + _ITEM_SIZE]
        if size == utf8.ASCII:
            table[row + _ITEM_SIZE] = 1
            continue
        address += -address % size
        if size == 2:  # This is the usual size, so it gets a copy of the loop that knows it.
            length = utf8.decode(text, chars_at(address, len(text), 2))
        else:
            length = utf8.decode(text, chars_at(address, len(text), size))
        table[row + _ADDRESS], table[row + _LENGTH] = address, length
        address += length * size


@entry
def read_whole(texts: Texts, strings: object) -> int:
    """Locates strings on this thread, with no word limit. Returns `finish_locating`'s size."""
    for task in range(start_locating(texts, strings, NO_LIMIT, 0)):
        locate_some(texts, task, 0)
    return finish_locating(texts)[0]
