"""The rules that split text into words before the words are matched."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from .._jit.lazy import lazy
from .added import AddedToken
from .classes import Splitter
from .stage import TextStage


@dataclass(frozen=True)
class PreTokenizer:
    """A rule for splitting text into words, for the `pre_tokenizer` option of a tokenizer.

    Make one with a class method: `word_or_punctuation`, `word_or_non_word`, `whitespace` or
    `from_pattern`.

    Attributes:
        splitter: The rule in its internal form.
        special_tokens: A mapping from token to id. These tokens are kept whole.
    """

    splitter: Splitter
    special_tokens: Mapping[str, int] = field(default_factory=dict, hash=False)

    @classmethod
    def word_or_punctuation(cls, special_tokens: Mapping[str, int] | None = None) -> Self:
        r"""Returns the rule `\w+|\p{P}`, which drops symbols such as `$` and emoji.

        Args:
            special_tokens: A mapping from token to id, of tokens to keep whole.

        >>> lt.PreTokenizer.word_or_punctuation().pre_tokenize("$5?!")
        [(1, 2), (2, 3), (3, 4)]
        """
        return cls(Splitter("word_or_punctuation"), dict(special_tokens or {}))

    @classmethod
    def word_or_non_word(cls, special_tokens: Mapping[str, int] | None = None) -> Self:
        r"""Returns the rule `\w+|[^\w\s]+`, which keeps a run of punctuation or symbols together.

        Args:
            special_tokens: A mapping from token to id, of tokens to keep whole.

        >>> lt.PreTokenizer.word_or_non_word().pre_tokenize("Hi there?!")
        [(0, 2), (3, 8), (8, 10)]
        """
        return cls(Splitter("word_or_non_word"), dict(special_tokens or {}))

    @classmethod
    def whitespace(cls, special_tokens: Mapping[str, int] | None = None) -> Self:
        r"""Returns the rule `\S+`, which splits on whitespace alone.

        Args:
            special_tokens: A mapping from token to id, of tokens to keep whole.
        """
        return cls(Splitter("whitespace"), dict(special_tokens or {}))

    @classmethod
    def from_pattern(cls, pattern: Any, special_tokens: Mapping[str, int] | None = None) -> Self:
        """Returns the rule that each match of a pattern is a word. It is slower than the others.

        Args:
            pattern: A compiled pattern, or a `str`, which the `regex` package compiles.
            special_tokens: A mapping from token to id, of tokens to keep whole.

        Raises:
            TypeError: The pattern is neither a `str` nor a compiled `str` pattern.
            ValueError: The pattern is not valid.

        >>> lt.PreTokenizer.from_pattern("[0-9]").pre_tokenize("a12")
        [(1, 2), (2, 3)]
        """
        return cls(Splitter.of_pattern(pattern), dict(special_tokens or {}))

    def pre_tokenize(self, text: str) -> list[tuple[int, int]]:
        """Returns the start and end of each word of `text`, so a word is `text[start:end]`."""
        return self._stage.word_spans(text)

    @lazy
    def _stage(self) -> TextStage:
        added = [AddedToken(token, special=True) for token in self.special_tokens]
        return TextStage(None, self.splitter, dict(enumerate(added)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.splitter, self.special_tokens)
