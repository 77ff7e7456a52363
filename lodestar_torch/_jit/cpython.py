"""Lets kernels read Python's objects, and use its locks and its clock. Reading needs the GIL."""

import sys

from llvmlite import ir
from numba import types

from .internals import cgutils
from .lowering import CHARS, OBJECTS, Code, i32, i64, primitive

# This says whether helpers may call `is_str` and `locate_str` while their caller holds the GIL. In
# Python 3.11, locating a string that an old C extension made can allocate, which they must not do.
HELPERS_CAN_LOCATE = sys.version_info >= (3, 12)

_OBJECT_HEADER = object.__basicsize__
_LIST_FLAG = 1 << 25  # This is Py_TPFLAGS_LIST_SUBCLASS.
_STR_FLAG = 1 << 28  # This is Py_TPFLAGS_UNICODE_SUBCLASS.


@primitive(OBJECTS)
def list_items(code: Code, items: ir.Value) -> ir.Value:
    """Returns a list's own array of items, which is valid until Python code next runs."""
    b = code.builder
    fields = b.bitcast(b.gep(items, [i64(_OBJECT_HEADER)]), i64.as_pointer())
    length, address = (b.load(code.cell(fields, i)) for i in range(2))
    return code.span(address, length, i64(8))


def _has_type_flag(code: Code, item: ir.Value, flag: int) -> ir.Value:
    b = code.builder
    flags = code.call("PyType_GetFlags", i32, code.python.get_type(item))
    return cgutils.is_not_null(b, b.and_(flags, i32(flag)))


@primitive(types.boolean)
def is_str(code: Code, item: ir.Value) -> ir.Value:
    return _has_type_flag(code, item, _STR_FLAG)


@primitive(types.boolean)
def is_list(code: Code, item: ir.Value) -> ir.Value:
    return _has_type_flag(code, item, _LIST_FLAG)


@primitive(types.boolean)
def is_plain_list(code: Code, item: ir.Value) -> ir.Value:
    """Says whether an object is a list and not of a subclass, which might iterate differently."""
    api = code.python
    return code.builder.icmp_unsigned("==", api.get_type(item), api.get_c_object("PyList_Type"))


@primitive(types.UniTuple(types.int64, 3))
def locate_str(code: Code, text: ir.Value) -> tuple[ir.Value, ...]:
    """Returns the address, length and item size of a string's own code points.

    Asking for UTF-8 instead would encode all of the string, and leave the copy attached to it.
    """
    b, api = code.builder, code.python
    _, address, length, item_size, *_ = api.string_as_string_size_and_kind(text)
    return b.ptrtoint(address, i64), length, b.zext(item_size, i64)


@primitive(CHARS)
def chars_at(code: Code, address: ir.Value, length: ir.Value, item_size: ir.Value) -> ir.Value:
    """Returns the string that `locate_str` found. Someone must still hold a reference to it."""
    return code.span(address, length, item_size)


@primitive(types.int64)
def natural_number(code: Code, item: ir.Value) -> ir.Value:
    """Returns the value of an `int`. It is negative for a huge one, and for any other object."""
    value = code.call("PyLong_AsSsize_t", i64, item)
    with cgutils.if_unlikely(code.builder, code.builder.icmp_signed("<", value, i64(0))):
        code.call("PyErr_Clear", ir.VoidType())
    return value


@primitive(types.int64)
def new_lock(code: Code) -> ir.Value:
    return code.call("PyThread_allocate_lock", i64)


@primitive(types.none)
def acquire_lock(code: Code, lock: ir.Value) -> None:
    code.call("PyThread_acquire_lock", i32, lock, i32(1))


@primitive(types.none)
def release_lock(code: Code, lock: ir.Value) -> None:
    code.call("PyThread_release_lock", ir.VoidType(), lock)


@primitive(types.int64)
def nanoseconds(code: Code) -> ir.Value:
    """Reads the clock of `time.perf_counter_ns`."""
    if sys.version_info < (3, 13):
        return code.call("_PyTime_GetPerfCounter", i64)
    now = cgutils.alloca_once(code.builder, i64)
    code.call("PyTime_PerfCounterRaw", i32, now)
    return code.builder.load(now)


@primitive(types.boolean)
def is_tracing_memory(code: Code) -> ir.Value:
    """Says whether tracemalloc is on. Then even a helper thread takes the GIL to allocate."""
    status = code.call("PyTraceMalloc_Untrack", i32, i32(0), i64(0))
    return code.builder.icmp_signed("!=", status, i32(-2))  # This status means that it is off.
