"""Finds the words in normalized bytes, and appends their starts and ends to `Words`."""

import numpy as np

from .._jit.compile import inline, kernel
from .._jit.memory import Buffer, Bytes
from .._jit.scalars import low_bits, top_bits, trailing_zeros
from .._jit.simd import BLOCK, between, load_block, store_positions
from .._jit.spans import as_chars, reserve
from .unicode import from_utf8
from .words import Words

# These say what a character does under `split_by_class`.
# Neighbours with the same RUN bits form a word. Each kind of run has its own bit, so that the class
# under several splits is the union of the classes under each.
DROPPED = 0
IN_WORD = 1
IN_OTHER_RUN, IN_OLDER_OTHER_RUN, IN_DIGITS, IN_PUNCTUATION = (IN_WORD | 2 << i for i in range(4))
RUN = 0x3F
STARTS_WORD, ENDS_WORD = 0x40, 0x80
ALONE = IN_WORD | STARTS_WORD | ENDS_WORD


@inline
def _add_positions(positions: Buffer[np.int32], mask: int, base: int) -> None:
    positions.size = store_positions(reserve(positions, BLOCK), positions.size, mask, base)


@inline
def split_bert(text: Bytes, begin: int, end: int, words: Words) -> None:
    """Splits as BERT does. The normalizer must have cleaned the text and put in its BREAKs."""
    letter_carry = mark_carry = 0
    for at in range(begin, end + 1, BLOCK):
        block, inside = load_block(text, at), low_bits(end - at)
        letters = between(block, ord("a"), ord("z")) | between(block, ord("A"), ord("Z"))
        letters = (
            letters | between(block, ord("0"), ord("9")) | between(block, 0x80, 0xFD)
        ) & inside
        marks = between(block, ord("!"), ord("~")) & ~letters & inside
        after_letter, after_mark = letters << 1 | letter_carry, marks << 1 | mark_carry
        _add_positions(words.starts, letters & ~after_letter | marks, at)
        _add_positions(words.ends, ~letters & after_letter | after_mark, at)
        letter_carry, mark_carry = top_bits(letters, 1), top_bits(marks, 1)


@kernel
def split_by_class(classes: Bytes, text: Bytes, begin: int, end: int, words: Words) -> None:
    """Splits by a table that gives each code point one of the classes above."""
    starts, ends = reserve(words.starts, end - begin + 1), reserve(words.ends, end - begin + 1)
    started = ended = words.starts.size
    previous = DROPPED
    for first in range(begin, end, BLOCK):
        block = load_block(text, first)
        # No split cuts between two ASCII letters, so only the first of a run is looked at.
        letters = between(block, ord("a"), ord("z")) | between(block, ord("A"), ord("Z"))
        places = ~(letters & letters << 1 | between(block, 0x80, 0xBF)) & low_bits(end - first)
        while places:
            at, places = first + trailing_zeros(places), places & places - 1
            current = classes[from_utf8(as_chars(text), at)[0]]
            reasons = (current ^ previous) & RUN | current & STARTS_WORD | previous & ENDS_WORD
            boundary = reasons != 0
            # This is kept only if the count moves on, which avoids a branch.
            starts[started] = ends[ended] = at
            started += boundary & (current != DROPPED)
            ended += boundary & (previous != DROPPED)
            previous = current
    ends[ended] = end
    words.starts.size = words.ends.size = started
