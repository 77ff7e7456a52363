"""Cuts a batch into shares of consecutive rows, which threads encode and plan one at a time."""

import numpy as np

from ..jit.atomics import fetch_add, observe, publish
from ..jit.calls import address_of, raise_any, try_call
from ..jit.compile import entry, inline, kernel
from ..jit.memory import Atomic, Buffer, Int64s, Struct
from ..jit.spans import append, assign, clear, free, items, part
from ..jit.threads import MOST_THREADS, Team, run_tasks, start_helpers, threads_worth_using
from ..match.memo import Memo
from ..match.tokens import Tokens, join_words, start_tokens
from ..text.pack import empty
from ..text.read import (
    GROUP,
    TEXTS_AHEAD,
    WORK_PER_TEXT,
    Texts,
    finish_locating,
    locate_some,
    prefetch_text,
    start_locating,
    work_for,
    work_for_group,
)
from ..text.words import Words
from .layout import Layout
from .plan import PLANNED, TOO_MANY_POSITIONS, Plan, plan_rows, start_plan

# Outcomes, beside the planner's. Kernels cannot make structs, so when shares or workspaces are
# missing, or the memo is full, Python must make them and call again.
UNPREPARED, UNFINISHED = -1, -2

_SHARES_AT_ONCE = 32  # for each thread, between checks for Ctrl-C
_KEPT_SHARES = 16  # This many for each thread keep their buffers between calls.


class Share(Struct):
    tokens: Tokens
    plan: Plan
    first_row: int
    first_position: int  # when rows are not padded
    # Only the Triton route uses these. `staging.py` explains marks.
    words: Words
    first_mark: int
    mark_count: int
    first_token: int  # Where the share's ids start on the device.
    token_ends: Buffer[np.int32]


class Shares(Struct):
    team: Team
    each: list[Share]  # may hold more than are in use
    largest_share: int
    helpers_can_locate: bool
    # Of the encoder:
    kernel: int
    cost_per_char: int
    memo: Memo
    workspaces: list[Struct]  # one for each member of the team
    # Of the batch:
    layout: Layout
    texts: Texts
    text_size: int  # About how many bytes of the texts will be read.
    word_bounds: Buffer[np.int64]
    cuts: Buffer[np.int64]  # share i has the samples from `cuts[i]` up to `cuts[i + 1]`
    done: int  # how many shares
    window_positions: Atomic  # so far; a plan of windows can be far larger than its texts
    plan: Plan  # their plans' figures, summed up


def new_share() -> Share:
    return Share(words=Words(), tokens=Tokens(), plan=Plan())


@inline
def share_count(shares: Shares) -> int:
    return shares.cuts.size - 1


@inline
def _first_string(shares: Shares, sample: int) -> int:
    text = sample * shares.layout.texts_per_row
    return items(shares.word_bounds)[text] if shares.layout.is_split else text


@inline
def strings_of(shares: Shares, index: int) -> tuple[int, int]:
    cuts = items(shares.cuts)
    return _first_string(shares, cuts[index]), _first_string(shares, cuts[index + 1])


@entry
def find_strings(shares: Shares, index: int) -> tuple[int, int]:
    return strings_of(shares, index)


@entry
def take_word_bounds(shares: Shares, word_bounds: Int64s) -> None:
    assign(shares.word_bounds, word_bounds)


@inline
def _cut(shares: Shares, samples: int, work: int, count: int) -> None:
    """Cuts the samples into at most `count` shares of about equal work."""
    texts, cuts, step = shares.texts, shares.cuts, work // count + 1
    strings, string, sample, passed = _first_string(shares, samples), 0, 0, 0
    cuts.size = 0
    append(cuts, 0)
    for goal in range(step, work, step):
        while passed < goal and string < strings:
            if string % GROUP == 0 and work_for_group(texts, string // GROUP) <= step // 8:
                string, passed = string + GROUP, passed + work_for_group(texts, string // GROUP)
            else:
                string, passed = string + 1, passed + work_for(texts, string)
        if not shares.layout.is_split:
            sample = string // shares.layout.texts_per_row
        while sample < samples and _first_string(shares, sample) < string:
            sample += 1
        if items(cuts)[cuts.size - 1] < sample < samples:
            append(cuts, sample)
    append(cuts, samples)


@entry
def read_and_cut(
    shares: Shares, layout: Layout, strings: object, samples: int, threads: int, idle_time: int
) -> int:
    """Locates the strings, and gives each thread as many shares, of about equal work.

    Returns the size of the strings, or `~index` of one that cannot be read.
    """
    texts, team = shares.texts, shares.team
    texts.from_end, texts.aligned = layout.cut_left, layout.aligned
    tasks = start_locating(texts, strings, layout.word_limit, layout.tokens_per_char)
    team.size = max(1, min(threads, tasks, MOST_THREADS)) if shares.helpers_can_locate else 1
    start_helpers(team)
    run_tasks(team, address_of(locate_some), address_of(texts), 0, tasks)
    size, work = finish_locating(texts)
    if size < 0:
        return size
    shares.layout, shares.done, cost = layout, 0, work * shares.cost_per_char
    shares.text_size = work - WORK_PER_TEXT * _first_string(shares, samples)
    threads = min(threads, threads_worth_using(team, cost, idle_time))
    _cut(shares, samples, work, threads * (cost // (threads * shares.largest_share) + 1))
    team.size = min(threads, share_count(shares))
    start_helpers(team)
    return size


@entry
def take_as_one_share(shares: Shares, layout: Layout, samples: int) -> None:
    """For a batch that has been read elsewhere."""
    shares.layout, shares.done, shares.cuts.size, shares.team.size = layout, 0, 0, 1
    append(shares.cuts, 0, samples)


@kernel
def _plan_share(shares: Shares, index: int) -> None:
    share, layout, cuts = shares.each[index], shares.layout, items(shares.cuts)
    if layout.is_split:
        first, last = cuts[index] * layout.texts_per_row, cuts[index + 1] * layout.texts_per_row
        join_words(share.tokens, part(items(shares.word_bounds), first, last + 1))
    plan_rows(layout, share.tokens, cuts[index], share.plan)
    if layout.overflow:
        is_refused = share.plan.outcome == TOO_MANY_POSITIONS
        fetch_add(
            shares.window_positions, share.plan.total + is_refused * (layout.most_positions + 1)
        )


@inline
def _has_too_many_windows(shares: Shares) -> bool:
    return (
        shares.layout.overflow and observe(shares.window_positions) > shares.layout.most_positions
    )


@kernel
def _encode_share(shares: Shares, index: int, member: int) -> None:
    if _has_too_many_windows(shares):
        start_plan(shares.each[index].plan)
        return
    if shares.kernel:
        first, last = strings_of(shares, index)
        for string in range(first, first + TEXTS_AHEAD):
            prefetch_text(shares.texts, string, last)
        workspace, tokens = shares.workspaces[member], shares.each[index].tokens
        raise_any(try_call(shares.kernel, workspace, shares.texts, first, last, tokens))
    _plan_share(shares, index)


@inline
def _add_plan(whole: Plan, share: Share) -> None:
    plan = share.plan
    share.first_row, share.first_position = whole.count, whole.total
    if plan.longest > whole.longest or plan.outcome != PLANNED:
        whole.longest, whole.sample, whole.window = plan.longest, plan.sample, plan.window
    whole.count, whole.total = whole.count + plan.count, whole.total + plan.total
    whole.shortest, whole.outcome = min(whole.shortest, plan.shortest), plan.outcome


@entry
def encode_some(shares: Shares, address: int) -> tuple[int, int, int, int]:
    """Returns an outcome, the number of rows, the length of the longest, and their total length.

    `address` is that of the encoder's kernel, or 0 if the shares hold their tokens already.
    """
    shares.kernel = address
    team, whole, first, count = shares.team, shares.plan, shares.done, share_count(shares)
    if len(shares.each) < count:
        return UNPREPARED, 0, 0, 0
    if address and (len(shares.workspaces) < team.size or observe(shares.memo.is_full)):
        return UNPREPARED, 0, 0, 0
    last = shares.done = min(count, first + team.size * _SHARES_AT_ONCE)
    if not first:
        start_plan(whole)
        publish(shares.window_positions, 0)
    run_tasks(team, address_of(_encode_share), address_of(shares), first, last)
    for index in range(first, last):
        if whole.outcome == PLANNED:
            _add_plan(whole, shares.each[index])
    if whole.outcome == PLANNED and _has_too_many_windows(shares):
        whole.outcome = TOO_MANY_POSITIONS
    outcome = UNFINISHED if whole.outcome == PLANNED and last < count else whole.outcome
    return outcome, whole.count, whole.longest, whole.total


@entry
def shrink(shares: Shares) -> None:
    """Gives back the memory that a large batch has left in the buffers."""
    clear(shares.texts.table, shares.texts.groups, shares.word_bounds)
    for index in range(len(shares.each)):
        share = shares.each[index]
        words, tokens = share.words, share.tokens
        if index < _KEPT_SHARES * shares.team.size:
            empty(words)
            start_tokens(tokens)
            clear(share.plan.rows, share.token_ends)
        else:
            free(words.text, words.starts, words.ends, words.text_ends, words.origins)
            free(tokens.ids, tokens.bounds, tokens.offsets, tokens.word_ids)
            free(share.plan.rows, share.token_ends)
