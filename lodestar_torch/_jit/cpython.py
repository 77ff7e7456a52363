"""Gives kernels CPython's C API. All but `chars_at` and the locks need the GIL."""

import sys

from llvmlite import ir
from numba import types

from .internals import cgutils
from .lowering import CHARS, OBJECT, OBJECTS, POINTER, Code, SpanCode, i8, i32, i64, primitive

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


@primitive(OBJECT)
def object_at(code: Code, address: ir.Value) -> ir.Value:
    """Undoes `address_of`, so that a struct can carry an object to another thread."""
    return code.builder.inttoptr(address, POINTER)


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


def _append_new(code: Code, items: ir.Value, maker: str, *arguments: ir.Value) -> ir.Value:
    # Python 3.11 would collect at every 700th list, and so go through a large result many times.
    collects = code.call("PyGC_Disable", i32)
    new = code.call(maker, POINTER, *arguments)
    with code.builder.if_then(cgutils.is_not_null(code.builder, collects)):
        code.call("PyGC_Enable", i32)
    code.raise_if(cgutils.is_null(code.builder, new), MemoryError, "out of memory")
    failed = cgutils.is_not_null(code.builder, code.call("PyList_Append", i32, items, new))
    code.call("Py_DecRef", ir.VoidType(), new)
    code.raise_if(failed, MemoryError, "out of memory")
    return new


@primitive(types.none)
def append_str(code: Code, items: ir.Value, utf8: SpanCode) -> None:
    start = utf8.pointer(i64(0), i8, utf8.length)
    errors = code.context.insert_const_string(code.builder.module, "replace")
    _append_new(code, items, "PyUnicode_DecodeUTF8", start, utf8.length, errors)


@primitive(OBJECT)
def append_list(code: Code, items: ir.Value, size: ir.Value) -> ir.Value:
    """Appends a new list, and returns it. `put_item` must then set each of its items."""
    return _append_new(code, items, "PyList_New", size)


@primitive(types.none)
def append_repeated(code: Code, items: ir.Value, sequence: ir.Value, count: ir.Value) -> None:
    """Does `items.append(sequence * count)`."""
    _append_new(code, items, "PySequence_Repeat", sequence, count)


@primitive(types.none)
def put_item(code: Code, items: SpanCode, index: ir.Value, item: ir.Value) -> None:
    code.call("Py_IncRef", ir.VoidType(), item)
    code.builder.store(item, items.pointer(index, POINTER))


@primitive(types.none)
def put_number(code: Code, items: SpanCode, index: ir.Value, value: ir.Value) -> None:
    number = code.call("PyLong_FromSsize_t", POINTER, value)
    code.raise_if(cgutils.is_null(code.builder, number), MemoryError, "out of memory")
    code.builder.store(number, items.pointer(index, POINTER))


@primitive(types.int64)
def new_lock(code: Code) -> ir.Value:
    return code.call("PyThread_allocate_lock", i64)


@primitive(types.none)
def acquire_lock(code: Code, lock: ir.Value) -> None:
    code.call("PyThread_acquire_lock", i32, lock, i32(1))


@primitive(types.none)
def release_lock(code: Code, lock: ir.Value) -> None:
    code.call("PyThread_release_lock", ir.VoidType(), lock)
