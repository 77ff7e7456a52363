"""The options of the WordPiece and BERT tokenizers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, cast

from ...text.arguments import whole_number
from ...text.pre_tokenizer import PreTokenizer

UNKNOWN_TOKEN = "[UNK]"
PREFIX = "##"


@dataclass(frozen=True, kw_only=True)
class WordPieceOptions:
    """The settings of a `WordPieceTokenizer`, for its `create` or `from_pretrained`.

    Attributes:
        pre_tokenizer: A `PreTokenizer` that splits text into words, in place of the tokenizer's
            own rule.
        normalizer: A function that rewrites the text between special tokens, in place of the
            tokenizer's own normalizer. Offsets then refer to its output.
        special_tokens: A mapping from token to id. These tokens are kept whole wherever they stand.
        unknown_token: The token for a word with any part that cannot be matched.
        continuing_subword_prefix: The mark on each piece that does not start a word.
        max_input_chars_per_word: A word with more characters than this is one unknown token.

    Raises:
        TypeError: A field has the wrong type.
        ValueError: `max_input_chars_per_word` is below 1.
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
    """The settings of a `BertTokenizer`. It also has every field of `WordPieceOptions`.

    Attributes:
        lower_case_before_tokenization: Lowercase the text. By default the checkpoint decides, or
            else the vocabulary's `lowercase`.
        apply_basic_tokenization: False leaves text unnormalized, and splits it on whitespace.
        split_on_special_tokens: False treats `[SEP]` and its like in the text as plain text.
        separator_token: The token that ends each text of a row.
        padding_token: The token that fills short rows.
        classification_token: The token that starts a row.
        masking_token: The token that a masked language model fills in.
        individually_tokenize_cjk: Make each CJK ideograph a word.
        remove_non_spacing_marks: Strip accents. By default this is done if text is lowercased.

    Raises:
        TypeError: A field has the wrong type.
        ValueError: `max_input_chars_per_word` is below 1.

    >>> options = lt.BertOptions(split_on_special_tokens=False)
    >>> plain = lt.BertTokenizer.from_pretrained("google-bert/bert-base-uncased", options)
    >>> [token.value for token in plain.encode_to_tokens("[SEP]")]
    ['[', 'sep', ']']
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
    """Returns the options that differ from their defaults, by name."""
    if options is None:
        return {}
    if not isinstance(options, WordPieceOptions):
        raise TypeError(
            f"options must be WordPieceOptions or BertOptions, not {type(options).__name__}"
        )
    return {
        f.name: value for f in fields(options) if (value := getattr(options, f.name)) != f.default
    }
