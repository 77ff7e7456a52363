"""Packed words in one tensor, so that they leave a DataLoader worker in a single copy."""

from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np
import torch

from .words import PackedWords

# These are the arrays of `PackedWords`. The widest items come first, so each starts aligned.
_DTYPES = {
    "text_ends": np.int64,
    "starts": np.int32,
    "ends": np.int32,
    "origins": np.int32,
    "text": np.uint8,
}


class WordsBuffer(NamedTuple):
    memory: torch.Tensor
    sizes: list[int]  # This is each array's size in bytes.

    @classmethod
    def of(cls, words: PackedWords) -> Self:
        arrays = [
            np.asarray(getattr(words, name), dtype).view(np.uint8)
            for name, dtype in _DTYPES.items()
        ]
        return cls(torch.from_numpy(np.concatenate(arrays)), list(map(len, arrays)))

    def words(self) -> PackedWords:
        """Returns the arrays, as views of the memory."""
        memory, edges = self.memory.numpy(), pairwise(accumulate(self.sizes, initial=0))
        return PackedWords(
            **{
                name: memory[start:end].view(dtype)
                for (name, dtype), (start, end) in zip(_DTYPES.items(), edges, strict=True)
            }
        )
