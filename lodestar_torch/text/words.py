"""The text stage's output: normalized bytes, and where each word lies in them.

text        b"hello, world" b"again"
starts      0  5  7   12
ends        5  6  12  17
text_ends   3  4            the first text has three words, the second one
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .._jit.compile import entry, inline
from .._jit.memory import Buffer, Bytes, Chars, Int32s, Int64s, Struct
from .._jit.simd import BLOCK
from .._jit.spans import assign
from .trie import Keys

MOST_BYTES = (1 << 31) - 2 * BLOCK  # Positions are held as int32.
SLACK = BLOCK  # Kernels may read this many bytes past the end of the text.


@inline
def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError("more than 2 GiB of text could not be split at once; pass shorter texts")


class Words(Struct):
    text: Buffer[np.uint8]
    starts: Buffer[np.int32]
    ends: Buffer[np.int32]
    text_ends: Buffer[np.int64]
    # If alignment is asked for, this holds the character that each byte came from.
    origins: Buffer[np.int32]
    # These say where packing stands, since one long text can fill the buffers many times over.
    index: int
    position: int  # This is the next character to normalize.
    scanned: int  # This is the next character at which an added token could start.
    cut: int  # The current stretch ends here.
    last_token_end: int
    room: int  # This many more of the text's words can matter. It is 0 between texts.
    # A sequence of normalizer steps reads the first of these, and works in the others.
    unread: Chars
    chars: Buffer[np.int64]
    spare_chars: Buffer[np.int64]


class PackedWords(NamedTuple):
    """`Words` as arrays, for the ways to a matcher that pass through Python."""

    text: NDArray[np.uint8]  # It ends with SLACK spare bytes.
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    text_ends: NDArray[np.int64]
    origins: NDArray[np.int32]

    @classmethod
    def of(cls, words: Words) -> Self:
        """Returns views of the buffers, which are valid until a kernel next touches them."""
        return cls(*(getattr(words, name).view() for name in cls._fields))

    @classmethod
    def of_keys(cls, keys: Keys, wanted: NDArray[np.bool_] | slice = slice(None)) -> Self:
        """Returns a vocabulary's pieces, or the wanted ones, as words that belong to no text."""
        text, bounds = np.append(keys.text, np.zeros(SLACK, np.uint8)), keys.bounds.astype(np.int32)
        starts, ends = bounds[:-1][wanted], bounds[1:][wanted]
        return cls(text, starts, ends, np.empty(0, np.int64), np.empty(0, np.int32))

    def as_words(self, words: Words | None = None) -> Words:
        """Returns a copy, in new buffers or in those given."""
        _load(words := words or Words(), *self)
        return words

    def spans(self) -> NDArray[np.int32]:
        """Returns each word's start and end in its text. The origins must have been recorded."""
        return np.stack([self.origins[self.starts], self.origins[self.ends - 1] + 1], 1)


@entry
def _load(
    words: Words, text: Bytes, starts: Int32s, ends: Int32s, text_ends: Int64s, origins: Int32s
) -> None:
    assign(words.text, text)
    assign(words.starts, starts)
    assign(words.ends, ends)
    assign(words.text_ends, text_ends)
    assign(words.origins, origins)
