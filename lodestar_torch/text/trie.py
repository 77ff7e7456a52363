"""The packed trie: a double array over UTF-8 bytes, held as one int32 tensor.

A node is known by its *base*. Its child on byte b is row `base + b`, provided that the row's label
is b. No two nodes share a base, so the label alone proves the parent. A row holds the child's base,
then `id << 8 | label`, where the id is -1 unless a key ends there.

    trie = pack_trie(Keys.of([b"a", b"ab"], [7, 9]))
    _, base, piece = try_step(nodes, FIRST_ROOT, ord("a"))   # piece is 7
    _, base, piece = try_step(nodes, base, ord("b"))         # piece is 9

Keys that continue a word hang from a second root, without their prefix.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from .._jit.compile import entry, inline, kernel
from .._jit.memory import Buffer, Bytes, Int32s, Int64s, Struct, on_huge_pages
from .._jit.spans import append, items, subspan

LEAF = 0  # This is the base of every node without children.
FIRST_ROOT = 1
CONTINUING_ROOT = 257
MOST_IDS = 1 << 23  # An id shares an int32 with its label and a sign bit.

_FREE = -1  # A free row has no id, and the label 0xFF, which no key holds.
# Free rows more than this far behind the last choice are given up, so packing takes linear time.
_SEARCH_SPAN = 8


class Keys(NamedTuple):
    """Byte strings laid end to end, each with an id."""

    text: NDArray[np.uint8]
    bounds: NDArray[np.int64]
    ids: NDArray[np.int64]

    @classmethod
    def of(cls, keys: Sequence[bytes], ids: Iterable[int]) -> Self:
        bounds = np.zeros(len(keys) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, keys), np.int64, len(keys)), out=bounds[1:])
        return cls(np.frombuffer(b"".join(keys), np.uint8), bounds, np.fromiter(ids, np.int64))


@inline
def try_step(nodes: Int32s, base: int, byte: int) -> tuple[bool, int, int]:
    """Follows one byte from a node.

    Returns whether the child exists, its base, and the id of the key that ends there or else -1.
    The last two mean nothing if the child does not exist.
    """
    row = 2 * (base + byte)
    labelled = nodes[row + 1]
    return labelled & 0xFF == byte, nodes[row], labelled >> 8


def pack_trie(keys: Keys, continuing_prefix: bytes | None = None) -> torch.Tensor:
    """Packs keys into a trie's rows. A key that starts with the prefix goes under both roots."""
    tree = _Tree()
    prefix = np.frombuffer(continuing_prefix or b"", np.uint8)
    _pack(tree, *keys, prefix, continuing_prefix is not None)
    rows = on_huge_pages(4 * tree.rows.size).view(np.int32)
    rows[:] = tree.rows.view()
    return torch.from_numpy(rows.reshape(-1, 2))


# The keys first go into a linked tree, whose nodes have these cells.
_CHILD, _SIBLING, _LABEL, _ID, _ROW, _NODE_CELLS = range(6)


class _Tree(Struct):
    nodes: Buffer[np.int32]
    unplaced: Buffer[np.int32]
    rows: Buffer[np.int32]
    base_taken: Buffer[np.uint8]


@kernel
def _new_node(tree: _Tree, label: int, sibling: int) -> int:
    append(tree.nodes, 0, sibling, label, -1, 0)
    return tree.nodes.size - _NODE_CELLS


@kernel
def _insert(tree: _Tree, node: int, key: Bytes, key_id: int) -> None:
    for i in range(len(key)):
        nodes = items(tree.nodes)
        child, before = nodes[node + _CHILD], 0
        while child and nodes[child + _LABEL] != key[i]:
            child, before = nodes[child + _SIBLING], child
        if not child:
            child = _new_node(tree, key[i], nodes[node + _CHILD])
        elif before:  # A common child moves to the front, where the next key finds it sooner.
            nodes[before + _SIBLING], nodes[child + _SIBLING] = (
                nodes[child + _SIBLING],
                nodes[node + _CHILD],
            )
        items(tree.nodes)[node + _CHILD] = child
        node = child
    items(tree.nodes)[node + _ID] = key_id


@kernel
def _fits(tree: _Tree, base: int, child: int) -> bool:
    """Tells whether a base is unused, and has a free row for `child` and each later sibling."""
    # The rows reach 256 past every base, so that any byte can be looked up from it.
    while tree.base_taken.size < base + 256:
        append(tree.rows, LEAF, _FREE)
        append(tree.base_taken, 0)
    nodes, rows = items(tree.nodes), items(tree.rows)
    while child and rows[2 * (base + nodes[child + _LABEL]) + 1] == _FREE:
        child = nodes[child + _SIBLING]
    return not child and not items(tree.base_taken)[base]


@kernel
def _place(tree: _Tree, child: int, base: int) -> int:
    """Gives a node's children their rows, at the first base from `base` on that has room."""
    while not _fits(tree, base, child):
        base += 1
    nodes, rows = items(tree.nodes), items(tree.rows)
    items(tree.base_taken)[base] = 1
    while child:
        row = base + nodes[child + _LABEL]
        rows[2 * row + 1] = nodes[child + _ID] << 8 | nodes[child + _LABEL]
        nodes[child + _ROW] = row
        if nodes[child + _CHILD]:
            append(tree.unplaced, child)
        child = nodes[child + _SIBLING]
    return base


@entry
def _pack(
    tree: _Tree, text: Bytes, bounds: Int64s, ids: Int64s, prefix: Bytes, two_roots: bool
) -> None:
    first_root, continuing_root = _new_node(tree, 0, 0), _new_node(tree, 0, 0)
    for k in range(len(ids)):
        key, shared = subspan(text, bounds[k], bounds[k + 1]), 0
        _insert(tree, first_root, key, ids[k])
        while shared < min(len(prefix), len(key)) and key[shared] == prefix[shared]:
            shared += 1
        if two_roots and shared == len(prefix):
            _insert(tree, continuing_root, subspan(key, shared, len(key)), ids[k])
    # The roots' bases are 256 apart, so each finds its rows free.
    _place(tree, items(tree.nodes)[first_root + _CHILD], FIRST_ROOT)
    _place(tree, items(tree.nodes)[continuing_root + _CHILD], CONTINUING_ROOT)
    row = 0
    while tree.unplaced.size:  # Going depth first keeps a word's rows close together.
        nodes = items(tree.nodes)
        node = items(tree.unplaced)[tree.unplaced.size - 1]
        tree.unplaced.size -= 1
        child = nodes[node + _CHILD]
        base = _place(tree, child, max(CONTINUING_ROOT, row - _SEARCH_SPAN - nodes[child + _LABEL]))
        row = nodes[child + _ROW]
        items(tree.rows)[2 * nodes[node + _ROW]] = base
