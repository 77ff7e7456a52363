"""Builds the passes of each normalizer step, with the *links* of every character.

A pass can let two neighbours affect each other only if the right links of the first share a bit
with the left links of the second. A link too many costs only time. Each pass has four bits.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import darts, unicode
from ..unicode import CODE_POINTS, code_points, load_table, load_unicode
from . import graphemes, passes
from .forms import ENDS_PAIR, load_forms
from .normalizers import (
    BertNormalization,
    Named,
    Precompiled,
    Replace,
    Step,
    Strip,
    parse_pattern,
)
from .passes import Pass

LINK_BITS = 4
ATTACHED = 1  # In a precompiled map's pass, any character has this link on its right.

_CONTINUED, _PREPENDED, _LINE_END = 2, 4, 8
_SPACE = ord(" ")


def _marking(codes: NDArray[Any] | Sequence[int]) -> NDArray[np.uint8]:
    """Returns a table that holds 1 for some code points, and 0 for the others."""
    table = np.zeros(CODE_POINTS, np.uint8)
    table[codes] = 1
    return table


def _linked(step: Pass, left: NDArray[np.uint8], right: NDArray[np.uint8]) -> Pass:
    step.has_links, step.left_links, step.right_links = bool(left.any()), left, right
    return step


def _flagged(flag: int) -> NDArray[np.intp]:
    return np.flatnonzero(np.asarray(load_unicode().flags) & flag)


def _mapping(rows: NDArray[Any], kind: int = passes.MAP) -> Pass:
    """Returns a pass from rows of a code point, how many replace it, and those, with padding."""
    table = np.zeros(CODE_POINTS, np.int32)
    table[rows[:, 0]] = 1 + (rows.shape[1] - 1) * np.arange(len(rows))
    return Pass(kind=kind, table=table, outputs=np.append(0, rows[:, 1:]))


def _rows(codes: NDArray[Any], *outputs: NDArray[Any] | int) -> NDArray[Any]:
    """Returns the rows that give each of some code points the same number of outputs."""
    return np.stack(np.broadcast_arrays(codes, len(outputs), *outputs), 1)


def _recorded_rows(name: str) -> NDArray[Any]:
    return load_table(name).cumsum(1).T


def _form(name: str) -> Pass:
    rows = _recorded_rows("nfkd" if "K" in name else "nfd")
    step = _mapping(rows, passes.COMPOSE if name.endswith("C") else passes.DECOMPOSE)
    step.forms = forms = load_forms()
    decomposed, firsts, lasts = rows[:, 0], rows[:, 2], rows[np.arange(len(rows)), rows[:, 1] + 1]
    ranks, pair_roles = np.asarray(forms.ranks), np.asarray(forms.pair_roles)
    left, right = ranks > 0, ranks > 0
    if step.kind == passes.COMPOSE:
        left |= pair_roles & ENDS_PAIR > 0
        right |= pair_roles > 0
    left[decomposed], right[decomposed] = left[firsts], right[lasts]
    return _linked(step, left.view(np.uint8), right.view(np.uint8))


@functools.cache
def _named(name: str) -> Pass:
    """Returns the pass of a `Named` step, or of one part of BERT's normalizer."""
    match name:
        case "Lowercase":
            return _mapping(np.asarray(load_unicode().lowered).reshape(-1, unicode.REPLACEMENT_ROW))
        case "StripAccents":
            return _mapping(_rows(load_table("marks").cumsum()))
        case "Nmt":
            return _mapping(_recorded_rows("nmt"))
        case "delete controls":
            return _mapping(_rows(_flagged(unicode.CONTROL)))
        case "whitespace to spaces":
            return _mapping(_rows(_flagged(unicode.SPACE), _SPACE))
        case "space out CJK":
            cjk = _flagged(unicode.CJK)
            return _mapping(_rows(cjk, _SPACE, cjk, _SPACE))
        case "delete non-spacing marks":
            stripped = np.asarray(load_unicode().stripped).reshape(-1, unicode.REPLACEMENT_ROW)
            return _mapping(stripped[stripped[:, 1] == 0])
    return _form(name)


def _replacing(step: Replace) -> Pass:
    pattern, outputs = parse_pattern(step), code_points(step.content)
    if pattern is None:
        raise ValueError(f"the pattern {step.pattern!r} of Replace is not supported")
    if isinstance(pattern, str):
        literal = code_points(pattern)
        found = Pass(kind=passes.REPLACE_LITERAL, literal=literal, outputs=outputs)
        return _linked(found, _marking(literal[1:]), _marking(literal[:-1]))
    members, table = code_points(pattern.members), np.zeros(CODE_POINTS, np.int32)
    table[members] |= passes.IN_RUN
    table[code_points(pattern.singles)] |= passes.SINGLE
    found = Pass(
        kind=passes.REPLACE_RUNS, table=table, shortest_run=pattern.shortest, outputs=outputs
    )
    return _linked(found, links := _marking(members), links)


def _stripping(step: Strip) -> Pass:
    spaces, table = _flagged(unicode.SPACE), np.zeros(CODE_POINTS, np.int32)
    table[spaces] = passes.IN_RUN
    ends = passes.AT_START * step.left | passes.AT_END * step.right
    found = Pass(kind=passes.STRIP, table=table, stripped_ends=ends)
    return _linked(found, links := _marking(spaces), links)


@functools.cache
def _grapheme_tables() -> tuple[NDArray[np.int32], NDArray[np.uint8], NDArray[np.uint8]]:
    """Returns the properties, and the left and right links that keep each cluster whole."""
    properties = load_table("graphemes")

    def having(mask: int, link: int) -> NDArray[np.uint8]:
        return (properties & mask > 0) * np.uint8(link)

    continuing = graphemes.PICTOGRAPH | graphemes.CONSONANT | graphemes.HANGUL_START
    attaching = graphemes.ATTACHES | graphemes.HANGUL_VOWEL | graphemes.HANGUL_FINAL
    linking = graphemes.EXTENDS_CONSONANT | graphemes.HANGUL_START << graphemes.FOLLOWERS_SHIFT
    left = _PREPENDED | having(attaching, ATTACHED) | having(continuing, _CONTINUED)
    right = ATTACHED | having(linking, _CONTINUED) | having(graphemes.PREPENDS, _PREPENDED)
    right[graphemes.JOINER] |= _CONTINUED
    right[graphemes.CARRIAGE_RETURN] |= _LINE_END
    left[graphemes.LINE_FEED] |= _LINE_END
    return properties.astype(np.int32), left.astype(np.uint8), right.astype(np.uint8)


def _precompiled(step: Precompiled) -> Pass:
    units, replacements = darts.split_blob(step.charsmap)
    table, left, right = _grapheme_tables()
    found = Pass(kind=passes.PRECOMPILED, table=table, units=units, replacements=replacements)
    return _linked(found, left, right)


def passes_of(step: Step) -> list[Pass]:
    """Returns the passes that carry out a step."""
    match step:
        case BertNormalization(clean, space_cjk, strip_marks, lowercase):
            names = ["delete controls", "whitespace to spaces"] * clean
            names += ["space out CJK"] * space_cjk
            names += ["NFD", "delete non-spacing marks"] * strip_marks + ["Lowercase"] * lowercase
            return [*map(_named, names)]
        case Named(name):
            return [_named(name)]
        case Replace():
            return [_replacing(step)]
        case Strip():
            return [_stripping(step)]
        case Precompiled():
            return [_precompiled(step)]
