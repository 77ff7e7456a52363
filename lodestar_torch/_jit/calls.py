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


@primitive(types.int64)
def c_function(code: Code, kernel: Any) -> ir.Value:
    """Returns the address of a C function that passes its one pointer on to a kernel."""
    module, kind = code.builder.module, ir.FunctionType(ir.VoidType(), [POINTER])
    function = ir.Function(module, kind, module.get_unique_name("c_function"))
    function.linkage = "internal"
    inner = Code(code.context, ir.IRBuilder(function.append_basic_block()))
    pointer = inner.builder.ptrtoint(function.args[0], i64)
    takes_int = kernel.signature.args[0] == types.int64
    try_call(inner, address_of(inner, kernel), pointer if takes_int else function.args[0])
    inner.builder.ret_void()
    return code.builder.ptrtoint(function, i64)


@primitive(types.none)
def start_thread(code: Code, kernel: Any, struct: ir.Value) -> None:
    """Calls `kernel(struct)` on a new thread of the system's, if one can be had.

    It needs the GIL. The thread is not a Python thread, which gevent would turn into a greenlet
    that never yields.
    """
    code.call("PyThread_start_new_thread", ir.VoidType(), c_function(code, kernel), struct)
