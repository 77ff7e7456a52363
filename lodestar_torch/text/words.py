"""The text stage's output: normalized bytes, and where each word lies in them.

text        b"hello, world" b"again"
starts      0  5  7   12
ends        5  6  12  17
text_ends   3  4            the first text has three words, the second one
"""

from typing import NamedTuple, Self

import numpy as np

from .._jit.compile import entry, inline
from .._jit.memory import Buffer, Bytes, Int32s, Int64s, Struct
from .._jit.simd import BLOCK
from .._jit.spans import assign

MOST_BYTES = (1 << 31) - 2 * BLOCK  # positions are int32
SLACK = BLOCK  # bytes after the text that kernels may read


@inline
def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError("more than 2 GiB of text could not be split at once; pass shorter texts")


class Words(Struct):
    text: Buffer[np.uint8]
    starts: Buffer[np.int32]
    ends: Buffer[np.int32]
    text_ends: Buffer[np.int64]
    origins: Buffer[np.int32]  # if asked for: the character that each byte came from
    # Where packing stands, since one long text can fill the buffers many times over.
    index: int
    position: int  # the next character to normalize
    scanned: int  # the next character at which an added token could start
    cut: int  # where the current stretch ends
    last_token_end: int
    room: int  # how many more of this text's words can matter; 0 between texts


class PackedWords(NamedTuple):
    """`Words` as arrays, for the ways to a matcher that pass through Python."""

    text: Bytes  # ends with SLACK spare bytes
    starts: Int32s
    ends: Int32s
    text_ends: Int64s
    origins: Int32s

    @classmethod
    def of(cls, words: Words) -> Self:
        """Views, valid until a kernel next touches the buffers."""
        return cls(*(getattr(words, name).view() for name in cls._fields))

    def as_words(self, words: Words | None = None) -> Words:
        """A copy, in new buffers or in those given."""
        _load(words := words or Words(), *self)
        return words

    def spans(self) -> Int32s:
        """Each word's start and end in its text. Needs the origins."""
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
