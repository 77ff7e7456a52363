"""BPE on one word: its best pair of neighbours is merged, until no pair is in the list of merges.

The best pair has the lowest *rank*, which is its place in that list. Of equal pairs, the leftmost
goes first. A word is first cut wherever no merge could join two bytes, since most text in other
scripts then falls into parts of a few bytes.
"""

import numpy as np

from ..._jit.compile import entry, inline, kernel
from ..._jit.memory import Buffer, Bytes, Int32s, Int64s, Struct
from ..._jit.scalars import scramble, select, top_bits
from ..._jit.spans import append, clear, items, reserve, subspan
from ...text.scan import marked_id
from ...text.unicode import MARKER
from ..words import Matching

ID_BITS = 21  # A slot of the hash table holds two ids and a rank of this many bits each.
NO_MERGE = (1 << ID_BITS) - 1  # As a rank, it is worse than any other.
APART = NO_MERGE + 1  # As the rank of two bytes, it says that no piece holds them side by side.
FREE = -1  # This marks an unused slot, and a byte without a piece.

_MOST_MOVES = 500
_SHORT = 32  # A part of up to this many bytes is scanned for its best pair, not kept in a heap.


class Merges(Struct):
    """The list of merges as tables, with one thread's working memory."""

    byte_ids: Int32s
    byte_ranks: Int32s  # This has the rank of each two bytes, at `first << 8 | second`.
    # A pair is in one of two slots of this cuckoo hash table, as `left id, right id, rank`.
    slots: Int64s
    merged_ids: Int32s  # This has the id that each rank's pair becomes.
    # These are indexed by the position at which a token starts in the part that is being merged.
    # Positions count from 1, since a token that merges with nothing stands on each side.
    ids: Buffer[np.int32]
    pairs: Buffer[np.int64]  # It has `rank << 32 | position` for the token and its right neighbour.
    before: Buffer[np.int32]
    after: Buffer[np.int32]
    heap: Buffer[np.int64]


@inline
def _homes(slots: Int64s, pair: int) -> tuple[int, int]:
    """Returns the two slots that may hold a pair."""
    mixed = scramble(pair)
    mixed = top_bits(scramble(mixed ^ top_bits(mixed, 32)), 56)
    return mixed >> 28 & len(slots) - 1, mixed & len(slots) - 1


@inline
def _rank(slots: Int64s, left: int, right: int) -> int:
    """Returns a pair's rank. It takes no branch, since the CPU could not predict one."""
    pair = left << ID_BITS | right
    first, second = _homes(slots, pair)
    slot = select(slots[first] >> ID_BITS == pair, slots[first], slots[second])
    return select(slot >> ID_BITS == pair, slot & NO_MERGE, NO_MERGE)


@kernel
def _push(heap: Buffer[np.int64], pair: int) -> None:
    if pair >> 32 == NO_MERGE:
        return
    append(heap, pair)
    pairs, at = items(heap), heap.size - 1
    while at and pairs[at - 1 >> 1] > pair:
        pairs[at], at = pairs[at - 1 >> 1], at - 1 >> 1
    pairs[at] = pair


@kernel
def _pop_current(heap: Buffer[np.int64], current: Int64s) -> int:
    """Takes the best pair from the heap, and passes over those that a merge has since changed."""
    pairs = items(heap)
    while heap.size:
        size = heap.size = heap.size - 1
        best, moved, at = pairs[0], pairs[size], 0
        while 2 * at + 1 < size:
            child = 2 * at + 1 + (pairs[2 * at + 2] < pairs[2 * at + 1])
            if pairs[child] >= moved:
                break
            pairs[at], at = pairs[child], child
        pairs[at] = moved
        if current[best & 0xFFFFFFFF] == best:
            return best
    return NO_MERGE << 32


@inline
def _merge_part(merges: Merges, part: Bytes, out: Int32s, is_long: bool) -> int:
    """Merges the bytes' ids, which are in `out`, and returns how many are left there."""
    size, slots, heap = len(part), merges.slots, merges.heap
    ids, pairs = reserve(merges.ids, size + 2), reserve(merges.pairs, size + 1)
    before, after = reserve(merges.before, size + 2), reserve(merges.after, size + 1)
    for i in range(1, size + 1):
        rank = merges.byte_ranks[part[i - 1] << 8 | part[i]] if i < size else NO_MERGE
        ids[i], pairs[i], before[i], after[i] = out[i - 1], rank << 32 | i, i - 1, i + 1
        if is_long:
            _push(heap, pairs[i])
    ids[0] = ids[size + 1] = NO_MERGE
    while True:
        best = _pop_current(heap, pairs) if is_long else pairs[1]
        for i in range(2, 0 if is_long else size):
            best = select(pairs[i] < best, pairs[i], best)
        if best >> 32 == NO_MERGE:
            break
        at = best & 0xFFFFFFFF
        left, gone, merged = before[at], after[at], merges.merged_ids[best >> 32]
        right = after[at] = after[gone]
        ids[at], before[right], pairs[gone] = merged, at, NO_MERGE << 32
        pairs[at] = _rank(slots, merged, ids[right]) << 32 | at
        pairs[left] = _rank(slots, ids[left], merged) << 32 | left
        if is_long:
            _push(heap, pairs[at])
            _push(heap, pairs[left])
    count, at = 0, 1
    while at <= size:
        out[count], count, at = ids[at], count + 1, after[at]
    return count


@kernel
def _merge_long_part(merges: Merges, part: Bytes, out: Int32s) -> int:
    count = _merge_part(merges, part, out, True)
    clear(merges.ids, merges.pairs, merges.before, merges.after, merges.heap)
    return count


@entry
def merge_word(merges: Merges, matching: Matching, start: int, end: int) -> None:
    """Appends a word's ids."""
    text, ids, count = matching.text, matching.ids, matching.count
    byte_ids, byte_ranks = merges.byte_ids, merges.byte_ranks
    if text[start] == MARKER:
        ids[count], matching.count = marked_id(text, start), count + 1
        return
    while start < end:
        at, rank, best = start, NO_MERGE, NO_MERGE
        while rank != APART:
            best = min(best, rank)
            ids[count + at - start] = byte_id = byte_ids[text[at]]
            if byte_id == FREE:
                raise ValueError("the text holds a byte that this BPE vocabulary has no piece for")
            at += 1
            rank = byte_ranks[text[at - 1] << 8 | text[at]] if at < end else APART
        size = at - start
        if best != NO_MERGE and size == 2:
            ids[count], size = merges.merged_ids[best], 1
        elif best != NO_MERGE:
            part, out = subspan(text, start, at), subspan(ids, count, count + size)
            if size > _SHORT:
                size = _merge_long_part(merges, part, out)
            else:
                size = _merge_part(merges, part, out, False)
        start, count = at, count + size
    matching.count = count


@entry
def fill_slots(slots: Int64s, lefts: Int32s, rights: Int32s) -> bool:
    """Fills an empty hash table. Returns False if the table is too small."""
    for rank in range(len(lefts) - 1, -1, -1):  # A pair that is listed twice takes its last rank.
        if _rank(slots, lefts[rank], rights[rank]) != NO_MERGE:
            continue
        moving, left_slot, moves = (lefts[rank] << ID_BITS | rights[rank]) << ID_BITS | rank, -1, 0
        while moving != FREE:  # Each pair that is pushed out goes to its other slot.
            first, second = _homes(slots, moving >> ID_BITS)
            left_slot, moves = second if first == left_slot else first, moves + 1
            slots[left_slot], moving = moving, slots[left_slot]
            if moves > _MOST_MOVES:
                return False
    return True
