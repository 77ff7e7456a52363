"""Turns the words of normalized text into tokens, from the memo or else by Viterbi.

A word runs from one space up to the next. The memo holds a word's ids and, as one more id, the
bound that `best_path` gave for them.
"""

import numpy as np

from ..._jit.compile import inline, kernel
from ..._jit.memory import Buffer, Bytes, Float32s, Int32s, Struct
from ..._jit.scalars import add_as_float32, low_bits
from ..._jit.simd import BLOCK, LANES, equal, load_block, store_positions
from ..._jit.spans import append, items, reserve, subspan
from ...text.charsmap import Charsmap, Normalized
from ...text.normalize import SPACE
from ...text.scan import Scanner
from ...text.words import SLACK
from .. import memo as memos
from ..memo import SLOT_IDS, MemoCursor
from ..tokens import Tokens
from .viterbi import UNKNOWN, Lattice, best_path, path_piece, score_of

SYMBOL_UTF8 = 0x8196E2  # These are the three bytes of `▁`, in little-endian order.


class Model(Struct):
    charsmap: Charsmap
    raw_tokens: Scanner
    normalized_tokens: Scanner
    leading_space: int
    trims: bool  # Spaces are dropped at a text's ends and around its added tokens.
    strips_left: bool  # Any whitespace is dropped at a text's start.
    strips_right: bool
    marks_runs: bool  # Runs of spaces become `▁` before added tokens are looked for.
    splits_at_whitespace: bool  # What lies between whitespace is matched as a text of its own.
    only_spaces: bool  # All such whitespace is spaces by then, and each word gets a leading one.
    splits: bool  # No piece reaches across the start of a word.
    in_stretches: bool  # A text can be matched before all of it is read.
    fuses_words: bool  # One unknown token may reach across the start of a word.
    unknown_id: int
    byte_ids: Int32s  # These are empty without byte fallback.


class Workspace(Struct):
    model: Model
    cursor: MemoCursor
    lattice: Lattice
    normalized: Normalized
    edges: Buffer[np.int32]
    total: Float32s  # Its one item is the running score of the tokens before `added_up`.
    added_up: int
    after_unknown: bool
    at_start: bool  # The next word starts a text, and so may need a leading space.
    after_token: bool  # That text follows a token that was found after normalization.


@inline
def add_token(work: Workspace, tokens: Tokens, token_id: int, begin: int, end: int) -> None:
    append(tokens.ids, token_id)
    if work.normalized.aligned:
        append(tokens.offsets, begin, end)
        append(tokens.word_ids, tokens.next_word_id)


@inline
def _add_path(work: Workspace, text: Bytes, at: int, tokens: Tokens) -> None:
    """Appends the lattice's path through the word that starts at `text[at]`."""
    spans, begin, end = items(work.normalized.spans), 0, 0
    work.after_unknown &= work.model.fuses_words
    for i in range(work.lattice.path.size):
        piece, start, stop = path_piece(work.lattice, i)
        start, stop = at + start, at + stop
        # As in transformers, a word's space has the offsets of its first letter.
        if work.normalized.aligned:
            skips_space = work.model.trims or work.model.only_spaces
            first = start + (skips_space and text[start] == SPACE and start + 1 < len(text))
            begin, end = spans[2 * first], spans[2 * max(first, stop - 1) + 1]
        if piece == work.model.unknown_id and not len(work.model.byte_ids):
            piece = UNKNOWN  # Text that spells the unknown piece fuses with unknown text.
        if piece != UNKNOWN:
            add_token(work, tokens, piece, begin, end)
        elif len(work.model.byte_ids):
            for k in range(3 if text[start] == SPACE else stop - start):
                byte = SYMBOL_UTF8 >> 8 * k & 0xFF if text[start] == SPACE else text[start + k]
                add_token(work, tokens, work.model.byte_ids[byte], begin, end)
        elif not work.after_unknown:
            add_token(work, tokens, work.model.unknown_id, begin, end)
        elif work.normalized.aligned:
            items(tokens.offsets)[tokens.offsets.size - 1] = end
        work.after_unknown = piece == UNKNOWN
    tokens.next_word_id += 1


@inline
def _find_words(work: Workspace, splits: bool, text: Bytes, begin: int, end: int) -> Int32s:
    """Returns where each word starts, and then `end`."""
    edges, count = reserve(work.edges, (end - begin if splits else 0) + LANES + 2), 1
    edges[0] = begin
    for at in range(begin + 1, end if splits else 0, BLOCK):
        spaces = equal(load_block(text, at), SPACE) & low_bits(end - at)
        count = store_positions(edges, count, spaces, at)
    edges[count] = end
    return subspan(edges, 0, count + 1)


@kernel
def _add_up(work: Workspace, tokens: Tokens) -> float:
    """Brings the running score up to date. Most texts end before anything needs it."""
    ids, scores, total = items(tokens.ids), work.lattice.scores, work.total[0]
    for i in range(work.added_up, len(ids)):
        total = add_as_float32(total, score_of(scores, ids[i]))
    work.total[0], work.added_up = total, len(ids)
    return total


@kernel
def _match_word(
    work: Workspace, text: Bytes, w: int, start: int, stop: int, tokens: Tokens
) -> None:
    """Appends a word's tokens from the memo if their bound allows that, and else by Viterbi."""
    at, ids = tokens.ids.size, reserve(tokens.ids, memos.LONGEST_WORD + 1 + SLOT_IDS)
    padded, count, slot = reserve(work.normalized.text, SLACK), 0, memos.NO_SLOT
    if not work.normalized.aligned:  # The memo holds no offsets.
        count, slot = memos.recall(work.cursor, w, padded, start, stop, ids, at)
    bound = ids[at + count - 1] if count else 0
    if _most_total(work, at) < bound or abs(_add_up(work, tokens)) < bound:
        tokens.ids.size, work.after_unknown = at + count - 1, False
        return
    before = work.total[0]
    work.total[0], bound = best_path(work.lattice, subspan(text, start, stop), before)
    _add_path(work, text, start, tokens)
    work.added_up = tokens.ids.size
    if abs(before) < bound:
        ids, count = reserve(tokens.ids, 1 + SLOT_IDS), tokens.ids.size - at
        ids[at + count] = bound
        memos.remember(work.cursor, w, slot, padded, start, stop, ids, at, count + 1)


@inline
def _most_total(work: Workspace, count: int) -> int:
    """Returns a bound on the size of the running score after `count` tokens."""
    return int(abs(work.total[0])) + 1 + (count - work.added_up) * work.lattice.largest_score


@kernel
def match_words(work: Workspace, begin: int, end: int, tokens: Tokens) -> None:
    """Appends the tokens of some whole words of the normalized text."""
    text, aligned = reserve(work.normalized.text, SLACK), work.normalized.aligned
    edges, slots = _find_words(work, work.model.splits, text, begin, end), work.cursor.memo.slots
    words, w = len(edges) - 1, 0
    keys, homes = memos.find_homes(
        work.cursor, text, subspan(edges, 0, words), subspan(edges, 1, words + 1)
    )
    while w < words:
        ids, at = reserve(tokens.ids, SLOT_IDS * (words - w)), tokens.ids.size
        total, step = _most_total(work, at), work.lattice.largest_score
        while w < words and not aligned:  # Most words are found in their home slot.
            count = memos.recall_at_home(slots, keys, homes, w, ids, at) - 1
            if count < 0 or total >= ids[at + count]:
                break
            at, total, w = at + count, total + count * step, w + 1
        work.after_unknown &= at == tokens.ids.size
        tokens.ids.size = at
        if w < words:
            _match_word(work, subspan(text, 0, end), w, edges[w], edges[w + 1], tokens)
            w += 1


@inline
def restart(work: Workspace, tokens: Tokens) -> None:
    work.total[0], work.added_up = 0.0, tokens.ids.size
    work.after_unknown, work.at_start = False, True
