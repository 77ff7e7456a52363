"""Keeps torch's own threads from hanging a forked child.

Once they have run in the parent, any CPU operation large enough to use them waits for ever in the
child. DataLoader guards its workers against that, but `multiprocessing` and `datasets.map` do not.
"""

import contextlib
import os
from collections.abc import Iterator

import torch

_is_child = False


def _after_fork() -> None:
    global _is_child
    _is_child = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def safe_after_fork() -> Iterator[None]:
    """In a forked child, runs the block's torch operations on one thread."""
    if not _is_child or (threads := torch.get_num_threads()) == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
