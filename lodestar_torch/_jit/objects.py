"""Lets kernels make Python objects. All of it needs the GIL.

A kernel *owns* each object that a function here returns, and borrows all others. It gives up an
object that it owns by passing it to `release` or to a `give_` function, or by returning it from an
entry. Nothing here runs the garbage collector, so no Python code runs and no other thread gets in.
"""

from typing import Any

from llvmlite import ir
from numba import types

from .cpython import natural_number
from .internals import cgutils
from .lowering import OBJECT, POINTER, Code, SpanCode, StructType, i8, i32, i64, primitive
from .memory import Struct


def new_object(code: Code, maker: str, *arguments: ir.Value, fixed: int = 0) -> ir.Value:
    """Calls one of CPython's functions that return a new reference."""
    # Python 3.11 would collect at every 700th list, and so go through a large result many times.
    collects = code.call("PyGC_Disable", i32)
    new = code.call(maker, POINTER, *arguments, fixed=fixed)
    with code.builder.if_then(cgutils.is_not_null(code.builder, collects)):
        code.call("PyGC_Enable", i32)
    code.raise_if(cgutils.is_null(code.builder, new), MemoryError, "out of memory")
    return new


@primitive(types.none)
def release(code: Code, item: ir.Value) -> None:
    code.call("Py_DecRef", ir.VoidType(), item)


@primitive(OBJECT)
def owned(code: Code, item: ir.Value) -> ir.Value:
    code.call("Py_IncRef", ir.VoidType(), item)
    return item


@primitive(OBJECT)
def nothing(code: Code) -> ir.Value:
    """Returns None."""
    return owned(code, code.python.borrow_none())


@primitive(OBJECT)
def new_int(code: Code, value: ir.Value) -> ir.Value:
    number = code.call("PyLong_FromSsize_t", POINTER, value)
    code.raise_if(cgutils.is_null(code.builder, number), MemoryError, "out of memory")
    return number


@primitive(OBJECT)
def new_str(code: Code, utf8: SpanCode) -> ir.Value:
    start = utf8.pointer(i64(0), i8, utf8.length)
    return new_object(code, "PyUnicode_DecodeUTF8", start, utf8.length, code.text("replace"))


@primitive(OBJECT)
def new_list(code: Code, size: ir.Value) -> ir.Value:
    """Returns a list, each of whose items `give_item` must then set."""
    return new_object(code, "PyList_New", size)


@primitive(OBJECT)
def new_dict(code: Code) -> ir.Value:
    return new_object(code, "PyDict_New")


@primitive(OBJECT)
def new_tuple(code: Code, *values: ir.Value) -> ir.Value:
    """Returns a tuple of ints and objects. The kernel gives those objects up."""
    kinds = "".join("n" if value.type == i64 else "N" for value in values)
    return new_object(code, "Py_BuildValue", code.text(f"({kinds})"), *values, fixed=1)


@primitive(OBJECT)
def repeated(code: Code, sequence: ir.Value, count: ir.Value) -> ir.Value:
    """Returns `sequence * count`."""
    return new_object(code, "PySequence_Repeat", sequence, count)


@primitive(OBJECT)
def item_of(code: Code, sequence: ir.Value, index: ir.Value) -> ir.Value:
    """Returns `sequence[index]`."""
    return new_object(code, "PySequence_GetItem", sequence, index)


@primitive(OBJECT)
def call(code: Code, function: ir.Value, *arguments: ir.Value) -> ir.Value:
    """Calls a function that is written in C. Its exception, if any, is the entry's."""
    ended = *arguments, POINTER(None)
    return new_object(code, "PyObject_CallFunctionObjArgs", function, *ended, fixed=1)


@primitive(types.int64)
def call_for_number(code: Code, function: ir.Value) -> ir.Value:
    """Calls a C function that takes nothing, and returns its int or bool as a number."""
    result = call(code, function)
    number = natural_number(code, result)
    release(code, result)
    return number


@primitive(types.none)
def give_item(code: Code, items: SpanCode, index: ir.Value, item: ir.Value) -> None:
    """Sets an item of a new list, given as `list_items`."""
    code.builder.store(item, items.pointer(index, POINTER))


def _give(code: Code, setter: str, *arguments: ir.Value) -> None:
    failed = cgutils.is_not_null(code.builder, code.call(setter, i32, *arguments))
    release(code, arguments[-1])
    code.raise_if(failed, MemoryError, "out of memory")


@primitive(types.none)
def give_last(code: Code, items: ir.Value, item: ir.Value) -> None:
    """Does `items.append(item)`."""
    _give(code, "PyList_Append", items, item)


@primitive(types.none)
def give_entry(code: Code, entries: ir.Value, key: ir.Value, value: ir.Value) -> None:
    """Does `entries[key] = value` on a dict."""
    _give(code, "PyDict_SetItem", entries, key, value)


@primitive(types.none)
def give_attribute(code: Code, owner: ir.Value, name: ir.Value, value: ir.Value) -> None:
    """Does `object.__setattr__(owner, name, value)`."""
    _give(code, "PyObject_GenericSetAttr", owner, name, value)


def struct_getter(kind: type[Struct]) -> Any:
    """Returns a `getattr` for kernels, which borrows an attribute that is a struct of this kind."""

    @primitive(StructType(kind))
    def get(code: Code, owner: ir.Value, name: ir.Value) -> ir.Value:
        struct = new_object(code, "PyObject_GenericGetAttr", owner, name)
        cells = code.python.long_as_voidptr(struct)
        release(code, struct)
        return code.builder.bitcast(cells, i64.as_pointer())

    return get
