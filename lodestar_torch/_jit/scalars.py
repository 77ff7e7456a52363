"""These operations act on single numbers, and each takes an instruction or two."""

import functools

from llvmlite import ir
from numba import types

from .internals import cgutils
from .lowering import Code, i1, i64, primitive


@primitive(types.int64)
def low_bits(code: Code, count: ir.Value) -> ir.Value:
    """Returns a mask of the lowest `count` bits, or of all 64 if `count` is larger."""
    b = code.builder
    some = b.not_(b.shl(i64(-1), count))
    return b.select(b.icmp_unsigned("<", count, i64(64)), some, i64(-1))


@primitive(types.int64)
def trailing_zeros(code: Code, mask: ir.Value) -> ir.Value:
    """Returns the position of the lowest set bit, or 64 if there is none."""
    return code.builder.cttz(mask, i1(0))


@primitive(types.int64)
def popcount(code: Code, mask: ir.Value) -> ir.Value:
    return code.builder.ctpop(mask)


@primitive(types.int64)
def top_bits(code: Code, value: ir.Value, count: ir.Value) -> ir.Value:
    return code.builder.lshr(value, code.builder.sub(i64(64), count))


@primitive(types.int64)
def scramble(code: Code, value: ir.Value) -> ir.Value:
    """Hashes a value so that every one of its bits reaches the top bits of the result."""
    return code.builder.mul(value, i64(0x9E3779B97F4A7C15))


@primitive(types.int64)
def select(code: Code, condition: ir.Value, chosen: ir.Value, otherwise: ir.Value) -> ir.Value:
    """Returns `chosen if condition else otherwise`, and LLVM will not turn it into a branch."""
    b = code.builder
    result = b.select(cgutils.is_not_null(b, condition), chosen, otherwise)
    result.set_metadata("unpredictable", b.module.add_metadata([]))
    return result


@primitive(types.boolean)
def is_one_of(code: Code, value: ir.Value, *choices: ir.Value) -> ir.Value:
    """Returns `value in choices`, which kernels cannot write."""
    b = code.builder
    return functools.reduce(b.or_, (b.icmp_signed("==", value, choice) for choice in choices))


@primitive(types.float64)
def add_as_float32(code: Code, one: ir.Value, other: ir.Value) -> ir.Value:
    """Rounds two numbers to float32, and adds them in that precision."""
    b, narrow = code.builder, ir.FloatType()
    return b.fpext(b.fadd(b.fptrunc(one, narrow), b.fptrunc(other, narrow)), one.type)
