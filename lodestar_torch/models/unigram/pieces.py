"""A Unigram vocabulary as the trie and the scores that Viterbi runs on."""

import math
from collections.abc import Collection

import numpy as np

from ...text.charsmap import SPACE_SYMBOL
from ...text.trie import Keys, pack_trie
from .viterbi import NO_SCORE, Lattice
from .vocabulary import BYTE_PIECES, MATCHABLE, SentencePieceVocabulary
from .vocabulary import SentencePieceType as Type

UNKNOWN_PENALTY = 10  # An unknown character scores this much below the lowest piece.
WARM_WORDS = 50_000  # A memo starts with at most this many of the vocabulary's own words.


def choosable_pieces(
    vocabulary: SentencePieceVocabulary, added: Collection[int], find_control: bool
) -> tuple[dict[str, int], list[int]]:
    """Returns the pieces that Viterbi may choose, and the ids of the byte pieces, if there are any.

    An `added` token that is no ordinary piece is found in the text as it stands, or not at all.
    But with `find_control`, as in transformers, text that only normalizes to one gives it too.
    """
    kinds = frozenset(Type) - {Type.UNUSED} if find_control else MATCHABLE
    chosen = {
        piece: i
        for (piece, _, i), kind in zip(vocabulary.pieces, vocabulary.types, strict=True)
        if kind in kinds and (i not in added or find_control or kind in (Type.NORMAL, Type.BYTE))
    }
    return chosen, [*map(chosen.pop, BYTE_PIECES)] if Type.BYTE in vocabulary.types else []


class UnigramPieces:
    """The pieces with a space for each `▁`, and with the scores that `sentencepiece` gives them."""

    def __init__(
        self, vocabulary: SentencePieceVocabulary, added: Collection[int], find_control: bool
    ) -> None:
        types, pieces = np.array(vocabulary.types), vocabulary.pieces
        scores = np.array([piece.score for piece in pieces], np.float32)
        ordinary = scores[types == Type.NORMAL]
        lowest = ordinary.min() if len(ordinary) else 0
        ids, self.byte_ids = choosable_pieces(vocabulary, added, find_control)
        chosen = {
            piece.replace(SPACE_SYMBOL, " ").encode(): i
            for piece, i in ids.items()
            if " " not in piece
        }
        user_defined = [
            pieces[i] for i in np.flatnonzero(types == Type.USER_DEFINED).tolist() if i not in added
        ]
        for piece, _, i in user_defined:  # With this score, they win against any other pieces.
            scores[i] = 0.1 * (len(piece.encode()) - 1)
        self.protected = [piece.piece for piece in user_defined]
        scores = np.append(scores, np.float32(lowest) - np.float32(UNKNOWN_PENALTY))
        self.scores = np.append(np.float32(NO_SCORE), scores)
        self.largest_score = math.ceil(abs(scores).max()) + 1
        self.trie = pack_trie(Keys.of(list(chosen), chosen.values()))
        self.splits = not any(key.rfind(b" ") > 0 for key in chosen)
        # A vocabulary lists its commonest pieces first.
        self.common_words = [key.decode() for key in chosen if key.startswith(b" ")][:WARM_WORDS]
        self.unknown_id = vocabulary.unk_id

    def lattice(self) -> Lattice:
        """Makes the working memory for one thread's Viterbi."""
        return Lattice(
            nodes=self.trie.numpy(), scores=self.scores, largest_score=self.largest_score
        )
