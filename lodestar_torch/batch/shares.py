"""Cuts a batch into shares of consecutive rows, which threads encode and plan one at a time."""

import numpy as np

from ..jit.atomics import fetch_add, observe, publish
from ..jit.calls import address_of, raise_any, try_call
from ..jit.compile import entry, inline, kernel
from ..jit.memory import Atomic, Buffer, Int64s, Struct
from ..jit.spans import append, assign, clear, items, part
from ..jit.threads import Team, run_tasks, start_helpers, threads_worth_using
from ..match.memo import Memo
from ..match.tokens import Tokens, join_words, start_tokens
from ..text.pack import empty
from ..text.read import TEXTS_AHEAD, Texts, locate_texts, prefetch_text, work_for
from ..text.words import Words
from .layout import Layout
from .plan import PLANNED, TOO_MANY_POSITIONS, Plan, plan_rows, start_plan

# Outcomes, beside the planner's. Kernels cannot make structs, so when shares or workspaces are
# missing, or the memo is full, Python must make them and call again.
UNPREPARED, UNFINISHED = -1, -2

_SHARES_AT_ONCE = 8  # for each thread, between checks for Ctrl-C


class Share(Struct):
    words: Words  # only if they are matched elsewhere
    tokens: Tokens
    plan: Plan
    first_row: int
    first_position: int  # when rows are not padded


class Shares(Struct):
    team: Team
    each: list[Share]  # may hold more than are in use
    largest_share: int
    # Of the encoder:
    kernel: int
    cost_per_char: int
    memo: Memo
    workspaces: list[Struct]  # one for each member of the team
    # Of the batch:
    layout: Layout
    texts: Texts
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


@entry
def read_and_cut(
    shares: Shares, layout: Layout, strings: object, samples: int, threads: int, idle_time: int
) -> int:
    """Gives each thread as many shares, of about equal work.

    Returns the size of the strings, or `~index` of one that cannot be read.
    """
    texts, cuts = shares.texts, shares.cuts
    texts.from_end, texts.aligned = layout.cut_left, layout.aligned
    size, work = locate_texts(texts, strings, layout.word_limit, layout.tokens_per_char)
    if size < 0:
        return size
    shares.layout, shares.done, cuts.size = layout, 0, 0
    threads = min(threads, threads_worth_using(shares.team, work * shares.cost_per_char, idle_time))
    count = threads * (work * shares.cost_per_char // (threads * shares.largest_share) + 1)
    append(cuts, 0)
    if count > 1:
        step = work // count + 1
        string = passed = 0
        for sample in range(1, samples):
            while string < _first_string(shares, sample):
                string, passed = string + 1, passed + work_for(texts, string)
            if passed >= step * cuts.size:
                append(cuts, sample)
    append(cuts, samples)
    shares.team.size = min(threads, share_count(shares))
    start_helpers(shares.team)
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
    clear(shares.texts.table, shares.word_bounds)
    for index in range(len(shares.each)):
        share = shares.each[index]
        empty(share.words)
        start_tokens(share.tokens)
        clear(share.plan.rows)
