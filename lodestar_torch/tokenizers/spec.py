"""Everything that defines a tokenizer, as plain data. This is what is pickled and saved."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from ..batch.request import RowSettings
from ..text.classes import Splitter
from ..text.stage import Normalization
from ..vocab.added import AddedToken
from ..vocab.sentencepiece import (
    SentencePieceDecoding,
    SentencePieceNormalization,
    SentencePieceVocabulary,
)
from ..vocab.wordpiece import WordPieceVocabulary
from .options import WordPieceOptions


@dataclass(frozen=True, kw_only=True)
class Spec:
    added: Mapping[int, AddedToken]
    rows: RowSettings
    roles: Mapping[str, str]  # by transformers' names, such as "pad_token"
    extras: tuple[str, ...] = ()  # its `extra_special_tokens`, whose order callers rely on
    find_special: bool = True
    tidies_text: bool = False  # transformers' `clean_up_tokenization_spaces`
    tokenizer_class: str | None = None  # the checkpoint's, to save it under
    input_names: tuple[str, ...] | None = None  # These are the checkpoint's `model_input_names`.
    # These are not used here, but a save keeps them: the config's other keys, and tokenizer.json's
    # padding and truncation.
    carried: Mapping[str, Any] = field(default_factory=dict)
    carried_lengths: Mapping[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def model_input_names(self) -> list[str]:
        return self.rows.input_names if self.input_names is None else list(self.input_names)

    def finding_special(self, find: bool) -> Self:
        """This spec with every special token found in text, as in transformers, or with none."""
        return self if find == self.find_special else replace(self, find_special=find)


@dataclass(frozen=True, kw_only=True)
class WordPieceSpec(Spec):
    vocabulary: WordPieceVocabulary
    options: WordPieceOptions  # with nothing left to be worked out
    normalization: Normalization
    splitter: Splitter
    decoding: str = "tidy"  # pieces are joined and tidied, only "joined", or left "spaced"


@dataclass(frozen=True, kw_only=True)
class SentencePieceSpec(Spec):
    vocabulary: SentencePieceVocabulary
    normalization: SentencePieceNormalization
    decoding: SentencePieceDecoding
    find_control: bool = False  # Control pieces are found too, if special tokens are found at all.

    def finding_special(self, find: bool) -> Self:
        is_so = self.find_special == self.find_control == find
        return self if is_so else replace(self, find_special=find, find_control=find)


AnySpec = TypeVar("AnySpec", bound=Spec)
