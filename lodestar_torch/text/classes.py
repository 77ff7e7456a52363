"""The ways to split text, and the class that each gives to every code point."""

import functools
import itertools
import re
from dataclasses import dataclass
from typing import Any, Literal, Self, cast

import numpy as np
from numpy.typing import NDArray

from . import unicode
from .split import (
    ALONE,
    DROPPED,
    ENDS_WORD,
    IN_DIGITS,
    IN_OLDER_OTHER_RUN,
    IN_OTHER_RUN,
    IN_PUNCTUATION,
    IN_WORD,
    STARTS_WORD,
)

Kind = Literal[
    "bert",
    "whitespace",
    "word_or_non_word",
    "word_or_punctuation",
    "hugging_face_whitespace",  # This is `word_or_non_word` by Hugging Face's older `\w`.
    "digits",
    "punctuation",
    "sequence",
    "byte_level",  # This is GPT-2's pattern, which `byte_level.py` applies.
    "none",
    "pattern",  # The kernels leave the text whole, and the pattern splits it afterwards.
]
Behavior = Literal["Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]
PrependScheme = Literal["always", "first", "never"]


@dataclass(frozen=True)
class Metaspace:
    """The step that replaces spaces by a mark, with the settings that tokenizer.json gives it."""

    replacement: str = "▁"
    prepend_scheme: PrependScheme = "always"
    split: bool = True


@dataclass(frozen=True)
class Splitter:
    kind: Kind
    pattern: Any = None
    behavior: Behavior = "Isolated"  # This says what becomes of "digits" or "punctuation".
    steps: "tuple[Splitter | Metaspace, ...]" = ()  # These are the parts of a "sequence".
    adds_space: bool = False  # With "byte_level" or "none", a text gets a space if it has none.

    @classmethod
    def of_pattern(cls, pattern: Any) -> Self:
        import regex

        if isinstance(pattern, str):
            try:
                pattern = regex.compile(pattern)
            except regex.error as error:
                raise ValueError(f"{pattern!r} is not a valid pattern: {error}") from error
        if not isinstance(pattern, re.Pattern | regex.Pattern) or isinstance(
            pattern.pattern, bytes
        ):
            raise TypeError(f"a pattern must be a str or a compiled str pattern, not {pattern!r}")
        return cls("pattern", pattern)

    @property
    def classes(self) -> NDArray[np.uint8]:
        """The class of each code point. A sequence's hold for its steps before any Metaspace."""
        return _sequence_classes(self.steps) if self.steps else _classes(self.kind, self.behavior)

    @property
    def metaspaces(self) -> "list[tuple[Metaspace, Splitter]]":
        """Each Metaspace of a sequence, with the steps that follow it up to the next."""
        return [
            (step, Splitter("sequence", steps=_before_metaspace(self.steps[i + 1 :])))
            for i, step in enumerate(self.steps)
            if isinstance(step, Metaspace)
        ]


def _before_metaspace(steps: tuple[Splitter | Metaspace, ...]) -> tuple[Splitter, ...]:
    leading = itertools.takewhile(lambda step: isinstance(step, Splitter), steps)
    return cast(tuple[Splitter, ...], tuple(leading))


@functools.lru_cache(maxsize=16)
def _sequence_classes(steps: tuple[Splitter | Metaspace, ...]) -> NDArray[np.uint8]:
    tables = np.stack([step.classes for step in (Splitter("none"), *_before_metaspace(steps))])
    return np.bitwise_or.reduce(tables) * (tables != DROPPED).all(0)


def _delimiter_class(behavior: Behavior, run: int) -> int:
    return {
        "Isolated": ALONE,
        "Removed": DROPPED,
        "Contiguous": run,
        "MergedWithPrevious": IN_WORD | ENDS_WORD,
        "MergedWithNext": IN_WORD | STARTS_WORD,
    }[behavior]


def _matching(character_class: str) -> NDArray[np.bool_]:
    import regex

    everything = unicode.text_of(np.arange(unicode.CODE_POINTS))
    members = np.zeros(unicode.CODE_POINTS, np.bool_)
    for run in regex.finditer(f"{character_class}+", everything):
        members[run.start() : run.end()] = True
    return members


@functools.cache
def _classes(kind: Kind, behavior: Behavior) -> NDArray[np.uint8]:
    flags = np.asarray(unicode.load_unicode().flags)
    classes = np.full(unicode.CODE_POINTS, IN_WORD, np.uint8)
    match kind:
        case "none" | "pattern" | "byte_level":
            return classes
        case "digits":
            classes[unicode.load_table("digits").cumsum()] = _delimiter_class(behavior, IN_DIGITS)
            return classes
        case "punctuation":
            classes[flags & unicode.PUNCTUATION != 0] = _delimiter_class(behavior, IN_PUNCTUATION)
            return classes
        case "bert":
            classes[flags & unicode.PUNCTUATION != 0] = ALONE
        case "hugging_face_whitespace":
            classes[flags & unicode.WORD == 0] = IN_OLDER_OTHER_RUN
        case "word_or_non_word":
            classes[~_matching(r"\w")] = IN_OTHER_RUN
        case "word_or_punctuation":
            outside = ~_matching(r"\w")
            classes[outside] = DROPPED
            classes[outside & _matching(r"\p{P}")] = ALONE
    classes[flags & unicode.SPACE != 0] = DROPPED
    return classes


_ESCAPED_CHAR = r"(?:\\x[0-7][0-9a-f]|[^\x00-\x7f]|[0-9A-Za-z])"
_PORTABLE_RUN = rf"\[(?:{_ESCAPED_CHAR}(?:-{_ESCAPED_CHAR})?)+\]\+?"
_PORTABLE = re.compile(rf"{_PORTABLE_RUN}(?:\|{_PORTABLE_RUN})*")


def portable_pattern(splitter: Splitter) -> str:
    """Returns the split as a pattern of spelled-out ranges, which all regex engines read alike."""
    if splitter.pattern is not None:
        if splitter.pattern.flags & re.IGNORECASE or not _PORTABLE.fullmatch(
            splitter.pattern.pattern
        ):
            raise ValueError(
                f"the pattern {splitter.pattern.pattern!r} cannot be saved, "
                "since Hugging Face's regex "
                "engine may read it differently; pickle the tokenizer instead"
            )
        return splitter.pattern.pattern

    def spell(code: int) -> str:
        return f"\\x{code:02x}" if code < 0x80 else chr(code)

    alternatives = []
    for character_class, repeat in ((IN_WORD, "+"), (IN_OTHER_RUN, "+"), (ALONE, "")):
        members = splitter.classes == character_class
        members[0xD800:0xE000] = False
        runs = np.flatnonzero(np.diff(members, prepend=False, append=False)).reshape(-1, 2)
        if ranges := "".join(f"{spell(first)}-{spell(end - 1)}" for first, end in runs.tolist()):
            alternatives.append(f"[{ranges}]{repeat}")
    return "|".join(alternatives)


def splitter_for_portable(pattern: str) -> Splitter | None:
    if not _PORTABLE.fullmatch(pattern):
        return None
    compiled = (Splitter("word_or_non_word"), Splitter("word_or_punctuation"))
    return next(
        (s for s in compiled if portable_pattern(s) == pattern), None
    ) or Splitter.of_pattern(pattern)
