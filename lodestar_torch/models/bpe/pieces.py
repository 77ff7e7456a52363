"""A BPE vocabulary in the form that the merging kernel runs on."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from ..._jit.compile import entry_address
from ..._jit.memory import on_huge_pages
from ...text.normalize import SPACE
from ...text.trie import Keys
from ...text.words import MOST_BYTES, PackedWords
from .merge import APART, FREE, NO_MERGE, Merges, fill_slots, merge_word
from .vocabulary import ALPHABET, Vocabulary, bytes_of


class BytePieces:
    """A `WordMatcher` that merges bytes."""

    prefix, unsized = b"", np.empty(0, np.uint8)
    most_tokens_per_word = MOST_BYTES
    most_tokens_per_char = 5  # A character has up to four bytes, and may get a space before it.

    def __init__(self, vocabulary: Vocabulary, added_ids: Collection[int]) -> None:
        self._pieces = [*map(bytes_of, vocabulary.ids)]
        keys = self._keys = Keys.of(self._pieces, vocabulary.ids.values())
        self.sizes = np.zeros(max(keys.ids.max(), *added_ids, 0) + 1, np.int32)
        self.sizes[keys.ids] = np.diff(keys.bounds)
        lefts, rights, merged_ids = map(np.ascontiguousarray, vocabulary.merges.T)
        byte_ids = np.array([vocabulary.ids.get(char, FREE) for char in ALPHABET], np.int32)
        self._byte_ids = byte_ids
        self.kernel = entry_address(merge_word)
        is_filled, slot_bits = False, (5 * len(lefts) // 2).bit_length()
        while not is_filled:  # A table this size almost always does.
            slots, slot_bits = on_huge_pages(8 << slot_bits).view(np.int64), slot_bits + 1
            slots[:] = FREE
            is_filled = fill_slots(slots, lefts, rights)
        self._tables = {
            "byte_ids": byte_ids,
            "byte_ranks": self._byte_ranks(byte_ids, lefts, rights),
            "slots": slots,
            "merged_ids": merged_ids,
        }

    def _byte_ranks(
        self, byte_ids: NDArray[np.int32], lefts: NDArray[np.int32], rights: NDArray[np.int32]
    ) -> NDArray[np.int32]:
        """Returns the rank of each two bytes, which is APART unless some merge joins them."""
        text, bounds, ids = self._keys
        padded, (firsts, lasts) = np.append(text, 0), np.zeros((2, len(self.sizes)), np.int64)
        firsts[ids], lasts[ids] = padded[bounds[:-1]], padded[bounds[1:] - 1]
        joined = lasts[lefts] << 8 | firsts[rights]
        ranks = np.full(1 << 16, APART, np.int32)
        ranks[joined] = NO_MERGE
        of_bytes = np.isin(lefts, byte_ids) & np.isin(rights, byte_ids)
        ranks[joined[of_bytes]] = np.flatnonzero(of_bytes)
        return ranks

    def state(self) -> Merges:
        return Merges(**self._tables)

    def common_words(self) -> PackedWords:
        """Returns the pieces that are whole UTF-8 in the known bytes, which could be words."""
        known = bytes(np.flatnonzero(self._byte_ids != FREE).astype(np.uint8))
        wanted = [
            bool(piece)
            and not piece.strip(known)
            and piece.decode(errors="ignore").encode() == piece
            for piece in self._pieces
        ]
        return PackedWords.of_keys(self._keys, np.array(wanted))

    def spaces(self) -> NDArray[np.int32]:
        """Returns how many spaces start and end each id's piece, in two numbers for each."""
        space, counts = bytes([SPACE]), np.zeros((len(self.sizes), 2), np.int32)
        counts[self._keys.ids] = [
            (len(piece) - len(piece.lstrip(space)), len(piece) - len(piece.rstrip(space)))
            for piece in self._pieces
        ]
        return counts
