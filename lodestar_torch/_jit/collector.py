"""Keeps Python's garbage collector out of work that makes very many objects."""

import contextlib
import gc
import os
from collections.abc import Iterator

_is_paused = False  # Some thread has turned the collector off, and will turn it on again.


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):  # That thread does not exist in a child.
    os.register_at_fork(after_in_child=_resume)


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Pauses the collector, whose every full run would also go through all of torch's objects."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        gc.enable()
        _is_paused = False
