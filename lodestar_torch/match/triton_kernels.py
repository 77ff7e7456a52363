"""The CUDA matcher's kernels: one lane for each word.

They follow `cpu._walk` and `trie.try_step`. Triton has no `break`, so every lane of a block takes a
step in each turn of one loop, and a lane that has finished is masked off.
"""

import triton
import triton.language as tl

from ..vocab import trie

_FIRST_ROOT = tl.constexpr(trie.FIRST_ROOT)
_CONTINUING_ROOT = tl.constexpr(trie.CONTINUING_ROOT)


@triton.jit
def any_lane(mask: tl.tensor) -> tl.tensor:
    return tl.max(mask.to(tl.int32), 0) > 0


@triton.jit(do_not_specialize=["words", "unknown_id", "max_chars"])
def match_words(
    text: tl.tensor,
    starts: tl.tensor,
    ends: tl.tensor,
    nodes: tl.tensor,
    pieces: tl.tensor,
    counts: tl.tensor,
    words: tl.int32,
    unknown_id: tl.int32,
    max_chars: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """A word has at most a piece for each byte, so its ids go at its own position in `pieces`."""
    word = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    present = word < words
    start, end = tl.load(starts + word, present, 0), tl.load(ends + word, present, 0)

    cursor, chars = start, tl.zeros_like(start)
    counting = end - start > max_chars
    while any_lane(counting):
        byte = tl.load(text + cursor, counting, 0x80).to(tl.int32)
        chars += ((byte & 0xC0) != 0x80).to(tl.int32)
        cursor += counting.to(tl.int32)
        counting = counting & (cursor < end) & (chars <= max_chars)
    unknown = chars > max_chars

    cursor, best_end, count = start, start, tl.zeros_like(start)
    base, best = count + _FIRST_ROOT, count - 1
    live = present & ~unknown
    while any_lane(live):
        byte = tl.load(text + cursor, live, 0).to(tl.int32)
        row = nodes + 2 * (base + byte)
        child, labelled = tl.load(row, live, 0), tl.load(row + 1, live, 0)
        steps = live & ((labelled & 0xFF) == byte)
        cursor += steps.to(tl.int32)
        is_piece = steps & (labelled >= 0)
        best, best_end = (
            tl.where(is_piece, labelled >> 8, best),
            tl.where(is_piece, cursor, best_end),
        )

        stops = live & (~steps | (cursor == end))
        found = stops & (best >= 0)
        tl.store(pieces + start + count, best, found)
        count += found.to(tl.int32)
        unknown = unknown | (stops & ~found)
        live = live & ~unknown & (best_end < end)
        base = tl.where(stops, _CONTINUING_ROOT, child)
        cursor, best = tl.where(stops, best_end, cursor), tl.where(stops, -1, best)
    tl.store(pieces + start, tl.zeros_like(start) + unknown_id, unknown)
    tl.store(counts + word, tl.where(unknown, 1, count), present)


@triton.jit(do_not_specialize=["words"])
def gather_pieces(
    starts: tl.tensor,
    pieces: tl.tensor,
    token_bounds: tl.tensor,
    ids: tl.tensor,
    words: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """Closes the gaps between the words' ids."""
    word = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    present = word < words
    source = tl.load(starts + word, present, 0)
    target, end = (
        tl.load(token_bounds + word, present, 0),
        tl.load(token_bounds + word + 1, present, 0),
    )
    while any_lane(target < end):
        more = target < end
        tl.store(ids + target, tl.load(pieces + source, more, 0), more)
        source += more.to(tl.int32)
        target += more.to(tl.int32)
