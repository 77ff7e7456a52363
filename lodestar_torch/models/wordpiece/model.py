"""WordPiece as a `Model`: its vocabulary, its text stage, and how its pieces join again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from ...text.classes import Splitter
from ...text.stage import Normalization, TextStage
from ..base import Encoder, Spec
from ..decode import CLOSED_UP, tidy
from ..words import WordEncoder
from .options import WordPieceOptions
from .pieces import Pieces
from .vocabulary import WordPieceVocabulary

# Decoded pieces are joined and tidied, only joined, or left a space apart.
Decoding = Literal["tidy", "joined", "spaced"]


@dataclass(frozen=True)
class WordPiece:
    """A WordPiece model. Its `options` have nothing left to be worked out."""

    cuts_words: ClassVar[bool] = False
    repeated_pieces: ClassVar[Mapping[int, str]] = {}

    vocabulary: WordPieceVocabulary
    options: WordPieceOptions
    normalization: Normalization
    splitter: Splitter
    decoding: Decoding = "tidy"

    @property
    def ids(self) -> Mapping[str, int]:
        return self.vocabulary.ids

    def encoder(
        self, spec: Spec[Any], normalize: bool, split: bool, like: WordEncoder | None
    ) -> Encoder:
        stage = TextStage(
            self.normalization if normalize else None,
            self.splitter if split else Splitter("none"),
            spec.added,
            find_special=spec.find_special,
            trim=spec.rows.template.trims_offsets,
        )
        if like:
            return WordEncoder(stage, like.matcher, like.memo)
        ids = self.ids
        if not spec.find_special:  # Then a special token must not match as a piece either.
            special = spec.special_ids
            ids = {piece: i for piece, i in ids.items() if piece not in special}
        pieces = Pieces(
            ids,
            prefix=self.options.continuing_subword_prefix,
            unknown_id=self.ids[self.options.unknown_token],
            max_chars=min(self.options.max_input_chars_per_word, (1 << 31) - 1),
            added_ids=spec.added,
        )
        return WordEncoder(stage, pieces, None)

    def finding_special(self, find: bool) -> Self:
        return self

    def spell(self, tokens: list[str]) -> tuple[list[bytes], list[bytes]]:
        prefix, joins = self.options.continuing_subword_prefix, self.decoding != "spaced"
        later = [
            token[len(prefix) :] if joins and token.startswith(prefix) else f" {token}"
            for token in tokens
        ]
        if self.decoding == "tidy":  # Hugging Face's decoder tidies each token by itself.
            for i, token in enumerate(tokens):
                if " " in token or token.startswith(CLOSED_UP):
                    tokens[i], later[i] = (
                        tidy(text).replace(" do not", " don't") for text in (token, later[i])
                    )
        return list(map(str.encode, tokens)), list(map(str.encode, later))

    def continues_word(self, piece: str) -> bool:
        prefix = self.options.continuing_subword_prefix
        return piece.startswith(prefix) and len(piece) > len(prefix) > 0
