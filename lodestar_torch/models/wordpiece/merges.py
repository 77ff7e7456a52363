"""Learns pieces as byte-pair encoding does: it joins the commonest pair of symbols, many times.

Each different word is held once, as a linked list of *positions*, and weighs as much as its count.
Each pair has a list of the positions at which it has stood. So a merge visits only its own pair's
positions, and all merges together take time in proportion to the words' total length.

A merge makes only pairs that hold its new symbol. So a new pair is found by its other symbol, with
no hashing, and an older pair's count can only fall. The heap may therefore hold counts that are too
high, and each is corrected when it reaches the top.
"""

import numpy as np

from ..._jit.compile import entry, inline, kernel
from ..._jit.memory import Buffer, Int32s, Int64s, Struct
from ..._jit.spans import append, clear, items, prefetch, reserve, subspan
from ...text.counts import Counts, add

NONE = -1
# A position is this many cells, and is named by the index of its first. Its pair starts with it.
SYMBOL, WEIGHT, BEFORE, AFTER, PAIR, POSITION_CELLS = range(6)
# A pair's positions are those of `places` from its start up to its end.
_SYMBOLS, _COUNT, _START, _END, _PAIR_CELLS = range(5)
_HEAP_CELLS = 3  # An item is a pair's count, its symbols, and the pair.
_AHEAD = 8  # A position is prefetched this many turns before it is needed.


class Merger(Struct):
    positions: Int64s
    symbol_count: int
    pairs: Buffer[np.int64]  # A pair is named by the index of its first cell.
    places: Buffer[np.int64]
    heap: Buffer[np.int64]
    # The pairs from this one on are new: they have no places yet, and are not on the heap.
    first_new: int
    entered: Buffer[np.int64]  # This holds a position and its pair for each new place.
    # Each symbol has two cells: the latest pairs in which it came before and after a new symbol.
    latest: Buffer[np.int64]


@inline
def _is_better(heap: Int64s, one: int, other: int) -> bool:
    """The higher count wins, and then the older symbols, so the words' order does not matter."""
    one, other = one * _HEAP_CELLS, other * _HEAP_CELLS
    return heap[one] > heap[other] if heap[one] != heap[other] else heap[one + 1] < heap[other + 1]


@inline
def _swap(heap: Int64s, one: int, other: int) -> None:
    one, other = one * _HEAP_CELLS, other * _HEAP_CELLS
    for cell in range(_HEAP_CELLS):
        heap[one + cell], heap[other + cell] = heap[other + cell], heap[one + cell]


@kernel
def _push(merger: Merger, pair: int) -> None:
    pairs, item = items(merger.pairs), merger.heap.size // _HEAP_CELLS
    if pairs[pair + _COUNT]:
        append(merger.heap, pairs[pair + _COUNT], pairs[pair + _SYMBOLS], pair)
        while item and _is_better(items(merger.heap), item, (item - 1) // 2):
            _swap(items(merger.heap), item, (item - 1) // 2)
            item = (item - 1) // 2


@inline
def _pop(merger: Merger) -> tuple[int, int]:
    """Takes the best pair off the heap. Returns the count that it was pushed with, and the pair."""
    heap, last = items(merger.heap), merger.heap.size // _HEAP_CELLS - 1
    best, item, child = (heap[0], heap[2]), 0, 1
    _swap(heap, 0, last)
    merger.heap.size -= _HEAP_CELLS
    while child < last:
        child += child + 1 < last and _is_better(heap, child + 1, child)
        if not _is_better(heap, child, item):
            break
        _swap(heap, child, item)
        item, child = child, 2 * child + 1
    return best


@kernel
def _enter(merger: Merger, position: int, pair: int) -> None:
    """Counts the pair that starts at a position. A pair that lies past the last one is made."""
    positions = merger.positions
    if pair == merger.pairs.size:
        right = positions[positions[position + AFTER] + SYMBOL]
        append(merger.pairs, positions[position + SYMBOL] << 32 | right, 0, 0, 0)
    items(merger.pairs)[pair + _COUNT] += positions[position + WEIGHT]
    items(merger.pairs)[pair + _END] += 1  # Until the pair is settled, this counts its places.
    positions[position + PAIR] = pair
    append(merger.entered, position, pair)


@kernel
def _settle_new_pairs(merger: Merger) -> None:
    """Lists each new pair's places side by side, and puts the pair on the heap."""
    pairs, entered, start = items(merger.pairs), items(merger.entered), merger.places.size
    for pair in range(merger.first_new, len(pairs), _PAIR_CELLS):
        size = pairs[pair + _END]
        pairs[pair + _START] = pairs[pair + _END] = start
        start += size
        _push(merger, pair)
    places = reserve(merger.places, start - merger.places.size)
    for i in range(0, len(entered), 2):
        places[pairs[entered[i + 1] + _END]] = entered[i]
        pairs[entered[i + 1] + _END] += 1
    merger.places.size, merger.first_new = start, len(pairs)
    clear(merger.entered)


@inline
def _enter_beside(merger: Merger, position: int, cell: int) -> None:
    """Counts a pair of the new symbol and another, which has a cell in `latest`."""
    latest = items(merger.latest)
    if latest[cell] < merger.first_new:
        latest[cell] = merger.pairs.size
    _enter(merger, position, latest[cell])


@inline
def _merge_at(merger: Merger, position: int) -> None:
    """Replaces the pair at a position by the new symbol, and recounts the pairs on either side."""
    cells, weight = merger.positions, merger.positions[position + WEIGHT]
    before, second = cells[position + BEFORE], cells[position + AFTER]
    after, lost = cells[second + AFTER], cells[second + PAIR]
    cells[position + SYMBOL], cells[position + AFTER] = merger.symbol_count, after
    cells[position + PAIR] = cells[second + PAIR] = NONE
    if before != NONE:
        items(merger.pairs)[cells[before + PAIR] + _COUNT] -= weight
        _enter_beside(merger, before, 2 * cells[before + SYMBOL])
    if after != NONE:
        # Places are visited from left to right, so the symbol after this one is never the new one.
        cells[after + BEFORE] = position
        items(merger.pairs)[lost + _COUNT] -= weight
        _enter_beside(merger, position, 2 * cells[after + SYMBOL] + 1)


@inline
def _merge(merger: Merger, pair: int) -> None:
    start, end = items(merger.pairs)[pair + _START], items(merger.pairs)[pair + _END]
    places = subspan(items(merger.places), start, end)
    append(merger.latest, NONE, NONE)
    for i in range(len(places)):
        prefetch(merger.positions, places[min(i + _AHEAD, len(places) - 1)])
        # Another merge may have taken either symbol since the place was listed.
        if merger.positions[places[i] + PAIR] == pair:
            _merge_at(merger, places[i])
    merger.symbol_count += 1
    _settle_new_pairs(merger)


@entry
def start_merging(merger: Merger, numbers: Counts, key: Int32s) -> None:
    """Counts the pairs of characters. It needs an empty table, and room for a key of two cells."""
    cells = merger.positions
    for _ in range(merger.symbol_count):
        append(merger.latest, NONE, NONE)
    for position in range(0, len(cells), POSITION_CELLS):
        if cells[position + AFTER] != NONE:
            key[0], key[1] = cells[position + SYMBOL], cells[cells[position + AFTER] + SYMBOL]
            _enter(merger, position, add(numbers, key, 0) * _PAIR_CELLS)
    _settle_new_pairs(merger)


@entry
def merge_some(merger: Merger, merges: Int32s) -> int:
    """Fills `merges` with the next pairs of symbols to join. Returns their count, 0 at the end."""
    done = 0
    while 2 * done < len(merges) and merger.heap.size:
        pushed_count, pair = _pop(merger)
        if items(merger.pairs)[pair + _COUNT] < pushed_count:
            _push(merger, pair)
        else:
            symbols = items(merger.pairs)[pair + _SYMBOLS]
            merges[2 * done], merges[2 * done + 1] = symbols >> 32, symbols & 0xFFFFFFFF
            _merge(merger, pair)
            done += 1
    return done
