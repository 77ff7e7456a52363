"""Builds the tables that the Unigram kernels run on."""

import functools
import math
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from ..jit.lazy import lazy
from ..text.charsmap import Normalized, make_charsmap, normalize_str
from ..text.read import Texts, read_whole
from ..text.scan import make_scanner, patterns_of
from ..vocab.added import AddedToken
from ..vocab.sentencepiece import (
    BYTE_PIECES,
    MATCHABLE,
    SPACE_SYMBOL,
    SentencePieceNormalization,
    SentencePieceType,
    SentencePieceVocabulary,
)
from ..vocab.trie import Keys, pack_trie
from . import unigram
from .memo import Memo, MemoKeeper, Reader
from .tokens import Tokens
from .unigram_words import Model, Workspace
from .viterbi import NO_SCORE, Lattice

_UNKNOWN_PENALTY = 10
_WARM_WORDS = 50_000
_LEADING_SPACE = {
    "never": unigram.NEVER,
    "if_missing": unigram.IF_MISSING,
    "always": unigram.ALWAYS,
}


class UnigramPieces:
    """The pieces that Viterbi may choose. Those of a type that is not matchable never get in."""

    def __init__(
        self, vocabulary: SentencePieceVocabulary, added: Mapping[int, AddedToken]
    ) -> None:
        types, pieces = np.array(vocabulary.types), vocabulary.pieces
        scores = np.array([piece.score for piece in pieces], np.float32)
        ordinary = scores[types == SentencePieceType.NORMAL]
        lowest = ordinary.min() if len(ordinary) else 0
        # An added token that is no ordinary piece is found in the text as it stands, or not at all.
        found_whole = {i for i in added if i < len(types) and types[i] != SentencePieceType.NORMAL}
        chosen = {
            piece.replace(SPACE_SYMBOL, " ").encode(): i
            for (piece, _, i), kind in zip(pieces, vocabulary.types, strict=True)
            if kind in MATCHABLE and " " not in piece and i not in found_whole
        }
        self.byte_ids = (
            [chosen.pop(piece.encode()) for piece in BYTE_PIECES]
            if SentencePieceType.BYTE in types
            else []
        )
        user_defined = [
            pieces[i]
            for i in np.flatnonzero(types == SentencePieceType.USER_DEFINED).tolist()
            if i not in added
        ]
        for piece, _, i in user_defined:  # the score that `sentencepiece` gives them, to win
            scores[i] = 0.1 * (len(piece.encode()) - 1)
        self.protected = [piece.piece for piece in user_defined]
        scores = np.append(scores, np.float32(lowest) - np.float32(_UNKNOWN_PENALTY))
        self.scores = np.append(np.float32(NO_SCORE), scores)
        self.largest_score = math.ceil(abs(scores).max()) + 1
        self.trie = pack_trie(Keys.of(list(chosen), chosen.values()))
        self.splits = not any(key.rfind(b" ") > 0 for key in chosen)
        words = (key.decode() for key in chosen if key.startswith(b" "))
        self.common_words = list(islice(words, _WARM_WORDS))  # pieces come commonest first
        self.unknown_id = vocabulary.unk_id


def _workspace(model: Model, pieces: UnigramPieces, memo: Memo) -> Workspace:
    lattice = Lattice(
        nodes=pieces.trie.numpy(), scores=pieces.scores, largest_score=pieces.largest_score
    )
    return Workspace(
        model=model, reader=Reader(memo=memo), lattice=lattice, normalized=Normalized(), total=[0]
    )


def _warm_up(model: Model, pieces: UnigramPieces, memo: Memo) -> None:
    """Matching the vocabulary's own words fills the memo with them."""
    work, words = _workspace(model, pieces, memo), pieces.common_words
    read_whole(texts := Texts(), words)
    unigram.call_kernel(unigram.find_kernel(), work, texts, len(words), Tokens())


class UnigramEncoder:
    most_tokens_per_char = 1 << 11  # one character can become a long phrase, and that its bytes
    cost_per_char = 4
    rewrites_text = False

    def __init__(
        self,
        pieces: UnigramPieces,
        normalization: SentencePieceNormalization,
        added: Mapping[int, AddedToken],
        *,
        find_special: bool,
        trim: bool,
    ) -> None:
        self._normalization = normalization
        self.id_count = max(len(pieces.scores), max(added, default=0) + 1)
        self._charsmap = make_charsmap(normalization, pieces.protected)
        raw, normalized = patterns_of(added, functools.partial(normalize_str, self._charsmap))
        model = Model(
            charsmap=self._charsmap,
            raw_tokens=make_scanner(raw, reads_utf8=False, find_special=find_special, trim=trim),
            normalized_tokens=make_scanner(
                normalized, reads_utf8=True, find_special=find_special, trim=trim
            ),
            leading_space=_LEADING_SPACE[normalization.leading_space],
            splits=pieces.splits,
            unknown_id=pieces.unknown_id,
            byte_ids=pieces.byte_ids,
        )
        self.memo = MemoKeeper(functools.partial(_warm_up, model, pieces))
        self.workspace = functools.partial(_workspace, model, pieces)
        self.idle_jobs: list[Any] = []

    @lazy
    def kernel(self) -> int:
        return unigram.find_kernel()

    def normalize(self, text: str) -> str:
        normalized = normalize_str(self._charsmap, text).decode()
        return normalized.strip(" ") if self._normalization.collapse_spaces else normalized
