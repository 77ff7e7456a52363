"""Lets Python call an entry. The arguments are checked, and then borrowed for the call."""

import functools
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from . import internals
from .internals import cgutils
from .lowering import OBJECT, POINTER, Code, SpanType, StructType, i8, i32, i64, primitive
from .machine import ARRAY_TYPE, EXPORTED

# These are the leading fields of `PyArrayObject` and `PyArray_Descr`, which NumPy 2's ABI fixes.
# Reading them is much quicker than asking for an array's format through the buffer protocol.
_HEADER = ir.ArrayType(i8, object.__basicsize__)
_DTYPE = ir.LiteralStructType([_HEADER, POINTER, i8, i8, i8, i8, i32, i64, i64])
_KIND, _BYTE_ORDER, _ITEM_SIZE = 2, 4, 8
_ARRAY = ir.LiteralStructType(
    [_HEADER, POINTER, i32, i64.as_pointer(), POINTER, POINTER, _DTYPE.as_pointer(), i32]
)
_DATA, _RANK, _SHAPE, _DESCRIPTION, _FLAGS = 1, 2, 3, 6, 7
_C_CONTIGUOUS = 1
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")


def _require(code: Code, condition: ir.Value, message: str) -> None:
    """Raises a `TypeError` in Python unless the condition holds."""
    b = code.builder
    with cgutils.if_unlikely(b, b.not_(condition)):
        code.python.err_set_string("PyExc_TypeError", message)
        b.ret(POINTER(None))


def _field(b: ir.IRBuilder, struct: ir.Value, index: int) -> ir.Value:
    return b.load(b.gep(struct, [i32(0), i32(index)]))


@primitive(types.int64)
def array_address(code: Code, array: ir.Value) -> ir.Value:
    """Returns where a NumPy array's items start."""
    b = code.builder
    return b.ptrtoint(_field(b, b.bitcast(array, _ARRAY.as_pointer()), _DATA), i64)


def _take_array(code: Code, given: ir.Value, kind: SpanType, place: str) -> ir.Value:
    b, dtypes = code.builder, [np.dtype(str(item)) for item in kind.items]
    names = " or ".join(map(str, dtypes))
    message = f"{place} must be a contiguous NumPy array of {names}, in native byte order"

    field = functools.partial(_field, b)
    array_type = b.module.globals.get(ARRAY_TYPE) or ir.GlobalVariable(b.module, i8, ARRAY_TYPE)
    is_array = code.call("PyType_IsSubtype", i32, code.python.get_type(given), array_type)
    _require(code, cgutils.is_not_null(b, is_array), message)
    array = b.bitcast(given, _ARRAY.as_pointer())
    dtype = field(array, _DESCRIPTION)
    item_size = field(dtype, _ITEM_SIZE)
    sizes = [b.icmp_signed("==", item_size, i64(each.itemsize)) for each in dtypes]
    checks = [
        functools.reduce(b.or_, sizes),
        b.icmp_signed("==", field(dtype, _KIND), i8(ord(dtypes[0].kind))),
        b.icmp_signed("!=", field(dtype, _BYTE_ORDER), i8(_SWAPPED)),
        cgutils.is_not_null(b, b.and_(field(array, _FLAGS), i32(_C_CONTIGUOUS))),
    ]
    _require(code, functools.reduce(b.and_, checks), message)
    length = cgutils.alloca_once_value(b, i64(1))
    with cgutils.for_range(b, field(array, _RANK)) as axis:
        size = b.load(b.gep(field(array, _SHAPE), [axis.index]))
        b.store(b.mul(b.load(length), size), length)
    return code.span(field(array, _DATA), b.load(length), item_size)


def _take(code: Code, given: ir.Value, kind: types.Type, place: str) -> ir.Value:
    b = code.builder
    if kind == OBJECT:
        return given
    if isinstance(kind, SpanType):
        return _take_array(code, given, kind, place)
    if isinstance(kind, StructType):
        cells = code.python.long_as_voidptr(given)
        _require(code, cgutils.is_not_null(b, cells), f"{place} must be a {kind.struct.__name__}")
        return b.bitcast(cells, i64.as_pointer())
    number = code.python.to_native_value(kind, given)
    with cgutils.if_unlikely(b, number.is_error):
        b.ret(POINTER(None))
    return number.value


def python_wrapper(context: Any, kernel: Any) -> ir.Module:
    """Returns a module whose function `EXPORTED` lets CPython call a kernel."""
    module, name, kinds = context.create_module("wrapper"), kernel.name, kernel.signature.args
    kind = ir.FunctionType(POINTER, [POINTER, POINTER.as_pointer(), i64])
    function = ir.Function(module, kind, EXPORTED)
    b, (_, given, count) = ir.IRBuilder(function.append_basic_block()), function.args
    code = Code(context, b)
    has_all = b.icmp_signed("==", count, i64(len(kinds)))
    _require(code, has_all, f"{name}() takes {len(kinds)} arguments")
    values = [
        _take(code, b.load(code.cell(given, i)), kind, f"{name}(): {parameter}")
        for i, (parameter, kind) in enumerate(zip(kernel.parameters, kinds, strict=True))
    ]
    thread_state = None if OBJECT in kinds else code.python.save_thread()
    failed, error, result = kernel.call(code, values)
    if thread_state is not None:
        code.python.restore_thread(thread_state)
    with cgutils.if_unlikely(b, failed):
        # If a call into Python has failed, its own exception stands.
        with b.if_then(cgutils.is_null(b, code.python.err_occurred())):
            internals.set_python_error(context, b, error)
        b.ret(POINTER(None))
    returns = kernel.signature.return_type
    b.ret(result if returns == OBJECT else code.python.from_native_value(returns, result))
    return module
