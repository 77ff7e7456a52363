"""Decides, from token counts alone, which tokens go in which row.

A planned row names a run of tokens from each text. With a window of 4 and a stride of 1, the
tokens `abcdefgh` are planned as `abcd defg gh`, or from the left as `efgh bcde ab`.
"""

import numpy as np

from .._jit.compile import inline, kernel
from .._jit.memory import Buffer, Struct
from .._jit.spans import append, clear, items
from ..models.tokens import Tokens
from .layout import LONGEST_FIRST, ONLY_FIRST, Layout, template_size

FIRST_START, FIRST_COUNT, SECOND_START, SECOND_COUNT, SAMPLE, ROW_CELLS = range(6)
PLANNED, TOO_SHORT, STRIDE_TOO_LARGE, TOO_MANY_POSITIONS = range(4)


class Plan(Struct):
    """The rows that some samples become, and figures about them."""

    rows: Buffer[np.int64]
    outcome: int
    count: int  # This is the number of rows.
    total: int  # This is the sum of their lengths.
    longest: int
    shortest: int
    sample: int  # This sample has the longest row, or could not be planned.
    window: int  # If a sample's stride was too large, this was its window.


@inline
def _kept(layout: Layout, first: int, second: int) -> tuple[int, int]:
    """Returns how many tokens each text keeps. One is negative if the strategy cannot be met."""
    budget = layout.budget
    if first + second <= budget:
        return first, second
    if budget == 0:
        return 0, 0
    if layout.strategy == LONGEST_FIRST:
        shorter = min(first, second, budget // 2)
        return (budget - shorter, shorter) if first > second else (shorter, budget - shorter)
    if layout.strategy == ONLY_FIRST:
        return (budget - second if second < budget else -1), second
    return first, (budget - first if first < budget else -1)


@inline
def _window_count(layout: Layout, count: int, kept: int) -> int:
    """Returns how many windows a text needs, or 0 if the stride keeps them from advancing."""
    if not layout.overflow or kept == count:
        return 1
    step = kept - layout.stride
    return 1 + (count - kept + step - 1) // step if step > 0 else 0


@inline
def _window(layout: Layout, count: int, kept: int, index: int) -> tuple[int, int]:
    """Returns where one of a text's windows starts, and its size."""
    skipped = index * (kept - layout.stride)
    size = min(kept, count - skipped)
    return (count - skipped - size if layout.cut_left else skipped), size


@inline
def padded_width(longest: int, least_width: int, multiple: int) -> int:
    """Returns the width of a batch whose longest row is given."""
    width = longest if longest > least_width else least_width
    return width + -width % multiple


@inline
def start_plan(plan: Plan) -> None:
    clear(plan.rows)
    plan.outcome, plan.count, plan.total, plan.longest, plan.shortest = PLANNED, 0, 0, 0, 1 << 62


@kernel
def plan_rows(layout: Layout, tokens: Tokens, first_sample: int, plan: Plan) -> None:
    start_plan(plan)
    bounds, per_row = items(tokens.bounds), layout.texts_per_row
    template = template_size(layout)
    rows, total, longest, shortest = 0, 0, 0, plan.shortest
    for i in range((len(bounds) - 1) // per_row):
        first_start, second_start = bounds[i * per_row], bounds[i * per_row + 1]
        first, second = second_start - first_start, bounds[(i + 1) * per_row] - second_start
        first_kept, second_kept = _kept(layout, first, second)
        first_windows = _window_count(layout, first, first_kept)
        second_windows = _window_count(layout, second, second_kept)
        windows, length = first_windows * second_windows, template + first_kept + second_kept
        if length > longest:
            longest, plan.sample = length, first_sample + i
        rows += windows
        if min(first_kept, second_kept) < 0:
            plan.outcome, plan.sample = TOO_SHORT, first_sample + i
            break
        if not windows:
            plan.outcome, plan.sample = STRIDE_TOO_LARGE, first_sample + i
            plan.window = second_kept if first_windows else first_kept
            break
        if windows > 1 and rows > layout.most_positions // longest:
            plan.outcome = TOO_MANY_POSITIONS
            break
        for k in range(windows):
            first_index, second_index = 0, k
            if k and first_windows > 1:
                # Hugging Face's order is: both first windows, then the first text's later windows
                # with each of the second's, then its first window with the second's later ones.
                first_index, second_index = divmod(k - 1 + second_windows, second_windows)
                if first_index == first_windows:
                    first_index, second_index = 0, second_index + 1
            first_at, first_size = _window(layout, first, first_kept, first_index)
            second_at, second_size = _window(layout, second, second_kept, second_index)
            append(
                plan.rows,
                first_start + first_at,
                first_size,
                second_start + second_at,
                second_size,
                first_sample + i,
            )
            length = template + first_size + second_size
            total, shortest = total + length, min(shortest, length)
    plan.count, plan.total, plan.longest, plan.shortest = rows, total, longest, shortest
