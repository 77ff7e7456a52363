"""A memo from a word's bytes to its ids, which saves most words a walk of the trie.

It is a hash table of 32-byte *slots*, each a 16-byte *key* and four int32s. A word of up to 15
bytes is its own key, padded with 0xFF; a longer word's key is its hash. Up to four ids of a short
word stand in the slot, with their count in the last byte. Any other slot has 0 there, and points
into a *log* that holds the word and its ids.

All threads share one memo, without locks. That is safe because a slot is written only once, its key
last, and because a half-written key still holds a byte that no word does. So nothing is evicted: a
full memo is replaced by a new one.
"""

from collections.abc import Callable
from typing import cast

import numpy as np

from .._jit.atomics import acquire_fence, compare_exchange, fetch_add, release_fence, store_release
from .._jit.compile import inline, kernel
from .._jit.memory import Atomic, Buffer, Bytes, Int32s, Int64s, Struct, on_huge_pages
from .._jit.scalars import low_bits, scramble, top_bits, trailing_zeros
from .._jit.simd import (
    BLOCK,
    KEY,
    either,
    equal,
    load_block,
    load_key,
    same,
    store_key,
    without_last_byte,
)
from .._jit.spans import copy16, load8, prefetch, reserve, store8, subspan

SLOT_IDS = 4
LONGEST_WORD = 256  # A word of more bytes than this is never stored.
NO_SLOT = -1
AHEAD = 128  # A slot is prefetched this many words before it is needed.

_SLOT, _VALUE = 8, 4  # A slot has this many int32s, and its value starts at this one.
_SLOT_BITS, _LOG_CELLS = 19, 1 << 20
_MOST_WORDS = 3 << _SLOT_BITS - 3  # In a table over 3/8 full, too many words miss their home slot.
_MOST_PROBES = 16  # This keeps words that were chosen to collide from making look-ups slow.
_EMPTY = ~0x02020202  # Every byte is 0xFD, which no word holds.
_HASHED = ~0x0303030303030303  # Every byte is 0xFC. This is the second half of a long word's key.
_LOW = 0xFFFFFFFF
# A thread takes room in lots of this size, so that threads seldom meet.
_GRANTED_WORDS, _GRANTED_CELLS = 64, 2048


class Memo(Struct):
    slots: Int32s
    log: Int32s
    padding: Bytes  # It holds zeros and then 0xFFs, so a window on it pads a key of any size.
    granted: Int64s  # These count the words and the log's cells that threads have taken room for.
    is_full: Atomic


class MemoCursor(Struct):
    """One thread's use of a memo."""

    memo: Memo
    keys: Buffer[np.int64]
    homes: Buffer[np.int32]
    gaps: Buffer[np.uint8]  # Each word falls this many bytes short of filling a key.
    # This is the room that it has taken and not yet used.
    words_left: int
    log_at: int
    log_stop: int


def _make_memo() -> Memo:
    cells = _SLOT << _SLOT_BITS
    slots, log = np.split(on_huge_pages(4 * (cells + _LOG_CELLS)).view(np.int32), [cells])
    slots[:] = _EMPTY
    return Memo(slots=slots, log=log, padding=np.repeat([0, 0xFF], KEY), granted=[0, 0])


class MemoKeeper:
    """Makes a tokenizer's memo at first use, and a new one whenever it is full."""

    def __init__(self, warm_up: Callable[[Memo], None]) -> None:
        self._warm_up = warm_up
        self._memo: Memo | None = None

    def __call__(self) -> Memo:
        old = self._memo
        if old is None or old.is_full:
            new = _make_memo()
            # Only the first is warmed. Text that fills a memo has more use for the room.
            if old is None:
                self._warm_up(new)
            if self._memo is old:  # Otherwise another thread was quicker.
                self._memo = new
        return cast(Memo, self._memo)


@inline
def _eight_bytes(padding: Bytes, text: Bytes, at: int, end: int) -> int:
    return load8(text, at) | load8(padding, max(KEY + at - end, 0))


@inline
def _hash(padding: Bytes, text: Bytes, start: int, end: int) -> int:
    mixed = 0
    for at in range(start, min(end, start + LONGEST_WORD), 8):
        mixed = scramble(mixed ^ top_bits(mixed, 32) ^ _eight_bytes(padding, text, at, end))
    return mixed


@inline
def _home_of(first: int, second: int) -> int:
    """Hashes the two halves of a key. AVX2 multiplies only 32-bit numbers in one step."""
    mixed = (first & _LOW) * 0x9E3779B1 + top_bits(first, 32) * 0x85EBCA6B
    mixed += (second & _LOW) * 0xC2B2AE35 + top_bits(second, 32) * 0xA7D4EB2F
    # All four parts of the key reach the middle bits of the sum, so those pick the slot.
    return mixed >> 19 & (_SLOT << _SLOT_BITS) - _SLOT


@kernel
def find_homes(
    cursor: MemoCursor, text: Bytes, starts: Int32s, ends: Int32s
) -> tuple[Int64s, Int32s]:
    """Returns each word's key and home slot. The loops are kept apart so that they vectorize."""
    slots, padding, count = cursor.memo.slots, cursor.memo.padding, len(starts)
    keys, homes = reserve(cursor.keys, 2 * count), reserve(cursor.homes, count + AHEAD)
    gaps = reserve(cursor.gaps, count + BLOCK)
    for w in range(count):
        gaps[w] = max(KEY + starts[w] - ends[w], 0)
    for w in range(count):
        store_key(keys, 2 * w, either(load_key(text, starts[w]), load_key(padding, gaps[w])))
    for first in range(0, count, BLOCK):
        long_words = equal(load_block(gaps, first), 0) & low_bits(count - first)
        while long_words:
            w, long_words = first + trailing_zeros(long_words), long_words & long_words - 1
            keys[2 * w], keys[2 * w + 1] = _hash(padding, text, starts[w], ends[w]), _HASHED
    for w in range(count):
        homes[w] = _home_of(keys[2 * w], keys[2 * w + 1])
    for w in range(min(count, AHEAD)):
        prefetch(slots, homes[w])
    return keys, homes


@inline
def _holds(slots: Int32s, slot: int, keys: Int64s, w: int) -> bool:
    """Says whether a slot holds word w's key. If so, the slot's value is complete.

    A writer stores the key last, after a release fence, which this acquire fence pairs with.
    """
    holds = same(load_key(slots, slot), load_key(keys, 2 * w))
    acquire_fence()
    return holds


@inline
def _copy_ids(slots: Int32s, slot: int, ids: Int32s, at: int) -> int:
    store_key(ids, at, without_last_byte(load_key(slots, slot + _VALUE)))
    return slots[slot + _SLOT - 1] >> 24


@inline
def recall_at_home(slots: Int32s, keys: Int64s, homes: Int32s, w: int, ids: Int32s, at: int) -> int:
    """Writes the ids of a short word that is in its home slot. Returns their count, or else 0."""
    home = homes[w]
    prefetch(slots, homes[w + AHEAD])
    return _copy_ids(slots, home, ids, at) if _holds(slots, home, keys, w) else 0


@inline
def _word_cells(size: int) -> int:
    return (size + 7 >> 3) * 2


@inline
def recall(
    cursor: MemoCursor, w: int, text: Bytes, start: int, end: int, ids: Int32s, at: int
) -> tuple[int, int]:
    """Looks a word up past its home slot, or in the log, and writes its ids.

    Returns their count, or 0 if the word is not there. Also returns a free slot for `remember` to
    use, or `NO_SLOT`.
    """
    slots, log, padding = cursor.memo.slots, cursor.memo.log, cursor.memo.padding
    keys, home, size = reserve(cursor.keys, 2 * w + 2), reserve(cursor.homes, w + 1)[w], end - start
    for step in range(0, _SLOT * _MOST_PROBES, _SLOT):
        slot = home ^ step  # The first step stays in the same cache line.
        if _holds(slots, slot, keys, w):
            count = _copy_ids(slots, slot, ids, at)
            if count:
                return count, NO_SLOT
            entry, count = slots[slot + _VALUE], slots[slot + _VALUE + 1]
            if slots[slot + _VALUE + 2] != size:
                continue
            difference = 0
            for i in range(0, size, 8):
                difference |= load8(log, entry + (i >> 2)) ^ _eight_bytes(
                    padding, text, start + i, end
                )
            if not difference:
                for i in range(0, count, SLOT_IDS):
                    copy16(ids, at + i, log, entry + _word_cells(size) + i)
                return count, NO_SLOT
        elif slots[slot + _VALUE] == _EMPTY:
            return 0, slot if size <= LONGEST_WORD else NO_SLOT
    return 0, NO_SLOT


@inline
def _take_room(cursor: MemoCursor, cells: int) -> bool:
    """Takes room for one word and its log cells, which no other thread gets. False if full."""
    memo = cursor.memo
    if not cursor.words_left:
        if fetch_add(memo.granted, _GRANTED_WORDS) >= _MOST_WORDS:
            return False
        cursor.words_left = _GRANTED_WORDS
    if cursor.log_at + cells > cursor.log_stop:
        first = fetch_add(subspan(memo.granted, 1, 2), _GRANTED_CELLS)
        if first + _GRANTED_CELLS > len(memo.log):
            return False
        cursor.log_at, cursor.log_stop = first, first + _GRANTED_CELLS
    return True


@inline
def remember(
    cursor: MemoCursor,
    w: int,
    slot: int,
    text: Bytes,
    start: int,
    end: int,
    ids: Int32s,
    at: int,
    count: int,
) -> None:
    """Stores a word's ids, unless the memo is full or another thread took the slot first.

    `compare_exchange` on the value claims the slot, so it has one writer. The key is written last,
    so no reader matches the slot before its value and its log entry are complete.
    """
    memo, size = cursor.memo, end - start
    slots, log, value = memo.slots, memo.log, slot + _VALUE
    cells = 0 if size < KEY and count <= SLOT_IDS else _word_cells(size) + count + -count % SLOT_IDS
    if slot == NO_SLOT:
        return
    if not _take_room(cursor, cells):
        store_release(memo.is_full, 1)
        return
    if not compare_exchange(subspan(slots, value, value + 1), _EMPTY, 0):
        return
    if cells:
        entry = cursor.log_at
        for i in range(0, size, 8):
            store8(log, entry + (i >> 2), _eight_bytes(memo.padding, text, start + i, end))
        for i in range(0, count, SLOT_IDS):
            copy16(log, entry + _word_cells(size) + i, ids, at + i)
        slots[value], slots[value + 1], slots[value + 2], slots[value + 3] = entry, count, size, 0
    else:
        copy16(slots, value, ids, at)
        slots[value + 3] = slots[value + 3] & 0xFFFFFF | count << 24
    release_fence()
    copy16(slots, slot, reserve(cursor.keys, 2 * w + 2), 2 * w)
    cursor.words_left, cursor.log_at = cursor.words_left - 1, cursor.log_at + cells
