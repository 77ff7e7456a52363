"""These vector operations are portable LLVM IR, which is lowered to whatever the CPU has.

A *key* is 16 bytes and a *block* 64. Comparing a block gives a *mask*: an int whose bit i speaks
of byte i.

    capitals = between(block, ord("A"), ord("Z"))
    block = add_where(block, capitals, 32)
"""

from llvmlite import ir
from numba import types

from .internals import cgutils
from .lowering import POINTER, Code, SpanCode, i1, i8, i32, i64, primitive, represent
from .machine import target_cpu
from .scalars import low_bits

BLOCK = 64
KEY = 16
_PAGE = 4096  # No system on x86 has smaller pages.
LANES = 16  # The operations in `runs.py` move this many integers in one step.


class BlockType(types.Type):
    """A block or a key is a vector of bytes."""


_BYTES, _KEY = ir.VectorType(i8, BLOCK), ir.VectorType(i8, KEY)
_BLOCK_TYPE, _KEY_TYPE = BlockType("block"), BlockType("key")
represent(BlockType, lambda kind: _BYTES if kind == _BLOCK_TYPE else _KEY)


def _has(feature: str) -> bool:
    return f"+{feature}" in target_cpu().features


def splat(b: ir.IRBuilder, value: ir.Value, kind: ir.VectorType) -> ir.Value:
    first = b.insert_element(kind(ir.Undefined), resize(b, value, kind.element), i32(0))
    return b.shuffle_vector(first, first, ir.VectorType(i32, kind.count)(None))


def resize(b: ir.IRBuilder, value: ir.Value, kind: ir.Type) -> ir.Value:
    old, new = (getattr(t, "element", t).width for t in (value.type, kind))
    return value if old == new else b.trunc(value, kind) if old > new else b.sext(value, kind)


def _lanes_of(b: ir.IRBuilder, mask: ir.Value, count: int) -> ir.Value:
    return b.bitcast(resize(b, mask, ir.IntType(count)), ir.VectorType(i1, count))


def vector_of(item: types.Type, count: int) -> ir.VectorType:
    return ir.VectorType(ir.IntType(item.bitwidth), count)


def _counting(kind: ir.VectorType) -> ir.Constant:
    return kind(list(range(kind.count)))


def _load_first(
    code: Code, span: SpanCode, at: ir.Value, count: ir.Value, kind: ir.VectorType
) -> ir.Value:
    """Loads `count` lanes, and touches no page beyond them. The other lanes may hold anything."""
    b, pointer = code.builder, span.pointer(at, kind, count)
    if _has("avx512bw"):
        lanes = _lanes_of(b, low_bits(code, count), kind.count)
        name = f"llvm.masked.load.v{kind.count}{kind.element}.p0"
        return code.call(name, kind, pointer, i32(1), lanes, kind(None))
    # Without masked moves LLVM would branch on every lane, so a short run goes through the stack.
    # That is slow, and x86 needs it only where a whole vector would reach into the next page.
    size = kind.count * kind.element.width // 8
    can_load = b.icmp_signed("==", count, i64(kind.count))
    if target_cpu().triple.startswith("x86"):
        in_page = b.icmp_unsigned(
            "<=", b.and_(b.ptrtoint(pointer, i64), i64(_PAGE - 1)), i64(_PAGE - size)
        )
        can_load = b.or_(can_load, b.and_(in_page, b.icmp_signed(">", count, i64(0))))
    spill, source = cgutils.alloca_once(b, kind), cgutils.alloca_once_value(b, pointer)
    with cgutils.if_unlikely(b, b.not_(can_load)):
        b.store(kind(None), spill)
        _copy(code, spill, pointer, b.mul(count, span.item_size))
        b.store(spill, source)
    return b.load(b.load(source), align=1)


def _copy(code: Code, target: ir.Value, source: ir.Value, size: ir.Value) -> None:
    b = code.builder
    cgutils.raw_memcpy(b, b.bitcast(target, POINTER), b.bitcast(source, POINTER), size, 1)


@primitive(_BLOCK_TYPE)
def load_block(code: Code, span: SpanCode, at: ir.Value) -> ir.Value:
    return code.builder.load(span.pointer(at, _BYTES), align=1)


@primitive(_BLOCK_TYPE)
def load_chars(code: Code, text: SpanCode, at: ir.Value, count: ir.Value) -> ir.Value:
    """Loads up to 64 characters as bytes. Any past U+00FF is 255, and zeros follow `count`."""

    def narrowed(item: types.Type) -> ir.Value:
        b, kind = code.builder, vector_of(item, BLOCK)
        chars, top = _load_first(code, text, at, count, kind), kind([255] * BLOCK)
        return resize(b, b.select(b.icmp_unsigned("<", chars, top), chars, top), _BYTES)

    b = code.builder
    is_inside = b.icmp_signed("<", _counting(_BYTES), splat(b, count, _BYTES))
    return b.select(is_inside, text.for_item_type(narrowed), _BYTES(None))


@primitive(types.none)
def store_block(code: Code, span: SpanCode, at: ir.Value, block: ir.Value) -> None:
    code.builder.store(block, span.pointer(at, _BYTES), align=1)


@primitive(types.int64)
def between(code: Code, block: ir.Value, low: ir.Value, high: ir.Value) -> ir.Value:
    """Returns the mask of the bytes that lie from `low` to `high`, both included."""
    b = code.builder
    above = b.sub(block, splat(b, low, _BYTES))
    return b.bitcast(b.icmp_unsigned("<=", above, splat(b, b.sub(high, low), _BYTES)), i64)


@primitive(types.int64)
def equal(code: Code, block: ir.Value, byte: ir.Value) -> ir.Value:
    b = code.builder
    return b.bitcast(b.icmp_unsigned("==", block, splat(b, byte, _BYTES)), i64)


@primitive(_BLOCK_TYPE)
def add_where(code: Code, block: ir.Value, mask: ir.Value, amount: ir.Value) -> ir.Value:
    b = code.builder
    return b.select(_lanes_of(b, mask, BLOCK), b.add(block, splat(b, amount, _BYTES)), block)


@primitive(_BLOCK_TYPE)
def put_where(code: Code, block: ir.Value, mask: ir.Value, byte: ir.Value) -> ir.Value:
    b = code.builder
    return b.select(_lanes_of(b, mask, BLOCK), splat(b, byte, _BYTES), block)


@primitive(_KEY_TYPE)
def load_key(code: Code, span: SpanCode, at: ir.Value) -> ir.Value:
    return code.builder.load(span.pointer(at, _KEY), align=1)


@primitive(types.none)
def store_key(code: Code, span: SpanCode, at: ir.Value, key: ir.Value) -> None:
    code.builder.store(key, span.pointer(at, _KEY), align=1)


@primitive(_KEY_TYPE)
def either(code: Code, key: ir.Value, other: ir.Value) -> ir.Value:
    """Returns the bitwise OR of two keys."""
    return code.builder.or_(key, other)


@primitive(_KEY_TYPE)
def without_last_byte(code: Code, key: ir.Value) -> ir.Value:
    return code.builder.and_(key, _KEY([-1] * (KEY - 1) + [0]))


@primitive(types.boolean)
def same(code: Code, key: ir.Value, other: ir.Value) -> ir.Value:
    b, whole = code.builder, ir.IntType(KEY)
    return b.icmp_unsigned("==", b.bitcast(b.icmp_unsigned("!=", key, other), whole), whole(0))


@primitive(types.none)
def store_series(code: Code, out: SpanCode, at: ir.Value, first: ir.Value, step: ir.Value) -> None:
    """Stores the 16 int32s `first`, `first + step`, and so on."""
    b, kind = code.builder, ir.VectorType(i32, LANES)
    series = b.add(splat(b, first, kind), b.mul(_counting(kind), splat(b, step, kind)))
    b.store(series, out.pointer(at, kind), align=1)


def _store_compressed(
    code: Code, out: SpanCode, at: ir.Value, mask: ir.Value, base: ir.Value
) -> None:
    """One AVX-512 instruction lists the set bits, and they are then stored 16 at a time."""
    b, kind, count = code.builder, ir.VectorType(i32, LANES), code.builder.ctpop(mask)
    name, lanes = "llvm.x86.avx512.mask.compress.v64i8", _lanes_of(b, mask, BLOCK)
    packed = code.call(name, _BYTES, _counting(_BYTES), _counting(_BYTES), lanes)
    done = b.append_basic_block()
    for first in range(0, BLOCK, LANES):
        picks = kind(list(range(first, first + LANES)))
        group = b.zext(b.shuffle_vector(packed, packed, picks), kind)
        pointer = out.pointer(b.add(at, i64(first)), kind)
        b.store(b.add(group, splat(b, base, kind)), pointer, align=1)
        more = b.append_basic_block()
        b.cbranch(b.icmp_unsigned(">", count, i64(first + LANES)), more, done)
        b.position_at_end(more)
    b.branch(done)
    b.position_at_end(done)


def _store_from_table(
    code: Code, out: SpanCode, at: ir.Value, mask: ir.Value, base: ir.Value
) -> None:
    """A table lists the set bits of each byte of the mask, so that there is no branch to miss."""
    b, entry, kind = code.builder, ir.VectorType(i8, 8), ir.VectorType(i32, 8)
    listed = (bytes(i for i in range(8) if byte >> i & 1).ljust(8, b"\0") for byte in range(256))
    table = code.context.insert_const_bytes(b.module, b"".join(listed), "set_bits")
    for first in range(0, BLOCK, 8):
        byte = b.and_(b.lshr(mask, i64(first)), i64(0xFF))
        bits = b.load(b.gep(b.bitcast(table, entry.as_pointer()), [byte]), align=1)
        positions = b.add(b.add(b.zext(bits, kind), kind([first] * 8)), splat(b, base, kind))
        b.store(positions, out.pointer(at, kind), align=1)
        at = b.add(at, b.ctpop(byte))


@primitive(types.int64)
def store_positions(
    code: Code, out: SpanCode, at: ir.Value, mask: ir.Value, base: ir.Value
) -> ir.Value:
    """Stores `base + i` as int32 for each set bit i, and returns the index after the last.

    It may write past the last, but not past `at + BLOCK`.
    """
    store = _store_compressed if _has("avx512vbmi2") else _store_from_table
    store(code, out, at, mask, base)
    return code.builder.add(at, code.builder.ctpop(mask))
