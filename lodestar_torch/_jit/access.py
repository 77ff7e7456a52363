"""Gives kernels Python's own syntax: `len(span)`, `span[i]` and `struct.field`."""

import operator
from typing import Any

from llvmlite import ir
from numba import TypingError, types
from numba.extending import lower_getattr_generic, lower_setattr_generic

from .internals import type_attributes
from .lowering import (
    BufferType,
    Code,
    ObjectType,
    PointersType,
    SpanCode,
    SpanType,
    StructType,
    i64,
    numba_type,
    primitive,
)
from .memory import ADDRESS, ITEM_SIZE, SIZE, Atomic


def _widened(item: types.Type) -> types.Type:
    return types.float64 if isinstance(item, types.Float) else types.int64


@primitive(types.int64, overloads=len)
def _length(code: Code, span: SpanCode) -> ir.Value:
    return span.length


def _item_type(span: SpanType, index: types.Type) -> types.Type:
    if not isinstance(index, types.Integer | types.Boolean):
        raise TypingError("a span's index must be one int; for a slice, use subspan()")
    return span.item if isinstance(span, PointersType) else _widened(span.items[0])


@primitive(_item_type, overloads=operator.getitem)
def _get(code: Code, span: SpanCode, index: ir.Value) -> ir.Value:
    if isinstance(span.kind, PointersType):
        return code.builder.load(span.pointer(index, code.context.get_value_type(span.kind.item)))

    def load(item: types.Type) -> ir.Value:
        value = code.builder.load(span.pointer(index, code.context.get_value_type(item)))
        return code.context.cast(code.builder, value, item, _widened(item))

    return span.for_item_type(load)


@primitive(types.none, overloads=operator.setitem)
def set_item(code: Code, span: SpanCode, index: ir.Value, value: ir.Value) -> None:
    def store(item: types.Type) -> None:
        narrow = code.context.cast(code.builder, value, _widened(item), item)
        code.builder.store(narrow, span.pointer(index, narrow.type))

    span.for_item_type(store)


def _field(owner: types.Type, name: str) -> tuple[int, Any]:
    """Returns a field's first cell and its annotation."""
    fields = {"size": (SIZE, int)} if isinstance(owner, BufferType) else owner.struct.fields
    if name not in fields:
        raise TypingError(f"{owner} has no field {name!r}")
    return fields[name]


def _get_field(context: Any, b: ir.IRBuilder, owner: Any, cells: ir.Value, name: str) -> ir.Value:
    code, (index, annotation) = Code(context, b), _field(owner, name)
    cell, kind = code.cell(cells, index), numba_type(annotation)
    if annotation is Atomic:
        return code.span(b.ptrtoint(cell, i64), i64(1), i64(8))
    if isinstance(kind, BufferType):
        return cell
    if isinstance(kind, SpanType):
        if len(kind.items) == 1:
            return code.span_in(cell, kind.items[0])
        return code.span(*(b.load(code.cell(cell, i)) for i in (ADDRESS, SIZE, ITEM_SIZE)))
    if isinstance(kind, StructType | ObjectType):
        return b.inttoptr(b.load(cell), context.get_value_type(kind))
    return context.cast(b, b.load(cell), types.int64, kind)


def _set_field(context: Any, b: ir.IRBuilder, signature: Any, values: Any, name: str) -> None:
    """A span, struct or object that a kernel stores is only borrowed, and is not kept alive."""
    code, (owner, kind), (cells, value) = Code(context, b), signature.args, values
    if isinstance(kind, SpanType):
        span = SpanCode(code, kind, value)
        parts = [b.ptrtoint(span.address, i64), span.length, span.item_size]
    elif isinstance(kind, StructType | ObjectType):
        parts = [b.ptrtoint(value, i64)]
    else:
        parts = [context.cast(b, value, kind, types.int64)]
    for cell, part in enumerate(parts, _field(owner, name)[0]):
        b.store(part, code.cell(cells, cell))


for _owner in (StructType, BufferType):
    type_attributes(_owner, lambda owner, name: numba_type(_field(owner, name)[1]))
    lower_getattr_generic(_owner)(_get_field)
    lower_setattr_generic(_owner)(_set_field)
