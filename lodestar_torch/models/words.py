"""Encodes for a model that matches each word by itself: the text stage, a memo, then the model.

The model supplies a `WordMatcher`, whose kernel runs only for the words that the memo lacks.
"""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .._jit.calls import raise_any, try_call
from .._jit.compile import entry, entry_address, kernel
from .._jit.lazy import lazy
from .._jit.memory import Buffer, Bytes, Int32s, Struct
from .._jit.spans import clear, items, reserve, subspan
from ..text.pack import empty, pack_some, start_packing
from ..text.read import Texts
from ..text.rules import Rules
from ..text.stage import TextStage
from ..text.words import SLACK, PackedWords, Words
from . import memo as memos
from .align import Trimming, align, trim_offsets
from .memo import SLOT_IDS, Memo, MemoCursor, MemoKeeper
from .tokens import Tokens, end_texts, start_tokens

_PACKED_BYTES = 1 << 13  # Text is packed and matched in turns, so that it stays in the L1 cache.
_GROUP = 2048  # The memo's keys are made for this many words at a time.


class Matching(Struct):
    """What a matcher's kernel reads and writes."""

    text: Bytes
    ids: Int32s
    count: int  # This many ids are there. The kernel adds its word's after them.
    spans: Buffer[np.int32]  # A matcher with unsized ids leaves each token's start and end here.


class WordMatcher(Protocol):
    """A model's way from one word to its ids."""

    sizes: NDArray[np.int32]  # This holds each id's size in bytes.
    # This marks the ids whose size varies from word to word. It is empty if there are none.
    unsized: NDArray[np.uint8]
    prefix: bytes  # It is counted in the size of each piece after a word's first.
    most_tokens_per_word: int
    most_tokens_per_char: int  # This counts normalized characters.

    @property
    def kernel(self) -> int:
        """The address of `match(state, matching, start, end)`, which matches one word."""

    def state(self) -> Struct:
        """Makes the kernel's first argument, for one thread."""

    def common_words(self) -> PackedWords:
        """Returns words to warm a memo with, commonest first."""


class Workspace(Struct):
    """What one thread matches with."""

    match_word: int
    state: Struct
    most_tokens_per_word: int
    piece_sizes: Int32s
    unsized: Bytes
    prefix_size: int
    trimming: Trimming
    rules: Rules
    cursor: MemoCursor
    words: Words
    matching: Matching
    token_ends: Buffer[np.int32]


@kernel
def _match_elsewhere(
    work: Workspace, w: int, text: Bytes, start: int, end: int, ids: Int32s, at: int
) -> int:
    """Writes the ids of a word that is not in its home slot, and returns their count."""
    count, slot = memos.recall(work.cursor, w, text, start, end, ids, at)
    if not count:
        matching = work.matching
        matching.text, matching.ids, matching.count = text, ids, at
        raise_any(try_call(work.match_word, work.state, matching, start, end))
        count = matching.count - at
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
    w = 0
    while w < len(starts):
        # Most words are in their home slot. Without a call in it, this loop keeps to registers.
        while w < len(starts):
            found = memos.recall_at_home(slots, keys, homes, w, ids, count)
            if not found:
                break
            token_ends[w] = count = count + found
            w += 1
        if w < len(starts):
            count += _match_elsewhere(work, w, text, starts[w], ends[w], ids, count)
            token_ends[w] = count
            w += 1
    return count


@kernel
def _align_unsized(
    work: Workspace, words: Words, token_ends: Int32s, tokens: Tokens, first: int
) -> None:
    """Matches each word that has an unsized id again, to learn its tokens' offsets."""
    matching, ids, offsets = work.matching, items(tokens.ids), items(tokens.offsets)
    starts, ends, origins = items(words.starts), items(words.ends), items(words.origins)
    token = first
    for w in range(len(starts)):
        last, is_unsized = first + token_ends[w], 0
        for i in range(token, last):
            is_unsized |= work.unsized[ids[i]]
        if is_unsized and last - token > 1:
            matching.text, matching.ids, matching.count = items(words.text), ids, token
            raise_any(try_call(work.match_word, work.state, matching, starts[w], ends[w]))
            spans = items(matching.spans)
            for i in range(0, len(spans), 2):
                offsets[2 * token + i] = origins[spans[i]]
                offsets[2 * token + i + 1] = origins[spans[i + 1] - 1] + 1
        token = last


@entry
def _match(work: Workspace, words: Words, aligned: bool, tokens: Tokens) -> None:
    text, text_ends = reserve(words.text, SLACK), items(words.text_ends)
    starts, ends = items(words.starts), items(words.ends)
    known = tokens.ids.size
    most = min(len(text), len(starts) * work.most_tokens_per_word)  # A piece takes a byte or more.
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
        if len(work.trimming.spaces):
            trim_offsets(work.trimming, words, token_ends, tokens)
        if len(work.unsized):
            _align_unsized(work, words, token_ends, tokens, known)
    clear(work.token_ends, work.matching.spans)


@entry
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
def match_packed(work: Workspace, words: Words, tokens: Tokens) -> None:
    start_tokens(tokens)
    _match(work, words, words.origins.size > 0, tokens)


def _workspace(matcher: WordMatcher, memo: Memo) -> Workspace:
    return Workspace(
        match_word=matcher.kernel,
        state=matcher.state(),
        most_tokens_per_word=matcher.most_tokens_per_word,
        piece_sizes=matcher.sizes,
        unsized=matcher.unsized,
        prefix_size=len(matcher.prefix),
        cursor=MemoCursor(memo=memo),
        words=Words(),
        matching=Matching(),
    )


class WordEncoder:
    """An `Encoder` whose words can also be packed in one place and matched in another."""

    cost_per_char = 1

    def __init__(
        self,
        stage: TextStage,
        matcher: WordMatcher,
        memo: MemoKeeper | None,
        trimming: Trimming | None = None,
    ) -> None:
        def warm_up(memo: Memo) -> None:
            match_packed(_workspace(matcher, memo), matcher.common_words().as_words(), Tokens())

        self.stage, self.matcher, self.memo = stage, matcher, memo or MemoKeeper(warm_up)
        self.id_count = len(matcher.sizes)
        self.most_tokens_per_char = matcher.most_tokens_per_char * stage.rules.growth
        self.trimming = trimming or Trimming()
        self.rewrites_text = stage.callback is not None

    @lazy
    def kernel(self) -> int:
        return entry_address(_encode) if self.stage.is_compiled else 0

    def workspace(self, memo: Memo) -> Workspace:
        work = _workspace(self.matcher, memo)
        work.rules, work.trimming = self.stage.rules, self.trimming
        return work

    def normalize(self, text: str) -> str:
        return self.stage.normalize(text)

    normalize_token = normalize
