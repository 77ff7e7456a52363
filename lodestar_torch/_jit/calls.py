"""Calls a kernel by its address, so that one loop can run work of any kind.

The kernel takes only ints and structs, and returns nothing.
"""

from typing import Any

from llvmlite import ir
from numba import types

from . import internals
from .internals import cgutils
from .lowering import POINTER, Code, i64, primitive


@primitive(types.int64)
def address_of(code: Code, target: Any) -> ir.Value:
    """Returns the address of a struct, a Python object or a `@kernel`."""
    pointer = target if isinstance(target, ir.Value) else target.declare(code)
    return code.builder.ptrtoint(pointer, i64)


@primitive(types.int64)
def try_call(code: Code, address: ir.Value, *arguments: ir.Value) -> ir.Value:
    """Calls the kernel at an address. Returns 0, or its error, which any thread may `raise_any`."""
    b = code.builder
    kinds = [types.int64 if value.type == i64 else types.voidptr for value in arguments]
    values = [value if value.type == i64 else b.bitcast(value, POINTER) for value in arguments]
    signature = types.none(*kinds)
    function = b.inttoptr(address, internals.function_type(code.context, signature).as_pointer())
    failed, error, _ = internals.call(*code, function, signature, values)
    return b.select(failed, b.ptrtoint(error, i64), i64(0))


@primitive(types.none)
def raise_any(code: Code, error: ir.Value) -> None:
    """Raises an error that `try_call` returned. It does nothing for 0."""
    with cgutils.if_unlikely(code.builder, cgutils.is_not_null(code.builder, error)):
        internals.return_error(*code, internals.error_at(code.builder, error))


@primitive(types.none)
def start_thread(code: Code, kernel: Any, struct: ir.Value) -> None:
    """Calls `kernel(struct)` on a new thread of the system's, if one can be had.

    It needs the GIL. The thread is not a Python thread, which gevent would turn into a greenlet
    that never yields.
    """
    main = ir.Function(
        code.builder.module, ir.FunctionType(ir.VoidType(), [POINTER]), "thread_main"
    )
    main.linkage = "internal"
    inner = Code(code.context, ir.IRBuilder(main.append_basic_block()))
    try_call(inner, address_of(inner, kernel), *main.args)
    inner.builder.ret_void()
    code.call("PyThread_start_new_thread", ir.VoidType(), main, struct)
