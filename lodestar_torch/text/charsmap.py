"""SentencePiece's normalizer: the model's precompiled character map, and collapsed whitespace.

As in the `sentencepiece` package, the longest rule wins. The output has a plain space wherever that
package writes `▁`, and also for a `▁` in the text, unless `keeps_marks` is set.
"""

from collections.abc import Collection

import numpy as np

from .._jit.compile import entry, inline, kernel
from .._jit.memory import Buffer, Bytes, Chars, Int32s, Struct, Uint32s
from .._jit.scalars import select, trailing_zeros
from .._jit.simd import BLOCK, between, equal, load_chars, store_block
from .._jit.spans import append, as_chars, copy16, reserve, store8
from .darts import DEAD_END, LABEL, NO_RULE, follow, has_child, root_of, split_blob
from .normalize import ENTRY, SPACE, TABLE_CHARS
from .scan import NOT_FOUND, longest_at
from .trie import Keys, pack_trie
from .unicode import code_points, from_utf8, to_utf8, without_surrogate

SPACE_SYMBOL = "▁"

_SYMBOL = ord(SPACE_SYMBOL)
_LONGEST_RULE = 64  # This is far beyond any real map's.
_CHARS_AT_ONCE = 24  # So many go through the table before a run of ASCII is looked for again.
_NOT_IN_TABLE = 0xFF  # An entry has this as its size if the character needs `_apply_rule`.


class Charsmap(Struct):
    units: Uint32s
    replacements: Bytes
    protected: Int32s  # This is a trie of the user-defined pieces, which stay as they are.
    collapses: bool  # A run of spaces becomes one.
    keeps_marks: bool  # A `▁` in the text stays apart from a space.
    keeps_ascii: bool  # No rule changes a run of printable ASCII.
    # For each code point, these hold its output unless a longer rule applies, the node from which
    # such a rule would go on, and its first byte of UTF-8.
    table: Bytes
    nodes: Int32s
    leads: Bytes


class Normalized(Struct):
    text: Buffer[np.uint8]
    # If `aligned` is set, this holds the start and end of the characters behind each byte.
    spans: Buffer[np.int32]
    aligned: bool
    after_space: bool  # A space that came next would be dropped.


def make_charsmap(blob: bytes, protected: Collection[str]) -> Charsmap:
    """Returns a map's tables. The caller may then set `collapses` and `keeps_marks`."""
    units, replacements = split_blob(blob)
    charsmap = Charsmap(
        units=units,
        replacements=replacements,
        protected=pack_trie(
            Keys.of([piece.encode() for piece in protected], range(len(protected)))
        ).numpy(),
        table=np.zeros((TABLE_CHARS + 1) * ENTRY, np.uint8),
        nodes=np.empty(TABLE_CHARS, np.int32),
        leads=np.empty(TABLE_CHARS, np.uint8),
    )
    _fill_tables(charsmap)
    firsts = [ord(piece[0]) for piece in protected if ord(piece[0]) < TABLE_CHARS]
    table = np.asarray(charsmap.table).reshape(-1, ENTRY)
    table[[_SYMBOL, *firsts], -1] = _NOT_IN_TABLE
    printable = np.arange(SPACE, 127)
    entries, nodes = table[printable], np.asarray(charsmap.nodes)[printable]
    labels = units[nodes[nodes != DEAD_END, None] ^ printable] & LABEL
    is_kept = (entries[:, 0] == printable) & (entries[:, -1] == 1)
    charsmap.keeps_ascii = bool(is_kept.all() and (labels != printable).all())
    return charsmap


@entry
def _fill_tables(charsmap: Charsmap) -> None:
    units, table, replacements = charsmap.units, charsmap.table, charsmap.replacements
    for code in range(TABLE_CHARS):
        charsmap.nodes[code], replacement = follow(units, root_of(units), code)
        utf8, size = to_utf8(without_surrogate(code))
        charsmap.leads[code] = utf8 & 0xFF
        store8(table, code * ENTRY, utf8)
        if replacement != NO_RULE:
            size, is_plain = 0, True
            while replacements[replacement + size] and size < ENTRY:
                byte = table[code * ENTRY + size] = replacements[replacement + size]
                is_plain &= byte != SPACE and byte != 0xE2  # 0xE2 may start a `▁`.
                size += 1
            size = size if size < ENTRY and (is_plain or size == 1) else _NOT_IN_TABLE
        table[code * ENTRY + ENTRY - 1] = size


@kernel
def put_char(out: Normalized, code: int, begin: int, end: int) -> None:
    utf8, size = to_utf8(without_surrogate(code))
    store8(reserve(out.text, 8), out.text.size, utf8)
    out.text.size += size
    for _ in range(size * out.aligned):
        append(out.spans, begin, end)


@kernel
def _apply_rule(charsmap: Charsmap, text: Chars, at: int, out: Normalized) -> int:
    """Writes what the text at `at` becomes, and returns where the rest starts."""
    units, replacements = charsmap.units, as_chars(charsmap.replacements)
    piece, end = longest_at(charsmap.protected, text, at)
    replacement = NO_RULE
    if piece == NOT_FOUND:
        node, end = root_of(units), at + 1
        for i in range(at, min(len(text), at + _LONGEST_RULE)):
            node, found = follow(units, node, text[i])
            if node == DEAD_END:
                break
            if found != NO_RULE:
                replacement, end = found, i + 1
    i, is_leading = at, True
    while i < end if replacement == NO_RULE else replacements[replacement]:
        if replacement == NO_RULE:
            code, i = text[i], i + 1
        else:
            code, replacement = from_utf8(replacements, replacement)
        is_leading = is_leading and out.after_space and code == SPACE
        if not is_leading:
            is_mark = code == _SYMBOL and not charsmap.keeps_marks
            put_char(out, SPACE if is_mark else code, at, end)
            out.after_space = charsmap.collapses and code == SPACE
    return end


@inline
def _copy_ascii(collapses: bool, text: Chars, at: int, stop: int, out: Normalized) -> int:
    """Copies printable ASCII a block at a time, up to a character that needs a closer look."""
    while at < stop:
        count = min(BLOCK, len(text) - at)
        block = load_chars(text, at, count)
        spaces = equal(block, SPACE) if collapses else 0
        run = trailing_zeros(~between(block, SPACE, 126) | spaces & (spaces << 1 | out.after_space))
        # The last character waits, since a rule may join it to the next.
        copied = min(run - (at + run < len(text)), stop - at)
        if copied <= 0:
            break
        store_block(reserve(out.text, BLOCK), out.text.size, block)
        out.text.size, out.after_space = out.text.size + copied, spaces >> copied - 1 & 1 != 0
        at += copied
    return at


@kernel
def normalize(charsmap: Charsmap, text: Chars, at: int, stop: int, out: Normalized) -> int:
    """Appends `text[at:stop]`, and returns the end, which a rule may carry past `stop`."""
    units, table, nodes, leads = charsmap.units, charsmap.table, charsmap.nodes, charsmap.leads
    collapses, aligned = charsmap.collapses, out.aligned
    while at < stop:
        if charsmap.keeps_ascii and not aligned:
            at = _copy_ascii(collapses, text, at, stop, out)
        target = reserve(out.text, _CHARS_AT_ONCE * ENTRY)
        size, after_space = out.text.size, out.after_space
        pause, is_regular = min(stop, at + _CHARS_AT_ONCE), True
        while at < pause:
            code, following = text[at], text[at + 1] if at + 1 < len(text) else SPACE
            is_regular = (code | following) < TABLE_CHARS
            if not is_regular:
                break
            node, count = nodes[code], table[code * ENTRY + ENTRY - 1]
            goes_on = (node != DEAD_END) & has_child(units, max(node, 0), leads[following])
            if goes_on | (count == _NOT_IN_TABLE):
                is_regular = False
                break
            copy16(target, size, table, code * ENTRY)
            is_space = collapses & (count == 1) & (table[code * ENTRY] == SPACE)
            count = select(is_space & after_space, 0, count)
            after_space = is_space | (after_space & (count == 0))
            for _ in range(count * aligned):
                append(out.spans, at, at + 1)
            size, at = size + count, at + 1
        out.text.size, out.after_space = size, after_space
        if not is_regular:
            at = _apply_rule(charsmap, text, at, out)
    return at


@entry
def _normalize_all(charsmap: Charsmap, text: Chars, out: Normalized) -> None:
    normalize(charsmap, text, 0, len(text), out)


def normalize_str(charsmap: Charsmap, text: str) -> bytes:
    out = Normalized()
    _normalize_all(charsmap, code_points(text), out)
    return out.text.view().tobytes()
