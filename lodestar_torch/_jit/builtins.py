"""Gives kernels `min`, `max`, `int` and `ord`.

Numba's own versions are written in Python, and each would be compiled at its first use.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types

from .internals import REPLACED_BUILTINS
from .lowering import Code, define_call, i64, primitive


def _widest(*kinds: types.Type) -> types.Type:
    return types.float64 if any(isinstance(kind, types.Float) for kind in kinds) else types.int64


def _extreme(code: Code, comparison: str, values: tuple[ir.Value, ...]) -> ir.Value:
    """The values must be all ints or all floats. Each step is one instruction."""
    b = code.builder
    compare = b.icmp_signed if values[0].type == i64 else b.fcmp_ordered
    return functools.reduce(lambda x, y: b.select(compare(comparison, x, y), x, y), values)


@primitive(_widest)
def _min(code: Code, *values: ir.Value) -> ir.Value:
    return _extreme(code, "<", values)


@primitive(_widest)
def _max(code: Code, *values: ir.Value) -> ir.Value:
    return _extreme(code, ">", values)


@primitive(types.int64)
def _int(code: Code, value: ir.Value) -> ir.Value:
    return value if value.type == i64 else code.builder.fptosi(value, i64)


def _ord(char: str) -> int:
    """A kernel's only strings are constants, so this runs while it compiles."""
    return ord(char)


def _ord_signature(char: types.Type) -> Any:
    return types.int64(char) if isinstance(char, types.StringLiteral) else None


define_call(
    _ord, _ord_signature, lambda _, signature, __: i64(_ord(signature.args[0].literal_value))
)


REPLACED_BUILTINS.update(min=_min, max=_max, int=_int, ord=_ord)
