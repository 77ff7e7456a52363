"""Packed words in one tensor, so that they reach a GPU, or leave a process, in a single copy."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch

from ..jit.threads import run_all
from .words import MOST_BYTES, PackedWords

_DTYPES = (torch.uint8, torch.int32, torch.int32, torch.int64, torch.int32)  # of `PackedWords`
_ALIGNMENT = 16  # Triton compiles again for a pointer that is aligned differently


def _starts(sizes: Sequence[int]) -> list[int]:
    return list(accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0))


class Parcel(NamedTuple):
    memory: torch.Tensor
    sizes: list[int]  # in bytes, of each array

    @classmethod
    def of(cls, parts: Sequence[PackedWords], *, pinned: bool) -> Self:
        """Joins consecutive parts of a batch. Torch reuses pinned memory only once it is copied."""
        sizes = [sum(array.nbytes for array in arrays) for arrays in zip(*parts, strict=True)]
        if sizes[0] > MOST_BYTES:
            raise ValueError("more than 2 GiB of text cannot be packed at once; use stream()")
        memory = torch.empty(_starts(sizes)[-1], dtype=torch.uint8, device="cpu", pin_memory=pinned)
        parcel = cls(memory, sizes)
        joined: Sequence[Any] = parcel.arrays()
        firsts = np.cumsum(
            [[0] * len(sizes), *([len(array) for array in cast(Any, part)] for part in parts)], 0
        ).tolist()

        def copy(i: int) -> None:
            part: Sequence[Any] = parts[i]
            bytes_before, words_before = firsts[i][:2]
            shifts = (0, bytes_before, bytes_before, words_before, 0)
            for source, target, first, shift in zip(part, joined, firsts[i], shifts, strict=True):
                np.add(source, shift, out=target[first : first + len(source)])

        run_all(copy, range(len(parts)))
        return parcel

    def _sections(self, memory: torch.Tensor, count: int) -> list[torch.Tensor]:
        starts = _starts(self.sizes)
        return [
            memory[starts[i] : starts[i] + self.sizes[i]].view(_DTYPES[i]) for i in range(count)
        ]

    def arrays(self) -> PackedWords:
        return PackedWords._make(
            section.numpy() for section in self._sections(self.memory, len(_DTYPES))
        )

    def upload(self, device: torch.device) -> list[torch.Tensor]:
        """All but the origins, which only the CPU reads."""
        count = len(_DTYPES) - 1
        wanted = self.memory[: _starts(self.sizes)[count]]
        return self._sections(wanted.to(device, non_blocking=True), count)
