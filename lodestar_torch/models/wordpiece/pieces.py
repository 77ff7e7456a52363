"""A WordPiece vocabulary in the form that both matchers run on."""

from collections.abc import Collection, Mapping

import numpy as np
import torch

from ..._jit.compile import entry_address
from ..._jit.lazy import lazy
from ...text.scan import marker_of
from ...text.trie import Keys, pack_trie
from ...text.words import PackedWords
from . import cpu


class Pieces:
    """A `WordMatcher`, whose trie the Triton kernels also read."""

    most_tokens_per_char = 1
    unsized = np.empty(0, np.uint8)

    def __init__(
        self,
        ids: Mapping[str, int],
        *,
        prefix: str,
        unknown_id: int,
        max_chars: int,
        added_ids: Collection[int],
    ) -> None:
        self.prefix, self.unknown_id, self.max_chars = prefix.encode(), unknown_id, max_chars
        self.most_tokens_per_word = max_chars
        self.keys = Keys.of(
            [*map(str.encode, ids), *map(marker_of, added_ids)], [*ids.values(), *added_ids]
        )
        self.trie = pack_trie(self.keys, self.prefix)
        # This holds each id's size in bytes.
        self.sizes = np.zeros(self.keys.ids.max(initial=unknown_id) + 1, np.int32)
        self.sizes[self.keys.ids[: len(ids)]] = np.diff(self.keys.bounds[: len(ids) + 1])
        self._copies = {self.trie.device: self.trie}

    @lazy
    def kernel(self) -> int:
        return entry_address(cpu.match_word)

    def state(self) -> cpu.Trie:
        nodes = self.trie.numpy()
        return cpu.Trie(nodes=nodes, unknown_id=self.unknown_id, max_chars=self.max_chars)

    def trie_on(self, device: torch.device) -> torch.Tensor:
        """Returns the trie on a device. Each device gets its own copy on first use."""
        if device not in self._copies:
            self._copies[device] = self.trie.to(device)
        return self._copies[device]

    def common_words(self) -> PackedWords:
        """Returns the pieces that are whole words, commonest first, to warm a memo with."""
        starts, wanted = self.keys.bounds[:-1], np.diff(self.keys.bounds) > 0
        if self.prefix:
            wanted &= np.append(self.keys.text, 0)[starts] != self.prefix[0]
        return PackedWords.of_keys(self.keys, wanted)
