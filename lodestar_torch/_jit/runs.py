"""Fills and copies runs of integers, a vector at a time, changing their width on the way."""

from collections.abc import Callable

from llvmlite import ir
from numba import types

from .internals import cgutils
from .lowering import Code, SpanCode, i8, i64, primitive
from .simd import LANES, resize, splat, vector_of

_LONG_RUN = 2048  # From this many bytes, `memset` writes whole cache lines without reading them.


def _store_run(
    code: Code,
    out: SpanCode,
    at: ir.Value,
    count: ir.Value,
    values: Callable[[ir.Value, int], ir.Value],
) -> None:
    """Stores exactly `count` integers; `values(i, n)` gives the n of them that start at i."""
    b = code.builder

    def store(item: types.Type, i: ir.Value, lanes: int) -> None:
        kind = vector_of(item, lanes)
        b.store(resize(b, values(i, lanes), kind), out.pointer(b.add(at, i), kind), align=1)

    def store_all(item: types.Type) -> None:
        with b.if_else(b.icmp_signed(">=", count, i64(LANES))) as (long, short):
            with long:  # The last step overlaps the one before it.
                last = b.sub(count, i64(LANES))
                with cgutils.for_range_slice(b, i64(0), last, i64(LANES)) as (i, _):
                    store(item, i, LANES)
                store(item, last, LANES)
            with short, cgutils.for_range(b, count) as loop:
                store(item, loop.index, 1)

    out.for_item_type(store_all)


@primitive(types.none)
def fill_run(code: Code, out: SpanCode, at: ir.Value, count: ir.Value, value: ir.Value) -> None:
    """Does `out[at : at + count] = value`."""
    b, size = code.builder, code.builder.mul(count, out.item_size)
    is_long = b.icmp_signed(">=", size, i64(_LONG_RUN))
    with b.if_else(b.and_(is_long, cgutils.is_null(b, value))) as (zeros, other):
        with zeros:
            cgutils.memset(b, out.pointer(at, i8, count), size, 0)
        with other:
            _store_run(code, out, at, count, lambda _, n: splat(b, value, ir.VectorType(i64, n)))


@primitive(types.none)
def copy_run(code: Code, out: SpanCode, at: ir.Value, source: SpanCode, amount: ir.Value) -> None:
    """Does `out[at : at + len(source)] = source + amount`."""
    b, item = code.builder, source.items[0]

    def load(i: ir.Value, lanes: int) -> ir.Value:
        kind = vector_of(item, lanes)
        return b.add(b.load(source.pointer(i, kind), align=1), splat(b, amount, kind))

    _store_run(code, out, at, source.length, load)
