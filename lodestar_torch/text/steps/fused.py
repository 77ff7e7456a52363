"""Runs any sequence of normalizer steps at about the cost of one.

Most characters normalize the same way wherever they stand. For those, one table holds the result
of the whole sequence, and the loop of `normalize.py` applies it, with ASCII on its vector path.

A second table holds each character's *links*, gathered from all passes (see `build.py`). Only the
text around a pair of linked characters, such as a letter and its accent or two spaces, goes through
the passes themselves. What one pass changes there can reach one character further in each later
pass that has links, so that text includes a *margin* of so many characters on both sides.
"""

import functools

import numpy as np

from ..._jit.compile import entry, entry_address, inline, kernel
from ..._jit.memory import Bytes, Chars, Int32s, Int64s, Struct
from ..._jit.runs import fill_run
from ..._jit.scalars import low_bits, trailing_zeros
from ..._jit.simd import BLOCK, between, equal, load_chars
from ..._jit.spans import append, clear, items, reserve, subspan
from ..normalize import (
    ENTRY,
    MOST_BYTES_PER_CHAR,
    SPACE,
    TABLE_CHARS,
    Normalizer,
    append_normalized,
    write_code,
)
from ..unicode import load_unicode, without_surrogate
from ..words import SLACK, Words, check_size
from .build import ATTACHED, LINK_BITS, passes_of
from .chars import CODE, CharBuffer
from .normalizers import Steps
from .passes import AT_END, AT_START, PRECOMPILED, STRIP, Pass, run_pass

MOST_GROWTH = 1 << 12  # A normalizer may make a text at most this many times longer.

# Every character has this link on its right. One that the table cannot hold has it on its left.
_UNTABLED = 1 << 30
_GROUPS = 7  # So many passes have link bits of their own, and any others share those.
_ALL_LINKS = (1 << LINK_BITS) - 1
_FEW_SUSPECTS = 3
_LONGEST_CODE = 6  # A code point takes up to four bytes, or a little more with its BREAKs.
_PRINTABLE = np.arange(SPACE, 127)


class Fused(Struct):
    passes: list[Pass]
    shifts: Int64s  # Each pass's links are moved up by so many bits.
    normalizer: Normalizer
    # These are indexed by code point. Their last item stands for all that lie beyond the table.
    left_links: Int32s
    right_links: Int32s
    start_links: int  # The start of a text counts as a character with these right links...
    end_links: int  # ...and its end as one with these left links.
    margin: int
    # In printable ASCII, only a second space or one of these bytes can be linked to the character
    # before it. This is empty if there are more than a few.
    suspects: Bytes
    keeps_ascii: bool  # By itself, printable ASCII stays as it is, but for its case.
    can_lag: bool  # A pass may shift the origins of a whole text; see `run_pass`.
    kernel: int  # This is the address of `_append_text`, which is compiled only if it is needed.


@inline
def _is_linked(fused: Fused, text: Chars, at: int) -> bool:
    """Tells whether the characters on the two sides of a position may affect each other."""
    before = fused.right_links[min(text[at - 1], TABLE_CHARS)] if at else fused.start_links
    after = fused.left_links[min(text[at], TABLE_CHARS)] if at < len(text) else fused.end_links
    return before & after != 0


@kernel
def is_near_link(fused: Fused, text: Chars, at: int) -> bool:
    """Tells whether a position lies in text that goes through the passes, or at its edge."""
    for i in range(max(at - fused.margin - 1, 0), min(at + fused.margin + 1, len(text)) + 1):
        if _is_linked(fused, text, i):
            return True
    return False


@kernel
def can_cut(fused: Fused, text: Chars, at: int) -> bool:
    """Tells whether the text on each side of a position normalizes by itself, as the table says."""
    could_be_stripped = fused.right_links[min(text[at - 1], TABLE_CHARS)] & fused.end_links
    return not (could_be_stripped or is_near_link(fused, text, at))


@inline
def _next_link(fused: Fused, text: Chars, at: int) -> int:
    """Returns the first linked position from `at` on, or one that is past the end of the text."""
    suspects = fused.suspects
    while at < len(text):
        count = min(BLOCK, len(text) - at)
        block, candidates = load_chars(text, at, count), -1
        if len(suspects):
            unusual, spaces = ~between(block, SPACE, 126), equal(block, SPACE)
            candidates = 1 | unusual | unusual << 1 | spaces & spaces << 1
            candidates |= equal(block, suspects[0]) | equal(block, suspects[1])
            candidates |= equal(block, suspects[2])
        candidates &= low_bits(count)
        while candidates:
            position, candidates = at + trailing_zeros(candidates), candidates & candidates - 1
            if _is_linked(fused, text, position):
                return position
        at += count
    return at if at == len(text) and _is_linked(fused, text, at) else len(text) + 1


@inline
def _check_growth(size: int, first_size: int) -> None:
    if size > MOST_GROWTH * first_size:
        raise ValueError("the normalizer makes a text more than 4,096 times longer")


@kernel
def _run_passes(fused: Fused, words: Words, text: Chars, first_origin: int, ends: int) -> bool:
    """Leaves the normalized text in `words.chars`, and returns whether its origins lag."""
    source, target, lags = words.chars, words.spare_chars, False
    if len(fused.passes) & 1:
        source, target = target, source
    source.size = 0
    for i in range(len(text)):
        append(source, first_origin + i << 32 | without_surrogate(text[i]))
    for i in range(len(fused.passes)):
        lags |= run_pass(fused.passes[i], items(source), target, ends)
        _check_growth(target.size, len(text))
        source, target = target, source
    return lags


@kernel
def _append_chars(normalizer: Normalizer, chars: Int64s, words: Words, aligned: bool) -> None:
    at, room = words.text.size, len(chars) * _LONGEST_CODE + SLACK
    out, origins = reserve(words.text, room), reserve(words.origins, room if aligned else 0)
    for i in range(len(chars)):
        end = write_code(normalizer, chars[i] & CODE, out, at)
        if aligned:
            fill_run(origins, at, end - at, chars[i] >> 32)
        at = end
    check_size(at)
    words.text.size, words.origins.size = at, at if aligned else 0


@entry
def _append_text(
    fused: Fused, words: Words, first_origin: int, aligned: int, at_start: int
) -> None:
    """Appends `words.unread`, normalized, to `words.text`."""
    text, margin, done = words.unread, fused.margin, 0
    ends = AT_START * at_start | AT_END  # A cut leaves nothing before it that could be stripped.
    while done < len(text):
        link = _next_link(fused, text, done + (done > 0))
        begin = max(link - 1 - margin, done) if link <= len(text) else len(text)
        plain = subspan(text, done, begin)
        append_normalized(fused.normalizer, plain, words, aligned != 0, first_origin + done)
        if begin == len(text):
            break
        done = link + 1 + margin
        while link < min(done + margin, len(text)):
            link += 1
            if _is_linked(fused, text, link):
                done = link + 1 + margin
        done = min(done, len(text))
        own_ends = ends & (AT_START * (begin == 0) | AT_END * (done == len(text)))
        lags = _run_passes(fused, words, subspan(text, begin, done), first_origin + begin, own_ends)
        if lags and aligned and own_ends == AT_START:
            done = len(text)
            _run_passes(fused, words, text, first_origin, ends)
        _append_chars(fused.normalizer, items(words.chars), words, aligned != 0)
    clear(words.chars, words.spare_chars)


@inline
def _links_of(step: Pass, source: Int64s, target: CharBuffer) -> tuple[int, int]:
    """Returns the left and right links in a pass of what one character has become by then."""
    if not step.has_links:
        return 0, 0
    if not len(source):  # The character has vanished, so that its neighbours meet.
        return _ALL_LINKS, _ALL_LINKS
    # A precompiled map's deletion moves the origin of the character before it.
    is_deleted = step.kind == PRECOMPILED and not target.size
    left = step.left_links[source[0] & CODE] | ATTACHED * is_deleted
    return left, step.right_links[source[len(source) - 1] & CODE]


@entry
def _fill_tables(fused: Fused, words: Words) -> None:
    """Runs the passes on each character by itself."""
    table = fused.normalizer.table
    for code in range(TABLE_CHARS):
        source, target, left, right = words.chars, words.spare_chars, 0, _UNTABLED
        source.size = words.text.size = 0
        append(source, without_surrogate(code))
        for i in range(len(fused.passes)):
            run_pass(fused.passes[i], items(source), target, 0)
            _check_growth(target.size, 1)
            own_left, own_right = _links_of(fused.passes[i], items(source), target)
            left, right = left | own_left << fused.shifts[i], right | own_right << fused.shifts[i]
            source, target = target, source
        _append_chars(fused.normalizer, items(source), words, False)
        fits = words.text.size <= MOST_BYTES_PER_CHAR
        for i in range(words.text.size * fits):
            table[code * ENTRY + i] = items(words.text)[i]
        table[code * ENTRY + ENTRY - 1] = words.text.size * fits
        fused.left_links[code], fused.right_links[code] = left | _UNTABLED * (not fits), right


def _fit_vector_path(fused: Fused) -> None:
    """Tells the vector path what the table does to ASCII, and keeps from it what it cannot do."""
    normalizer = fused.normalizer
    left_links, right_links = np.asarray(fused.left_links), np.asarray(fused.right_links)
    entries = np.asarray(normalizer.table).reshape(-1, ENTRY)[:127]
    mapped = np.where(entries[:, -1] == 1, entries[:, 0], 0)
    normalizer.clean = bool((mapped[[*b"\t\n\r"]] == SPACE).all())
    normalizer.lowercase = bool(mapped[ord("E")] == ord("e"))
    printable = _PRINTABLE.astype(np.uint8).tobytes()
    expected = printable.lower() if normalizer.lowercase else printable
    changed = _PRINTABLE[mapped[_PRINTABLE] != [*expected]]
    left_links[changed] |= _UNTABLED
    fused.keeps_ascii = not len(changed)
    linked = right_links[_PRINTABLE, None] & left_links[_PRINTABLE] != 0
    linked[0, 0] = False
    suspects = _PRINTABLE[linked.any(0)].tolist()
    if len(suspects) <= _FEW_SUSPECTS:
        fused.suspects = np.array(suspects + [0] * (_FEW_SUSPECTS - len(suspects)), np.uint8)


@functools.lru_cache(maxsize=16)
def fuse(steps: Steps, break_punctuation: bool) -> Fused:
    """Returns the tables of a sequence of steps. `break_punctuation` is as for `Normalizer`."""
    passes = [one for step in steps for one in passes_of(step)]
    has_links = np.array([one.has_links for one in passes], bool)
    shifts = (has_links.cumsum() % _GROUPS * LINK_BITS).tolist()
    start_links, end_links = _UNTABLED, 0
    for one, shift in zip(passes, shifts, strict=True):
        ends = one.stripped_ends if one.kind == STRIP else AT_START * (one.kind == PRECOMPILED)
        start_links |= bool(ends & AT_START) << shift
        end_links |= bool(ends & AT_END) << shift
    table = np.zeros((TABLE_CHARS + 1) * ENTRY, np.uint8)
    fused = Fused(
        passes=passes,
        shifts=shifts,
        normalizer=Normalizer(
            unicode=load_unicode(), table=table, break_punctuation=break_punctuation
        ),
        left_links=np.full(TABLE_CHARS + 1, -1, np.int32),
        right_links=np.full(TABLE_CHARS + 1, -1, np.int32),
        start_links=start_links,
        end_links=end_links,
        margin=max(has_links.sum() - 1, 0),
        can_lag=any(one.kind == PRECOMPILED for one in passes),
    )
    _fill_tables(fused, Words())
    fused.kernel = entry_address(_append_text)
    _fit_vector_path(fused)
    return fused
