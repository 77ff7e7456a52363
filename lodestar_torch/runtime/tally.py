"""Counts words and finds unknown tokens in a call's chunks, on the threads that encoded them."""

import numpy as np

from .._jit.calls import address_of
from .._jit.compile import entry, inline, kernel
from .._jit.memory import Buffer, Bytes, Int32s, Struct
from .._jit.spans import append, items, reserve, subspan
from .._jit.threads import run_tasks
from ..text.counts import Counts, add
from .chunks import Chunks, chunk_count

# These flags describe a token. The first two tell where words start if a call is not aligned.
CONTINUES_WORD, ENDS_WORD, PUNCTUATION = 1, 2, 4
# A word of more pieces than this is really a sentence in a script without spaces. Keeping such
# words would make the table grow with the text.
MOST_PIECES = 32


class WorkerTally(Struct):
    """What one thread has counted."""

    word_count: int
    fragmented: Counts  # Its keys are the ids of words that have several pieces.
    # Each unknown token has its string's index, and in an aligned call its start and end there.
    unknowns: Buffer[np.int64]
    places: Buffer[np.int32]


class Tally(Struct):
    chunks: Chunks
    workers: list[WorkerTally]
    flags: Bytes  # These are by id.
    unknown_id: int
    counts_words: bool


@inline
def _count_fragmented(tally: Tally, own: WorkerTally, ids: Int32s) -> None:
    """Counts a word without the punctuation around it, if several pieces are left."""
    flags, start, end = tally.flags, 0, len(ids)
    while start < end and flags[ids[start]] & PUNCTUATION:
        start += 1
    while start < end and flags[ids[end - 1]] & PUNCTUATION:
        end -= 1
    if 1 < end - start <= MOST_PIECES:
        add(own.fragmented, subspan(ids, start, end), 1)


@inline
def _list_continuing(flags: Bytes, ids: Int32s, word_ids: Int32s, places: Int32s) -> int:
    """Lists the tokens of one text that continue a word, and returns their count.

    Each place is written, and kept only if the count moves on, which avoids a branch.
    """
    count = 0
    if len(word_ids):
        for at in range(1, len(ids)):
            places[count] = at
            count += word_ids[at] == word_ids[at - 1]
    else:
        allowed = 0
        for at in range(len(ids)):
            own, places[count] = flags[ids[at]], at
            count, allowed = count + (own & allowed), CONTINUES_WORD * (not own & ENDS_WORD)
    return count


@inline
def _count_words(tally: Tally, own: WorkerTally, index: int) -> None:
    tokens, aligned = tally.chunks.each[index].tokens, tally.chunks.layout.aligned
    bounds, places = items(tokens.bounds), reserve(own.places, tokens.ids.size)
    for text in range(len(bounds) - 1):
        first, last = bounds[text], bounds[text + 1]
        ids = subspan(items(tokens.ids), first, last)
        word_ids = subspan(items(tokens.word_ids), first * aligned, last * aligned)
        count, run = _list_continuing(tally.flags, ids, word_ids, places), 0
        own.word_count += len(ids) - count
        for i in range(count):
            if i + 1 == count or places[i + 1] != places[i] + 1:
                _count_fragmented(tally, own, subspan(ids, places[run] - 1, places[i] + 1))
                run = i + 1


@inline
def _find_unknowns(tally: Tally, own: WorkerTally, index: int) -> None:
    chunks, unknown_id = tally.chunks, tally.unknown_id
    tokens, layout = chunks.each[index].tokens, chunks.layout
    ids, offsets, bounds = items(tokens.ids), items(tokens.offsets), items(tokens.bounds)
    first_text = items(chunks.cuts)[index] * layout.texts_per_row
    for text in range(len(bounds) - 1):
        found = 0
        for at in range(bounds[text], bounds[text + 1]):  # This first look is vectorized.
            found += ids[at] == unknown_id
        for at in range(bounds[text], bounds[text + 1] if found else 0):
            if ids[at] == unknown_id:
                string = first_text + text
                if layout.is_split:
                    string = items(chunks.word_bounds)[string] + items(tokens.word_ids)[at]
                start, end = (offsets[2 * at], offsets[2 * at + 1]) if layout.aligned else (0, 0)
                append(own.unknowns, string, start, end)


@kernel
def _tally_chunk(tally: Tally, index: int, worker: int) -> None:
    if tally.counts_words:
        _count_words(tally, tally.workers[worker], index)
    _find_unknowns(tally, tally.workers[worker], index)


@entry
def tally_chunks(tally: Tally) -> None:
    """Adds a call's tokens to the tally. The CPU must have matched them."""
    chunks = tally.chunks
    run_tasks(chunks.pool, address_of(_tally_chunk), address_of(tally), 0, chunk_count(chunks))
