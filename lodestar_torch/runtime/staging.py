"""The CPU's part of the Triton route: what it sends to the device, and what it takes back.

Words go up as one *stream* of bytes, in which a BREAK follows each word. An empty word is a *mark*,
and for each mark the device reports how many tokens precede it. Here | is a BREAK:

    texts       "Hello, world"  ""  "again"
    stream      |hello|,|world|||again||
    reported    0, 3, 3, 4

A chunk starts with a mark and has another after each text. If offsets are wanted, it has one after
each word instead. Each thread writes its chunks straight into the stream, wherever there is room.
"""

from .._jit.atomics import fetch_add, load_acquire, store_release
from .._jit.calls import address_of
from .._jit.compile import entry, inline, kernel
from .._jit.memory import Atomic, Bytes, Int32s, Struct
from .._jit.simd import KEY
from .._jit.spans import append, assign, clear, copy16, items, store8, subspan
from .._jit.threads import run_tasks
from ..batch.layout import template_size
from ..batch.plan import FIRST_COUNT, FIRST_START, ROW_CELLS, SECOND_COUNT, SECOND_START
from ..models.align import align
from ..models.tokens import end_texts, start_tokens
from ..text.pack import pack_range
from ..text.read import decode_texts
from ..text.rules import Rules
from ..text.unicode import BREAK
from ..text.words import MOST_BYTES, Words
from .chunks import Chunks, chunk_count, strings_of

# The cells of a row in the device's plan. A row of one text ends after the first two.
START, COUNT, PAIRED_START, PAIRED_COUNT = range(4)
CELLS_PER_TEXT = 2

_MARK = 1 << 32  # `Staging.taken` counts marks from this bit up, and bytes below it.
_EIGHT_BREAKS = -1  # Every byte of it is 0xFF.


class Staging(Struct):
    """The arguments of this file's entries, for each thread to see."""

    chunks: Chunks
    room: int  # The last batch's stream, in percent of its text. It sizes the next one's.
    # These are for writing the stream.
    rules: Rules
    is_packed: bool  # The chunks hold their words already.
    longest_word: int
    stream: Bytes
    taken: Atomic
    # These are for taking back what the device reported.
    reported: Int32s
    ids: Int32s
    piece_sizes: Int32s
    prefix_size: int
    # These are for the kernel that fills the output.
    table: Int32s
    cells: int


@inline
def _write_words(words: Words, longest: int, marks_words: bool, out: Bytes) -> None:
    """Fills `out` with a chunk's part of the stream, and what is left over with marks."""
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
def _stage_chunk(staging: Staging, index: int, worker: int) -> None:
    chunks, longest = staging.chunks, staging.longest_word
    chunk, aligned = chunks.each[index], chunks.layout.aligned
    # Unless the words are needed again, a thread packs them in one place, which stays in its cache.
    words = chunk.words if aligned or staging.is_packed else chunks.each[worker].words
    if not staging.is_packed:
        first, last = strings_of(chunks, index)
        decode_texts(chunks.texts, first, last, chunks.each[worker].decoded)
        pack_range(staging.rules, chunks.texts, words, first, last)
    starts, ends = items(words.starts), items(words.ends)
    chunk.mark_count = len(starts) if aligned else words.text_ends.size
    marks = 1 + chunk.mark_count + KEY  # The last ones keep wide copies inside the chunk's part.
    size = marks + len(starts)
    for word in range(len(starts)):
        size += min(ends[word] - starts[word], longest)
    taken = fetch_add(staging.taken, marks * _MARK + min(size, MOST_BYTES))
    chunk.first_mark, at = taken // _MARK, taken % _MARK
    if at + size > MOST_BYTES:
        raise ValueError("more than 2 GiB of text cannot go to Triton at once; use stream()")
    if at + size <= len(staging.stream):
        _write_words(words, longest, aligned, subspan(staging.stream, at, at + size))


@entry
def write_stream(
    staging: Staging, rules: Rules, is_packed: bool, max_chars: int, stream: Bytes
) -> tuple[int, int]:
    """Returns the stream's size and its number of marks. If it does not fit, it is incomplete."""
    chunks, staging.rules, staging.is_packed = staging.chunks, rules, is_packed
    # This many bytes hold more than `max_chars` characters, so the rest of a word cannot matter.
    staging.stream, staging.longest_word = stream, max(4 * (max_chars + 1), KEY)
    store_release(staging.taken, 0)
    run_tasks(chunks.pool, address_of(_stage_chunk), address_of(staging), 0, chunk_count(chunks))
    return load_acquire(staging.taken) % _MARK, load_acquire(staging.taken) // _MARK


@kernel
def _take_chunk(staging: Staging, index: int, worker: int) -> None:
    chunk, aligned = staging.chunks.each[index], staging.chunks.layout.aligned
    reported = subspan(staging.reported, chunk.first_mark, chunk.first_mark + 1 + chunk.mark_count)
    tokens, first = chunk.tokens, reported[0]
    chunk.first_token = first
    start_tokens(tokens)
    if not aligned:
        for mark in range(1, len(reported)):
            append(tokens.bounds, reported[mark] - first)
        return
    clear(chunk.token_ends)
    for mark in range(1, len(reported)):
        append(chunk.token_ends, reported[mark] - first)
    token_ends = items(chunk.token_ends)
    assign(tokens.ids, subspan(staging.ids, first, reported[chunk.mark_count]))
    end_texts(tokens, items(chunk.words.text_ends), token_ends, 0)
    align(staging.piece_sizes, staging.prefix_size, chunk.words, token_ends, tokens)


@entry
def take_reported(
    staging: Staging, reported: Int32s, ids: Int32s, piece_sizes: Int32s, prefix_size: int
) -> None:
    """Gives each chunk its texts' bounds. Only offsets need the last three arguments."""
    chunks, staging.reported, staging.ids = staging.chunks, reported, ids
    staging.piece_sizes, staging.prefix_size = piece_sizes, prefix_size
    run_tasks(chunks.pool, address_of(_take_chunk), address_of(staging), 0, chunk_count(chunks))


@kernel
def _write_chunk_rows(staging: Staging, index: int, worker: int) -> None:
    chunk, layout, cells = staging.chunks.each[index], staging.chunks.layout, staging.cells
    rows, table, first_token = items(chunk.plan.rows), staging.table, chunk.first_token
    is_paired, is_ragged = layout.texts_per_row == 2, cells > CELLS_PER_TEXT * layout.texts_per_row
    earlier_tokens = chunk.first_position - chunk.first_row * template_size(layout)
    for r in range(chunk.plan.count):
        row, at = r * ROW_CELLS, (chunk.first_row + r) * cells
        table[at + START] = first_token + rows[row + FIRST_START]
        table[at + COUNT] = rows[row + FIRST_COUNT]
        if is_paired:
            table[at + PAIRED_START] = first_token + rows[row + SECOND_START]
            table[at + PAIRED_COUNT] = rows[row + SECOND_COUNT]
        if is_ragged:
            table[at + cells - 1] = earlier_tokens
            earlier_tokens += rows[row + FIRST_COUNT] + rows[row + SECOND_COUNT]


@entry
def write_rows(staging: Staging, table: Int32s, cells: int) -> None:
    """Writes the plan for the device, in `cells` numbers a row, and then the layout's columns.

    A row has the start and the count of each text's tokens. For a ragged output it has one cell
    more, which says how many tokens of text the rows before it hold.
    """
    chunks, staging.table, staging.cells = staging.chunks, table, cells
    columns, task = chunks.layout.columns, address_of(_write_chunk_rows)
    for i in range(len(columns)):
        table[chunks.plan.count * cells + i] = columns[i]
    run_tasks(chunks.pool, task, address_of(staging), 0, chunk_count(chunks))
