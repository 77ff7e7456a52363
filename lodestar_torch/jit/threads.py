"""Helper threads that take tasks from kernels, with no Python in between.

A helper stays awake for about 100 microseconds after a task, and then sleeps. Handing a task to one
that is awake takes well under a microsecond, so even a small batch gains from it. Waking one takes
several, so that is done only for a large batch, or when calls follow each other without a break.

A caller never waits for a helper to arrive: it takes back any offer that is still open, and does
that work itself.
"""

import ctypes
import math
import os

from .atomics import fetch_add, give_way, observe, pause, publish, swap_if
from .calls import raise_any, start_thread, try_call
from .compile import inline, kernel
from .cpython import acquire_lock, new_lock, release_lock
from .memory import Atomic, Struct

MOST_THREADS = 16

# Work is counted in units that take about a nanosecond.
HANDING_OVER = 1200  # what it costs to involve one more helper that is awake
_WORTH_WAKING = 1 << 16
_SHORT_BREAK = 50_000  # nanoseconds
_PAUSES, _WAKEFUL_ROUNDS = 64, 64

# A caller moves a helper from IDLE or ASLEEP to RESERVED and OFFERED, and then from OFFERED or
# DONE to IDLE. The helper moves itself from OFFERED to WORKING and DONE, and from IDLE to ASLEEP.
_ABSENT, _ASLEEP, _IDLE, _RESERVED, _OFFERED, _WORKING, _DONE = range(7)


class _Tasks(Struct):
    address: int  # of the kernel
    subject: int  # the address of the struct that it works on
    last: int
    has_more: bool  # than one for each member
    next: Atomic
    error: Atomic


class _Helper(Struct):
    state: Atomic
    tasks: _Tasks
    first_task: int
    member: int  # its number in any team, where the caller is 0
    lock: int  # it sleeps on this


class Team(Struct):
    """One caller's means to share out work. All teams draw on the same helpers."""

    size: int  # the most threads to use, the caller included
    handing_over: int
    helpers: list[_Helper]
    tasks: _Tasks


_HELPERS = [_Helper(member=member) for member in range(1, MOST_THREADS)]
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_HELPERS))  # their threads outlive the interpreter


def _forget_helpers() -> None:
    for helper in _HELPERS:
        helper.state = _ABSENT


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)


def new_team() -> Team:
    return Team(size=1, handing_over=HANDING_OVER, helpers=_HELPERS, tasks=_Tasks())


@inline
def threads_worth_using(team: Team, work: int, idle_time: int) -> int:
    """`idle_time` is how many nanoseconds ago the caller's last call ended."""
    if work < _WORTH_WAKING and idle_time > _SHORT_BREAK:
        return 1
    # With n threads the work takes `work / n + n * handing_over`, which is least at this n.
    return max(1, min(int(math.sqrt(work / team.handing_over)), MOST_THREADS))


@kernel
def _work(tasks: _Tasks, task: int, member: int) -> None:
    while task < tasks.last and not observe(tasks.error):
        error = try_call(tasks.address, tasks.subject, task, member)
        if error:
            publish(tasks.error, error)
        task = fetch_add(tasks.next, 1) if tasks.has_more else tasks.last


@inline
def _reaches(helper: _Helper, state: int) -> bool:
    """Waits a microsecond or so."""
    for _ in range(_PAUSES):
        if observe(helper.state) == state:
            return True
        pause()
    give_way()
    return False


@kernel
def _serve(helper: _Helper) -> None:
    idle_rounds = 0
    while observe(helper.state) != _ABSENT:  # for ever, in a form that Numba can compile
        idle_rounds += 1
        if _reaches(helper, _OFFERED):
            if swap_if(helper.state, _OFFERED, _WORKING):
                _work(helper.tasks, helper.first_task, helper.member)
                publish(helper.state, _DONE)
            idle_rounds = 0
        elif idle_rounds > _WAKEFUL_ROUNDS and swap_if(helper.state, _IDLE, _ASLEEP):
            acquire_lock(helper.lock)
            idle_rounds = 0


@inline
def start_helpers(team: Team) -> None:
    """Needs the GIL. If the system refuses a thread, callers take back all that it is offered."""
    for i in range(team.size - 1):
        helper = team.helpers[i]
        if observe(helper.state) == _ABSENT:
            helper.lock = new_lock()
            acquire_lock(helper.lock)
            publish(helper.state, _IDLE)
            start_thread(_serve, helper)


@inline
def _offer(helper: _Helper, tasks: _Tasks, first_task: int) -> bool:
    if not swap_if(helper.state, _IDLE, _RESERVED):
        if not swap_if(helper.state, _ASLEEP, _RESERVED):
            return False
        release_lock(helper.lock)
    helper.tasks, helper.first_task = tasks, first_task
    publish(helper.state, _OFFERED)
    return True


@inline
def run_tasks(team: Team, address: int, subject: int, first: int, last: int) -> None:
    """Calls a kernel with `(subject, task, member)` for each task, and raises any error.

    No two tasks with the same member run at once. Member i starts on task `first + i`, so from one
    run to the next it finds that task's data in its own cache.
    """
    if last - first == 1:
        raise_any(try_call(address, subject, first, 0))
        return
    tasks, helpers, count = team.tasks, team.helpers, min(team.size, last - first) - 1
    tasks.address, tasks.subject, tasks.last = address, subject, last
    tasks.has_more = first + count + 1 < last
    publish(tasks.next, first + count + 1)
    publish(tasks.error, 0)
    engaged = 0  # a bit for each helper
    for i in range(count):
        engaged |= _offer(helpers[i], tasks, first + i + 1) << i
    _work(tasks, first, 0)
    for i in range(count):
        if not engaged >> i & 1 or swap_if(helpers[i].state, _OFFERED, _IDLE):
            engaged &= ~(1 << i)
            _work(tasks, first + i + 1, 0)
    for i in range(count):
        if engaged >> i & 1:
            while not _reaches(helpers[i], _DONE):
                pass
            publish(helpers[i].state, _IDLE)
    raise_any(observe(tasks.error))
