"""Runs an iterator on a thread of its own, ahead of the loop that takes its items."""

import atexit
import os
import threading
from collections.abc import Generator, Iterator
from queue import SimpleQueue
from typing import Any, TypeVar

Item = TypeVar("Item")

_END = object()
_STOP_WAIT = 1.0  # After this many seconds, a thread that is stuck in the iterator is left to end.


def run_ahead(items: Iterator[Item], stopped: threading.Event) -> Generator[Item, None, None]:
    """Yields the items, which a thread makes up to two ahead.

    An error is raised in its turn, and `stopped` is set at the end.
    """
    ready: SimpleQueue[Any] = SimpleQueue()
    taken: SimpleQueue[None] = SimpleQueue()  # Each item lets the thread make one more.
    taken.put(None)
    thread = threading.Thread(
        None, _produce, "lodestar_torch.stream", (items, ready, taken, stopped), daemon=True
    )

    def stop() -> None:
        stopped.set()
        taken.put(None)
        if thread.is_alive() and thread is not threading.current_thread():
            thread.join(_STOP_WAIT)

    process = os.getpid()
    try:
        atexit.register(stop)
        thread.start()
        while (item := ready.get()) is not _END:
            if isinstance(item, BaseException):
                raise item
            taken.put(None)
            yield item
            if os.getpid() != process:
                raise RuntimeError(
                    "this stream was started before a fork, and its thread stayed in the parent; "
                    "start a new stream in the child"
                )
    finally:
        if not stopped.is_set():  # Otherwise Python is exiting, and this module may be gone.
            atexit.unregister(stop)
            stop()


def _produce(
    items: Iterator[Any],
    ready: SimpleQueue[Any],
    taken: SimpleQueue[None],
    stopped: threading.Event,
) -> None:
    try:
        for item in items:
            ready.put(item)
            taken.get()
            if stopped.is_set():
                return
        ready.put(_END)
    except BaseException as error:
        ready.put(error)
