"""Helper threads take tasks from kernels, with no Python in between.

A helper stays awake for about 100 microseconds after a task, and then sleeps. Handing a task to one
that is awake takes well under a microsecond, so even a small batch gains from it. Waking one takes
several, so that is done only for a large batch, or when calls follow each other without a break.

A caller never waits for a helper to arrive: it takes back any offer that is still open, and does
that work itself.
"""

import ctypes
import math
import os
from collections.abc import Callable

from .atomics import compare_exchange, fetch_add, give_way, load_acquire, pause, store_release
from .calls import raise_any, start_thread, try_call
from .compile import entry, inline, kernel
from .cpython import acquire_lock, is_tracing_memory, nanoseconds, new_lock, release_lock
from .memory import Atomic, Struct
from .objects import call_for_number

MOST_THREADS = 16

# Work is counted in units that take about a nanosecond.
HANDING_OVER = 1200  # It costs this much to involve one more helper that is awake.
_WORTH_WAKING = 1 << 16
SHORT_BREAK = 50_000  # Calls this many nanoseconds apart count as back to back.
_PAUSES, _WAKEFUL_ROUNDS = 64, 64

# A caller moves a helper from IDLE or ASLEEP to RESERVED and OFFERED, and then from OFFERED or
# DONE to IDLE. The helper moves itself from OFFERED to WORKING and DONE, and from IDLE to ASLEEP.
_ABSENT, _ASLEEP, _IDLE, _RESERVED, _OFFERED, _WORKING, _DONE = range(7)


class _Tasks(Struct):
    """Describes one run of numbered tasks, which the workers take by incrementing `next`."""

    address: int  # This is the kernel's address.
    subject: int  # This is the address of the struct that it works on.
    last: int
    has_extra_tasks: bool  # There are more tasks than workers.
    next: Atomic
    error: Atomic


class _Helper(Struct):
    """Describes one helper thread. Only whoever moved `state` to RESERVED may write `tasks`."""

    state: Atomic
    tasks: _Tasks
    first_task: int
    worker: int  # This is the helper's number in any pool. The caller is worker 0.
    lock: int  # The helper sleeps by waiting for this lock.


class WorkerPool(Struct):
    """Each caller shares out work through a pool. All pools draw on the same helpers."""

    size: int  # At most this many threads work, the caller included.
    handing_over: int
    short_break: int
    thread_limit: object  # This C function says how many threads the process is meant to use.
    could_share: bool  # The last call had enough work for two threads.
    ended_at: int  # If so, it ended at this time.
    helpers: list[_Helper]
    tasks: _Tasks


_HELPERS = [_Helper(worker=worker) for worker in range(1, MOST_THREADS)]
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_HELPERS))  # Their threads outlive the interpreter.


def _forget_helpers() -> None:
    for helper in _HELPERS:
        helper.state = _ABSENT


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)


def new_pool(thread_limit: Callable[[], int]) -> WorkerPool:
    return WorkerPool(
        size=1,
        handing_over=HANDING_OVER,
        short_break=SHORT_BREAK,
        thread_limit=thread_limit,
        helpers=_HELPERS,
        tasks=_Tasks(),
    )


@kernel
def allowed_threads(pool: WorkerPool, wanted: int, most: int) -> int:
    """Limits a number of threads to `most`. It needs the GIL.

    A caller that will keep the GIL while the helpers work passes 0, and gets the pool's limit.
    """
    if wanted > 1 and not most and not is_tracing_memory():
        most = call_for_number(pool.thread_limit)
    return max(1, min(wanted, most, MOST_THREADS))


@inline
def threads_worth_using(pool: WorkerPool, work: int) -> int:
    """Returns how many threads pay, given whether the helpers are likely to be awake."""
    # With n threads the work takes `work / n + n * handing_over`, which is least at this n.
    threads = int(math.sqrt(work / pool.handing_over))
    pool.could_share = threads > 1
    if threads > 1 and work < _WORTH_WAKING and nanoseconds() - pool.ended_at > pool.short_break:
        return 1
    return threads


@entry
def end_call(pool: WorkerPool) -> None:
    """Notes the time, so that the next call can tell whether it follows without a break."""
    if pool.could_share:
        pool.ended_at = nanoseconds()


@kernel
def _work(tasks: _Tasks, task: int, worker: int) -> None:
    """Runs tasks until none is left or one has failed. `fetch_add` gives each to one worker."""
    while task < tasks.last and not load_acquire(tasks.error):
        error = try_call(tasks.address, tasks.subject, task, worker)
        if error:
            store_release(tasks.error, error)
        task = fetch_add(tasks.next, 1) if tasks.has_extra_tasks else tasks.last


@inline
def _reaches(helper: _Helper, state: int) -> bool:
    """Waits a microsecond or so for a helper to be in a state, and says whether it is."""
    for _ in range(_PAUSES):
        if load_acquire(helper.state) == state:
            return True
        pause()
    give_way()
    return False


@kernel
def _serve(helper: _Helper) -> None:
    """Runs a helper thread, which takes offers and sleeps when none comes.

    The helper and the caller both leave OFFERED by `compare_exchange`, so exactly one of them does
    the offered work. Storing DONE releases that work's results to the caller.
    """
    idle_rounds = 0
    # This never ends, but Numba cannot compile `while True` here.
    while load_acquire(helper.state) != _ABSENT:
        idle_rounds += 1
        if _reaches(helper, _OFFERED):
            if compare_exchange(helper.state, _OFFERED, _WORKING):
                _work(helper.tasks, helper.first_task, helper.worker)
                store_release(helper.state, _DONE)
            idle_rounds = 0
        elif idle_rounds > _WAKEFUL_ROUNDS and compare_exchange(helper.state, _IDLE, _ASLEEP):
            acquire_lock(helper.lock)
            idle_rounds = 0


@inline
def start_helpers(pool: WorkerPool) -> None:
    """Starts the pool's threads. It needs the GIL. Callers do the work of any that fail."""
    for i in range(pool.size - 1):
        helper = pool.helpers[i]
        if load_acquire(helper.state) == _ABSENT:
            helper.lock = new_lock()
            acquire_lock(helper.lock)
            store_release(helper.state, _IDLE)
            start_thread(_serve, helper)


@inline
def _offer(helper: _Helper, tasks: _Tasks, first_task: int) -> bool:
    """Offers a task to a helper, and wakes it if it sleeps. Returns False if it is busy.

    Only one caller can reserve a helper. It writes the task before it stores OFFERED, so a helper
    that sees OFFERED also sees the task.
    """
    if not compare_exchange(helper.state, _IDLE, _RESERVED):
        if not compare_exchange(helper.state, _ASLEEP, _RESERVED):
            return False
        release_lock(helper.lock)
    helper.tasks, helper.first_task = tasks, first_task
    store_release(helper.state, _OFFERED)
    return True


@kernel
def run_tasks(pool: WorkerPool, address: int, subject: int, first: int, last: int) -> None:
    """Calls a kernel with `(subject, task, worker)` for each task, and raises any error.

    No two tasks with the same worker run at once. Worker i starts on task `first + i`, so from one
    run to the next it finds that task's data in its own cache.
    """
    if last - first == 1:
        raise_any(try_call(address, subject, first, 0))
        return
    tasks, helpers, count = pool.tasks, pool.helpers, min(pool.size, last - first) - 1
    tasks.address, tasks.subject, tasks.last = address, subject, last
    tasks.has_extra_tasks = first + count + 1 < last
    store_release(tasks.next, first + count + 1)
    store_release(tasks.error, 0)
    engaged = 0  # This has a bit for each helper that holds an offer.
    for i in range(count):
        engaged |= _offer(helpers[i], tasks, first + i + 1) << i
    _work(tasks, first, 0)
    for i in range(count):
        if not engaged >> i & 1 or compare_exchange(helpers[i].state, _OFFERED, _IDLE):
            engaged &= ~(1 << i)
            _work(tasks, first + i + 1, 0)
    for i in range(count):
        if engaged >> i & 1:
            while not _reaches(helpers[i], _DONE):
                pass
            store_release(helpers[i].state, _IDLE)
    raise_any(load_acquire(tasks.error))
