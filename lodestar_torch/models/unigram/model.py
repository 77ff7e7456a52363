"""Unigram as a `Model`: its vocabulary, its rules for text, and how its pieces join again.

The type of the rules decides whose results it gives. `SentencePieceNormalization` follows the
`sentencepiece` package, and runs in encoder.py. `TextSteps` follows Hugging Face's tokenizers, and
runs in matcher.py.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from ..._jit.lazy import lazy
from ...text.charsmap import SPACE_SYMBOL
from ...text.classes import Splitter
from ...text.stage import TextStage
from ..base import Encoder, Spec
from ..words import WordEncoder
from .encoder import UnigramEncoder
from .matcher import UnigramMatcher
from .pieces import UnigramPieces, choosable_pieces
from .vocabulary import (
    BYTE_PIECES,
    SentencePieceDecoding,
    SentencePieceNormalization,
    SentencePieceVocabulary,
    TextSteps,
)


@dataclass(frozen=True)
class Unigram:
    """A Unigram model. With `find_control`, control pieces are found where special tokens are."""

    cuts_words: ClassVar[bool] = True

    vocabulary: SentencePieceVocabulary
    normalization: SentencePieceNormalization | TextSteps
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

    @property
    def repeated_pieces(self) -> Mapping[int, str]:
        pieces = self.vocabulary.pieces if len(self._ids) < len(self.vocabulary) else ()
        return {i: piece for piece, _, i in pieces if self._ids[piece] != i}

    def encoder(self, spec: Spec[Any], normalize: bool, split: bool, like: Any) -> Encoder:
        vocabulary, steps = self.vocabulary, self.normalization
        finds_control = self.find_control and spec.find_special
        finding = {"find_special": spec.find_special, "trim": spec.rows.template.trims_offsets}
        added = {
            i: token
            for i, token in spec.added.items()
            if self.find_control or i >= len(vocabulary) or vocabulary.is_matchable(i)
        }
        if isinstance(steps, TextSteps):
            splitter = steps.splitter if split else _only_marking(steps.splitter)
            stage = TextStage(steps.normalizer if normalize else (), splitter, added, **finding)
            if like:
                return WordEncoder(stage, like.matcher, like.memo)
            return WordEncoder(stage, self._matcher(spec, steps, finds_control), None)
        pieces = (
            copy.copy(like.pieces) if like else UnigramPieces(vocabulary, spec.added, finds_control)
        )
        pieces.splits &= split
        steps = steps if normalize else replace(steps, charsmap=b"")
        steps, memo = steps if split else _unsplit(steps), like.memo if like else None
        return UnigramEncoder(pieces, steps, added, memo, **finding)

    def _matcher(self, spec: Spec[Any], steps: TextSteps, finds_control: bool) -> UnigramMatcher:
        vocabulary, hidden = self.vocabulary, () if spec.find_special else spec.added
        chosen, byte_ids = choosable_pieces(vocabulary, hidden, finds_control)
        scores = [piece.score for piece in vocabulary.pieces]
        return UnigramMatcher(
            chosen,
            [*map(_reparsed, scores)] if steps.reparses_scores else scores,
            unknown_id=vocabulary.unk_id,
            byte_ids=byte_ids,
            added_ids=spec.added,
            mark=self._mark,
        )

    @property
    def _mark(self) -> str:
        """The character that starts a word. It is empty if there is none."""
        if isinstance(self.normalization, TextSteps):
            metaspaces = self.normalization.splitter.metaspaces
            return metaspaces[0][0].replacement if metaspaces else ""
        return SPACE_SYMBOL

    def finding_special(self, find: bool) -> Self:
        return self if find == self.find_control else replace(self, find_control=find)

    def spell(self, tokens: list[str]) -> tuple[list[bytes], list[bytes]]:
        if not self.decoding.joins:
            return [token.encode() for token in tokens], [f" {token}".encode() for token in tokens]
        mark, space = self.decoding.mark, "" if self.decoding.drops_first_space else " "
        first, later = (
            [token.replace(mark, to).encode() for token in tokens] for to in (space, " ")
        )
        if self.decoding.bytes:
            first, later = (
                list(map(BYTE_PIECES.get, tokens, spelled)) for spelled in (first, later)
            )
        return first, later

    def continues_word(self, piece: str) -> bool:
        return not piece.startswith(self._mark)


def _reparsed(score: float) -> float:
    """Returns a score as Rust's serde_json reads it: its digits, scaled by a power of ten."""
    digits, _, power = repr(score).partition("e")
    whole, _, fraction = digits.partition(".")
    number, exponent = float(whole + fraction), int(power or 0) - len(fraction)
    return number * float(f"1e{exponent}") if exponent > 0 else number / float(f"1e{-exponent}")


def _only_marking(splitter: Splitter) -> Splitter:
    """Returns a split that marks spaces as another does, but treats the text as one word."""
    steps = tuple(replace(step, split=False) for step, _ in splitter.metaspaces[:1])
    return Splitter("sequence", steps=steps) if steps else Splitter("none")


def _unsplit(steps: SentencePieceNormalization) -> SentencePieceNormalization:
    """Returns steps that keep the rules for spaces, but treat the text as one word."""
    if steps.split != "whitespace":
        return replace(steps, split="none")
    prepends = steps.leading_space != "never"
    return SentencePieceNormalization(
        steps.charsmap, leading_space="always" if prepends else "never"
    )
