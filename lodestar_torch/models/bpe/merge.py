"""BPE on one word: its best pair of neighbours is merged, until no pair is in the list of merges.

The best pair has the lowest *rank*, which is its place in that list. Of equal pairs, the leftmost
goes first. A word is first cut wherever no merge could join two bytes, since most text in other
scripts then falls into parts of a few bytes.
"""

import numpy as np

from ..._jit.calls import address_of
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
FREE = -1  # This marks an unused slot, a byte without a piece, and a token that has been merged.

_SHORT = 32  # A part of up to this many bytes is scanned for its best pair, not kept in a heap.


class Merges(Struct):
    """The list of merges as tables, with one thread's working memory."""

    byte_ids: Int32s
    byte_ranks: Int32s  # This has the rank of each two bytes, at `first << 8 | second`.
    slots: Int64s  # Each holds `left id, right id, rank`, from its top bits down.
    slot_bits: int
    merged_ids: Int32s  # This has the id that each rank's pair becomes.
    # These are indexed by the position at which a token starts in the part that is being merged.
    pairs: Buffer[np.int64]  # It has `rank << 32 | position` for the token and its right neighbour.
    before: Buffer[np.int32]
    after: Buffer[np.int32]
    heap: Buffer[np.int64]


@inline
def _slot_of(slots: Int64s, slot_bits: int, left: int, right: int) -> int:
    """Returns the slot that holds a pair, or else the free one that would."""
    pair = left << ID_BITS | right
    slot = top_bits(scramble(pair), slot_bits)
    while (slots[slot] >> ID_BITS != pair) & (slots[slot] != FREE):
        slot = slot + 1 & len(slots) - 1
    return slot


@inline
def _rank(merges: Merges, left: int, right: int) -> int:
    """Returns a pair's rank. The low bits of a free slot read as NO_MERGE."""
    return merges.slots[_slot_of(merges.slots, merges.slot_bits, left, right)] & NO_MERGE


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


@kernel
def _merge_part(merges: Merges, part: Bytes, ids: Int32s) -> int:
    """Merges the bytes' ids in place, closes the gaps, and returns how many are left."""
    size, byte_ranks, heap = len(part), merges.byte_ranks, merges.heap
    pairs = reserve(merges.pairs, size)
    before, after = reserve(merges.before, size + 1), reserve(merges.after, size)
    for i in range(size - 1):
        pairs[i], before[i], after[i] = (
            byte_ranks[part[i] << 8 | part[i + 1]] << 32 | i,
            i - 1,
            i + 1,
        )
    pairs[size - 1], before[size - 1], after[size - 1] = NO_MERGE << 32, size - 2, size
    for i in range(size if size > _SHORT else 0):
        _push(heap, pairs[i])
    while True:
        best = _pop_current(heap, pairs) if size > _SHORT else pairs[0]
        for i in range(1, 0 if size > _SHORT else size - 1):
            best = select(pairs[i] < best, pairs[i], best)
        if best >> 32 == NO_MERGE:
            break
        at = best & 0xFFFFFFFF
        left, gone, merged = before[at], after[at], merges.merged_ids[best >> 32]
        right = after[at] = after[gone]
        ids[at], before[right], pairs[gone] = merged, at, NO_MERGE << 32
        pairs[at] = (_rank(merges, merged, ids[right]) if right < size else NO_MERGE) << 32 | at
        if left >= 0:
            pairs[left] = _rank(merges, ids[left], merged) << 32 | left
        if size > _SHORT:
            _push(heap, pairs[at])
            _push(heap, pairs[left] if left >= 0 else NO_MERGE << 32)
    count = at = 0
    while at < size:
        ids[count], count, at = ids[at], count + 1, after[at]
    if size > _SHORT:
        clear(merges.pairs, merges.before, merges.after, heap)
    return count


@kernel
def _merge_word(merges: Merges, matching: Matching, start: int, end: int) -> None:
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
            size = _merge_part(merges, subspan(text, start, at), subspan(ids, count, count + size))
        start, count = at, count + size
    matching.count = count


@entry
def add_merges(merges: Merges, lefts: Int32s, rights: Int32s) -> int:
    """Fills the hash table, and returns the kernel's address. A pair's last rank wins."""
    for rank in range(len(lefts)):
        left, right = lefts[rank], rights[rank]
        slot = _slot_of(merges.slots, merges.slot_bits, left, right)
        merges.slots[slot] = (left << ID_BITS | right) << ID_BITS | rank
    return address_of(_merge_word)
