"""These operations are for shared memory. Each acts on an `Atomic`, or on a span's first item.

What a thread wrote before `store_release` or `compare_exchange` is seen by any thread that then
reads the stored value with `load_acquire`.
"""

import sys

from llvmlite import ir
from numba import types

from .lowering import Code, SpanCode, i32, i64, primitive
from .machine import target_cpu


def _first(span: SpanCode) -> ir.Value:
    return span.pointer(i64(0), ir.IntType(span.items[0].bitwidth))


@primitive(types.int64)
def load_acquire(code: Code, cell: SpanCode) -> ir.Value:
    """Reads a cell. Later reads see all that was written before its value was stored."""
    return code.builder.load_atomic(_first(cell), "acquire", 8)


@primitive(types.none)
def store_release(code: Code, cell: SpanCode, value: ir.Value) -> None:
    """Writes a cell, after all of this thread's earlier writes."""
    code.builder.store_atomic(value, _first(cell), "release", 8)


@primitive(types.int64)
def fetch_add(code: Code, cell: SpanCode, amount: ir.Value) -> ir.Value:
    """Adds to a cell and returns its earlier value. It orders no other memory."""
    return code.builder.atomic_rmw("add", _first(cell), amount, "monotonic")


@primitive(types.boolean)
def compare_exchange(code: Code, cell: SpanCode, expected: ir.Value, value: ir.Value) -> ir.Value:
    """Stores `value` only if the cell holds `expected`, and says whether it did."""
    b, kind = code.builder, ir.IntType(cell.items[0].bitwidth)
    old, new = b.trunc(expected, kind), b.trunc(value, kind)
    return b.extract_value(b.cmpxchg(_first(cell), old, new, "acq_rel", "acquire"), 1)


@primitive(types.none)
def release_fence(code: Code) -> None:
    """No later write is seen before an earlier one. It costs nothing on x86."""
    code.builder.fence("release")


@primitive(types.none)
def acquire_fence(code: Code) -> None:
    """No later read is made before an earlier one. It costs nothing on x86."""
    code.builder.fence("acquire")


@primitive(types.none)
def pause(code: Code) -> None:
    """Tells the core that this loop only waits."""
    if target_cpu().triple.startswith("x86"):
        code.call("llvm.x86.sse2.pause", ir.VoidType())


@primitive(types.none)
def give_way(code: Code) -> None:
    """Lets any other thread that wants this core have it."""
    code.call("SwitchToThread" if sys.platform == "win32" else "sched_yield", i32)
