"""Cuts a batch into chunks of consecutive rows, which threads encode and plan one at a time."""

import numpy as np

from .._jit.atomics import fetch_add, load_acquire, store_release
from .._jit.calls import address_of, raise_any, try_call
from .._jit.compile import entry, inline, kernel
from .._jit.memory import Atomic, Buffer, Int64s, Struct
from .._jit.spans import append, assign, clear, free, items, subspan
from .._jit.threads import (
    WorkerPool,
    allowed_threads,
    run_tasks,
    start_helpers,
    threads_worth_using,
)
from ..batch.layout import Layout
from ..batch.plan import PLANNED, TOO_MANY_POSITIONS, Plan, plan_rows, start_plan
from ..models.memo import Memo
from ..models.tokens import Tokens, join_words, start_tokens
from ..text.pack import empty
from ..text.read import (
    GROUP,
    TEXTS_AHEAD,
    WORK_PER_TEXT,
    Decoded,
    Texts,
    decode_texts,
    finish_locating,
    locate_some,
    prefetch_text,
    start_locating,
    work_for,
    work_for_group,
)
from ..text.words import Words

# These outcomes join the planner's. Kernels cannot make structs, so when chunks or workspaces are
# missing, or the memo is full, Python must make them and call again.
UNPREPARED, UNFINISHED = -1, -2

_CHUNKS_AT_ONCE = 32  # Each thread encodes this many between checks for Ctrl-C.
_KEPT_CHUNKS = 16  # This many for each thread keep their buffers between calls.


class Chunk(Struct):
    """Consecutive samples of a batch, with their tokens and planned rows."""

    tokens: Tokens
    plan: Plan
    first_row: int
    first_position: int  # This is where its rows start when they are not padded.
    decoded: Decoded  # Worker i uses chunk i's, so that it stays in that worker's cache.
    # Only the Triton route uses these. `staging.py` explains marks.
    words: Words
    first_mark: int
    mark_count: int
    first_token: int  # Where the chunk's ids start on the device.
    token_ends: Buffer[np.int32]


class Chunks(Struct):
    """A batch that has been cut into chunks, and all that the workers need to encode them."""

    pool: WorkerPool
    each: list[Chunk]  # It may hold more than are in use.
    largest_chunk: int
    helpers_can_locate: bool
    # These come from the encoder.
    kernel: int
    cost_per_char: int
    memo: Memo
    workspaces: list[Struct]  # There is one for each worker of the pool.
    # These describe the batch.
    layout: Layout
    texts: Texts
    text_size: int  # About how many bytes of the texts will be read.
    word_bounds: Buffer[np.int64]
    cuts: Buffer[np.int64]  # Chunk i has the samples from `cuts[i]` up to `cuts[i + 1]`.
    done: int  # This many chunks have been encoded.
    # Windows can be far larger than their texts, so their size so far is watched.
    window_positions: Atomic
    plan: Plan  # This sums up the chunks' plans.


def new_chunk() -> Chunk:
    return Chunk(words=Words(), tokens=Tokens(), plan=Plan(), decoded=Decoded())


@inline
def chunk_count(chunks: Chunks) -> int:
    return chunks.cuts.size - 1


@inline
def _first_string(chunks: Chunks, sample: int) -> int:
    text = sample * chunks.layout.texts_per_row
    return items(chunks.word_bounds)[text] if chunks.layout.is_split else text


@inline
def strings_of(chunks: Chunks, index: int) -> tuple[int, int]:
    cuts = items(chunks.cuts)
    return _first_string(chunks, cuts[index]), _first_string(chunks, cuts[index + 1])


@entry
def find_strings(chunks: Chunks, index: int) -> tuple[int, int]:
    return strings_of(chunks, index)


@entry
def take_word_bounds(chunks: Chunks, word_bounds: Int64s) -> None:
    assign(chunks.word_bounds, word_bounds)


@inline
def _cut(chunks: Chunks, samples: int, work: int, count: int) -> None:
    """Cuts the samples into at most `count` chunks of about equal work."""
    texts, cuts, step = chunks.texts, chunks.cuts, work // count + 1
    strings, string, sample, passed = _first_string(chunks, samples), 0, 0, 0
    cuts.size = 0
    append(cuts, 0)
    for goal in range(step, work, step):
        while passed < goal and string < strings:
            if string % GROUP == 0 and work_for_group(texts, string // GROUP) <= step // 8:
                string, passed = string + GROUP, passed + work_for_group(texts, string // GROUP)
            else:
                string, passed = string + 1, passed + work_for(texts, string)
        if not chunks.layout.is_split:
            sample = string // chunks.layout.texts_per_row
        while sample < samples and _first_string(chunks, sample) < string:
            sample += 1
        if items(cuts)[cuts.size - 1] < sample < samples:
            append(cuts, sample)
    append(cuts, samples)


@entry
def read_and_cut(
    chunks: Chunks, layout: Layout, strings: object, samples: int, threads: int
) -> int:
    """Locates the strings, and gives each thread as many chunks, of about equal work.

    `threads` is the most to use, as for `allowed_threads`. Returns the size of the
    strings, or `~index` of one that cannot be read.
    """
    texts, pool = chunks.texts, chunks.pool
    texts.from_end, texts.aligned = layout.cut_left, layout.aligned
    tasks = start_locating(texts, strings, layout.word_limit, layout.tokens_per_char)
    pool.size = allowed_threads(pool, tasks if chunks.helpers_can_locate else 1, threads)
    start_helpers(pool)
    run_tasks(pool, address_of(locate_some), address_of(texts), 0, tasks)
    size, work = finish_locating(texts)
    if size < 0:
        return size
    chunks.layout, chunks.done, cost = layout, 0, work * chunks.cost_per_char
    chunks.text_size = work - WORK_PER_TEXT * _first_string(chunks, samples)
    threads = allowed_threads(pool, threads_worth_using(pool, cost), threads)
    _cut(chunks, samples, work, threads * (cost // (threads * chunks.largest_chunk) + 1))
    pool.size = min(threads, chunk_count(chunks))
    start_helpers(pool)
    return size


@entry
def take_as_one_chunk(chunks: Chunks, layout: Layout, samples: int) -> None:
    """Makes a single chunk of a batch that has been read elsewhere."""
    chunks.layout, chunks.done, chunks.cuts.size, chunks.pool.size = layout, 0, 0, 1
    append(chunks.cuts, 0, samples)


@kernel
def _plan_chunk(chunks: Chunks, index: int) -> None:
    chunk, layout, cuts = chunks.each[index], chunks.layout, items(chunks.cuts)
    if layout.is_split:
        first, last = cuts[index] * layout.texts_per_row, cuts[index + 1] * layout.texts_per_row
        join_words(chunk.tokens, subspan(items(chunks.word_bounds), first, last + 1))
    plan_rows(layout, chunk.tokens, cuts[index], chunk.plan)
    if layout.overflow:
        is_refused = chunk.plan.outcome == TOO_MANY_POSITIONS
        fetch_add(
            chunks.window_positions, chunk.plan.total + is_refused * (layout.most_positions + 1)
        )


@inline
def _has_too_many_windows(chunks: Chunks) -> bool:
    return (
        chunks.layout.overflow
        and load_acquire(chunks.window_positions) > chunks.layout.most_positions
    )


@kernel
def _encode_chunk(chunks: Chunks, index: int, worker: int) -> None:
    if _has_too_many_windows(chunks):
        start_plan(chunks.each[index].plan)
        return
    if chunks.kernel:
        first, last = strings_of(chunks, index)
        decode_texts(chunks.texts, first, last, chunks.each[worker].decoded)
        for string in range(first, first + TEXTS_AHEAD):
            prefetch_text(chunks.texts, string, last)
        workspace, tokens = chunks.workspaces[worker], chunks.each[index].tokens
        raise_any(try_call(chunks.kernel, workspace, chunks.texts, first, last, tokens))
    _plan_chunk(chunks, index)


@inline
def _add_plan(whole: Plan, chunk: Chunk) -> None:
    plan = chunk.plan
    chunk.first_row, chunk.first_position = whole.count, whole.total
    if plan.longest > whole.longest or plan.outcome != PLANNED:
        whole.longest, whole.sample, whole.window = plan.longest, plan.sample, plan.window
    whole.count, whole.total = whole.count + plan.count, whole.total + plan.total
    whole.shortest, whole.outcome = min(whole.shortest, plan.shortest), plan.outcome


@entry
def encode_some(chunks: Chunks, address: int) -> tuple[int, int, int, int]:
    """Encodes and plans more chunks. Returns an outcome, and the rows' count, longest and total.

    `address` is that of the encoder's kernel, or 0 if the chunks hold their tokens already.
    """
    chunks.kernel = address
    pool, whole, first, count = chunks.pool, chunks.plan, chunks.done, chunk_count(chunks)
    if len(chunks.each) < count:
        return UNPREPARED, 0, 0, 0
    if address and (len(chunks.workspaces) < pool.size or load_acquire(chunks.memo.is_full)):
        return UNPREPARED, 0, 0, 0
    last = chunks.done = min(count, first + pool.size * _CHUNKS_AT_ONCE)
    if not first:
        start_plan(whole)
        store_release(chunks.window_positions, 0)
    run_tasks(pool, address_of(_encode_chunk), address_of(chunks), first, last)
    for index in range(first, last):
        if whole.outcome == PLANNED:
            _add_plan(whole, chunks.each[index])
    if whole.outcome == PLANNED and _has_too_many_windows(chunks):
        whole.outcome = TOO_MANY_POSITIONS
    outcome = UNFINISHED if whole.outcome == PLANNED and last < count else whole.outcome
    return outcome, whole.count, whole.longest, whole.total


@entry
def shrink(chunks: Chunks) -> None:
    """Gives back the memory that a large batch has left in the buffers."""
    clear(chunks.texts.table, chunks.texts.groups, chunks.word_bounds)
    for index in range(len(chunks.each)):
        chunk = chunks.each[index]
        words, tokens = chunk.words, chunk.tokens
        if index < _KEPT_CHUNKS * chunks.pool.size:
            empty(words)
            start_tokens(tokens)
            clear(chunk.plan.rows, chunk.token_ends, chunk.decoded.memory)
        else:
            free(words.text, words.starts, words.ends, words.text_ends, words.origins)
            free(tokens.ids, tokens.bounds, tokens.offsets, tokens.first_offsets, tokens.word_ids)
            free(chunk.plan.rows, chunk.token_ends, chunk.decoded.memory)
