"""Reads a SentencePiece model's precompiled character map, and walks its trie.

The map is a darts-clone double array of *units*, followed by NUL-ended replacements. The array
leads from the UTF-8 of each rule to the offset of its replacement.
"""

import numpy as np
from numpy.typing import NDArray

from .._jit.compile import inline
from .._jit.memory import Uint32s
from .unicode import to_utf8, without_surrogate

DEAD_END = NO_RULE = -1
LABEL = 1 << 31 | 0xFF  # These bits of a unit equal the byte that leads to it.

_UNIT_BLOCK = 256  # A node's children all lie in one block of this many units.
_VALUE_BIT, _HAS_LEAF = 1 << 31, 1 << 8
_LONGEST_REPLACEMENT = 1024  # This is far beyond any real map's.


def split_blob(blob: bytes) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    """Returns the units and replacements, checked so that no walk can leave either."""
    if not blob:  # With no rules, there is one block, and no unit's label leads to it.
        return (np.arange(_UNIT_BLOCK) ^ 1).astype(np.uint32), np.zeros(1, np.uint8)
    size = int.from_bytes(blob[:4], "little")
    if size and size % (4 * _UNIT_BLOCK) == 0 and 4 + size < len(blob) and blob[-1] == 0:
        units, text = np.frombuffer(blob, "<u4", size // 4, 4), blob[4 + size :]
        replacements, wide = np.frombuffer(text, np.uint8), units.astype(np.int64)
        is_node = wide & _VALUE_BIT == 0
        children = np.arange(len(units)) ^ (wide >> 10 << (wide >> 6 & 8))
        if is_node[0] and (children[is_node] < len(units)).all():
            values = wide[children[is_node & (wide & _HAS_LEAF != 0)]] & ~_VALUE_BIT
            if (
                (values < len(text)).all()
                and (replacements[values] & 0xC0 != 0x80).all()
                and text.decode(errors="ignore").encode() == text
                and max(map(len, text.split(b"\0"))) <= _LONGEST_REPLACEMENT
            ):
                return units, replacements
    raise ValueError("the model's precompiled character map is damaged")


@inline
def _children(unit: int, node: int) -> int:
    return node ^ (unit >> 10 << (unit >> 6 & 8))


@inline
def root_of(units: Uint32s) -> int:
    return _children(units[0], 0)


@inline
def has_child(units: Uint32s, node: int, byte: int) -> bool:
    return units[node ^ byte] & LABEL == byte


@inline
def follow(units: Uint32s, node: int, code: int) -> tuple[int, int]:
    """Returns the node after a character, and the replacement of any rule that ends there."""
    utf8, size = to_utf8(without_surrogate(code))
    unit = 0
    for _ in range(size):
        if not has_child(units, node, utf8 & 0xFF):
            return DEAD_END, NO_RULE
        unit = units[node ^ utf8 & 0xFF]
        node, utf8 = _children(unit, node ^ utf8 & 0xFF), utf8 >> 8
    return node, units[node] & ~_VALUE_BIT if unit & _HAS_LEAF else NO_RULE
