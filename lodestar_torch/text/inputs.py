"""Gathers a caller's texts, in whatever container, into `Inputs`, or says what is wrong."""

import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from .arrow import ArrowColumn, Indices, arrow_column, repeated, runs
from .read import LONGEST_TEXT
from .utf8 import NULL, SIZE, Utf8Strings


class Shape(NamedTuple):
    texts_per_row: int
    is_split: bool = False  # Each text is a list of words.


SINGLES, PAIRS = Shape(1), Shape(2)


class Inputs:
    """A batch's strings in reading order; with pairs, first and second texts take turns.

    A list is a copy, so the strings outlive whatever other threads do to the caller's.
    """

    __slots__ = ("first_row", "rows", "shape", "strings", "word_bounds")

    def __init__(
        self,
        strings: list[Any] | Utf8Strings,
        rows: int,
        shape: Shape = SINGLES,
        word_bounds: NDArray[np.int64] | None = None,
    ) -> None:
        self.strings, self.rows, self.shape = strings, rows, shape
        # For split words, this says which strings make up each text.
        self.word_bounds = word_bounds
        self.first_row = 0  # Messages call the first row this. In a stream it is not 0.

    def without_strings(self) -> "Inputs":
        """Returns the batch's shape alone, which is all that matters once its words are packed."""
        inputs = Inputs([], self.rows, self.shape, self.word_bounds)
        inputs.first_row = self.first_row
        return inputs

    def as_list(self) -> list[Any]:
        """Returns the strings as a list, which they then stay. Steps in Python need one."""
        if isinstance(self.strings, Utf8Strings):
            self.strings = list(self.strings)
        return self.strings

    def check_utf8(self) -> None:
        """Raises the error for the first string that is not valid UTF-8, if there is one."""
        for index, item in enumerate(self.strings):
            if isinstance(item, UnicodeDecodeError):
                self.refuse(index)

    def _place_of(self, index: int) -> str:
        text, word = index, ""
        if self.word_bounds is not None:
            text = int(np.searchsorted(self.word_bounds, index, "right")) - 1
            word = f"word {index - self.word_bounds[text]} in "
        per_row = self.shape.texts_per_row
        return word + _place(self.first_row * per_row + text, per_row)

    def refuse(self, index: int) -> NoReturn:
        """Raises the error for a string that could not be read."""
        place = self._place_of(index)
        if isinstance(self.strings, Utf8Strings):
            if (size := self.strings.places[index, SIZE]) > LONGEST_TEXT:
                raise ValueError(f"{place} has {size:,} bytes; the limit is {LONGEST_TEXT:,}")
            if size == NULL:
                raise TypeError(f"{place} must be a str, but is None (a null, or pandas' nan)")
        if isinstance(item := self.strings[index], UnicodeDecodeError):
            raise ValueError(f"{place} {not_utf8(item)}") from None
        if self.shape == SINGLES and index == 0 and _is_pair(item, False):
            row = next(i for i, other in enumerate(self.strings) if not _is_pair(other, False))
            raise TypeError(
                f"{_place(self.first_row + row, 1)} must be a pair like the rows before it, "
                f"but is {_describe(self.strings[row])}"
            )
        if isinstance(item, str):
            raise ValueError(f"{place} has {len(item):,} characters; the limit is {LONGEST_TEXT:,}")
        hint = ""
        if isinstance(item, bytes):
            hint = "; decode it first"
        elif isinstance(item, list | tuple) and self.word_bounds is None:
            hint = "; lists of words need is_split_into_words=True, and pairs must fill every row"
        raise TypeError(f"{place} must be a str, but is {_describe(item)}{hint}")


def _place(text: int, texts_per_row: int) -> str:
    row, second = divmod(text, texts_per_row)
    return f"row {row} of {'text_pair' if second else 'texts'}"


def _describe(item: object) -> str:
    return "None" if item is None else f"{reprlib.repr(item)} ({type(item).__name__})"


def not_utf8(error: UnicodeDecodeError) -> str:
    """Says where some bytes stop being UTF-8, as the end of a sentence about them."""
    before = error.object[max(0, error.start - 20) : error.start].decode(errors="ignore")
    place = f"after {before!r}" if before else "at its start"
    return f"is not valid UTF-8: it has the byte 0x{error.object[error.start]:02X} {place}"


def check_collection(texts: Any, name: str) -> None:
    """Refuses what iterates, but not over texts: a dict or a table would give its keys."""
    is_table = hasattr(texts, "columns") or hasattr(texts, "column_names")
    if is_table or isinstance(texts, Mapping):
        raise TypeError(
            f"{name} is a whole {type(texts).__name__}; pass the column that holds the texts"
        )
    if isinstance(texts, bytes | bytearray) or not (
        isinstance(texts, Iterable) or hasattr(texts, "__getitem__")
    ):
        raise TypeError(f"{name} must be a str or an iterable of str, but is {_describe(texts)}")


def _listed(texts: Any, name: str) -> list[Any]:
    if type(texts) is list:
        return texts.copy()
    if isinstance(texts, str):
        return [texts]
    check_collection(texts, name)
    if (column := arrow_column(texts, False)) is not None:
        return list(column)
    if hasattr(texts, "to_pylist"):  # Arrow's arrays iterate over wrappers, not strings.
        return texts.to_pylist()
    return _listed(texts.tolist(), name) if hasattr(texts, "tolist") else list(texts)


def _listed_sentences(texts: Any, name: str) -> list[Any]:
    if isinstance(texts, str):
        raise TypeError(
            f"with is_split_into_words=True, {name} must hold lists of words, not be a str"
        )
    sentences = _listed(texts, name)
    return [sentences] if sentences and isinstance(sentences[0], str) else sentences


def _is_pair(item: Any, is_split: bool) -> bool:
    if not isinstance(item, list | tuple) or len(item) != 2:
        return False
    return not is_split or all(isinstance(half, list | tuple) for half in item)


@dataclass
class ArrowRows:
    """Rows whose texts all lie in Arrow's memory. Any of them can be taken without a copy."""

    firsts: ArrowColumn
    seconds: ArrowColumn | None

    def __len__(self) -> int:
        return len(self.firsts)

    def __getitem__(self, chosen: slice | Indices) -> "ArrowRows":
        seconds = None if self.seconds is None else self.seconds[chosen]
        return ArrowRows(self.firsts[chosen], seconds)

    def inputs(self) -> Inputs:
        strings, counts = self.firsts.locate()
        if self.seconds is not None:
            others, other_counts = self.seconds.locate()
            turns = np.arange(2 * len(self)).reshape(2, -1).T.ravel()
            if counts is not None and other_counts is not None:
                both = np.concatenate([counts, other_counts])
                counts = both[turns]
                turns = runs((both.cumsum() - both)[turns], counts)
            places = np.concatenate([strings.places, others.places]).take(turns, 0)
            strings = Utf8Strings(places, (strings.owner, others.owner))
        shape = Shape(1 if self.seconds is None else 2, counts is not None)
        bounds = None if counts is None else np.append(0, counts.cumsum())
        return Inputs(strings, len(self), shape, bounds)


def arrow_rows(texts: Any, text_pair: Any, is_split: bool) -> ArrowRows | None:
    """Returns a call's rows if they can be read in place, and otherwise None."""
    firsts = arrow_column(texts, is_split)
    if text_pair is None:
        return None if firsts is None else ArrowRows(firsts, None)
    seconds = arrow_column(text_pair, is_split)
    if isinstance(texts, str) and seconds is not None and not is_split:
        firsts = repeated(texts, len(seconds))
    if isinstance(text_pair, str) and firsts is not None and not is_split:
        seconds = repeated(text_pair, len(firsts))
    if firsts is None or seconds is None or len(firsts) != len(seconds):
        return None
    return ArrowRows(firsts, seconds)


def gather(texts: Any, text_pair: Any = None, is_split: bool = False) -> Inputs:
    """Makes `Inputs` of a call's texts. The strings themselves are checked as they are read."""
    if text_pair is None and not is_split:  # The two usual cases come first, for speed.
        if type(texts) is str:
            return Inputs([texts], 1)
        if type(texts) is list and texts and type(texts[0]) is str:
            return Inputs(texts := texts.copy(), len(texts))
    if type(texts) is not list and (arrow := arrow_rows(texts, text_pair, is_split)):
        return arrow.inputs()
    listed = _listed_sentences if is_split else _listed
    rows, texts_per_row = listed(texts, "texts"), 1
    if text_pair is not None:
        firsts, seconds = rows, listed(text_pair, "text_pair")
        if isinstance(texts, str):  # One text goes with each of the other side's.
            firsts *= len(seconds)
        elif isinstance(text_pair, str):
            seconds *= len(firsts)
        if len(firsts) != len(seconds):
            raise ValueError(f"texts has {len(firsts)} rows, but text_pair has {len(seconds)}")
        rows, texts_per_row = firsts * 2, 2
        rows[::2], rows[1::2] = firsts, seconds
    elif rows and type(rows[0]) is not str and all(_is_pair(row, is_split) for row in rows):
        rows, texts_per_row = list(chain.from_iterable(rows)), 2
    count, shape = len(rows) // texts_per_row, Shape(texts_per_row, bool(is_split))
    if not is_split:
        return Inputs(rows, count, shape)

    strings: list[Any] = []
    bounds = [0]
    for words in rows:
        if type(words) is not list:
            place = _place(len(bounds) - 1, texts_per_row)
            if isinstance(words, str) or not isinstance(words, Iterable):
                raise TypeError(f"{place} must be a list of words, but is {_describe(words)}")
            words = _listed(words, place)
        strings += words
        bounds.append(len(strings))
    return Inputs(strings, count, shape, np.array(bounds, np.int64))
