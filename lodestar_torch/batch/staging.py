"""The CPU's part of the Triton route: what it sends to the device, and what it takes back.

Words go up as one *stream* of bytes, in which a BREAK follows each word. An empty word is a *mark*,
and for each mark the device reports how many tokens precede it. Here | is a BREAK:

    texts       "Hello, world"  ""  "again"
    stream      |hello|,|world|||again||
    reported    0, 3, 3, 4

A share starts with a mark and has another after each text. If offsets are wanted, it has one after
each word instead. Each thread writes its shares straight into the stream, wherever there is room.
"""

from ..jit.atomics import fetch_add, observe, publish
from ..jit.calls import address_of
from ..jit.compile import entry, inline, kernel
from ..jit.memory import Atomic, Bytes, Int32s, Struct
from ..jit.simd import KEY
from ..jit.spans import append, assign, clear, copy16, items, part, store8
from ..jit.threads import run_tasks
from ..match.align import align
from ..match.tokens import end_texts, start_tokens
from ..text.pack import pack_range
from ..text.rules import Rules
from ..text.unicode import BREAK
from ..text.words import MOST_BYTES, Words
from .layout import template_size
from .plan import FIRST_COUNT, FIRST_START, ROW_CELLS, SECOND_COUNT, SECOND_START
from .shares import Shares, share_count, strings_of

_MARK = 1 << 32  # `Staging.taken` counts marks from this bit up, and bytes below it.
_EIGHT_BREAKS = -1  # Every byte of it is 0xFF.


class Staging(Struct):
    """The arguments of this file's entries, for each thread to see."""

    shares: Shares
    room: int  # The last batch's stream, in percent of its text. It sizes the next one's.
    # On the way up:
    rules: Rules
    is_packed: bool  # The shares hold their words already.
    longest_word: int
    stream: Bytes
    taken: Atomic
    # On the way back:
    reported: Int32s
    ids: Int32s
    piece_sizes: Int32s
    prefix_size: int
    # For the kernel that fills the output:
    table: Int32s
    cells: int


@inline
def _write_words(words: Words, longest: int, marks_words: bool, out: Bytes) -> None:
    """Fills `out` with a share's part of the stream, and what is left over with marks."""
    text, starts, ends = items(words.text), items(words.starts), items(words.ends)
    text_ends, out[0], at, first = items(words.text_ends), BREAK, 1, 0
    breaks = 1 + marks_words
    for index in range(len(text_ends)):
        for word in range(first, text_ends[index]):
            # Each of these wide writes overshoots, and the next one writes over the excess.
            start, size = starts[word], ends[word] - starts[word]
            copy16(out, at, text, start)
            if size > KEY:
                size = min(size, longest)
                for i in range(KEY, size, KEY):
                    copy16(out, at + i, text, start + i)
            store8(out, at + size, _EIGHT_BREAKS)
            at += size + breaks
        out[at], first = BREAK, text_ends[index]
        at += not marks_words
    for i in range(at, len(out)):
        out[i] = BREAK


@kernel
def _stage_share(staging: Staging, index: int, member: int) -> None:
    shares, longest = staging.shares, staging.longest_word
    share, aligned = shares.each[index], shares.layout.aligned
    # Unless the words are needed again, a thread packs them in one place, which stays in its cache.
    words = share.words if aligned or staging.is_packed else shares.each[member].words
    if not staging.is_packed:
        first, last = strings_of(shares, index)
        pack_range(staging.rules, shares.texts, words, first, last)
    starts, ends = items(words.starts), items(words.ends)
    share.mark_count = len(starts) if aligned else words.text_ends.size
    marks = 1 + share.mark_count + KEY  # The last ones keep wide copies inside the share's part.
    size = marks + len(starts)
    for word in range(len(starts)):
        size += min(ends[word] - starts[word], longest)
    taken = fetch_add(staging.taken, marks * _MARK + min(size, MOST_BYTES))
    share.first_mark, at = taken // _MARK, taken % _MARK
    if at + size > MOST_BYTES:
        raise ValueError("more than 2 GiB of text cannot go to Triton at once; use stream()")
    if at + size <= len(staging.stream):
        _write_words(words, longest, aligned, part(staging.stream, at, at + size))


@entry
def write_stream(
    staging: Staging, rules: Rules, is_packed: bool, max_chars: int, stream: Bytes
) -> tuple[int, int]:
    """Returns the stream's size and its number of marks. If it does not fit, it is incomplete."""
    shares, staging.rules, staging.is_packed = staging.shares, rules, is_packed
    # This many bytes hold more than `max_chars` characters, so the rest of a word cannot matter.
    staging.stream, staging.longest_word = stream, max(4 * (max_chars + 1), KEY)
    publish(staging.taken, 0)
    run_tasks(shares.team, address_of(_stage_share), address_of(staging), 0, share_count(shares))
    return observe(staging.taken) % _MARK, observe(staging.taken) // _MARK


@kernel
def _take_share(staging: Staging, index: int, member: int) -> None:
    share, aligned = staging.shares.each[index], staging.shares.layout.aligned
    reported = part(staging.reported, share.first_mark, share.first_mark + 1 + share.mark_count)
    tokens, first = share.tokens, reported[0]
    share.first_token = first
    start_tokens(tokens)
    if not aligned:
        for mark in range(1, len(reported)):
            append(tokens.bounds, reported[mark] - first)
        return
    clear(share.token_ends)
    for mark in range(1, len(reported)):
        append(share.token_ends, reported[mark] - first)
    token_ends = items(share.token_ends)
    assign(tokens.ids, part(staging.ids, first, reported[share.mark_count]))
    end_texts(tokens, items(share.words.text_ends), token_ends, 0)
    align(staging.piece_sizes, staging.prefix_size, share.words, token_ends, tokens)


@entry
def take_reported(
    staging: Staging, reported: Int32s, ids: Int32s, piece_sizes: Int32s, prefix_size: int
) -> None:
    """Gives each share its texts' bounds. Only offsets need the last three arguments."""
    shares, staging.reported, staging.ids = staging.shares, reported, ids
    staging.piece_sizes, staging.prefix_size = piece_sizes, prefix_size
    run_tasks(shares.team, address_of(_take_share), address_of(staging), 0, share_count(shares))


@kernel
def _write_share_rows(staging: Staging, index: int, member: int) -> None:
    share, layout, cells = staging.shares.each[index], staging.shares.layout, staging.cells
    rows, table, first_token = items(share.plan.rows), staging.table, share.first_token
    is_paired, passed = layout.texts_per_row == 2, share.first_position
    passed -= share.first_row * template_size(layout)
    for r in range(share.plan.count):
        row, at = r * ROW_CELLS, (share.first_row + r) * cells
        table[at], table[at + 1] = first_token + rows[row + FIRST_START], rows[row + FIRST_COUNT]
        if is_paired:
            table[at + 2] = first_token + rows[row + SECOND_START]
            table[at + 3] = rows[row + SECOND_COUNT]
        if cells % 2:
            table[at + cells - 1] = passed
            passed += rows[row + FIRST_COUNT] + rows[row + SECOND_COUNT]


@entry
def write_rows(staging: Staging, table: Int32s, cells: int) -> None:
    """Writes the plan for the device, in `cells` numbers a row, and then the layout's columns.

    A row has the start and the count of each text's tokens. If `cells` is odd, the output is
    ragged, and the last number is how many tokens of text the rows before it hold.
    """
    shares, staging.table, staging.cells = staging.shares, table, cells
    columns, task = shares.layout.columns, address_of(_write_share_rows)
    for i in range(len(columns)):
        table[shares.plan.count * cells + i] = columns[i]
    run_tasks(shares.team, task, address_of(staging), 0, share_count(shares))
