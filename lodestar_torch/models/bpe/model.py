"""Byte-level BPE as a `Model`: its vocabulary, its text stage, and how its pieces join again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from ...text.classes import Splitter
from ...text.normalize import SPACE
from ...text.stage import TextStage
from ...text.steps.normalizers import Steps
from ..align import Trimming
from ..base import Encoder, Spec
from ..words import WordEncoder
from .pieces import BytePieces
from .vocabulary import ALPHABET, Vocabulary, bytes_of


@dataclass(frozen=True)
class BPE:
    """A byte-level BPE model.

    Attributes:
        adds_space: A text that does not start with a space gets one.
        splits: Text is split by GPT-2's pattern. Otherwise it is one word.
        joins: Decoding gives the pieces' bytes. Otherwise it lists the pieces, a space apart.
    """

    cuts_words: ClassVar[bool] = True
    repeated_pieces: ClassVar[Mapping[int, str]] = {}

    vocabulary: Vocabulary
    normalization: Steps = ()
    adds_space: bool = False
    splits: bool = True
    joins: bool = True

    @property
    def ids(self) -> Mapping[str, int]:
        return self.vocabulary.ids

    def encoder(
        self, spec: Spec[Any], normalize: bool, split: bool, like: WordEncoder | None
    ) -> Encoder:
        template = spec.rows.template
        stage = TextStage(
            self.normalization if normalize else (),
            Splitter("byte_level" if split and self.splits else "none", adds_space=self.adds_space),
            spec.added,
            find_special=spec.find_special,
            trim=template.trims_offsets,
        )
        if like:
            return WordEncoder(stage, like.matcher, like.memo, like.trimming)
        pieces, trimming = BytePieces(self.vocabulary, spec.added), None
        if template.trims_offsets:
            trimming = Trimming(spaces=pieces.spaces(), keeps_first=template.keeps_first_space)
        return WordEncoder(stage, pieces, None, trimming)

    def finding_special(self, find: bool) -> Self:
        return self

    def spell(self, tokens: list[str]) -> tuple[list[bytes], list[bytes]]:
        if not self.joins:
            return [token.encode() for token in tokens], [f" {token}".encode() for token in tokens]
        spelled = [*map(bytes_of, tokens)]
        return spelled, spelled

    def continues_word(self, piece: str) -> bool:
        return not piece.startswith(ALPHABET[SPACE])
