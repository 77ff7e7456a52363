"""The Metaspace pre-tokenizer, which unlike the others rewrites the words that it is given.

    "to be"  ->  "▁to" "▁be"

The rewritten words go at the end of `Words.text`, and take the place of the old ones in its lists.
"""

from ..._jit.compile import entry, entry_address, inline, kernel
from ..._jit.memory import Bytes, Struct
from ..._jit.runs import copy_run
from ..._jit.scalars import low_bits, trailing_zeros
from ..._jit.simd import equal, load_block, store_block, store_series
from ..._jit.spans import items, load8, reserve, store8, subspan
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
def _replaced_size(mark: int, mark_size: int, text: Bytes, at: int) -> int:
    """Returns the size of the space or mark at a position, or 0 if there is neither."""
    eight = load8(text, at)
    return 1 if eight & 0xFF == SPACE else mark_size * (eight & low_bits(8 * mark_size) == mark)


@inline
def _append_marked(step: Marking, words: Words, first: int, aligned: bool) -> None:
    """Appends what becomes of the words from `first` on."""
    mark, mark_size, splits = step.mark, step.mark_size, step.splits
    last = count = words.starts.size
    most_marks = last - first
    for word in range(first, last):
        most_marks += items(words.ends)[word] - items(words.starts)[word]
    out, room = words.text.size, most_marks * mark_size + SLACK
    check_size(out + room)
    text, origins = reserve(words.text, room), reserve(words.origins, room * aligned)
    starts, ends = reserve(words.starts, most_marks), reserve(words.ends, most_marks)
    for word in range(first, last):
        at, end, starts[count] = starts[word], ends[word], out
        replaced = _replaced_size(mark, mark_size, text, at)
        is_due = replaced > 0 or (step.prepends and not (step.only_at_start and origins[at]))
        while True:
            if is_due:
                store8(text, out, mark)
                if aligned:
                    store_series(origins, out, origins[at], 0)
                at, out = at + replaced, out + mark_size
            block = load_block(text, at)
            # Unless a mark was due, the first byte can only look like the start of one.
            stops = (equal(block, SPACE) | equal(block, mark & 0xFF)) & (-1 if is_due else -2)
            size = min(trailing_zeros(stops), end - at)
            store_block(text, out, block)
            if aligned:
                copy_run(origins, out, subspan(origins, at, at + size), 0)
            at, out = at + size, out + size
            if at == end:
                break
            replaced = _replaced_size(mark, mark_size, text, at)
            is_due = replaced > 0
            if is_due and splits:
                ends[count], starts[count + 1], count = out, out, count + 1
        ends[count], count = out, count + 1
    words.starts.size = words.ends.size = count
    words.text.size, words.origins.size = out, out * aligned


@kernel
def _drop_words(words: Words, first: int, last: int) -> None:
    starts, ends, count = items(words.starts), items(words.ends), last - first
    for word in range(last, len(starts) if count else 0):
        starts[word - count], ends[word - count] = starts[word], ends[word]
    words.starts.size = words.ends.size = len(starts) - count


@entry
def _mark_words(markings: Markings, words: Words, first: int, aligned: int) -> None:
    """Applies each Metaspace in turn to the words from `first` on."""
    for i in range(len(markings.each)):
        step, last = markings.each[i], words.starts.size
        _append_marked(step, words, first, aligned > 0)
        _drop_words(words, first, last)
        last = words.starts.size if len(step.classes) else first
        for word in range(first, last):
            start, end = items(words.starts)[word], items(words.ends)[word]
            split_by_class(step.classes, reserve(words.text, SLACK), start, end, words)
        _drop_words(words, first, last)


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
    return Markings(each=each, kernel=entry_address(_mark_words))
