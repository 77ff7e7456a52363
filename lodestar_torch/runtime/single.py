"""The results of the methods that take one text, and the arithmetic of their token budgets."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..batch.batch import Span
from ..batch.fill import RAGGED
from ..checkpoint.template import Frame
from ..text.inputs import Inputs
from . import output
from .scratch import CallScratch


class Token(NamedTuple):
    """One token of a text, as `Tokenizer.encode_to_tokens` returns it.

    Attributes:
        id: The token's id.
        value: The token as the vocabulary spells it, such as "##ing".
        offset: The `Span` of the characters that it came from.
    """

    id: int
    value: str
    offset: Span


class Prefix(NamedTuple):
    """The start of a text that fits a budget, as `Tokenizer.encode_prefix` returns it.

    Attributes:
        ids: The ids of the words that fit, with the template's tokens if they were asked for.
        chars_consumed: Where the last token that was kept ends in the text, or 0 if none was.
        normalized_text: The whole text after normalization, not only the part that fits.
    """

    ids: list[int]
    chars_consumed: int
    normalized_text: str


class TokenIndex(NamedTuple):
    """Where to cut a text so that one side fits a budget of tokens.

    Attributes:
        index: The place of the cut, in characters from the start of the text.
        token_count: The number of tokens on the side that fits.
    """

    index: int  # type: ignore[assignment]
    token_count: int


class Row(NamedTuple):
    """One text's tokens without the template: each one's id, (start, end) and word."""

    ids: NDArray[np.signedinteger]
    offsets: NDArray[np.signedinteger]
    word_ids: NDArray[np.signedinteger]


# These skip a named tuple's `__new__`, which is Python code and takes most of the time.
_make_span = functools.partial(tuple.__new__, Span)
_make_token = functools.partial(tuple.__new__, Token)
_make_row = functools.partial(tuple.__new__, Row)


def one_text(text: str) -> Inputs:
    """Makes a batch of one row, and refuses anything but a `str`."""
    if not isinstance(text, str):
        raise TypeError(
            f"text must be a str, not {type(text).__name__}; for several, call the tokenizer"
        )
    return Inputs([text], 1)


def row_of(scratch: CallScratch) -> Row:
    """Returns the only row of a call that asked for offsets."""
    ids = output.ragged_ids(scratch)
    offsets, word_ids, _ = output.align(scratch, (scratch.total,), RAGGED)
    return _make_row((ids, offsets, word_ids))


def tokens_of(row: Row, tokens_by_id: Mapping[int, str]) -> list[Token]:
    """Makes a `Token` of each of a row's positions."""
    ids, spans = row.ids.tolist(), map(_make_span, row.offsets.tolist())
    return list(map(_make_token, zip(ids, map(tokens_by_id.__getitem__, ids), spans, strict=True)))


def _whole_words(word_ids: NDArray[np.signedinteger], budget: int) -> int:
    """Counts the most leading tokens, up to `budget`, that make whole words."""
    if len(word_ids) <= budget:
        return len(word_ids)
    return int((word_ids == word_ids[budget]).argmax())


def _character_cuts(offsets: NDArray[np.signedinteger]) -> list[int]:
    """Lists each i such that a cut before token i keeps every character's tokens together."""
    return (np.flatnonzero(offsets[1:, 0] >= offsets[:-1, 1]) + 1).tolist()


def _leading_tokens(row: Row, budget: int, cuts_words: bool) -> int:
    """Counts the leading tokens that fit. With `cuts_words`, a first word may be cut to fit."""
    count = _whole_words(row.word_ids, budget)
    if count or not cuts_words:
        return count
    return max(_character_cuts(row.offsets[: budget + 1]), default=0)


def prefix_ids(row: Row, budget: int, cuts_words: bool, frame: Frame) -> tuple[list[int], int]:
    """Returns the ids that fit inside their template, and the character at which they end."""
    count = _leading_tokens(row, budget, cuts_words)
    before, after = [slot.id for slot in frame.before], [slot.id for slot in frame.after]
    return before + row.ids[:count].tolist() + after, int(row.offsets[count - 1, 1]) if count else 0


def prefix_end(row: Row, budget: int, cuts_words: bool, length: Callable[[], int]) -> TokenIndex:
    """Finds the end of the longest prefix that fits. `length` measures the whole text."""
    count, offsets = _leading_tokens(row, budget, cuts_words), row.offsets
    if count == len(offsets):
        return TokenIndex(length(), count)
    index = offsets[count - 1, 1] if 0 < count == budget else offsets[count, 0]
    return TokenIndex(int(index), count)


def suffix_start(
    row: Row, budget: int, cuts_words: bool, count_from: Callable[[int], int]
) -> TokenIndex:
    """Finds the start of the longest suffix that fits. `count_from` tokenizes a suffix afresh."""
    count, offsets = _whole_words(row.word_ids[::-1], budget), row.offsets
    if count == len(offsets):
        return TokenIndex(0, count)
    if cuts_words and not count:
        # The rest of a word gets a leading space as a text, so it has to be counted again.
        tail = offsets[-budget - 1 :]
        for index in tail[_character_cuts(tail), 0].tolist():
            if (recount := count_from(index)) <= budget:
                return TokenIndex(index, recount)
    index = offsets[-count, 0] if 0 < count == budget else offsets[-count - 1, 1]
    return TokenIndex(int(index), count)
