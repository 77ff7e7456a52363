"""Unigram's choice of pieces: the path through a word with the best total score.

Near-ties depend on how scores are added up. Hugging Face's tokenizers adds them in float64, from
the start of each word. The `sentencepiece` package adds them in float32, from the start of the
text, and from zero again whenever the total passes RESTART. There a word's best path depends a
little on what precedes it, so `best_path` says how safe its result is to reuse.
"""

import numpy as np

from ..._jit.compile import inline, kernel
from ..._jit.memory import Buffer, Bytes, Float32s, Int32s, Int64s, Span, Struct
from ..._jit.scalars import add_as_float32, select
from ..._jit.spans import append, clear, items, reserve
from ...text.trie import FIRST_ROOT, try_step
from ...text.unicode import utf8_size

RESTART = 100_000.0
UNKNOWN = -1  # On a path, this stands for one character that no piece covers.
NO_SCORE = -1e30  # A position that no path reaches has this, as does a trie node that is no piece.

_START = 0xFFFFFFFF  # These bits of a choice hold its start.
# This is four times float32's relative error: for two paths, both now and when one is reused.
_ROUNDING = 2.0**-22


class Lattice(Struct):
    nodes: Int32s
    # One of these two is given. It holds NO_SCORE, each id's score, and an unknown character's.
    scores: Float32s
    wide_scores: Span[np.float64]
    largest_score: int  # No score is larger than this in size.
    # For each byte position, these describe the best path that ends there.
    totals: Buffer[np.float64]
    rivals: Buffer[np.float64]  # This is the total of the next best path.
    choices: Buffer[np.int64]  # This is its last piece, as `id << 32 | start`.
    path: Buffer[np.int32]  # This is the result: where the pieces end, last first.


@inline
def score_of(scores: Float32s, piece: int) -> float:
    return scores[piece + 1]


@inline
def _extended(total: float, scores: Float32s, wide_scores: Span[np.float64], piece: int) -> float:
    """Returns a path's total with one more piece, in the precision of the scores that are given."""
    if len(wide_scores):
        return total + wide_scores[piece + 1]
    return add_as_float32(total, score_of(scores, piece))


@inline
def _offer(
    totals: Span[np.float64],
    rivals: Span[np.float64],
    choices: Int64s,
    end: int,
    choice: int,
    total: float,
) -> None:
    """Keeps a path if it is the best so far. There is no branch, since none could be predicted."""
    best = totals[end]
    choices[end] = select(total > best, choice, choices[end])
    totals[end], rivals[end] = max(total, best), max(min(total, best), rivals[end])


@kernel
def best_path(lattice: Lattice, word: Bytes, total: float) -> tuple[float, int]:
    """Fills `lattice.path`, given the total so far, and returns the new total.

    Also returns a bound: after any total smaller than that, rounding cannot change the path.
    """
    nodes, scores, wide_scores, size = lattice.nodes, lattice.scores, lattice.wide_scores, len(word)
    totals, rivals = reserve(lattice.totals, size + 1), reserve(lattice.rivals, size + 1)
    choices, unknown = reserve(lattice.choices, size + 1), len(scores) + len(wide_scores) - 2
    for i in range(size + 1):
        totals[i] = rivals[i] = NO_SCORE
    totals[0], start, furthest, chars = total, 0, 0, 0
    while start < size:
        here = totals[start]
        # The rivals can stay as they are, since the bound never reaches this far.
        if abs(here) > RESTART and not len(wide_scores):
            for i in range(start, furthest + 1):
                totals[i] = add_as_float32(totals[i], -here)
            here = 0.0
        char_end, base, is_covered = start + utf8_size(word[start]), FIRST_ROOT, False
        for end in range(start + 1, size + 1):
            steps, base, piece = try_step(nodes, base, word[end - 1])
            if not steps:
                break
            extended = _extended(here, scores, wide_scores, piece)
            _offer(totals, rivals, choices, end, piece << 32 | start, extended)
            is_covered, furthest = is_covered | (end == char_end) & (piece >= 0), max(furthest, end)
        if not is_covered:
            extended = _extended(here, scores, wide_scores, unknown)
            _offer(totals, rivals, choices, char_end, UNKNOWN << 32 | start, extended)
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
    """Returns the id of a piece of the last path, and its start and end within the word."""
    end = items(lattice.path)[lattice.path.size - 1 - index]
    choice = reserve(lattice.choices, end + 1)[end]
    return choice >> 32, choice & _START, end


@kernel
def shrink(lattice: Lattice) -> None:
    """Gives back the memory that a very long word took."""
    clear(lattice.totals, lattice.rivals, lattice.choices, lattice.path)
