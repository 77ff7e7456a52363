"""A hash table that counts keys, each a run of int32s such as a word's characters or its ids.

Keys are numbered in the order in which they first came, and lie end to end:

    cells    7 8 9 4 4
    ends     3 5            key 0 is 7 8 9, and key 1 is 4 4
    counts   12 1
"""

import numpy as np

from .._jit.compile import entry, inline, kernel
from .._jit.memory import Buffer, Int32s, Int64s, Struct
from .._jit.runs import copy_run, fill_run
from .._jit.scalars import scramble, top_bits
from .._jit.spans import append, items, reserve, subspan

_EMPTY = -1
_FIRST_BITS = 12
_SLOTS_PER_KEY = 4  # With at least this many, a look-up seldom meets another key.
_MOST_BITS = 32  # Then a key's number still fits a slot.


class Counts(Struct):
    cells: Buffer[np.int32]
    ends: Buffer[np.int64]
    counts: Buffer[np.int64]
    slots: Buffer[np.int32]  # Each is empty, or holds a key's number.
    bits: int  # There are two to the power of this many slots.


@inline
def key_at(table: Counts, number: int) -> Int32s:
    ends = items(table.ends)
    return subspan(items(table.cells), ends[number - 1] if number else 0, ends[number])


@inline
def _are_equal(one: Int32s, other: Int32s) -> bool:
    at = 0
    while at < len(one) == len(other) and one[at] == other[at]:
        at += 1
    return at == len(one) == len(other)


@inline
def _find_slot(table: Counts, key: Int32s) -> int:
    """Returns the slot that holds a key, or else the empty one where it belongs."""
    slots, mixed = items(table.slots), len(key)
    for at in range(len(key)):
        mixed = scramble(mixed ^ top_bits(mixed, 32) ^ key[at])
    slot = top_bits(mixed, table.bits)
    while slots[slot] != _EMPTY and not _are_equal(key_at(table, slots[slot]), key):
        slot = slot + 1 & len(slots) - 1
    return slot


@kernel
def _grow(table: Counts) -> None:
    if table.bits == _MOST_BITS:
        raise ValueError("the texts hold over a billion different words; pass fewer texts")
    table.bits, table.slots.size = max(table.bits + 2, _FIRST_BITS), 0
    slots = reserve(table.slots, 1 << table.bits)
    table.slots.size = len(slots)
    fill_run(slots, 0, len(slots), _EMPTY)
    for number in range(table.counts.size):
        slots[_find_slot(table, key_at(table, number))] = number


@kernel
def add(table: Counts, key: Int32s, amount: int) -> int:
    """Adds to a key's count, and returns its number. The key must not lie in the table's memory."""
    if table.counts.size * _SLOTS_PER_KEY >= table.slots.size:
        _grow(table)
    slots, slot = items(table.slots), _find_slot(table, key)
    if slots[slot] == _EMPTY:
        slots[slot] = table.counts.size
        copy_run(reserve(table.cells, len(key)), table.cells.size, key, 0)
        table.cells.size += len(key)
        append(table.ends, table.cells.size)
        append(table.counts, 0)
    items(table.counts)[slots[slot]] += amount
    return slots[slot]


@entry
def add_spans(table: Counts, cells: Int32s, starts: Int64s, ends: Int64s) -> None:
    for i in range(len(starts)):
        add(table, subspan(cells, starts[i], ends[i]), 1)


@entry
def add_all(table: Counts, other: Counts) -> None:
    for number in range(other.counts.size):
        add(table, key_at(other, number), items(other.counts)[number])
