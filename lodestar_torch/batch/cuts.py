"""Proposes where to cut long texts into pieces of a budget of tokens.

It goes by the tokens of each whole text. A piece may give other tokens by itself, so the caller
checks each one, and asks again with less room if it proves too long.

Boundary i is the place just before token i. A piece ends at the last boundary within its room, of
the best kind that there is:

    SPACE       at whitespace, unless the run after it is too long for any piece
    WORD        between the model's own words, as in "don|'|t"
    UNSPACED    beside a character of a script without spaces, such as Chinese or Thai
    CHARACTER   between any two tokens that share no character
"""

import functools

import numpy as np
import regex
from numpy.typing import NDArray

from .._jit.compile import entry, inline, kernel
from .._jit.memory import Bytes, Int32s, Int64s, Struct, Uint32s
from .._jit.spans import subspan
from ..text.unicode import text_of

# A piece has these cells. Its tokens are those from FIRST up to LAST.
TEXT, START, END, FIRST, LAST, PIECE_CELLS = range(6)

_CHARACTER, _UNSPACED, _WORD, _SPACE, _MARK = (1 << bit for bit in range(5))
_NONE = -1
_CLASSIFIED = 0x33480  # The last ideograph comes before this code point.
_CLASSES = {
    _SPACE: r"\s+",
    _UNSPACED: r"[\p{Line_Break=ID}\p{Line_Break=SA}\p{Tibetan}]+",
    _MARK: r"[\p{M}\p{Emoji_Modifier}\u200d]+",  # These belong to the character before them.
}


@functools.cache
def character_classes() -> NDArray[np.uint8]:
    """Returns the class of each code point. The last one stands for all that follow it."""
    every = text_of(np.arange(_CLASSIFIED))
    classes = np.zeros(_CLASSIFIED + 1, np.uint8)
    for kind, pattern in _CLASSES.items():
        for match in regex.finditer(pattern, every):
            classes[match.start() : match.end()] = kind
    return classes


class LongTexts(Struct):
    """Texts laid end to end with their tokens, and the rules for cutting them."""

    chars: Uint32s
    char_bounds: Int64s
    offsets: Int32s  # Each token has a start and an end in its own text.
    word_ids: Int32s
    token_bounds: Int64s
    classes: Bytes
    budget: int
    overlap: int
    trims_offsets: bool  # The whitespace before a token's start is really part of that token.


@inline
def _position(texts: LongTexts, boundary: int) -> int:
    """Returns the character at which a boundary between two tokens cuts."""
    start = texts.offsets[2 * boundary]
    return min(start, texts.offsets[2 * boundary - 1]) if texts.trims_offsets else start


@kernel
def _kinds(texts: LongTexts, text: int, boundary: int) -> int:
    """Returns a bit for each kind that a boundary is of."""
    if not texts.token_bounds[text] < boundary < texts.token_bounds[text + 1]:
        return _SPACE | _WORD | _CHARACTER
    at = texts.char_bounds[text] + _position(texts, boundary)
    is_inside = texts.char_bounds[text] < at < texts.char_bounds[text + 1]
    if not is_inside or texts.offsets[2 * boundary] < texts.offsets[2 * boundary - 1]:
        return 0
    before = texts.classes[min(texts.chars[at - 1], _CLASSIFIED)]
    after = texts.classes[min(texts.chars[at], _CLASSIFIED)]
    if (before | after) & _SPACE:
        return _SPACE | _WORD | _CHARACTER
    if after == _MARK:
        return _CHARACTER
    is_word = texts.word_ids[boundary] != texts.word_ids[boundary - 1]
    return is_word * _WORD | (before | after) & _UNSPACED | _CHARACTER


@kernel
def _find(texts: LongTexts, text: int, kinds: int, first: int, stop: int, step: int) -> int:
    """Returns the first boundary in `range(first, stop, step)` of any of some kinds, or _NONE."""
    for boundary in range(first, stop, step):
        if _kinds(texts, text, boundary) & kinds:
            return boundary
    return _NONE


@inline
def _least_end(texts: LongTexts, text: int, fresh: int, room: int) -> int:
    """Returns the boundary that a piece must reach to hold its first new word whole, if any can."""
    end = _find(texts, text, _SPACE | _UNSPACED, fresh + 1, fresh + room + 1, 1)
    if end == _NONE:
        end = _find(texts, text, _WORD, fresh + 1, fresh + room + 1, 1)
    return max(end, fresh + 1)


@inline
def _first_token(texts: LongTexts, text: int, earliest: int, fresh: int) -> int:
    """Returns where an overlap starts. It splits a word only if the piece before it has."""
    wanted, last_cut = _SPACE | _UNSPACED, _kinds(texts, text, fresh)
    if not last_cut & wanted:
        wanted |= _WORD if last_cut & _WORD else _CHARACTER
    first = _find(texts, text, wanted, earliest, fresh, 1)
    return fresh if first == _NONE else first


@inline
def _last_boundary(texts: LongTexts, text: int, fresh: int, limit: int) -> int:
    """Returns the best boundary after `fresh` to end a piece at, up to `limit`."""
    space = _find(texts, text, _SPACE, limit, fresh, -1)
    if space != _NONE and _find(texts, text, _SPACE, limit, space + texts.budget + 1, 1) != _NONE:
        return space
    for kind in (_WORD, _UNSPACED, _CHARACTER):
        boundary = _find(texts, text, kind, limit, fresh, -1)
        if boundary != _NONE:
            return boundary
    return limit


@inline
def _propose(texts: LongTexts, previous: Int64s, room: int, piece: Int64s) -> None:
    """Plans the piece that follows `previous` in the same text, with at most `room` tokens."""
    text, done, fresh = previous[TEXT], previous[END], previous[LAST]
    size, count = (
        texts.char_bounds[text + 1] - texts.char_bounds[text],
        texts.token_bounds[text + 1],
    )
    while done and fresh < count and texts.offsets[2 * fresh + 1] <= done:
        fresh += 1  # The piece before was cut by characters, past this token.
    least_end = _least_end(texts, text, fresh, room)
    earliest = max(fresh - texts.overlap, least_end - room, previous[FIRST] + 1)
    first = _first_token(texts, text, earliest, fresh)
    start = _position(texts, first) if first < fresh else done
    if not previous[START] < start < done:
        first, start = fresh, done

    # The rest of a word usually takes one token more by itself, since it gets a leading space.
    limit = max(first + room - (not _kinds(texts, text, first) & _WORD), least_end)
    last, end = count, size
    if limit < count:
        last = _last_boundary(texts, text, fresh, limit)
        end = max(_position(texts, last), done + 1)
        while last > fresh and texts.offsets[2 * last - 1] > end:
            last -= 1  # This token ends in the character that was cut off.
    piece[TEXT], piece[START], piece[END], piece[FIRST], piece[LAST] = text, start, end, first, last


@entry
def propose(texts: LongTexts, previous: Int64s, room: int, pieces: Int64s) -> int:
    """Fills `pieces` with those that follow `previous`, and returns how many there are.

    The first has at most `room` tokens. All zeros stand for the piece before the very first.
    """
    for count in range(len(pieces) // PIECE_CELLS):
        piece, text = (
            subspan(pieces, count * PIECE_CELLS, (count + 1) * PIECE_CELLS),
            previous[TEXT],
        )
        if previous[END] == texts.char_bounds[text + 1] - texts.char_bounds[text]:
            if text + 2 == len(texts.char_bounds):
                return count
            piece[TEXT], piece[START], piece[END] = text + 1, 0, 0
            piece[FIRST] = piece[LAST] = texts.token_bounds[text + 1]
            previous = piece
        _propose(texts, previous, texts.budget if count else room, piece)
        previous = piece
    return len(pieces) // PIECE_CELLS
