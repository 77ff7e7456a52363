"""Gives each masked batch a random key, which differs between workers and between epochs."""

import os
import random
from typing import Any

import torch

from ..runtime.devices import CPU

_KEY_BITS = 62
_TAG_SHIFT, _TAGS = 32, 1 << 31
_WORKER_CELLS = 1024


def key_from_torch() -> int:
    """Draws from torch's own generator, which a DataLoader seeds for each worker and epoch."""
    return int(torch.randint(1 << _KEY_BITS, (), device=CPU))


class SeededKeys:
    """Keys that follow from a seed, a worker's number and its epoch, and from nothing else.

    A DataLoader usually starts new workers for each epoch, each with a fresh copy of this object.
    So the copies count epochs in shared memory. Persistent workers just go on drawing.
    """

    def __init__(self, seed: int) -> None:
        self._seed, self._process = seed, 0
        self._random = random.Random(seed)
        self._epochs = torch.zeros(1 + _WORKER_CELLS, dtype=torch.int64, device=CPU).share_memory_()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_process": 0}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epochs.share_memory_()  # A worker's copy is shared already, but a pickle's is not.

    def __call__(self) -> int:
        worker = torch.utils.data.get_worker_info()
        if worker is not None and self._process != os.getpid():
            epoch = self._epoch(worker.id, worker.seed - worker.id)
            self._random = random.Random(f"{self._seed} {epoch} {worker.id}")
            self._process = os.getpid()
        return self._random.getrandbits(_KEY_BITS)

    def _epoch(self, worker: int, base_seed: int) -> int:
        """Returns the number of a new worker's epoch.

        The first cell holds the last epoch's number, and a tag from the base seed that its workers
        shared. Workers that race write the same value there. Each has a cell for its own last
        epoch too, since a program that resets torch's seed gives two epochs the same tag.
        """
        cells = self._epochs.numpy()
        own_cell, own_tag = 1 + worker % _WORKER_CELLS, base_seed % _TAGS
        tag, epoch = divmod(int(cells[0]), 1 << _TAG_SHIFT)
        if tag != own_tag or cells[own_cell] == epoch:
            epoch += 1
            cells[0] = own_tag << _TAG_SHIFT | epoch
        cells[own_cell] = epoch
        return epoch
