"""The options of the WordPiece and BERT tokenizers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, cast

from ..batch.keywords import whole_number
from ..text.pre_tokenizer import PreTokenizer

UNKNOWN_TOKEN = "[UNK]"
PREFIX = "##"
ROW_KEYWORDS = ("model_max_length", "padding_side", "truncation_side")


@dataclass(frozen=True, kw_only=True)
class WordPieceOptions:
    """
    Attributes:
        pre_tokenizer: Splits text into words, in place of the tokenizer's own rule.
        normalizer: Rewrites the text between special tokens, in place of the tokenizer's own
            normalizer. Offsets then refer to its output.
        special_tokens: Tokens, with their ids, that are kept whole wherever they stand.
        unknown_token: Stands for a word that cannot be matched.
        continuing_subword_prefix: Marks the pieces that do not start a word.
        max_input_chars_per_word: A longer word is one unknown token.
    """

    pre_tokenizer: PreTokenizer | None = None
    normalizer: Callable[[str], str] | None = None
    special_tokens: Mapping[str, int] | None = field(default=None, hash=False)
    unknown_token: str = UNKNOWN_TOKEN
    continuing_subword_prefix: str = PREFIX
    max_input_chars_per_word: int = 100

    def __post_init__(self) -> None:
        for option in fields(self):
            value, kind = getattr(self, option.name), cast(Any, option.type)
            if kind in (str, bool, bool | None, PreTokenizer | None) and not isinstance(
                value, kind
            ):
                expected = getattr(kind, "__name__", kind)
                raise TypeError(f"{option.name} must be {expected}, not {value!r}")
        if self.normalizer is not None and not callable(self.normalizer):
            raise TypeError(
                f"normalizer must be a function from str to str, not {self.normalizer!r}"
            )
        if self.special_tokens is not None:
            if not isinstance(self.special_tokens, Mapping):
                raise TypeError("special_tokens must be a mapping from token to id")
            object.__setattr__(self, "special_tokens", dict(self.special_tokens))
        whole_number("max_input_chars_per_word", self.max_input_chars_per_word, 1)


@dataclass(frozen=True, kw_only=True)
class BertOptions(WordPieceOptions):
    """
    Attributes:
        lower_case_before_tokenization: By default, as the checkpoint or else the vocabulary says.
        apply_basic_tokenization: False leaves text unnormalized, and splits it on whitespace.
        split_on_special_tokens: False treats `[SEP]` and its like in the text as plain text.
        individually_tokenize_cjk: Make each CJK ideograph a word.
        remove_non_spacing_marks: Strip accents. By default, if text is lowercased.
    """

    lower_case_before_tokenization: bool | None = None
    apply_basic_tokenization: bool = True
    split_on_special_tokens: bool = True
    separator_token: str = "[SEP]"
    padding_token: str = "[PAD]"
    classification_token: str = "[CLS]"
    masking_token: str = "[MASK]"
    individually_tokenize_cjk: bool = True
    remove_non_spacing_marks: bool | None = None


def given(options: WordPieceOptions | None) -> dict[str, Any]:
    """The options that differ from their defaults."""
    if options is None:
        return {}
    if not isinstance(options, WordPieceOptions):
        raise TypeError(
            f"options must be WordPieceOptions or BertOptions, not {type(options).__name__}"
        )
    return {
        f.name: value for f in fields(options) if (value := getattr(options, f.name)) != f.default
    }


def check_names(owner: type, chosen: Iterable[str], names: list[str]) -> None:
    """Raises a `TypeError` if a caller chose an option that is not among a class's `names`."""
    if unknown := [name for name in chosen if name not in names]:
        raise TypeError(
            f"{owner.__name__} has no option {unknown[0]!r}; "
            f"its options are {', '.join([*names, *ROW_KEYWORDS])}"
        )
