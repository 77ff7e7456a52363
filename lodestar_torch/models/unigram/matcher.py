"""Unigram as Hugging Face's tokenizers runs it: each word by itself, with scores in float64.

This is a `WordMatcher`, so its words come from the text stage that the other models use, with any
normalizer and pre-tokenizer steps.
"""

from collections.abc import Collection, Sequence

import numpy as np

from ..._jit.compile import entry, entry_address, inline, kernel
from ..._jit.lazy import lazy
from ..._jit.memory import Int32s, Struct
from ..._jit.scalars import is_one_of
from ..._jit.spans import append, subspan
from ...text.scan import marked_id
from ...text.trie import Keys, pack_trie
from ...text.unicode import MARKER
from ...text.words import PackedWords
from ..words import Matching
from .pieces import UNKNOWN_PENALTY, WARM_WORDS
from .viterbi import NO_SCORE, UNKNOWN, Lattice, best_path, path_piece, shrink


class State(Struct):
    lattice: Lattice
    unknown_id: int  # This is negative if the model has no unknown piece.
    byte_ids: Int32s  # These are empty without byte fallback.


@inline
def _add(matching: Matching, token_id: int, start: int, end: int) -> None:
    matching.ids[matching.count] = token_id
    matching.count += 1
    append(matching.spans, start, end)


@kernel
def _add_unknown(state: State, matching: Matching, start: int, end: int) -> None:
    """Adds one token for a run of unknown characters, or one for each of its bytes."""
    if len(state.byte_ids):
        for at in range(start, end):
            _add(matching, state.byte_ids[matching.text[at]], start, end)
    elif state.unknown_id >= 0:
        _add(matching, state.unknown_id, start, end)
    else:
        raise ValueError(
            "a text holds a character that the vocabulary lacks, and the model has no unknown "
            "piece; train it with an unk_token"
        )


@entry
def _match_word(state: State, matching: Matching, start: int, end: int) -> None:
    lattice, text, matching.spans.size = state.lattice, matching.text, 0
    if text[start] == MARKER:
        _add(matching, marked_id(text, start), start, end)
        return
    best_path(lattice, subspan(text, start, end), 0.0)
    i, count = 0, lattice.path.size
    while i < count:
        piece, first, last = path_piece(lattice, i)
        i += 1
        # Text that spells the unknown piece fuses with unknown text.
        while i < count and is_one_of(piece, UNKNOWN, state.unknown_id):
            following, _, following_end = path_piece(lattice, i)
            if not is_one_of(following, UNKNOWN, state.unknown_id):
                break
            piece, last, i = UNKNOWN, following_end, i + 1
        if piece == UNKNOWN:
            _add_unknown(state, matching, start + first, start + last)
        else:
            _add(matching, piece, start + first, start + last)
    shrink(lattice)


class UnigramMatcher:
    """A `WordMatcher` for the pieces in `chosen`, whose words mostly start with `mark`."""

    prefix = b""
    most_tokens_per_word = 1 << 31
    most_tokens_per_char = 4  # Byte fallback gives a token for each byte.

    def __init__(
        self,
        chosen: dict[str, int],
        scores: Sequence[float],
        *,
        unknown_id: int,
        byte_ids: list[int],
        added_ids: Collection[int],
        mark: str,
    ) -> None:
        self._unknown_id, self._byte_ids = unknown_id, byte_ids
        self._scores = np.array([NO_SCORE, *scores, min(scores) - UNKNOWN_PENALTY], np.float64)
        keys = Keys.of([*map(str.encode, chosen)], chosen.values())
        self._trie = pack_trie(keys)
        self.sizes = np.ones(max(len(scores) - 1, *added_ids, 0) + 1, np.int32)
        self.sizes[keys.ids] = np.diff(keys.bounds)
        self.unsized = np.zeros(len(self.sizes), np.uint8)
        unsized = [unknown_id] * (unknown_id >= 0) + byte_ids
        self.sizes[unsized] = self.unsized[unsized] = 1  # Each covers a byte at least.
        self._common = [piece for piece in chosen if piece.startswith(mark)][:WARM_WORDS]

    @lazy
    def kernel(self) -> int:
        return entry_address(_match_word)

    def state(self) -> State:
        lattice = Lattice(nodes=self._trie.numpy(), wide_scores=self._scores)
        return State(lattice=lattice, unknown_id=self._unknown_id, byte_ids=self._byte_ids)

    def common_words(self) -> PackedWords:
        return PackedWords.of_keys(
            Keys.of([*map(str.encode, self._common)], range(len(self._common)))
        )
