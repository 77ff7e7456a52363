"""Teaches Numba spans, buffers and structs, and defines machine operations with `primitive`.

All raw addresses are formed here, in `SpanCode.pointer`. With `NUMBA_BOUNDSCHECK=1` it checks every
access, vector loads and stores included.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import TypingError, config, from_dtype, types
from numba.extending import lower_builtin, models, register_model, type_callable

from .internals import cgutils, return_new_error
from .memory import ADDRESS, SIZE, Atomic, Buffer, Chars, Ints, Struct, item_dtype

i1, i8, i32, i64 = map(ir.IntType, (1, 8, 32, 64))
POINTER = i8.as_pointer()


class SpanType(types.Type):
    """A span may have any item type in `items`. If there are several, its item size says which."""

    def __init__(self, *items: types.Type) -> None:
        self.items = items
        super().__init__(f"span({', '.join(map(str, items))})")


class PointersType(SpanType):
    """This span holds addresses, and its items read as the structs or objects they point to."""

    def __init__(self, item: types.Type) -> None:
        self.item, self.items = item, (types.int64,)
        types.Type.__init__(self, f"list({item})")


class BufferType(types.Type):
    """A buffer is passed as a pointer to its cells, which lie in a struct."""

    def __init__(self, item: types.Type) -> None:
        self.item = item
        super().__init__(f"buffer({item})")


class StructType(types.Type):
    """A struct is passed as a pointer to its cells."""

    def __init__(self, struct: type[Struct]) -> None:
        self.struct = struct
        super().__init__(f"{struct.__module__}.{struct.__name__}")


class ObjectType(types.Type):
    """Only kernels that hold the GIL may use a Python object. `objects.py` says who owns one."""


CHARS = SpanType(types.uint8, types.uint16, types.uint32)
INTS = SpanType(types.int16, types.int32, types.int64)
OBJECT = ObjectType("python_object")
OBJECTS = PointersType(OBJECT)
# A span's value is its address, its length and its item size.
SPAN_LAYOUT = ir.LiteralStructType([POINTER, i64, i64])
_PLAIN_TYPES = {
    int: types.int64,
    bool: types.boolean,
    float: types.float64,
    object: OBJECT,
    None: types.none,
    Chars: CHARS,
    Ints: INTS,
    Atomic: SpanType(types.int64),
}


def numba_type(annotation: Any) -> types.Type:
    """Returns the type that an annotation stands for in a kernel or a struct."""
    if annotation in _PLAIN_TYPES:
        return _PLAIN_TYPES[annotation]
    if get_origin(annotation) is tuple:
        return types.Tuple([numba_type(part) for part in get_args(annotation)])
    if get_origin(annotation) is list:
        return PointersType(StructType(*get_args(annotation)))
    if get_origin(annotation) is None:
        return StructType(annotation)
    item = from_dtype(np.dtype(item_dtype(annotation)))
    return BufferType(item) if get_origin(annotation) is Buffer else SpanType(item)


def represent(kind: type[types.Type], layout: Callable[[Any], ir.Type]) -> None:
    """Tells Numba which LLVM type holds the values of a kind of type."""
    register_model(kind)(
        lambda manager, type_: models.PrimitiveModel(manager, type_, layout(type_))
    )


represent(SpanType, lambda _: SPAN_LAYOUT)
represent(PointersType, lambda _: SPAN_LAYOUT)
represent(BufferType, lambda _: i64.as_pointer())
represent(StructType, lambda _: i64.as_pointer())
represent(ObjectType, lambda _: POINTER)


class Code(NamedTuple):
    """Emits LLVM IR into the function that is being compiled."""

    context: Any
    builder: ir.IRBuilder

    @property
    def python(self) -> Any:
        """Returns Numba's helpers for calls to CPython."""
        return self.context.get_python_api(self.builder)

    def call(self, name: str, returns: ir.Type, *values: ir.Value, fixed: int = 0) -> ir.Value:
        """Calls a C function or an LLVM intrinsic. A variadic one has `fixed` named parameters."""
        kinds = [value.type for value in values]
        kind = ir.FunctionType(returns, kinds[:fixed] or kinds, var_arg=fixed > 0)
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, values)

    def raise_if(self, condition: ir.Value, error: type[Exception], message: str) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            return_new_error(*self, error, message)

    def text(self, text: str) -> ir.Value:
        """Returns a constant C string."""
        return self.context.insert_const_string(self.builder.module, text)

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
    """A primitive receives each span argument as one of these."""

    def __init__(self, code: Code, kind: SpanType, value: ir.Value) -> None:
        self.code, self.kind, self.items = code, kind, kind.items
        self.address, self.length, self.item_size = cgutils.unpack_tuple(code.builder, value, 3)
        if len(self.items) == 1:
            self.item_size = i64(self.items[0].bitwidth // 8)

    def pointer(self, index: ir.Value, to: ir.Type, count: ir.Value | None = None) -> ir.Value:
        """Returns a pointer to item `index`, to access one `to`, or else `count` items."""
        if isinstance(index, ir.Constant) and index.constant < 0:
            raise TypingError("a span's index does not wrap around; write span[len(span) - 1]")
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
    """A primitive receives each buffer argument as one of these."""

    cells: ir.Value
    item: types.Type


def _wrap(code: Code, kind: types.Type, value: ir.Value) -> Any:
    if isinstance(kind, SpanType):
        return SpanCode(code, kind, value)
    if isinstance(kind, BufferType):
        return BufferCode(value, kind.item)
    if isinstance(kind, types.Function):
        return kind.typing_key.kernel
    if isinstance(kind, types.Integer | types.Boolean):
        return code.context.cast(code.builder, value, kind, types.int64)
    return value


# Numba would pack `*arguments` into a tuple, so a primitive declares many optional ones instead.
_ANY_ARGUMENTS = inspect.Signature(
    [inspect.Parameter(f"_{i}", inspect.Parameter.POSITIONAL_ONLY, default=None) for i in range(32)]
)


def define_call(
    function: Any,
    signature_for: Callable[..., Any],
    emit: Callable[[Code, Any, Any], ir.Value],
    parameters: inspect.Signature = _ANY_ARGUMENTS,
    first: tuple[type[types.Type], ...] = (),
) -> None:
    """Teaches Numba the signature of a call to `function`, and the code to emit for it."""
    vars(signature_for)["__signature__"] = parameters
    type_callable(function)(lambda _: signature_for)
    lower_builtin(function, *first, types.VarArg(types.Any))(
        lambda context, builder, signature, values: emit(Code(context, builder), signature, values)
    )


def primitive(returns: Any, *, overloads: Any = None) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(code, *arguments)`, which writes LLVM IR, callable in kernels without `code`.

    `returns` is a Numba type, or a function from the argument types to one. With `overloads`, the
    primitive is that builtin or operator for spans.
    """

    def signature_for(*kinds: types.Type) -> Any:
        if overloads and not isinstance(kinds[0], SpanType):
            return None
        result = returns if isinstance(returns, types.Type) else returns(*kinds)
        return result(*map(types.unliteral, kinds))

    def register(emit: Callable[..., Any]) -> Any:
        def lower(code: Code, signature: Any, values: Any) -> ir.Value:
            result = emit(code, *map(functools.partial(_wrap, code), signature.args, values))
            if isinstance(result, tuple):
                return code.context.make_tuple(code.builder, signature.return_type, result)
            return code.context.get_dummy_value() if result is None else result

        define_call(overloads or emit, signature_for, lower, first=(SpanType,) if overloads else ())
        return emit

    return register
