"""The CPU matcher: a memo in front of greedy longest match on the trie."""

import numpy as np

from .._jit.calls import address_of
from .._jit.compile import entry, kernel
from .._jit.memory import Buffer, Bytes, Int32s, Struct
from .._jit.spans import clear, items, reserve, subspan
from ..text.pack import empty, pack_some, start_packing
from ..text.read import Texts
from ..text.rules import Rules
from ..text.unicode import is_continuation
from ..text.words import SLACK, Words
from ..vocab.trie import CONTINUING_ROOT, FIRST_ROOT, try_step
from . import memo as memos
from .align import align
from .memo import SLOT_IDS, Memo, MemoCursor
from .pieces import Pieces
from .tokens import Tokens, end_texts, start_tokens

_PACKED_BYTES = 1 << 13  # Text is packed and matched in turns, so that it stays in the L1 cache.
_GROUP = 2048  # The memo's keys are made for this many words at a time.


class Workspace(Struct):
    """What one thread matches with."""

    nodes: Int32s
    unknown_id: int
    max_chars: int
    piece_sizes: Int32s
    prefix_size: int
    rules: Rules
    cursor: MemoCursor
    words: Words
    token_ends: Buffer[np.int32]


@kernel
def _walk(work: Workspace, word: Bytes, ids: Int32s, first: int) -> int:
    """Appends a word's longest pieces, or the unknown id, and returns the new count."""
    nodes, root, start, count, chars = work.nodes, FIRST_ROOT, 0, first, 0
    if len(word) > work.max_chars:
        for i in range(len(word)):
            chars += not is_continuation(word[i])
    while start < len(word):
        base, best, best_end, i = root, -1, start, start
        while i < len(word):
            steps, base, piece = try_step(nodes, base, word[i])
            if not steps:
                break
            i += 1
            best, best_end = (piece, i) if piece >= 0 else (best, best_end)
        if best < 0 or chars > work.max_chars:
            ids[first] = work.unknown_id
            return first + 1
        ids[count] = best
        root, start, count = CONTINUING_ROOT, best_end, count + 1
    return count


@kernel
def _match_elsewhere(
    work: Workspace, w: int, text: Bytes, start: int, end: int, ids: Int32s, at: int
) -> int:
    """Writes the ids of a word that is not in its home slot, and returns their count."""
    count, slot = memos.recall(work.cursor, w, text, start, end, ids, at)
    if not count:
        count = _walk(work, subspan(text, start, end), ids, at) - at
        memos.remember(work.cursor, w, slot, text, start, end, ids, at, count)
    return count


@kernel
def _match_group(
    work: Workspace,
    text: Bytes,
    starts: Int32s,
    ends: Int32s,
    ids: Int32s,
    count: int,
    token_ends: Int32s,
) -> int:
    slots = work.cursor.memo.slots
    keys, homes = memos.find_homes(work.cursor, text, starts, ends)
    for w in range(len(starts)):
        found = memos.recall_at_home(slots, keys, homes, w, ids, count)
        count += found if found else _match_elsewhere(work, w, text, starts[w], ends[w], ids, count)
        token_ends[w] = count
    return count


@kernel
def _match(work: Workspace, words: Words, aligned: bool, tokens: Tokens) -> None:
    text, text_ends = reserve(words.text, SLACK), items(words.text_ends)
    starts, ends = items(words.starts), items(words.ends)
    known = tokens.ids.size
    most = min(len(text), len(starts) * work.max_chars)  # A piece takes at least one character.
    ids = reserve(tokens.ids, most + SLOT_IDS)
    ids, count = subspan(ids, known, len(ids)), 0
    token_ends = reserve(work.token_ends, len(starts))
    for first in range(0, len(starts), _GROUP):
        last = min(first + _GROUP, len(starts))
        group_starts, group_ends = subspan(starts, first, last), subspan(ends, first, last)
        count = _match_group(
            work, text, group_starts, group_ends, ids, count, subspan(token_ends, first, last)
        )
    tokens.ids.size = known + count
    end_texts(tokens, text_ends, token_ends, known)
    if aligned:
        align(work.piece_sizes, work.prefix_size, words, token_ends, tokens)
    clear(work.token_ends)


@kernel
def _encode(work: Workspace, texts: Texts, first: int, last: int, tokens: Tokens) -> None:
    """Runs the text stage and the matcher in turns, over the texts from `first` up to `last`."""
    rules, words = work.rules, work.words
    start_packing(words, first)
    start_tokens(tokens)
    while words.index < last:
        pack_some(rules, texts, words, last, _PACKED_BYTES)
        _match(work, words, texts.aligned, tokens)
        empty(words)


@entry
def find_kernel() -> int:
    return address_of(_encode)


@entry
def match_packed(work: Workspace, words: Words, tokens: Tokens) -> None:
    start_tokens(tokens)
    _match(work, words, words.origins.size > 0, tokens)


def make_workspace(pieces: Pieces, memo: Memo) -> Workspace:
    return Workspace(
        nodes=pieces.trie.numpy(),
        unknown_id=pieces.unknown_id,
        max_chars=pieces.max_chars,
        piece_sizes=pieces.sizes,
        prefix_size=len(pieces.prefix),
        cursor=MemoCursor(memo=memo),
        words=Words(),
    )


def warm_up(pieces: Pieces, memo: Memo) -> None:
    """Fills a memo with the vocabulary's own words, by matching them."""
    match_packed(make_workspace(pieces, memo), pieces.whole_words().as_words(), Tokens())
