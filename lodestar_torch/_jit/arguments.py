"""How an entry takes its arguments from Python: in place, and borrowed for the call."""

import functools
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import NativeValue, unbox

from .lowering import POINTER, Code, ObjectType, SpanType, StructType, i1, i32, i64


@unbox(ObjectType)
def _unbox_object(_: ObjectType, obj: ir.Value, c: Any) -> NativeValue:
    return NativeValue(obj)


@unbox(StructType)
def _unbox_struct(_: StructType, obj: ir.Value, c: Any) -> NativeValue:
    cells = c.builder.bitcast(c.pyapi.long_as_voidptr(obj), i64.as_pointer())
    return NativeValue(cells, is_error=cgutils.is_null(c.builder, cells))


@unbox(SpanType)
def _unbox_span(kind: SpanType, obj: ir.Value, c: Any) -> NativeValue:
    code, b = Code(c.context, c.builder), c.builder
    view = c.pyapi.alloca_buffer()
    contiguous = i32(0)  # This is PyBUF_SIMPLE, so an array that is not contiguous refuses.
    failed = b.icmp_signed(
        "!=", code.call("PyObject_GetBuffer", i32, obj, view, contiguous), i32(0)
    )
    address, _, size, item_size = cgutils.unpack_tuple(
        b,
        b.load(b.bitcast(view, ir.LiteralStructType([POINTER, POINTER, i64, i64]).as_pointer())),
        4,
    )
    fits = [b.icmp_signed("==", item_size, i64(item.bitwidth // 8)) for item in kind.items]
    wrong = b.not_(functools.reduce(b.or_, fits))
    with b.if_then(b.and_(wrong, b.not_(failed))):
        c.pyapi.err_set_string("PyExc_TypeError", f"a kernel expected a {kind}")
    length = b.lshr(size, b.cttz(item_size, i1(0)))
    return NativeValue(
        code.span(address, length, item_size),
        is_error=b.or_(failed, wrong),
        cleanup=lambda: c.pyapi.release_buffer(view),
    )
