r"""GPT-2's split of normalized bytes into words, 56 bytes at a time. No byte is dropped.

    's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+

That pattern comes to three rules about where a word starts:

1. Where the class changes, among letters, numbers, whitespace and the rest, but not after a space.
2. At the last character of a run of whitespace, if the text goes on after it.
3. After a contraction such as 're, if its apostrophe starts a word. No word starts inside one.
"""

import functools

import numpy as np

from .._jit.compile import entry, entry_address, inline
from .._jit.memory import Bytes, Struct
from .._jit.runs import copy_run
from .._jit.scalars import low_bits, trailing_zeros
from .._jit.simd import BLOCK, between, equal, load_block, store_positions
from .._jit.spans import append, as_chars, items, reserve, subspan
from .normalize import SPACE
from .unicode import CODE_POINTS, from_utf8, load_table
from .words import SLACK, Words, check_size

OTHER, LETTER, NUMBER, BLANK = range(4)  # These are the classes of characters.

# The rest of a block is only looked ahead to, past a contraction or a character of several bytes.
_STEP = BLOCK - 8


class ByteLevel(Struct):
    classes: Bytes  # This gives each code point's class.
    adds_space: bool  # A text that does not start with a space gets one.
    splits: bool  # Otherwise the whole text is one word.
    kernel: int  # This is the address of `_split`, which is compiled only if it is needed.


@inline
def _contraction_size(text: Bytes, at: int, end: int) -> int:
    """Returns the size of the contraction that the apostrophe at `at` starts, or else 0."""
    first, second = text[at + 1], text[at + 2]
    if first == ord("s") or first == ord("t") or first == ord("m") or first == ord("d"):
        return 2 if at + 2 <= end else 0
    is_long = second == ord("e") and (first == ord("r") or first == ord("v"))
    is_long |= first == ord("l") and second == ord("l")
    return 3 if is_long and at + 3 <= end else 0


@inline
def _wide_classes(classes: Bytes, text: Bytes, at: int, leads: int) -> tuple[int, int, int]:
    """Returns the masks of letters, numbers and whitespace among a block's non-ASCII characters."""
    letters = numbers = blanks = 0
    while leads:
        lane, leads = trailing_zeros(leads), leads & leads - 1
        code, after = from_utf8(as_chars(text), at + lane)
        kind, bits = classes[code], (1 << after - at) - (1 << lane)
        letters |= bits & -(kind == LETTER)
        numbers |= bits & -(kind == NUMBER)
        blanks |= bits & -(kind == BLANK)
    return letters, numbers, blanks


@inline
def _find_starts(classes: Bytes, text: Bytes, begin: int, end: int, words: Words) -> None:
    """Appends where each word starts. Each mask's bits beyond `_STEP` carry into the next block."""
    letters = numbers = blanks = spaces = inside_contraction = 0
    forced = 1  # This marks the starts that need no change of class, such as the text's own.
    for at in range(begin, end, _STEP):
        block, inside = load_block(text, at), low_bits(end - at)
        after_letter, after_number = letters >> _STEP - 1 & 1, numbers >> _STEP - 1 & 1
        after_blank, after_space = blanks >> _STEP - 1 & 1, spaces >> _STEP - 1 & 1
        spaces, wide = equal(block, SPACE), between(block, 0x80, 0xFF) & inside
        # A character that began in the last block keeps its class over its remaining bytes.
        leads = between(block, 0xC0, 0xFF) & inside if wide else 0
        tails = wide & ~leads
        rest = tails & ~(tails + 1)
        letters = between(block, ord("a"), ord("z")) | between(block, ord("A"), ord("Z"))
        numbers, blanks = between(block, ord("0"), ord("9")), between(block, 9, 13) | spaces
        if wide:
            more = _wide_classes(classes, text, at, leads & low_bits(_STEP + 3))
            letters |= more[0] | rest & -after_letter
            numbers |= more[1] | rest & -after_number
            blanks |= more[2] | rest & -after_blank
        follows_blank = blanks << 1 | after_blank
        changes = letters ^ (letters << 1 | after_letter) | numbers ^ (numbers << 1 | after_number)
        starts = (changes | blanks ^ follows_blank) & ~((spaces << 1 | after_space) & ~blanks)
        last_blanks = (follows_blank & ~blanks & inside) >> 1 & low_bits(_STEP + 2)
        if wide:
            for _ in range(2):  # Whitespace takes at most three bytes.
                last_blanks = last_blanks & ~tails | (last_blanks & tails) >> 1
        starts |= last_blanks | forced
        own = inside & low_bits(_STEP)
        apostrophes = equal(block, ord("'")) & starts & own
        while apostrophes:
            lane, apostrophes = trailing_zeros(apostrophes), apostrophes & apostrophes - 1
            size = _contraction_size(text, at + lane, end)
            if size:
                inside_contraction |= 2 << lane
                forced |= 1 << lane + size
        starts = (starts | forced) & ~inside_contraction & own
        found = words.starts
        found.size = store_positions(reserve(found, BLOCK), found.size, starts, at)
        forced, inside_contraction = forced >> _STEP, inside_contraction >> _STEP


@inline
def _copy_after_space(words: Words, begin: int, end: int, aligned: bool) -> int:
    """Appends a space and then some of the text to the text. Returns where the space is."""
    at, size = words.text.size, end - begin + 1
    check_size(at + size)
    text = reserve(words.text, size + SLACK)
    text[at] = SPACE
    copy_run(text, at + 1, subspan(text, begin, end), 0)
    words.text.size = at + size
    if aligned:
        origins = reserve(words.origins, size)
        origins[at] = origins[begin]
        copy_run(origins, at + 1, subspan(origins, begin, end), 0)
        words.origins.size = at + size
    return at


@entry
def _split(rule: ByteLevel, words: Words, begin: int, end: int, aligned: int) -> None:
    """Appends the words of `words.text[begin:end]`, which holds no added token."""
    if begin == end:
        return
    if rule.adds_space and items(words.text)[begin] != SPACE:
        begin, end = _copy_after_space(words, begin, end, aligned != 0), words.text.size
    first = words.starts.size
    if rule.splits:
        _find_starts(rule.classes, reserve(words.text, SLACK), begin, end, words)
    else:
        append(words.starts, begin)
    count = words.starts.size  # Each word ends where the next starts.
    ends = reserve(words.ends, count - first)
    copy_run(ends, first, subspan(items(words.starts), first + 1, count), 0)
    ends[count - 1], words.ends.size = end, count


@functools.cache
def load_byte_level(adds_space: bool, splits: bool) -> ByteLevel:
    starts, kinds = load_table("byte_level_runs").T
    classes = np.repeat(kinds.astype(np.uint8), np.diff(starts, append=CODE_POINTS))
    return ByteLevel(
        classes=classes, adds_space=adds_space, splits=splits, kernel=entry_address(_split)
    )
