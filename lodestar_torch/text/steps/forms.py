"""Unicode's normalization forms: decomposition, the canonical order of marks, and composition."""

import functools

import numpy as np

from ..._jit.compile import inline, kernel
from ..._jit.memory import Bytes, Int32s, Int64s, Struct
from ..._jit.scalars import trailing_zeros
from ..._jit.spans import items, reserve
from ..unicode import CODE_POINTS, load_table
from .chars import CODE, INSERTED, CharBuffer, with_code

STARTS_PAIR, ENDS_PAIR = 1, 2


class Forms(Struct):
    # By code point, this holds the place of its combining class among all classes, from 0 to 63.
    ranks: Bytes
    pair_roles: Bytes  # By code point, this holds STARTS_PAIR and ENDS_PAIR.
    pairs: Int64s  # These are the pairs that compose, as `first << 32 | second`, in order.
    composed: Int32s  # This is what each pair becomes.


@functools.cache
def load_forms() -> Forms:
    first, second, composed = load_table("compositions").cumsum(1)
    pair_roles = np.zeros(CODE_POINTS, np.uint8)
    pair_roles[first] |= STARTS_PAIR
    pair_roles[second] |= ENDS_PAIR
    return Forms(
        ranks=load_table("mark_ranks"),
        pair_roles=pair_roles,
        pairs=first << 32 | second,
        composed=composed,
    )


@kernel
def _sort_run(ranks: Bytes, chars: CharBuffer, begin: int, end: int, present: int) -> None:
    """Sorts a run of marks stably, in one sweep for each rank that is a bit of `present`."""
    room, at = reserve(chars, end - begin), chars.size
    while present:
        rank, present = trailing_zeros(present), present & present - 1
        for i in range(begin, end):
            if ranks[room[i] & CODE] == rank:
                room[at], at = room[i], at + 1
    for i in range(end - begin):
        room[begin + i] = room[chars.size + i]


@kernel
def order_marks(forms: Forms, chars: CharBuffer) -> None:
    """Puts each run of combining marks in canonical order."""
    ranks, begin, present = forms.ranks, 0, 0
    for i in range(chars.size + 1):
        rank = ranks[items(chars)[i] & CODE] if i < chars.size else 0
        if rank:
            present |= 1 << rank
            continue
        if present & present - 1:
            _sort_run(ranks, chars, begin, i, present)
        begin, present = i + 1, 0


@inline
def _composition(forms: Forms, first: int, second: int) -> int:
    """Returns the code point that two compose to, or else 0."""
    if not (forms.pair_roles[second] & ENDS_PAIR and forms.pair_roles[first] & STARTS_PAIR):
        return 0
    pairs, pair = forms.pairs, first << 32 | second
    low, high = 0, len(pairs)
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if pairs[middle] <= pair else (low, middle)
    return forms.composed[low] if pairs[low] == pair else 0


@kernel
def compose(forms: Forms, chars: CharBuffer) -> None:
    """Composes decomposed text in place. The characters must hold growths, not origins."""
    text, size, base, last_rank = items(chars), 0, -1, 0
    for i in range(len(text)):
        char = text[i]
        rank = forms.ranks[char & CODE]
        if base >= 0 and (base == size - 1 or last_rank < rank):
            code = _composition(forms, text[base] & CODE, char & CODE)
            if code:
                text[base] = with_code(text[base] + with_code(char, 0) - INSERTED, code)
                continue
        if not rank:
            base = size
        text[size], size, last_rank = char, size + 1, rank
    chars.size = size
