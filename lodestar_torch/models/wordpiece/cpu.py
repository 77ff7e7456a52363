"""The CPU matcher: greedy longest match of one word on the trie."""

from ..._jit.compile import entry
from ..._jit.memory import Int32s, Struct
from ...text.trie import CONTINUING_ROOT, FIRST_ROOT, try_step
from ...text.unicode import is_continuation
from ..words import Matching


class Trie(Struct):
    nodes: Int32s
    unknown_id: int
    max_chars: int


@entry
def match_word(trie: Trie, matching: Matching, start: int, end: int) -> None:
    """Appends a word's longest pieces, or the unknown id if any part of it has no piece."""
    nodes, text, ids = trie.nodes, matching.text, matching.ids
    root, count, chars = FIRST_ROOT, matching.count, 0
    if end - start > trie.max_chars:
        for i in range(start, end):
            chars += not is_continuation(text[i])
    while start < end:
        base, best, best_end, i = root, -1, start, start
        while i < end:
            steps, base, piece = try_step(nodes, base, text[i])
            if not steps:
                break
            i += 1
            best, best_end = (piece, i) if piece >= 0 else (best, best_end)
        if best < 0 or chars > trie.max_chars:
            ids[matching.count] = trie.unknown_id
            matching.count += 1
            return
        ids[count] = best
        root, start, count = CONTINUING_ROOT, best_end, count + 1
    matching.count = count
