"""Numba's view of spans, buffers and structs, and `primitive`, which defines a machine operation.

All raw addresses are formed here, in `SpanCode.pointer`. With `NUMBA_BOUNDSCHECK=1` it checks every
access, vector loads and stores included.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import config, from_dtype, types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import (
    NativeValue,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)

from .memory import ADDRESS, SIZE, Buffer, Chars, Ints, Struct, item_dtype

i1, i8, i32, i64 = map(ir.IntType, (1, 8, 32, 64))
POINTER = i8.as_pointer()


class SpanType(types.Type):
    """`items` lists the item types it may hold; with several, the span's `item_size` tells."""

    def __init__(self, *items: types.Type) -> None:
        self.items = items
        super().__init__(f"span({', '.join(map(str, items))})")


class BufferType(types.Type):
    def __init__(self, item: types.Type) -> None:
        self.item = item
        super().__init__(f"buffer({item})")


class StructType(types.Type):
    def __init__(self, struct: type[Struct]) -> None:
        self.struct = struct
        super().__init__(f"{struct.__module__}.{struct.__name__}")


class ObjectType(types.Type):
    """A borrowed Python object, for kernels that hold the GIL."""


CHARS = SpanType(types.uint8, types.uint16, types.uint32)
INTS = SpanType(types.int32, types.int64)
OBJECT = ObjectType("borrowed_object")
SPAN_LAYOUT = ir.LiteralStructType([POINTER, i64, i64])  # address, length, item size
_PLAIN_TYPES = {
    int: types.int64,
    bool: types.boolean,
    float: types.float64,
    object: OBJECT,
    None: types.none,
    Chars: CHARS,
    Ints: INTS,
}


def numba_type(annotation: Any) -> types.Type:
    if annotation in _PLAIN_TYPES:
        return _PLAIN_TYPES[annotation]
    if get_origin(annotation) is tuple:
        return types.Tuple([numba_type(part) for part in get_args(annotation)])
    if get_origin(annotation) is None:
        return StructType(annotation)
    item = from_dtype(np.dtype(item_dtype(annotation)))
    return BufferType(item) if get_origin(annotation) is Buffer else SpanType(item)


def represent(kind: type[types.Type], layout: Callable[[Any], ir.Type]) -> None:
    register_model(kind)(
        lambda manager, type_: models.PrimitiveModel(manager, type_, layout(type_))
    )


represent(SpanType, lambda _: SPAN_LAYOUT)
represent(BufferType, lambda _: i64.as_pointer())
represent(StructType, lambda _: i64.as_pointer())
represent(ObjectType, lambda _: POINTER)


class Code(NamedTuple):
    """The function being generated."""

    context: Any
    builder: ir.IRBuilder

    def call(self, name: str, returns: ir.Type, *values: ir.Value) -> ir.Value:
        kind = ir.FunctionType(returns, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, values)

    def raise_if(self, condition: ir.Value, error: type[Exception], message: str) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            self.context.call_conv.return_user_exc(self.builder, error, (message,))

    def cell(self, cells: ir.Value, index: int) -> ir.Value:
        return self.builder.gep(cells, [i64(index)])

    def span(self, address: ir.Value, length: ir.Value, item_size: ir.Value) -> ir.Value:
        if address.type == i64:
            address = self.builder.inttoptr(address, POINTER)
        return cgutils.make_anonymous_struct(self.builder, [address, length, item_size])

    def span_in(self, cells: ir.Value, item: types.Type) -> ir.Value:
        address, length = (self.builder.load(self.cell(cells, i)) for i in (ADDRESS, SIZE))
        return self.span(address, length, i64(item.bitwidth // 8))


class SpanCode:
    """A span, as a primitive receives it."""

    def __init__(self, code: Code, kind: SpanType, value: ir.Value) -> None:
        self.code, self.items = code, kind.items
        self.address, self.length, self.item_size = cgutils.unpack_tuple(code.builder, value, 3)
        if len(self.items) == 1:
            self.item_size = i64(self.items[0].bitwidth // 8)

    def pointer(self, index: ir.Value, to: ir.Type, count: ir.Value | None = None) -> ir.Value:
        """Points at item `index`, for an access to one `to`, or else to `count` items."""
        b = self.code.builder
        offset = b.mul(index, self.item_size)
        if config.BOUNDSCHECK:
            whole = i64(self.code.context.get_abi_sizeof(to))
            end = b.add(offset, whole if count is None else b.mul(count, self.item_size))
            outside = b.or_(
                b.or_(b.icmp_signed("<", offset, i64(0)), b.icmp_signed("<", end, offset)),
                b.icmp_signed(">", end, b.mul(self.length, self.item_size)),
            )
            self.code.raise_if(outside, IndexError, "a kernel went outside its span")
        return b.bitcast(b.gep(self.address, [offset]), to.as_pointer())

    def for_item_type(self, emit: Callable[[types.Type], ir.Value | None]) -> ir.Value | None:
        """Emits code for each item type the span may have, and picks among them at run time."""
        if len(self.items) == 1:
            return emit(self.items[0])
        b, results, known_size = self.code.builder, [], self.item_size
        done, *cases = (b.append_basic_block() for _ in range(1 + len(self.items)))
        switch = b.switch(self.item_size, cases[-1])
        for item, case in zip(self.items, cases, strict=True):
            self.item_size = i64(item.bitwidth // 8)
            switch.add_case(self.item_size, case)
            b.position_at_end(case)
            results.append((emit(item), b.block))
            b.branch(done)
        self.item_size = known_size
        b.position_at_end(done)
        if results[0][0] is None:
            return None
        merged = b.phi(results[0][0].type)
        for value, block in results:
            merged.add_incoming(value, block)
        return merged


class BufferCode(NamedTuple):
    """A buffer, as a primitive receives it."""

    cells: ir.Value
    item: types.Type


def _wrap(code: Code, kind: types.Type, value: ir.Value) -> Any:
    if isinstance(kind, SpanType):
        return SpanCode(code, kind, value)
    if isinstance(kind, BufferType):
        return BufferCode(value, kind.item)
    if isinstance(kind, types.Integer | types.Boolean):
        return code.context.cast(code.builder, value, kind, types.int64)
    return value


def primitive(returns: Any, *, overloads: Any = None) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(code, *arguments)`, which writes LLVM IR, callable in kernels without `code`.

    `returns` is a Numba type, or a function from the argument types to one. With `overloads`, the
    primitive is that builtin or operator for spans.
    """

    def register(emit: Callable[..., Any]) -> Any:
        function = overloads or emit

        class Typing(templates.AbstractTemplate):
            key = staticmethod(function)

            def generic(self, args: tuple[types.Type, ...], _: Any) -> Any:
                if overloads and not isinstance(args[0], SpanType):
                    return None
                result = returns if isinstance(returns, types.Type) else returns(*args)
                return result(*map(types.unliteral, args))

        templates.infer_global(function, types.Function(Typing))

        @lower_builtin(function, *[SpanType] * bool(overloads), types.VarArg(types.Any))
        def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            code = Code(context, builder)
            result = emit(code, *map(functools.partial(_wrap, code), signature.args, values))
            if isinstance(result, tuple):
                return context.make_tuple(builder, signature.return_type, result)
            return context.get_dummy_value() if result is None else result

        return emit

    return register


def _widened(item: types.Type) -> types.Type:
    return types.float64 if isinstance(item, types.Float) else types.int64


@primitive(types.int64, overloads=len)
def _length(code: Code, span: SpanCode) -> ir.Value:
    return span.length


@primitive(lambda span, _: _widened(span.items[0]), overloads=operator.getitem)
def _get(code: Code, span: SpanCode, index: ir.Value) -> ir.Value:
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


def _field(owner: types.Type, name: str) -> tuple[int, types.Type]:
    cell, kind = (
        {"size": (SIZE, int)}[name] if isinstance(owner, BufferType) else owner.struct.fields[name]
    )
    return cell, numba_type(kind)


def _get_field(context: Any, b: ir.IRBuilder, owner: Any, cells: ir.Value, name: str) -> ir.Value:
    code, (index, kind) = Code(context, b), _field(owner, name)
    cell = code.cell(cells, index)
    if isinstance(kind, BufferType):
        return cell
    if isinstance(kind, SpanType):
        return code.span_in(cell, kind.items[0])
    if isinstance(kind, StructType):
        return b.inttoptr(b.load(cell), cell.type)
    return context.cast(b, b.load(cell), types.int64, kind)


def _set_field(context: Any, b: ir.IRBuilder, signature: Any, values: Any, name: str) -> None:
    cell = Code(context, b).cell(values[0], _field(signature.args[0], name)[0])
    b.store(context.cast(b, values[1], signature.args[1], types.int64), cell)


for _owner in (StructType, BufferType):

    @templates.infer_getattr
    class _Fields(templates.AttributeTemplate):
        key = _owner

        def generic_resolve(self, owner: types.Type, name: str) -> types.Type:
            return _field(owner, name)[1]

    lower_getattr_generic(_owner)(_get_field)
    lower_setattr_generic(_owner)(_set_field)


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
    contiguous = i32(0)  # PyBUF_SIMPLE: anything else is refused by the array itself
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
