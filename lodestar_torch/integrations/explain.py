"""Follows one text through the stages: normalizing, splitting into words, and matching."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import regex

from ..batch.batch import Span
from ..batch.display import token_kind
from ..models.wordpiece.model import WordPiece
from ..runtime import single
from ..runtime.pipeline import Pipeline
from ..runtime.single import Token, one_text
from ..text.inputs import SINGLES
from ..text.unicode import MARKER
from . import explain_view

_RUNS = regex.compile(r"\s+|\S+")
_CHARACTERS = regex.compile(r".\p{M}*", regex.DOTALL)  # Marks go with the character before them.
_NEUTRAL = "0"  # Normalizers leave this alone, and it combines with nothing.
_MOST_NAMED = 3
_TYPED = "the text spells the unknown token itself"


class Change(NamedTuple):
    """One thing that normalizing did to a text.

    Attributes:
        offset: The `Span` of the characters in the text.
        before: Those characters.
        after: What they became. It is empty if they were deleted.
    """

    offset: Span
    before: str
    after: str


class Word(NamedTuple):
    """One word of a text, with its tokens.

    Attributes:
        text: The word as it was typed, or as your own normalizer wrote it.
        offset: The `Span` of its characters.
        tokens: A `Token` for each of its pieces.
        reason: Why the word has an unknown token, or None if it has none.
    """

    text: str
    offset: Span
    tokens: list[Token]
    reason: str | None

    @property
    def pieces(self) -> list[str]:
        """The word's tokens as the vocabulary spells them."""
        return [token.value for token in self.tokens]

    @property
    def ids(self) -> list[int]:
        """The ids of the word's tokens."""
        return [token.id for token in self.tokens]


@dataclass(frozen=True, repr=False)
class Explanation:
    """Each stage of tokenizing one text, as `Tokenizer.explain` returns it.

    It is plain data, and it pickles. `print` and notebooks show the start of a long text.

    Attributes:
        text: The text as it was given.
        normalized: The text after normalization. Special tokens are found first, so they stay.
        changes: A `Change` for each character, or run of them, that normalizing altered.
        words: A `Word` for each word. The template's tokens are left out.
        kinds: A mapping from each id to its colour in the view, such as "word" or "special".
    """

    text: str
    normalized: str
    changes: list[Change]
    words: list[Word]
    kinds: dict[int, str] = field(compare=False)

    def __repr__(self) -> str:
        return explain_view.as_text(self)

    def _repr_html_(self) -> str:
        return explain_view.as_html(self)


def explain(pipeline: Pipeline, unknown_id: int | None, text: str) -> Explanation:
    """Implements `Tokenizer.explain`."""
    encoder, table = pipeline.encoder, pipeline.table
    request = pipeline.request(SINGLES, add_special_tokens=False, return_offsets_mapping=True)
    row = pipeline.run(one_text(text), request, None, single.row_of)
    tokens = single.tokens_of(row, table.tokens)

    parts, changes = list[str](), list[Change]()
    # A caller's normalizer passes over special tokens by itself, and offsets refer to its output.
    stretches = _stretches(pipeline, text, [] if encoder.rewrites_text else tokens)
    changes_in = functools.cache(functools.partial(_changes_in, functools.cache(encoder.normalize)))
    for start, end, token_end in stretches:
        parts += encoder.normalize(text[start:end]), text[end:token_end]
        for run in _RUNS.finditer(text, start, end):
            for at, before, after in changes_in(run[0], run.start() == start, run.end() == end):
                at += run.start()
                changes.append(Change(Span(at, at + len(before)), before, after))
    normalized = "".join(parts)

    source, words = normalized if encoder.rewrites_text else text, []
    why_unknown = _reasons(pipeline, text)
    firsts = np.flatnonzero(np.diff(row.word_ids, prepend=-1)).tolist()
    for number, (first, last) in enumerate(pairwise([*firsts, len(tokens)])):
        own = tokens[first:last]
        start, end = own[0].offset.start, own[-1].offset.end
        unknown = [source[slice(*token.offset)] for token in own if token.id == unknown_id]
        reason = why_unknown(number, "".join(unknown)) if unknown else None
        words.append(Word(source[start:end], Span(start, end), own, reason))
    kinds = {i: token_kind(table, i) for i in set(row.ids.tolist())}
    return Explanation(text, normalized, changes, words, kinds)


def _stretches(pipeline: Pipeline, text: str, tokens: list[Token]) -> Iterator[tuple[int, ...]]:
    """Yields each stretch that is normalized: its start, its end, and the end of the next token."""
    start, added = 0, pipeline.spec.added
    for token_id, value, (begin, end) in tokens:
        is_raw = token_id in added and not added[token_id].normalized
        # Unknown text has an added token's id too, but is not spelled like it.
        if is_raw and start <= begin and text[begin:end].strip() == value.strip():
            yield start, begin, end
            start = end
    yield start, len(text), len(text)


def _changes_in(
    normalize: Callable[[str], str], run: str, is_first: bool, is_last: bool
) -> list[tuple[int, str, str]]:
    """Lists the place, the old text and the new text of each change to a word or to spaces.

    A change is pinned to one character wherever the characters, taken alone, give the same result.
    """

    def in_place(text: str, start: int) -> str:
        """Normalizes between neighbours, since a normalizer may treat a text's ends differently."""
        left = "" if is_first and not start else _NEUTRAL
        right = "" if is_last and start + len(text) == len(run) else _NEUTRAL
        result = normalize(left + text + right)
        if result.count(_NEUTRAL) < len(left + right):
            return normalize(text)
        return result[result.find(left) + len(left) : result.rfind(right)]

    if (whole := in_place(run, 0)) == run:
        return []
    singly = [(c.start(), c[0], in_place(c[0], c.start())) for c in _CHARACTERS.finditer(run)]
    if "".join(after for _, _, after in singly) != whole:
        return [(0, run, whole)]
    return [change for change in singly if change[1] != change[2]]


def _reasons(pipeline: Pipeline, text: str) -> Callable[[int, str], str]:
    """Returns a function that gives the reason, from a word's number and its unknown text."""
    model, normalize = pipeline.spec.model, pipeline.encoder.normalize
    if not isinstance(model, WordPiece):

        def lacking(_: int, unknown: str) -> str:
            if unknown.strip() == pipeline.spec.roles.get("unk_token"):
                return _TYPED
            chars = [*dict.fromkeys(normalize(unknown).strip(" ") or unknown or " ")]
            more = f" and {len(chars) - _MOST_NAMED:,} more" * (len(chars) > _MOST_NAMED)
            return f"no piece for {', '.join(map(_named, chars[:_MOST_NAMED]))}{more}"

        return lacking

    packed = pipeline.pack_words(one_text(text), pipeline.request(SINGLES)).words()
    longest_piece = functools.cache(lambda: max(map(len, model.ids)))

    def unmatched(number: int, _: str) -> str:
        word = packed.text[packed.starts[number] : packed.ends[number]].tobytes()
        if word[0] == MARKER:
            return _TYPED
        return _why_unmatched(model, word.decode(), longest_piece())

    return unmatched


def _why_unmatched(model: WordPiece, word: str, longest_piece: int) -> str:
    """Matches a normalized word as WordPiece does, and says where that fails."""
    prefix, limit = model.options.continuing_subword_prefix, model.options.max_input_chars_per_word
    if len(word) > limit:
        return f"the word is too long: it has {len(word):,} characters, and the limit is {limit:,}"
    ids, start = model.ids, 0
    while start < len(word):
        mark, char = prefix if start else "", word[start]
        ends = range(min(len(word), start + longest_piece), start, -1)
        if (end := next((end for end in ends if mark + word[start:end] in ids), None)) is None:
            place = " inside a word" if char in ids else " at the start of a word"
            return f"no piece for {_named(char)}{place * (char in ids or prefix + char in ids)}"
        start = end
    return _TYPED


def _named(char: str) -> str:
    return f"{char!r} (U+{ord(char):04X})"
