"""Each normalizer step as a *pass*: a plain loop from one buffer of characters to another.

These loops define what the steps do. They run on every character once, to fill the table of
`fused.py`, and after that only where characters affect their neighbours.
"""

from ..._jit.compile import inline, kernel
from ..._jit.memory import Bytes, Int32s, Int64s, Struct, Uint32s
from ..._jit.scalars import is_one_of
from ..._jit.spans import append, as_chars, items
from ..darts import DEAD_END, NO_RULE, follow, root_of
from ..unicode import from_utf8, to_utf8
from ..words import check_size
from .chars import CODE, INSERTED, CharBuffer, align, with_code
from .forms import Forms, compose, order_marks
from .graphemes import cluster_end

MAP, DECOMPOSE, COMPOSE, REPLACE_LITERAL, REPLACE_RUNS, STRIP, PRECOMPILED = range(7)
IN_RUN, SINGLE = 1, 2  # These are the bits of `table` for REPLACE_RUNS. STRIP uses the first.
AT_START, AT_END = 1, 2  # These bits name the two ends of a text.
LONGEST_CLUSTER = 5  # A cluster with more bytes is mapped one character at a time.


class Pass(Struct):
    kind: int
    # This is indexed by code point. For MAP and the forms, it holds 0 for a character that stays,
    # or else the place in `outputs` of a count and that many code points. For PRECOMPILED, it holds
    # grapheme properties.
    table: Int32s
    outputs: Int32s
    # By code point, the links say how a character can affect its neighbours; see `build.py`.
    has_links: bool
    left_links: Bytes
    right_links: Bytes
    forms: Forms
    literal: Int32s
    shortest_run: int
    stripped_ends: int
    units: Uint32s  # This and `replacements` are the precompiled map.
    replacements: Bytes


@kernel
def _map(step: Pass, source: Int64s, target: CharBuffer) -> None:
    """Replaces each character by its list. The forms get growths, and MAP gets origins."""
    table, outputs, keeps_origins = step.table, step.outputs, step.kind == MAP
    for i in range(len(source)):
        char = source[i] if keeps_origins else source[i] & CODE
        place = table[char & CODE]
        if not place:
            append(target, char)
        for k in range(outputs[place]):
            append(target, with_code(char, outputs[place + 1 + k]))
            char = char if keeps_origins else INSERTED


@inline
def _match_end(step: Pass, source: Int64s, at: int) -> int:
    """Returns the end of the pattern's match at `at`, or `at` if there is none."""
    end = at
    if step.kind == REPLACE_LITERAL:
        literal = step.literal
        stop = min(at + len(literal), len(source))
        while end < stop and source[end] & CODE == literal[end - at]:
            end += 1
        return end if end - at == len(literal) else at
    while end < len(source) and step.table[source[end] & CODE] & IN_RUN:
        end += 1
    if end - at >= step.shortest_run:
        return end
    return at + (step.table[source[at] & CODE] & SINGLE != 0)


@kernel
def _replace(step: Pass, source: Int64s, target: CharBuffer) -> None:
    """Replaces each match. What replaces it has the origin of its last character."""
    at = 0
    while at < len(source):
        end = _match_end(step, source, at)
        if end == at:
            append(target, source[at])
        for k in range(len(step.outputs) if end > at else 0):
            append(target, with_code(source[end - 1], step.outputs[k]))
        check_size(target.size)
        at = max(end, at + 1)


@kernel
def _strip(step: Pass, source: Int64s, target: CharBuffer, ends: int) -> None:
    begin, end = 0, len(source)
    while ends & AT_START and begin < end and step.table[source[begin] & CODE]:
        begin += 1
    while ends & AT_END and begin < end and step.table[source[end - 1] & CODE]:
        end -= 1
    for i in range(begin, end):
        append(target, source[i])


@kernel
def _apply_rule(step: Pass, source: Int64s, begin: int, end: int, target: CharBuffer) -> bool:
    """Replaces all of `source[begin:end]` by the shortest rule that it starts with, if any."""
    node, rule, at = root_of(step.units), NO_RULE, begin
    while at < end and node != DEAD_END and rule == NO_RULE and source[at] & CODE:
        node, rule = follow(step.units, node, source[at] & CODE)
        at += 1
    if rule == NO_RULE:
        return False
    missing = end - begin
    while step.replacements[rule]:
        code, rule = from_utf8(as_chars(step.replacements), rule)
        append(target, code | (INSERTED if missing <= 0 else 0))
        missing -= 1
    if missing > 0 and target.size:
        items(target)[target.size - 1] -= missing * INSERTED
    return True


@kernel
def _precompiled(step: Pass, source: Int64s, target: CharBuffer) -> bool:
    """Applies the map as Hugging Face's tokenizers does. Returns whether the origins lag."""
    begin, lags = 0, False
    while begin < len(source):
        end, size = cluster_end(step.table, source, begin), 0
        for i in range(begin, end):
            size += to_utf8(source[i] & CODE)[1]
        is_short = end - begin > 1 and size <= LONGEST_CLUSTER
        if is_short and _apply_rule(step, source, begin, end, target):
            begin, lags = end, lags or not target.size
        for i in range(begin, end):
            if not _apply_rule(step, source, i, i + 1, target):
                append(target, source[i] & CODE)
            lags = lags or not target.size
        begin = end
    return lags


@kernel
def run_pass(step: Pass, source: Int64s, target: CharBuffer, ends: int) -> bool:
    """Fills `target`. `ends` says which ends of `source` are ends of the text.

    Returns whether the origins *lag*. Where a precompiled map deletes the first characters of a
    text, Hugging Face's tokenizers does not count them, so that all later offsets are too small.
    """
    kind, lags, target.size = step.kind, False, 0
    if kind == STRIP:
        _strip(step, source, target, ends & step.stripped_ends)
    elif is_one_of(kind, REPLACE_LITERAL, REPLACE_RUNS):
        _replace(step, source, target)
    elif kind == PRECOMPILED:
        lags = _precompiled(step, source, target)
    else:
        _map(step, source, target)
    if is_one_of(kind, DECOMPOSE, COMPOSE):
        order_marks(step.forms, target)
    if kind == COMPOSE:
        compose(step.forms, target)
    if is_one_of(kind, DECOMPOSE, COMPOSE, PRECOMPILED):
        align(source, items(target))
    check_size(target.size)
    return lags
