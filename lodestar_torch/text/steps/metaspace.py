"""The Metaspace pre-tokenizer, which unlike the others rewrites the words that it is given.

    "to be"  ->  "▁to" "▁be"

The rewritten words go at the end of `Words.text`, and take the place of the old ones in its lists.
"""

from ..._jit.calls import address_of
from ..._jit.compile import entry, inline, kernel
from ..._jit.memory import Bytes, Struct
from ..._jit.runs import copy_run
from ..._jit.scalars import low_bits, trailing_zeros
from ..._jit.simd import BLOCK, equal, load_block, store_block, store_series
from ..._jit.spans import append, items, load8, reserve, store8, subspan
from ..classes import Metaspace, Splitter
from ..normalize import SPACE
from ..split import split_by_class
from ..words import SLACK, Words, check_size


class Marking(Struct):
    """One Metaspace, with the steps between it and the next."""

    mark: int  # This is the UTF-8 of the character that replaces a space, in little-endian order.
    mark_size: int
    prepends: bool
    only_at_start: bool  # It prepends only to a word that comes from the text's first character.
    splits: bool
    classes: Bytes  # These split its words further. They are empty if no step follows.


class Markings(Struct):
    each: list[Marking]
    kernel: int  # This is the address of `_mark_words`, which is compiled only if it is needed.


@inline
def _replaced_size(step: Marking, text: Bytes, at: int) -> int:
    """Returns the size of the space or mark at a position, or 0 if there is neither."""
    is_mark = load8(text, at) & low_bits(8 * step.mark_size) == step.mark
    return 1 if text[at] == SPACE else step.mark_size * is_mark


@inline
def _add_word(step: Marking, words: Words, text: Bytes, begin: int, end: int) -> None:
    if len(step.classes):
        split_by_class(step.classes, text, begin, end, words)
    else:
        append(words.starts, begin)
        append(words.ends, end)


@inline
def _mark_word(step: Marking, words: Words, at: int, end: int, aligned: bool) -> None:
    begin = out = words.text.size
    room = (end - at + 1) * step.mark_size + SLACK
    check_size(out + room)
    text, origins = reserve(words.text, room), reserve(words.origins, room * aligned)
    replaced = _replaced_size(step, text, at)
    is_due = replaced > 0 or (step.prepends and not (step.only_at_start and origins[at]))
    while at < end:
        if is_due:
            if step.splits and out > begin:
                _add_word(step, words, text, begin, out)
                begin = out
            store8(text, out, step.mark)
            if aligned:
                store_series(origins, out, origins[at], 0)
            at, out = at + replaced, out + step.mark_size
        block = load_block(text, at)
        stops = equal(block, SPACE) | equal(block, step.mark & 0xFF)
        # The first byte is passed over if it only looks like the start of a mark.
        stops &= -1 if _replaced_size(step, text, at) else -2
        count = min(trailing_zeros(stops), end - at, BLOCK)
        store_block(text, out, block)
        if aligned:
            copy_run(origins, out, subspan(origins, at, at + count), 0)
        at, out = at + count, out + count
        replaced = _replaced_size(step, text, at)
        is_due = replaced > 0
    _add_word(step, words, text, begin, out)
    words.text.size, words.origins.size = out, out * aligned


@kernel
def _mark_words(markings: Markings, words: Words, first: int, aligned: int) -> None:
    """Applies each Metaspace in turn to the words from `first` on."""
    for i in range(len(markings.each)):
        step, last = markings.each[i], words.starts.size
        for word in range(first, last):
            _mark_word(step, words, items(words.starts)[word], items(words.ends)[word], aligned > 0)
        starts, ends = items(words.starts), items(words.ends)
        for word in range(last, len(starts)):
            starts[word - last + first], ends[word - last + first] = starts[word], ends[word]
        words.starts.size = words.ends.size = len(starts) - last + first


@entry
def _find_kernel() -> int:
    return address_of(_mark_words)


def make_markings(metaspaces: list[tuple[Metaspace, Splitter]]) -> Markings:
    """Returns the tables for what `Splitter.metaspaces` lists."""
    each = [
        Marking(
            mark=int.from_bytes(step.replacement.encode(), "little"),
            mark_size=len(step.replacement.encode()),
            prepends=step.prepend_scheme != "never",
            only_at_start=step.prepend_scheme == "first",
            splits=step.split,
            classes=following.classes if following.steps else [],
        )
        for step, following in metaspaces
    ]
    return Markings(each=each, kernel=_find_kernel())
