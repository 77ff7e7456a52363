"""Unigram's choice of pieces: the path through a word with the best total score.

To break near-ties as the `sentencepiece` package does, scores add up as it adds them: in float32,
from the start of the text, and from zero again whenever the total passes RESTART. So a word's best
path depends a little on what precedes it, and `best_path` says how safe its result is to reuse.
"""

import numpy as np

from ..jit.compile import inline, kernel
from ..jit.memory import Buffer, Bytes, Float32s, Int32s, Struct
from ..jit.simd import fill_run
from ..jit.spans import append, clear, items, reserve
from ..text.unicode import utf8_size
from ..vocab.trie import FIRST_ROOT, try_step

RESTART = 100_000.0
UNKNOWN = -1  # as a piece on the path: one character that no piece covers

_UNREACHED = -1
_NO_RIVAL = 1e30
_ROUNDING = 2.0**-22  # four times float32's relative error: two paths, both now and when reused


class Lattice(Struct):
    nodes: Int32s
    scores: Float32s  # by id, and last that of an unknown character
    largest_score: int  # in size, rounded well up
    # By byte position, of the best path that ends there:
    totals: Buffer[np.float32]
    leads: Buffer[np.float32]  # how far it beats the next best
    pieces: Buffer[np.int32]
    starts: Buffer[np.int32]  # of its last piece
    path: Buffer[np.int32]  # the result: where its pieces end, last first


@inline
def add_score(total: float, score: float) -> float:
    return np.float32(total) + np.float32(score)  # type: ignore[return-value]


@inline
def _offer(
    totals: Float32s,
    leads: Float32s,
    pieces: Int32s,
    starts: Int32s,
    start: int,
    end: int,
    piece: int,
    total: float,
) -> None:
    best = totals[end] if starts[end] != _UNREACHED else -_NO_RIVAL
    if total > best:
        totals[end], leads[end], pieces[end], starts[end] = total, total - best, piece, start
    else:
        leads[end] = min(leads[end], best - total)


@kernel
def best_path(lattice: Lattice, word: Bytes, total: float) -> tuple[float, int]:
    """Fills `lattice.path`, given the total so far, and returns the new total.

    Also returns a bound: after any total smaller than that, rounding cannot change the path.
    """
    nodes, scores, size = lattice.nodes, lattice.scores, len(word)
    totals, leads = reserve(lattice.totals, size + 1), reserve(lattice.leads, size + 1)
    pieces, starts = reserve(lattice.pieces, size + 1), reserve(lattice.starts, size + 1)
    unknown_score = scores[len(scores) - 1]
    fill_run(starts, 0, size + 1, _UNREACHED)
    totals[0], start, furthest, chars = total, 0, 0, 0
    while start < size:
        here = totals[start]
        if abs(here) > RESTART:
            for i in range(start, furthest + 1):
                totals[i] = add_score(totals[i], -here)
            here = 0.0
        char_end, base, is_covered = start + utf8_size(word[start]), FIRST_ROOT, False
        for end in range(start + 1, size + 1):
            steps, base, piece = try_step(nodes, base, word[end - 1])
            if not steps:
                break
            if piece >= 0:
                _offer(
                    totals, leads, pieces, starts, start, end, piece, add_score(here, scores[piece])
                )
                is_covered, furthest = is_covered | (end == char_end), max(furthest, end)
        if not is_covered:
            _offer(
                totals,
                leads,
                pieces,
                starts,
                start,
                char_end,
                UNKNOWN,
                add_score(here, unknown_score),
            )
        start, furthest, chars = char_end, max(furthest, char_end), chars + 1

    lattice.path.size, end, lead = 0, size, _NO_RIVAL
    while end:
        append(lattice.path, end)
        lead, end = min(lead, leads[end]) if pieces[end] != UNKNOWN else 0.0, starts[end]
    reach = chars * lattice.largest_score
    return totals[size], int(max(min(lead / (chars * _ROUNDING), RESTART) - reach, 0.0))


@inline
def path_piece(lattice: Lattice, index: int) -> tuple[int, int, int]:
    """The id, start and end of a piece of the last path, counted from the word's start."""
    end = items(lattice.path)[lattice.path.size - 1 - index]
    return reserve(lattice.pieces, end + 1)[end], reserve(lattice.starts, end + 1)[end], end


@kernel
def shrink(lattice: Lattice) -> None:
    clear(lattice.totals, lattice.leads, lattice.pieces, lattice.starts, lattice.path)
