"""The CUDA matcher's kernels. They turn a stream of words into ids laid end to end.

In the stream a BREAK follows each word, and an empty word is a *mark*. The stream is cut into spans
of equal size. Each program takes the words that start in one span, with a lane for each word.

Triton has no `break`, so every lane takes a step in each turn of a loop, and a lane that has
finished is masked off.
"""

import triton
import triton.language as tl

from ...text import trie, unicode

TOTAL_CELLS = 3  # For each span, `totals` holds its number of words, of tokens and of marks.

_WORDS, _TOKENS, _MARKS, _TOTAL_CELLS = map(tl.constexpr, range(TOTAL_CELLS + 1))
_BREAK = tl.constexpr(unicode.BREAK)
_FIRST_ROOT = tl.constexpr(trie.FIRST_ROOT)
_CONTINUING_ROOT = tl.constexpr(trie.CONTINUING_ROOT)


@triton.jit
def _any_lane(mask: tl.tensor) -> tl.tensor:
    return tl.max(mask.to(tl.int32), 0) > 0


@triton.jit
def _list_starts(
    stream: tl.tensor, starts: tl.tensor, begin: tl.tensor, stop: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Writes the position of each word that starts in `stream[begin:stop]`. Returns their count."""
    count, at = tl.zeros_like(begin), begin
    while at < stop:
        place = at + tl.arange(0, BLOCK)
        previous = tl.load(stream + place - 1, mask=(place > 0) & (place < stop), other=_BREAK)
        is_start = (place < stop) & (previous == _BREAK)
        rank = tl.cumsum(is_start.to(tl.int32), 0)
        tl.store(starts + count + rank - 1, place, mask=is_start)
        count += tl.max(rank, 0)
        at += tl.minimum(BLOCK, stop - at)
    return count


@triton.jit
def _measure(stream: tl.tensor, start: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Returns where each lane's word ends, and how many characters it has."""
    end, chars = start, tl.zeros_like(start)
    while _any_lane(live):
        byte = tl.load(stream + end, mask=live, other=_BREAK).to(tl.int32)
        live = byte != _BREAK
        chars += (live & ((byte & 0xC0) != 0x80)).to(tl.int32)
        end += live.to(tl.int32)
    return end, chars


@triton.jit
def _walk(
    stream: tl.tensor,
    nodes: tl.tensor,
    out: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    live: tl.tensor,
) -> tl.tensor:
    """Writes each word's longest pieces at `out`. Returns their count, or 0 if a part has none.

    This follows `cpu._walk` and `trie.try_step`.
    """
    cursor, best_end, count = start, start, tl.zeros_like(start)
    base, best = count + _FIRST_ROOT, count - 1
    while _any_lane(live):
        byte = tl.load(stream + cursor, mask=live, other=0).to(tl.int32)
        row = nodes + 2 * (base + byte)
        child, labelled = tl.load(row, mask=live, other=0), tl.load(row + 1, mask=live, other=0)
        steps = live & ((labelled & 0xFF) == byte)
        cursor += steps.to(tl.int32)
        is_piece = steps & (labelled >= 0)
        best = tl.where(is_piece, labelled >> 8, best)
        best_end = tl.where(is_piece, cursor, best_end)

        stops = live & (~steps | (cursor == end))
        found, fails = stops & (best >= 0), stops & (best < 0)
        tl.store(out + count, best, mask=found)
        count = tl.where(fails, 0, count + found.to(tl.int32))
        live = live & ~fails & (best_end < end)
        base = tl.where(stops, _CONTINUING_ROOT, child)
        cursor, best = tl.where(stops, best_end, cursor), tl.where(stops, -1, best)
    return count


@triton.jit(do_not_specialize=["size", "span", "unknown_id", "max_chars"])
def match_words(
    stream: tl.tensor,
    nodes: tl.tensor,
    starts: tl.tensor,
    pieces: tl.tensor,
    totals: tl.tensor,
    size: tl.int32,
    span: tl.int32,
    unknown_id: tl.int32,
    max_chars: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """Matches each word, and counts each span's words, tokens and marks.

    A word has at most a piece for each byte, and a BREAK after it. So its count and then its ids
    fit at its own position in `pieces`, and no program needs to know what another has found.
    """
    begin = tl.program_id(0) * span
    stop = begin + tl.minimum(span, size - begin)
    words = _list_starts(stream, starts + begin, begin, stop, BLOCK)
    tl.debug_barrier()  # Lanes now read the starts that other lanes wrote.

    tokens, marks = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
    done = tl.zeros_like(words)
    while done < words:
        word = done + tl.arange(0, BLOCK)
        present = word < words
        start = tl.load(starts + begin + word, mask=present, other=0)
        end, chars = _measure(stream, start, present)
        is_word, out = start < end, pieces + start + 1
        count = _walk(stream, nodes, out, start, end, is_word & (chars <= max_chars))
        is_unknown = is_word & (count == 0)
        tl.store(out, tl.zeros_like(start) + unknown_id, mask=is_unknown)
        count += is_unknown.to(tl.int32)
        tl.store(pieces + start, count, mask=present)
        tokens += count
        marks += (present & ~is_word).to(tl.int32)
        done += BLOCK
    own = totals + tl.program_id(0) * _TOTAL_CELLS
    tl.store(own + _WORDS, words)
    tl.store(own + _TOKENS, tl.sum(tokens, 0))
    tl.store(own + _MARKS, tl.sum(marks, 0))


@triton.jit
def _before_span(totals: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Returns how many tokens and marks the spans before this program's hold.

    There are only a few thousand spans, so each program adding them up costs less than a launch.
    """
    tokens, marks = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
    done = tl.zeros_like(tl.program_id(0))
    while done < tl.program_id(0):
        other = done + tl.arange(0, BLOCK)
        cells, precedes = totals + other * _TOTAL_CELLS, other < tl.program_id(0)
        tokens += tl.load(cells + _TOKENS, mask=precedes, other=0)
        marks += tl.load(cells + _MARKS, mask=precedes, other=0)
        done += BLOCK
    return tl.sum(tokens, 0), tl.sum(marks, 0)


@triton.jit(do_not_specialize=["span"])
def gather_pieces(
    starts: tl.tensor,
    pieces: tl.tensor,
    totals: tl.tensor,
    ids: tl.tensor,
    reported: tl.tensor,
    span: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """Closes the gaps between the words' ids, and reports how many tokens precede each mark."""
    tokens, marks = _before_span(totals, BLOCK)
    words = tl.load(totals + tl.program_id(0) * _TOTAL_CELLS + _WORDS)
    done = tl.zeros_like(words)
    while done < words:
        word = done + tl.arange(0, BLOCK)
        present = word < words
        source = tl.load(starts + tl.program_id(0) * span + word, mask=present, other=0)
        count = tl.load(pieces + source, mask=present, other=0)
        is_mark = present & (count == 0)
        end, mark_end = tokens + tl.cumsum(count, 0), marks + tl.cumsum(is_mark.to(tl.int32), 0)
        tl.store(reported + mark_end - 1, end, mask=is_mark)
        tokens, marks = tl.max(end, 0), tl.max(mark_end, 0)

        target = end - count
        while _any_lane(target < end):
            more = target < end
            source += more.to(tl.int32)
            tl.store(ids + target, tl.load(pieces + source, mask=more, other=0), mask=more)
            target += more.to(tl.int32)
        done += BLOCK
