"""Packed words in one tensor, so that they reach a GPU, or leave a process, in a single copy."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from .words import PackedWords

_DTYPES = (torch.uint8, torch.int32, torch.int32, torch.int64, torch.int32)  # of `PackedWords`
_NUMPY_DTYPES = (np.uint8, np.int32, np.int32, np.int64, np.int32)
_ALIGNMENT = 16  # Triton compiles again for a pointer that is aligned differently


def _starts(sizes: Sequence[int]) -> list[int]:
    return list(accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0))


class Parcel(NamedTuple):
    memory: torch.Tensor
    sizes: list[int]  # in bytes, of each array

    @classmethod
    def empty(cls, size: int, words: int, texts: int, *, aligned: bool, pinned: bool) -> Self:
        """Torch hands out pinned memory again only once the last copy from it has finished."""
        counts = (size, words, words, texts, size * aligned)
        sizes = [count * dtype.itemsize for count, dtype in zip(counts, _DTYPES, strict=True)]
        total = _starts(sizes)[-1]
        return cls(torch.empty(total, dtype=torch.uint8, device="cpu", pin_memory=pinned), sizes)

    def _sections(self, memory: Any, dtypes: Sequence[Any]) -> list[Any]:
        return [
            memory[start : start + size].view(dtype)
            for start, size, dtype in zip(_starts(self.sizes), self.sizes, dtypes, strict=False)
        ]

    def arrays(self) -> PackedWords:
        return PackedWords._make(self._sections(self.memory.numpy(), _NUMPY_DTYPES))

    def upload(self, device: torch.device) -> list[torch.Tensor]:
        """All but the origins, which only the CPU reads."""
        count = len(_DTYPES) - 1
        wanted = self.memory[: _starts(self.sizes)[count]]
        return self._sections(wanted.to(device, non_blocking=True), _DTYPES[:count])
