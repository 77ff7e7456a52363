"""Finds the ends of extended grapheme clusters, by the rules of Unicode's annex 29.

Flags are not paired up, since `Precompiled` treats all clusters of over five bytes alike.
"""

from ..._jit.compile import kernel
from ..._jit.memory import Int32s, Int64s
from .chars import CODE

# These are the bits of a code point's properties. The first three name the kinds of Hangul, and the
# next three say which of those kinds may follow.
HANGUL_START, HANGUL_VOWEL, HANGUL_FINAL = 1, 2, 4
HANGUL = HANGUL_START | HANGUL_VOWEL | HANGUL_FINAL
FOLLOWERS_SHIFT = 3
CONTROL = 1 << 6
ATTACHES = 1 << 7  # It joins the character before it, as a combining mark does.
PREPENDS = 1 << 8  # It joins the character after it.
PICTOGRAPH = 1 << 9
EXTENDS_PICTOGRAPH = 1 << 10
CONSONANT = 1 << 11  # It can be part of an Indic conjunct.
EXTENDS_CONSONANT = 1 << 12
LINKS_CONSONANTS = 1 << 13

CARRIAGE_RETURN, LINE_FEED, JOINER = 0x0D, 0x0A, 0x200D


@kernel
def cluster_end(properties: Int32s, text: Int64s, begin: int) -> int:
    """Returns the end of the cluster that starts at `begin`."""
    code, end = text[begin] & CODE, begin + 1
    last = properties[code]
    if last & CONTROL:
        return end + (code == CARRIAGE_RETURN and end < len(text) and text[end] & CODE == LINE_FEED)
    base = last & (PICTOGRAPH | CONSONANT)  # Only characters that extend this kind have followed.
    linked = 0  # A character of this kind would continue the cluster.
    while end < len(text):
        code = text[end] & CODE
        current = properties[code]
        joining = ATTACHES | linked | last >> FOLLOWERS_SHIFT & HANGUL
        if current & CONTROL or not (current & joining or last & PREPENDS):
            break
        linked = linked & CONSONANT if current & EXTENDS_CONSONANT else 0
        if code == JOINER:
            linked |= base & PICTOGRAPH
        if current & LINKS_CONSONANTS:
            linked |= base & CONSONANT
        extended = EXTENDS_PICTOGRAPH if base == PICTOGRAPH else EXTENDS_CONSONANT
        if not current & extended:
            base = current & (PICTOGRAPH | CONSONANT)
        last, end = current, end + 1
    return end
