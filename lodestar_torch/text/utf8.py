"""Strings that lie in memory as UTF-8, and their way to the code points that the stages read.

ASCII is read where it lies. Any other string is checked and decoded by the worker that is about to
encode it, into a buffer that the worker reuses. As in a `str`, each code point then takes 1, 2 or
4 bytes, whichever the largest needs.
"""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._jit.compile import entry, inline
from .._jit.memory import Bytes, Chars, Int64s
from .._jit.runs import copy_run
from .._jit.scalars import popcount, trailing_zeros
from .._jit.simd import BLOCK, between, equal, load_block, load_chars
from .._jit.spans import start_of, subspan

ADDRESS, SIZE, CELLS = range(3)  # These lay out a row of `Utf8Strings.places`.
NULL = -1  # This is the size of a missing value.
ASCII = 0  # `item_size_for` gives this for a string that needs no decoding.
INVALID = -1

_LF, _CR = b"\n\r"
_FEW = 8  # With more bytes than this outside ASCII, a whole block is decoded one by one.


class Utf8Strings:
    """A sequence of strings that are given by address and size, so that no `str` is made.

    Attributes:
        places: A row for each string, which holds its address and its size in bytes.
        owner: Whatever keeps that memory alive and unchanged.
    """

    __slots__ = ("owner", "places")

    def __init__(self, places: NDArray[np.int64], owner: object) -> None:
        self.places, self.owner = places, owner

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> Any:
        """Returns one string as a `str`, or None if it is missing, or the error in its UTF-8."""
        address, size = self.places[index].tolist()
        try:
            return None if size == NULL else ctypes.string_at(address, size).decode()
        except UnicodeDecodeError as error:
            return error

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


@entry
def _find_lines(text: Bytes, places: Int64s) -> tuple[int, int]:
    """Places as many lines as fit. Returns their count, and where the next one starts."""
    start = count = 0
    for first in range(0, len(text), BLOCK):
        block = load_chars(text, first, min(BLOCK, len(text) - first))
        ends = equal(block, _LF) | equal(block, _CR)
        while ends:
            end, row = first + trailing_zeros(ends), count * CELLS
            if not (end and text[end - 1] == _CR and text[end] == _LF):
                if row == len(places):
                    return count, start
                places[row + ADDRESS], places[row + SIZE] = start_of(text) + start, end - start
                count += 1
            start, ends = end + 1, ends & ends - 1
    return count, len(text)


def lines_of(text: NDArray[np.uint8], most: int) -> Iterator[Utf8Strings]:
    """Yields the lines that LF, CRLF or CR ends, without those ends, up to `most` at a time."""
    while len(text):
        count, size = _find_lines(text, places := np.empty((most, CELLS), np.int64))
        yield Utf8Strings(places[:count], text)
        text = text[size:]


@inline
def item_size_for(utf8: Chars) -> int:
    """Returns how many bytes each of a string's code points needs, or `ASCII`."""
    size, at = len(utf8), 0
    if size >= BLOCK:
        while not between(load_block(utf8, min(at, size - BLOCK)), 0x80, 0xFF):
            at += BLOCK
            if at >= size:
                return ASCII
    past_ascii = past_one_byte = past_two_bytes = 0
    for first in range(at, size, BLOCK):
        block = load_chars(utf8, first, min(BLOCK, size - first))
        past_ascii |= between(block, 0x80, 0xFF)
        past_one_byte |= between(block, 0xC4, 0xFF)  # U+0100 starts with this byte.
        past_two_bytes |= between(block, 0xF0, 0xFF)  # And U+10000 with this one.
    return 4 if past_two_bytes else 2 if past_one_byte else 1 if past_ascii else ASCII


@inline
def _decode_one(utf8: Chars, at: int) -> tuple[int, int]:
    """Returns the code point at a byte outside ASCII, or `INVALID`, and its size in bytes."""
    lead, left = utf8[at], len(utf8) - at
    # A continuation byte, with its top bit flipped, is below 0x40.
    second = utf8[at + 1] ^ 0x80 if left > 1 else 0xFF
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | second if lead >= 0xC2 and second < 0x40 else INVALID, 2
    third = utf8[at + 2] ^ 0x80 if left > 2 else 0xFF
    if lead < 0xF0:
        code = (lead & 0x0F) << 12 | second << 6 | third
        is_valid = second | third < 0x40 and code >= 0x800 and not 0xD800 <= code < 0xE000
        return code if is_valid else INVALID, 3
    fourth = utf8[at + 3] ^ 0x80 if left > 3 else 0xFF
    code = (lead & 0x0F) << 18 | second << 12 | third << 6 | fourth
    is_valid = second | third | fourth < 0x40 and 0x10000 <= code < 0x110000
    return code if is_valid else INVALID, 4


@inline
def decode(utf8: Chars, out: Chars) -> int:
    """Writes a string's code points, and returns their count. It accepts what Python accepts."""
    at = length = 0
    while at < len(utf8):
        count = min(BLOCK, len(utf8) - at)
        past_ascii = between(load_chars(utf8, at, count), 0x80, 0xFF)
        plain = min(trailing_zeros(past_ascii), count)
        copy_run(out, length, subspan(utf8, at, at + plain), 0)
        stop = at + (count if popcount(past_ascii) > _FEW else min(plain + 1, count))
        at, length = at + plain, length + plain
        while at < stop:
            code, size = utf8[at], 1
            if code >= 0x80:
                code, size = _decode_one(utf8, at)
                if code == INVALID:
                    raise UnicodeError("a text is not valid UTF-8")
            out[length] = code
            at, length = at + size, length + 1
    return length
