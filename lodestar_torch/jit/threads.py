"""Runs kernels side by side on a plain thread pool, which a forked child starts afresh."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Task = TypeVar("Task")

MOST_THREADS = 16  # each keeps a few MB of scratch


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MOST_THREADS - 1, "lodestar_torch")


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)


def thread_count() -> int:
    return min(torch.get_num_threads(), MOST_THREADS)


def run_all(work: Callable[[Task], object], tasks: Sequence[Task]) -> None:
    """Calls `work` on each task. The caller works too, so a busy pool delays nothing."""
    waiting = list(reversed(tasks))

    def drain() -> None:
        try:
            while True:
                try:
                    task = waiting.pop()
                except IndexError:
                    return
                work(task)
        finally:
            waiting.clear()  # after an error or Ctrl-C, the others stop at their next task

    helpers = [_pool.submit(drain) for _ in range(min(thread_count(), len(tasks)) - 1)]
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
