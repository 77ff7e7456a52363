"""Unigram as a `Model`: its vocabulary, its rules for text, and how its pieces join again."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from ..._jit.lazy import lazy
from ...text.charsmap import SPACE_SYMBOL
from ..base import Encoder, Spec
from .encoder import UnigramEncoder, UnigramPieces
from .vocabulary import (
    BYTE_PIECES,
    SentencePieceDecoding,
    SentencePieceNormalization,
    SentencePieceVocabulary,
)


@dataclass(frozen=True)
class Unigram:
    """A Unigram model. With `find_control`, control pieces are found where special tokens are."""

    cuts_words: ClassVar[bool] = True

    vocabulary: SentencePieceVocabulary
    normalization: SentencePieceNormalization
    decoding: SentencePieceDecoding
    find_control: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocabulary, self.normalization, self.decoding, self.find_control)

    @property
    def ids(self) -> Mapping[str, int]:
        return self._ids

    @lazy
    def _ids(self) -> dict[str, int]:
        return {piece: i for piece, _, i in self.vocabulary.pieces}

    def encoder(
        self, spec: Spec[Any], normalize: bool, split: bool, like: UnigramEncoder | None
    ) -> Encoder:
        vocabulary, finds_control = self.vocabulary, self.find_control and spec.find_special
        pieces = (
            copy.copy(like.pieces) if like else UnigramPieces(vocabulary, spec.added, finds_control)
        )
        pieces.splits &= split
        steps = self.normalization if normalize else replace(self.normalization, charsmap=b"")
        return UnigramEncoder(
            pieces,
            steps if split else _unsplit(steps),
            {
                i: token
                for i, token in spec.added.items()
                if self.find_control or i >= len(vocabulary) or vocabulary.is_matchable(i)
            },
            find_special=spec.find_special,
            trim=spec.rows.template.trims_offsets,
        )

    def finding_special(self, find: bool) -> Self:
        return self if find == self.find_control else replace(self, find_control=find)

    def spell(self, tokens: list[str]) -> tuple[list[bytes], list[bytes]]:
        if not self.decoding.joins:
            return [token.encode() for token in tokens], [f" {token}".encode() for token in tokens]
        space = "" if self.decoding.drops_first_space else " "
        first, later = (
            [token.replace(SPACE_SYMBOL, to).encode() for token in tokens] for to in (space, " ")
        )
        if self.decoding.bytes:
            first, later = (
                list(map(BYTE_PIECES.get, tokens, spelled)) for spelled in (first, later)
            )
        return first, later

    def continues_word(self, piece: str) -> bool:
        return not piece.startswith(SPACE_SYMBOL)


def _unsplit(steps: SentencePieceNormalization) -> SentencePieceNormalization:
    """Returns steps that keep the rules for spaces, but treat the text as one word."""
    if steps.split != "whitespace":
        return replace(steps, split="none")
    prepends = steps.leading_space != "never"
    return SentencePieceNormalization(
        steps.charsmap, leading_space="always" if prepends else "never"
    )
