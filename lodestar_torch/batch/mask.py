"""BERT's rule for a masked language model's inputs and labels, applied to planned rows.

Each token of text, or each word, is chosen with one probability. A chosen token's id becomes its
label. In the input, 80% of them become the mask token, 10% a random token, and 10% stay.

Every draw is a hash of a key and a place, so it does not depend on padding, threads or the device.
"""

from .._jit.compile import inline, kernel
from .._jit.memory import Int32s, Int64s, Ints, Struct
from .._jit.scalars import low_bits, scramble, select, top_bits, trailing_zeros
from .._jit.spans import items, subspan
from ..models.tokens import Tokens
from .fill import RAGGED
from .layout import Layout, template_size
from .plan import FIRST_COUNT, FIRST_START, ROW_CELLS, SECOND_COUNT, SECOND_START

DRAW_BITS = 32  # A token is chosen if a random number of this many bits is below the threshold.

_MASKED_TENTHS = 8
_AT_ONCE = 64  # This many tokens are drawn for without a branch, as the bits of one int.


class MaskRule(Struct):
    """The settings of one collator's masks."""

    threshold: int
    whole_words: bool
    mask_id: int
    replacements: Int32s  # A random token is one of these ids.


@inline
def _random(counter: int) -> int:
    """Returns 64 random bits. Multiplying carries bits up, and each shift brings them down."""
    bits = scramble(counter)
    bits = scramble(bits ^ top_bits(bits, 32))
    bits = scramble(bits ^ top_bits(bits, 35))
    return bits ^ top_bits(bits, 32)


@inline
def _corrupted(rule: MaskRule, token_id: int, bits: int) -> int:
    """Returns what a chosen token becomes in the input."""
    tenth = top_bits(bits, 32) * 10 >> 32
    other = rule.replacements[(bits & low_bits(32)) * len(rule.replacements) >> 32]
    return select(
        tenth < _MASKED_TENTHS, rule.mask_id, select(tenth == _MASKED_TENTHS, other, token_id)
    )


@kernel
def _mask_text(rule: MaskRule, key: int, word_ids: Int32s, ids: Ints, labels: Int64s) -> None:
    """Masks one text of a row. Without word ids, each token has a draw of its own."""
    threshold = rule.threshold
    for first in range(0, len(ids), _AT_ONCE):
        chosen = 0
        for bit in range(min(_AT_ONCE, len(ids) - first)):
            unit = word_ids[first + bit] if len(word_ids) else first + bit
            chosen |= (top_bits(_random(key + unit), DRAW_BITS) < threshold) << bit
        while chosen:
            at = first + trailing_zeros(chosen)
            labels[at] = ids[at]
            ids[at] = _corrupted(rule, ids[at], _random(key - 1 - at))
            chosen &= chosen - 1


@kernel
def mask_rows(
    rule: MaskRule,
    key: int,
    layout: Layout,
    tokens: Tokens,
    rows: Int64s,
    ids: Ints,
    labels: Int64s,
    width: int,
) -> None:
    """Masks the rows that `ids` starts with, and writes the chosen tokens' labels.

    Text t of row r takes the key `key + 2 * r + t`.
    """
    row_start = 0
    for r in range(len(rows) // ROW_CELLS):
        row = subspan(rows, r * ROW_CELLS, (r + 1) * ROW_CELLS)
        length = template_size(layout) + row[FIRST_COUNT] + row[SECOND_COUNT]
        at = row_start + layout.before + (width - length if layout.pad_left else 0)
        for text in range(layout.texts_per_row):
            start = row[SECOND_START if text else FIRST_START]
            count = row[SECOND_COUNT if text else FIRST_COUNT]
            first, last = (start, start + count) if rule.whole_words else (0, 0)
            _mask_text(
                rule,
                _random(key + 2 * r + text),
                subspan(items(tokens.word_ids), first, last),
                subspan(ids, at, at + count),
                subspan(labels, at, at + count),
            )
            at += count + layout.between
        row_start += length if width == RAGGED else width
