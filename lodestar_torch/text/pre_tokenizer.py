"""How text is split into words before they are matched.

>>> PreTokenizer.word_or_non_word().pre_tokenize("Hi there?!")
[(0, 2), (3, 8), (8, 10)]
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from .._jit.lazy import lazy
from ..vocab.added import AddedToken
from .classes import Splitter
from .stage import TextStage


@dataclass(frozen=True)
class PreTokenizer:
    """A rule for splitting text into words. Make one with a factory method.

    Each takes `special_tokens`, a mapping from token to id; those are kept whole.
    """

    splitter: Splitter
    special_tokens: Mapping[str, int] = field(default_factory=dict, hash=False)

    @classmethod
    def word_or_punctuation(cls, special_tokens: Mapping[str, int] | None = None) -> Self:
        r"""`\w+|\p{P}`. Symbols such as `$` and emoji match neither, so they are dropped."""
        return cls(Splitter("word_or_punctuation"), dict(special_tokens or {}))

    @classmethod
    def word_or_non_word(cls, special_tokens: Mapping[str, int] | None = None) -> Self:
        r"""`\w+|[^\w\s]+`."""
        return cls(Splitter("word_or_non_word"), dict(special_tokens or {}))

    @classmethod
    def whitespace(cls, special_tokens: Mapping[str, int] | None = None) -> Self:
        r"""`\S+`."""
        return cls(Splitter("whitespace"), dict(special_tokens or {}))

    @classmethod
    def from_pattern(cls, pattern: Any, special_tokens: Mapping[str, int] | None = None) -> Self:
        """Each match of a pattern is a word. A `str` is compiled with the `regex` package."""
        return cls(Splitter.of_pattern(pattern), dict(special_tokens or {}))

    def pre_tokenize(self, text: str) -> list[tuple[int, int]]:
        """The start and end of each word in the text."""
        return self._stage.word_spans(text)

    @lazy
    def _stage(self) -> TextStage:
        added = [AddedToken(token, special=True) for token in self.special_tokens]
        return TextStage(None, self.splitter, dict(enumerate(added)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.splitter, self.special_tokens)
