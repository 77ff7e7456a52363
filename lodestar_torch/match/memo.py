"""A fixed-size memo from a word's bytes to its ids, which saves most words a walk of the trie.

A slot is a key and then as many bytes of ids. The key is the word, padded with 0xFF, which no word
holds; its last byte is the number of ids. Short words have 32-byte slots (15 bytes, 4 ids) and the
rest 64-byte slots (31 bytes, 8 ids). A word may sit in its home slot or in the one beside it.

Each thread has a memo of its own, so there is nothing to lock.
"""

import numpy as np

from ..jit.compile import inline
from ..jit.memory import Bytes, Int32s, Int64s, Struct
from ..jit.simd import scramble, top_bits
from ..jit.spans import copy16, load8

SHORT, LONG = 2, 4  # the int64 cells in a key
SHORT_BYTES, LONG_BYTES = 8 * SHORT - 1, 8 * LONG - 1
SHORT_IDS, LONG_IDS = 2 * SHORT, 2 * LONG

_SHORT_BITS, _LONG_BITS = 17, 15
_LONG_START = 2 * SHORT << _SHORT_BITS
_CELLS = _LONG_START + (2 * LONG << _LONG_BITS)
_HUGE_PAGE = 1 << 21
_COUNT_SHIFT = 56


class Memo(Struct):
    slots: Int64s
    padding: Bytes  # zeros and then 0xFFs: a window on it pads a word of any size


def make_memo() -> Memo:
    # NumPy asks for huge pages; aligned to them, random probes stop missing the TLB.
    memory = np.empty(_CELLS + _HUGE_PAGE // 8, np.int64)
    slots = memory[-memory.ctypes.data % _HUGE_PAGE // 8 :][:_CELLS]
    slots.fill(-1)
    return Memo(slots=slots, padding=np.repeat([0, 0xFF], 8 * LONG))


@inline
def key_cell(padding: Bytes, text: Bytes, start: int, size: int, cell: int) -> int:
    return load8(text, start + 8 * cell) | load8(padding, 8 * LONG - size + 8 * cell)


@inline
def short_home(low: int, high: int) -> int:
    return top_bits(scramble(low ^ scramble(high)), _SHORT_BITS) * 2 * SHORT


@inline
def holds_short(slots: Int64s, slot: int, low: int, high: int) -> bool:
    return (slots[slot] ^ low) | (slots[slot + 1] ^ high) << 8 == 0


@inline
def recall(slots: Int64s, slot: int, cells: int, ids: Int32s, count: int) -> int:
    """Appends a slot's ids, and returns the new count."""
    for half in range(cells // 2):
        copy16(ids, count + 4 * half, slots, slot + cells + 2 * half)
    return count + top_bits(slots[slot + cells - 1], 8)


@inline
def home(memo: Memo, cells: int, text: Bytes, start: int, size: int) -> int:
    padding = memo.padding
    if cells == SHORT:
        return short_home(
            key_cell(padding, text, start, size, 0), key_cell(padding, text, start, size, 1)
        )
    mixed = 0
    for cell in range(cells):
        mixed = scramble(mixed ^ key_cell(padding, text, start, size, cell))
    return _LONG_START + top_bits(mixed, _LONG_BITS) * 2 * LONG


@inline
def holds(memo: Memo, slot: int, cells: int, text: Bytes, start: int, size: int) -> bool:
    difference = 0
    for cell in range(cells):
        unequal = memo.slots[slot + cell] ^ key_cell(memo.padding, text, start, size, cell)
        difference |= unequal << 8 if cell == cells - 1 else unequal
    return difference == 0


@inline
def beside(slot: int, cells: int) -> int:
    return slot ^ 2 * cells


@inline
def remember(
    memo: Memo,
    slot: int,
    cells: int,
    text: Bytes,
    start: int,
    size: int,
    ids: Int32s,
    first: int,
    last: int,
) -> None:
    """Puts a word in its home slot, and moves the word that was there beside it."""
    slots, padding = memo.slots, memo.padding
    if slots[slot] != -1:
        for cell in range(0, 2 * cells, 2):
            copy16(slots, beside(slot, cells) + cell, slots, slot + cell)
    for cell in range(cells):
        slots[slot + cell] = key_cell(padding, text, start, size, cell)
    slots[slot + cells - 1] ^= (0xFF ^ last - first) << _COUNT_SHIFT
    for half in range(cells // 2):
        copy16(slots, slot + cells + 2 * half, ids, first + 4 * half)
