"""Finds added tokens in text, leftmost and then longest, by walking a trie of them.

The same scanner reads raw text, whose items are code points, and normalized text, whose items are
bytes. A token it finds becomes a *marker*: a five-byte word that the vocabulary's trie maps to the
token's id, so the matchers need know nothing of added tokens.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from .._jit.compile import inline, kernel
from .._jit.memory import Bytes, Chars, Int32s, Int64s, Struct
from .._jit.scalars import low_bits, trailing_zeros
from .._jit.simd import BLOCK, equal, load_chars
from . import unicode
from .added import AddedToken
from .trie import FIRST_ROOT, Keys, pack_trie, try_step
from .unicode import (
    BREAK,
    MARKER,
    from_utf8,
    is_continuation,
    load_unicode,
    to_utf8,
    without_surrogate,
)

NOT_FOUND = -1
MARKER_SIZE = 5

_SINGLE_WORD, _LSTRIP, _RSTRIP, _IGNORED = 1, 2, 4, 8
_FEW_LEADS = 3  # Up to this many first characters are searched for a block at a time.


class Scanner(Struct):
    """The added tokens that are looked for in one kind of text."""

    nodes: Int32s  # This trie is empty if there is nothing to find.
    leads: Bytes  # These are the tokens' first characters, or none if there are many.
    # If every token that starts with the first lead goes on with one character, this is it.
    follower: int
    ids: Int32s
    flags: Bytes
    markers: Int64s
    unicode_flags: Bytes
    reads_utf8: bool
    trims: bool
    reach: int  # The longest token has this many items.


def marker_of(token_id: int) -> bytes:
    """Returns an id's marker. It looks like one character, so it passes any word limit."""
    return bytes([MARKER, *(0x80 | token_id >> shift & 0x3F for shift in (0, 6, 12, 18))])


@inline
def marked_id(text: Bytes, at: int) -> int:
    """Returns the id that the marker at a position stands for."""
    token_id = 0
    for i in range(MARKER_SIZE - 1, 0, -1):
        token_id = token_id << 6 | text[at + i] & 0x3F
    return token_id


# Each key has one character for each item of the text that it is looked for in.
Patterns = dict[str, tuple[int, AddedToken]]


class Scanners(NamedTuple):
    """A tokenizer's scanners of raw and of normalized text, and what each looks for."""

    raw: Scanner
    normalized: Scanner
    raw_patterns: Patterns
    normalized_patterns: Patterns


def make_scanners(
    added: Mapping[int, AddedToken],
    normalize: Callable[[str], bytes],
    *,
    find_special: bool,
    trim: bool,
) -> Scanners:
    """Makes both scanners. With `trim`, the spaces that a token strips stay out of its offsets."""
    raw: Patterns = {}
    normalized: Patterns = {}
    for token_id, token in sorted(added.items(), key=lambda item: (not item[1].special, item[0])):
        if not token.normalized:
            raw[token.content] = token_id, token
        elif utf8 := normalize(token.content):
            normalized.setdefault(utf8.decode("latin-1"), (token_id, token))
    return Scanners(
        _make_scanner(raw, False, find_special, trim),
        _make_scanner(normalized, True, find_special, trim),
        raw,
        normalized,
    )


def _make_scanner(tokens: Patterns, reads_utf8: bool, find_special: bool, trim: bool) -> Scanner:
    if not any(find_special or not token.special for _, token in tokens.values()):
        return Scanner(unicode_flags=load_unicode().flags, reads_utf8=reads_utf8)
    keys = Keys.of([pattern.encode() for pattern in tokens], range(len(tokens)))
    leads = sorted({min(ord(pattern[0]), 0xFF) for pattern in tokens})
    followers = {pattern[1:2] for pattern in tokens if ord(pattern[0]) == leads[0] < 0xFF}
    follower = followers.pop() if len(followers) == 1 else ""
    flags = [
        _SINGLE_WORD * token.single_word
        | _LSTRIP * token.lstrip
        | _RSTRIP * token.rstrip
        | _IGNORED * (token.special and not find_special)
        for _, token in tokens.values()
    ]
    markers = b"".join(marker_of(token_id).ljust(8) for token_id, _ in tokens.values())
    return Scanner(
        nodes=pack_trie(keys).numpy(),
        leads=(leads * _FEW_LEADS)[:_FEW_LEADS] if len(leads) <= _FEW_LEADS else [],
        follower=min(ord(follower), 0xFF) if follower else NOT_FOUND,
        ids=[token_id for token_id, _ in tokens.values()],
        flags=flags,
        markers=np.frombuffer(markers, np.int64),
        unicode_flags=load_unicode().flags,
        reads_utf8=reads_utf8,
        trims=trim,
        reach=max(map(len, tokens)),
    )


@kernel
def longest_at(nodes: Int32s, text: Chars, at: int) -> tuple[int, int]:
    """Returns the longest key of a trie that starts at `text[at]`, and where it ends."""
    base, token, end = FIRST_ROOT, NOT_FOUND, at
    while at < len(text):
        utf8, size = to_utf8(without_surrogate(text[at]))
        found = NOT_FOUND
        for _ in range(size):
            steps, base, found = try_step(nodes, base, utf8 & 0xFF)
            if not steps:
                return token, end
            utf8 >>= 8
        at += 1
        if found >= 0:
            token, end = found, at
    return token, end


@kernel
def _neighbour(scanner: Scanner, text: Chars, at: int, direction: int) -> tuple[int, int]:
    """Returns the flags and the far side of the character after (1) or before (-1) `at`."""
    i = at - (direction < 0)
    while (
        scanner.reads_utf8 and 0 <= i < len(text) and (text[i] == BREAK or is_continuation(text[i]))
    ):
        i += direction
    if not 0 <= i < len(text):
        return 0, at
    code, after = text[i], i + 1
    if scanner.reads_utf8:
        code, after = from_utf8(text, i)
    return scanner.unicode_flags[code], after if direction > 0 else i


@kernel
def past_spaces(scanner: Scanner, text: Chars, at: int, direction: int, stop: int) -> int:
    """Moves from `at` over whitespace, forwards (1) or backwards (-1), but not beyond `stop`."""
    flags, beyond = _neighbour(scanner, text, at, direction)
    while flags & unicode.SPACE and (stop - beyond) * direction >= 0:
        at = beyond
        flags, beyond = _neighbour(scanner, text, at, direction)
    return at


@kernel
def next_space(scanner: Scanner, text: Chars, at: int) -> int:
    """Returns where the first whitespace from `at` on starts, or else the end of the text."""
    while at < len(text):
        flags, beyond = _neighbour(scanner, text, at, 1)
        if flags & unicode.SPACE:
            break
        at = beyond
    return at


@kernel
def can_cut(scanner: Scanner, text: Chars, at: int) -> bool:
    """Tells whether the text on each side of the space at `at` can be searched by itself.

    It can if a run of whitespace starts there, and no token could take in that space.
    """
    if _neighbour(scanner, text, at, -1)[0] & unicode.SPACE:
        return False
    for start in range(max(at - scanner.reach, 0), at + 1 if len(scanner.nodes) else 0):
        token, end = longest_at(scanner.nodes, text, start)
        if token != NOT_FOUND and end + (scanner.flags[token] & _RSTRIP != 0) > at:
            return False
    return True


@kernel
def _is_taken(scanner: Scanner, token: int, text: Chars, begin: int, end: int) -> bool:
    """Tells whether a match counts, by its token's flags and the characters around it."""
    flags = scanner.flags[token]
    if flags & _SINGLE_WORD:
        around = _neighbour(scanner, text, begin, -1)[0] | _neighbour(scanner, text, end, 1)[0]
        if around & unicode.WORD:
            return False
    return not flags & _IGNORED


@kernel
def _with_stripped_spaces(
    scanner: Scanner, token: int, text: Chars, begin: int, end: int, floor: int
) -> tuple[int, int]:
    """Widens a token's span by the whitespace that `lstrip` and `rstrip` take in."""
    if scanner.flags[token] & _LSTRIP:
        begin = max(past_spaces(scanner, text, begin, -1, floor), floor)
    if scanner.flags[token] & _RSTRIP:
        end = past_spaces(scanner, text, max(end, floor), 1, len(text))
    return begin, max(begin, end)


@inline
def next_token(
    scanner: Scanner, text: Chars, at: int, stop: int, floor: int
) -> tuple[int, int, int, int]:
    """Finds the first token that starts in `text[at:stop]`. The last token ended at `floor`.

    Returns the token, its start and end with any whitespace that it strips, and where the next
    search starts. The span is empty if the last token has stripped all of this one, which then
    gives no id. If there is no token, it is NOT_FOUND, with an empty span at `stop`.
    """
    nodes, leads = scanner.nodes, scanner.leads
    while at < stop and len(nodes):
        if len(leads):
            count = min(BLOCK, stop - at)
            block = load_chars(text, at, count)
            hits = equal(block, leads[0])
            if hits and scanner.follower != NOT_FOUND:  # ModernBERT has runs of spaces as tokens.
                hits &= equal(block, scanner.follower) >> 1 | 1 << count - 1
            hits |= equal(block, leads[1]) | equal(block, leads[2])
            if not hits & low_bits(count):
                at += count
                continue
            at += trailing_zeros(hits)
        token, end = longest_at(nodes, text, at)
        if token == NOT_FOUND:
            at += 1
        elif _is_taken(scanner, token, text, at, end):
            begin, stripped_end = _with_stripped_spaces(scanner, token, text, at, end, floor)
            return token, begin, stripped_end, end
        else:
            at = end  # As in Hugging Face's tokenizers, a refused match hides tokens inside it.
    return NOT_FOUND, stop, stop, max(at, stop)


@kernel
def _count_chars(scanner: Scanner, text: Chars, begin: int, end: int) -> int:
    count = 0
    for i in range(begin, end):
        count += not (scanner.reads_utf8 and (text[i] == BREAK or is_continuation(text[i])))
    return count


@inline
def trimmed(first: int, last: int, leading: int, trailing: int, keeps_one: bool) -> tuple[int, int]:
    """Moves a token's offsets inwards by the count of whitespace characters on each of its sides.

    With `keeps_one`, a single leading space stays in.
    """
    first = min(first + (0 if keeps_one and leading == 1 else leading), last)
    return first, max(last - trailing, first) if trailing <= last else last


@kernel
def reported_span(
    scanner: Scanner, matched: Chars, first: int, last: int, keeps_one: bool
) -> tuple[int, int]:
    """Returns the offsets of a token whose text `matched` came from the characters `first:last`."""
    if not scanner.trims:
        return first, last
    end = len(matched)
    leading = _count_chars(scanner, matched, 0, past_spaces(scanner, matched, 0, 1, end))
    trailing = _count_chars(scanner, matched, past_spaces(scanner, matched, end, -1, 0), end)
    return trimmed(first, last, leading, trailing, keeps_one)
