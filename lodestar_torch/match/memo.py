"""A fixed-size memo from a word's bytes to its ids, which saves most words a walk of the trie.

A word's *key* is its first 16 bytes, padded with 0xFF, which no word holds.

A word of up to 15 bytes and 4 ids has a 32-byte *slot*: its key, then its ids, with their count in
the last byte. It sits in its home slot, or beside it in the same cache line. Any other word goes
into a *log*, found through an index; a full log starts again.

Each thread has a memo of its own, so there is nothing to lock.
"""

import numpy as np

from ..jit.compile import inline
from ..jit.memory import Bytes, Int32s, Int64s, Struct, on_huge_pages
from ..jit.simd import (
    KEY,
    either,
    fill_run,
    load_key,
    same,
    scramble,
    store_key,
    top_bits,
    without_last_byte,
)
from ..jit.spans import copy16, load8, store8

SLOT_IDS = 4
NOT_FOUND = -1

_SLOT = 2 * KEY
_SLOT_BITS, _INDEX_BITS = 17, 17
_LOG_CELLS = 7 << 17
LONGEST_WORD = 256  # bytes
_MOST_PROBES = 4  # so that words chosen to collide cannot make look-ups slow
_SIZE, _COUNT, _OLDER, _WORD = range(4)  # a log entry's cells; its ids follow the word


class Memo(Struct):
    slots: Bytes
    index: Int32s  # by hash: the newest entry in the log, or 0
    log: Int32s
    log_end: int
    padding: Bytes  # zeros and then 0xFFs: a window on it pads a key of any size


def make_memo() -> Memo:
    sizes = np.cumsum([_SLOT << _SLOT_BITS, 4 << _INDEX_BITS, 4 * _LOG_CELLS])
    slots, index, log = np.split(on_huge_pages(sizes[-1]), sizes[:-1])
    slots[:], index[:] = 0xFF, 0
    return Memo(
        slots=slots,
        index=index.view(np.int32),
        log=log.view(np.int32),
        log_end=1,
        padding=np.repeat([0, 0xFF], KEY),
    )


def copy_memo(memo: Memo) -> Memo:
    """Of one that no thread is using."""
    copy, end = make_memo(), memo.log_end
    copy.slots[:], copy.index[:], copy.log[:end] = memo.slots, memo.index, memo.log[:end]
    copy.log_end = end
    return copy


@inline
def write_key(padding: Bytes, text: Bytes, start: int, end: int, keys: Int64s, word: int) -> None:
    store_key(
        keys, 2 * word, either(load_key(text, start), load_key(padding, max(KEY + start - end, 0)))
    )


@inline
def home_slot(keys: Int64s, word: int) -> int:
    return top_bits(scramble(keys[2 * word] ^ scramble(keys[2 * word + 1])), _SLOT_BITS) * _SLOT


@inline
def holds(slots: Bytes, slot: int, keys: Int64s, word: int) -> bool:
    return same(load_key(slots, slot), load_key(keys, 2 * word))


@inline
def recall(slots: Bytes, slot: int, ids: Int32s, at: int) -> int:
    """Writes a slot's ids and returns their count."""
    store_key(ids, at, without_last_byte(load_key(slots, slot + KEY)))
    return slots[slot + _SLOT - 1]


@inline
def _swap_with_neighbour(slots: Bytes, slot: int) -> None:
    for home in (slot, slot + KEY):
        half = load_key(slots, home)
        copy16(slots, home, slots, home ^ _SLOT)
        store_key(slots, home ^ _SLOT, half)


@inline
def _word_key(memo: Memo, text: Bytes, at: int, end: int) -> int:
    return load8(text, at) | load8(memo.padding, max(KEY + at - end, 0))


@inline
def _index_of(memo: Memo, text: Bytes, start: int, end: int) -> int:
    mixed = 0
    for at in range(start, end, 8):
        mixed = scramble(mixed ^ top_bits(mixed, 32) ^ _word_key(memo, text, at, end))
    return top_bits(mixed, _INDEX_BITS)


@inline
def _word_cells(size: int) -> int:
    return (size + 7 >> 3) * 2


@inline
def recall_elsewhere(
    memo: Memo,
    slot: int,
    keys: Int64s,
    word: int,
    text: Bytes,
    start: int,
    end: int,
    ids: Int32s,
    at: int,
) -> int:
    """Like `recall`, for a word that is not in its home slot; NOT_FOUND if the memo lacks it."""
    slots, log = memo.slots, memo.log
    if holds(slots, slot ^ _SLOT, keys, word):
        _swap_with_neighbour(slots, slot)  # so that the commoner of the two is mostly at home
        return recall(slots, slot, ids, at)
    entry = memo.index[_index_of(memo, text, start, end)] if end - start <= LONGEST_WORD else 0
    for _ in range(_MOST_PROBES):
        if not entry:
            break
        if log[entry + _SIZE] == end - start:
            difference = 0
            for i in range(0, end - start, 8):
                difference |= load8(log, entry + _WORD + (i >> 2)) ^ _word_key(
                    memo, text, start + i, end
                )
            if not difference:
                first, count = entry + _WORD + _word_cells(end - start), log[entry + _COUNT]
                for i in range(0, count, SLOT_IDS):
                    copy16(ids, at + i, log, first + i)
                return count
        entry = log[entry + _OLDER]
    return NOT_FOUND


@inline
def remember(
    memo: Memo,
    slot: int,
    keys: Int64s,
    word: int,
    text: Bytes,
    start: int,
    end: int,
    ids: Int32s,
    at: int,
    count: int,
) -> None:
    slots, log, size = memo.slots, memo.log, end - start
    if size < KEY and count <= SLOT_IDS:
        if slots[slot] != 0xFF:
            _swap_with_neighbour(slots, slot)
        copy16(slots, slot, keys, 2 * word)
        copy16(slots, slot + KEY, ids, at)
        slots[slot + _SLOT - 1] = count
    elif size <= LONGEST_WORD:
        cells = _WORD + _word_cells(size) + count
        if memo.log_end + cells + SLOT_IDS > len(log):
            fill_run(memo.index, 0, len(memo.index), 0)
            memo.log_end = 1
        entry, index = memo.log_end, _index_of(memo, text, start, end)
        log[entry + _SIZE], log[entry + _COUNT], log[entry + _OLDER] = (
            size,
            count,
            memo.index[index],
        )
        for i in range(0, size, 8):
            store8(log, entry + _WORD + (i >> 2), _word_key(memo, text, start + i, end))
        for i in range(0, count, SLOT_IDS):
            copy16(log, entry + cells - count + i, ids, at + i)
        memo.index[index], memo.log_end = entry, entry + cells
