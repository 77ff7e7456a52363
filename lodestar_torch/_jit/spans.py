"""Kernels use these operations on spans and buffers, besides indexing and `len`."""

from llvmlite import ir
from numba import types

from .access import set_item
from .internals import cgutils
from .lowering import (
    CHARS,
    INTS,
    POINTER,
    BufferCode,
    BufferType,
    Code,
    SpanCode,
    SpanType,
    i8,
    i32,
    i64,
    primitive,
)
from .memory import ADDRESS, CAPACITY, SIZE

# `clear` frees a buffer larger than this, so a huge call leaves little behind.
KEPT_BYTES = 1 << 20


def _span_of(buffer: BufferType, *_: types.Type) -> SpanType:
    return SpanType(buffer.item)


def _subspan(code: Code, span: SpanCode, begin: ir.Value, end: ir.Value) -> ir.Value:
    length = code.builder.sub(end, begin)
    return code.span(span.pointer(begin, i8, length), length, span.item_size)


# This is `span[begin:end]`, which kernels cannot write as a slice.
subspan = primitive(lambda span, *_: span)(_subspan)


@primitive(CHARS)
def as_chars(code: Code, span: SpanCode) -> ir.Value:
    return code.span(span.address, span.length, span.item_size)


@primitive(INTS)
def as_ints(code: Code, span: SpanCode) -> ir.Value:
    return _subspan(code, span, i64(0), span.length)


@primitive(SpanType(types.int64))
def int64s_at(code: Code, address: ir.Value, count: ir.Value) -> ir.Value:
    return code.span(address, count, i64(8))


@primitive(INTS)
def ints_at(code: Code, address: ir.Value, length: ir.Value, item_size: ir.Value) -> ir.Value:
    return code.span(address, length, item_size)


@primitive(types.int64)
def item_size(code: Code, span: SpanCode) -> ir.Value:
    return span.item_size


@primitive(types.int64)
def start_of(code: Code, span: SpanCode) -> ir.Value:
    """Returns the address of a span's first item."""
    return code.builder.ptrtoint(span.address, i64)


@primitive(_span_of)
def items(code: Code, buffer: BufferCode) -> ir.Value:
    """Returns a span of a buffer's items."""
    return code.span_in(buffer.cells, buffer.item)


@primitive(_span_of)
def reserve(code: Code, buffer: BufferCode, extra: ir.Value) -> ir.Value:
    """Returns a span of the buffer's items and `extra` more. Its earlier spans become invalid."""
    b, item_bytes = code.builder, i64(buffer.item.bitwidth // 8)
    address, size, capacity = (code.cell(buffer.cells, i) for i in (ADDRESS, SIZE, CAPACITY))
    needed = b.add(b.load(size), extra)
    with cgutils.if_unlikely(b, b.icmp_signed(">", needed, b.load(capacity))):
        grown = b.shl(i64(1), b.sub(i64(64), b.ctlz(needed, cgutils.false_bit)))
        old = b.inttoptr(b.load(address), POINTER)
        new = code.call("PyMem_RawRealloc", POINTER, old, b.mul(grown, item_bytes))
        code.raise_if(cgutils.is_null(b, new), MemoryError, "out of memory while tokenizing")
        b.store(b.ptrtoint(new, i64), address)
        b.store(grown, capacity)
    return code.span(b.load(address), needed, item_bytes)


@primitive(types.none)
def append(code: Code, buffer: BufferCode, *values: ir.Value) -> None:
    b, size = code.builder, code.cell(buffer.cells, SIZE)
    span = SpanCode(code, SpanType(buffer.item), reserve(code, buffer, i64(len(values))))
    first = b.load(size)
    for i, value in enumerate(values):
        set_item(code, span, b.add(first, i64(i)), value)
    b.store(span.length, size)


@primitive(types.none)
def assign(code: Code, buffer: BufferCode, source: SpanCode) -> None:
    """Makes a buffer a copy of a span with the same type of item."""
    size = code.cell(buffer.cells, SIZE)
    code.builder.store(i64(0), size)
    target = SpanCode(code, SpanType(buffer.item), reserve(code, buffer, source.length))
    cgutils.raw_memcpy(
        code.builder, target.address, source.address, source.length, source.item_size
    )
    code.builder.store(source.length, size)


def _clear(code: Code, buffers: tuple[BufferCode, ...], kept_bytes: int) -> None:
    b = code.builder
    for buffer in buffers:
        address, size, capacity = (code.cell(buffer.cells, i) for i in (ADDRESS, SIZE, CAPACITY))
        kept = i64(kept_bytes * 8 // buffer.item.bitwidth)
        b.store(i64(0), size)
        with cgutils.if_unlikely(b, b.icmp_signed(">", b.load(capacity), kept)):
            code.call("PyMem_RawFree", ir.VoidType(), b.inttoptr(b.load(address), POINTER))
            b.store(i64(0), address)
            b.store(i64(0), capacity)


@primitive(types.none)
def clear(code: Code, *buffers: BufferCode) -> None:
    """Empties buffers. Each keeps its memory, unless that is more than `KEPT_BYTES`."""
    _clear(code, buffers, KEPT_BYTES)


@primitive(types.none)
def free(code: Code, *buffers: BufferCode) -> None:
    """Empties buffers, and gives back all their memory."""
    _clear(code, buffers, 0)


@primitive(types.int64)
def load8(code: Code, span: SpanCode, index: ir.Value) -> ir.Value:
    """Returns the 8 bytes that start at an item, as one little-endian number."""
    return code.builder.load(span.pointer(index, i64), align=1)


@primitive(types.none)
def store8(code: Code, span: SpanCode, index: ir.Value, value: ir.Value) -> None:
    code.builder.store(value, span.pointer(index, i64), align=1)


@primitive(types.none)
def copy16(code: Code, target: SpanCode, to: ir.Value, source: SpanCode, at: ir.Value) -> None:
    """Copies 16 bytes. One wide move that overshoots beats a loop that stops exactly."""
    wide = ir.VectorType(i8, 16)
    value = code.builder.load(source.pointer(at, wide), align=1)
    code.builder.store(value, target.pointer(to, wide), align=1)


@primitive(types.none)
def prefetch(code: Code, span: SpanCode, index: ir.Value) -> None:
    """Starts loading an item's cache line. It reads nothing, so any index is safe."""
    address = code.builder.gep(span.address, [code.builder.mul(index, span.item_size)])
    code.call("llvm.prefetch.p0", ir.VoidType(), address, i32(0), i32(3), i32(1))
