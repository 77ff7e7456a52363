"""Unigram's choice of pieces: the path through a word with the best total score.

To break near-ties as the `sentencepiece` package does, scores add up as it adds them: in float32,
from the start of the text, and from zero again whenever the total passes RESTART. So a word's best
path depends a little on what precedes it, and `best_path` says how safe its result is to reuse.
"""

import numpy as np

from ..._jit.compile import inline, kernel
from ..._jit.memory import Buffer, Bytes, Float32s, Int32s, Int64s, Struct
from ..._jit.scalars import larger, select, smaller
from ..._jit.spans import append, clear, items, reserve
from ...text.trie import FIRST_ROOT, try_step
from ...text.unicode import utf8_size

RESTART = 100_000.0
UNKNOWN = -1  # as a piece on the path: one character that no piece covers
NO_SCORE = -1e30  # of a position that no path reaches, and of a trie node that is no piece

_START = 0xFFFFFFFF
_ROUNDING = 2.0**-22  # four times float32's relative error: two paths, both now and when reused


class Lattice(Struct):
    nodes: Int32s
    scores: Float32s  # NO_SCORE, then by id, and last that of an unknown character
    largest_score: int  # in size, rounded well up
    # By byte position, of the best path that ends there:
    totals: Buffer[np.float32]
    rivals: Buffer[np.float32]  # the total of the next best
    choices: Buffer[np.int64]  # its last piece: `id << 32 | start`
    path: Buffer[np.int32]  # the result: where its pieces end, last first


@inline
def add_score(total: float, score: float) -> float:
    return np.float32(total) + np.float32(score)  # type: ignore[return-value]


@inline
def score_of(scores: Float32s, piece: int) -> float:
    return scores[piece + 1]


@inline
def _offer(
    totals: Float32s, rivals: Float32s, choices: Int64s, end: int, choice: int, total: float
) -> None:
    """Without a branch, since which path wins is anyone's guess."""
    best = totals[end]
    choices[end] = select(total > best, choice, choices[end])
    totals[end], rivals[end] = larger(total, best), larger(smaller(total, best), rivals[end])


@kernel
def best_path(lattice: Lattice, word: Bytes, total: float) -> tuple[float, int]:
    """Fills `lattice.path`, given the total so far, and returns the new total.

    Also returns a bound: after any total smaller than that, rounding cannot change the path.
    """
    nodes, scores, size = lattice.nodes, lattice.scores, len(word)
    totals, rivals = reserve(lattice.totals, size + 1), reserve(lattice.rivals, size + 1)
    choices, unknown_score = reserve(lattice.choices, size + 1), scores[len(scores) - 1]
    for i in range(size + 1):
        totals[i] = rivals[i] = NO_SCORE
    totals[0], start, furthest, chars = total, 0, 0, 0
    while start < size:
        here = totals[start]
        if abs(here) > RESTART:  # the rivals can stay: the bound never reaches this far
            for i in range(start, furthest + 1):
                totals[i] = add_score(totals[i], -here)
            here = 0.0
        char_end, base, is_covered = start + utf8_size(word[start]), FIRST_ROOT, False
        for end in range(start + 1, size + 1):
            steps, base, piece = try_step(nodes, base, word[end - 1])
            if not steps:
                break
            _offer(
                totals,
                rivals,
                choices,
                end,
                piece << 32 | start,
                add_score(here, score_of(scores, piece)),
            )
            is_covered, furthest = is_covered | (end == char_end) & (piece >= 0), max(furthest, end)
        if not is_covered:
            _offer(
                totals,
                rivals,
                choices,
                char_end,
                UNKNOWN << 32 | start,
                add_score(here, unknown_score),
            )
        start, furthest, chars = char_end, max(furthest, char_end), chars + 1

    lattice.path.size, end, lead = 0, size, -NO_SCORE
    while end:
        append(lattice.path, end)
        lead = min(lead, totals[end] - rivals[end]) if choices[end] >> 32 != UNKNOWN else 0.0
        end = choices[end] & _START
    reach = chars * lattice.largest_score
    return totals[size], int(max(min(lead / (chars * _ROUNDING), RESTART) - reach, 0.0))


@inline
def path_piece(lattice: Lattice, index: int) -> tuple[int, int, int]:
    """The id, start and end of a piece of the last path, counted from the word's start."""
    end = items(lattice.path)[lattice.path.size - 1 - index]
    choice = reserve(lattice.choices, end + 1)[end]
    return choice >> 32, choice & _START, end


@kernel
def shrink(lattice: Lattice) -> None:
    clear(lattice.totals, lattice.rivals, lattice.choices, lattice.path)
