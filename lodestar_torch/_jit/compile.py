"""Defines what a kernel is, and when it compiles.

`@entry` marks a kernel that Python calls, and `@kernel` or `@inline` one that only kernels call.
Each has one signature, taken from its annotations, and compiles when first needed.
"""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
from llvmlite import ir

from . import access, builtins, internals, machine  # noqa: F401 (These teach Numba our syntax.)
from .arguments import python_wrapper
from .cache import cached
from .collector import without_collecting
from .internals import cgutils, global_compiler_lock
from .lowering import Code, define_call, numba_type

Function = TypeVar("Function", bound=Callable[..., Any])

_KERNELS: dict[str, "Kernel"] = {}  # Each is listed under its symbol.
_ENTRIES: list[Callable[..., Any]] = []

if hasattr(os, "register_at_fork"):  # A child must not inherit the lock from a compiling thread.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def _announce_compiling() -> None:
    print(
        "lodestar_torch: compiling kernels, which takes about 10 seconds for each kind of model. "
        "`python -m lodestar_torch --compile` does it ahead of time.",
        file=sys.stderr,
    )


class Kernel:
    """Numba translates a kernel to LLVM IR once, however many entries call it."""

    def __init__(self, function: Callable[..., Any], inline: bool = False) -> None:
        self.function, self.name, self.inline = function, function.__name__, inline
        self.symbol = f"{function.__module__}.{self.name}.{len(_KERNELS)}"
        annotations = inspect.get_annotations(function)
        returns = numba_type(annotations.pop("return"))
        self.parameters = list(annotations)
        self.signature = returns(*map(numba_type, annotations.values()))
        self._lowered: internals.Lowered | None = None
        _KERNELS[self.symbol] = self

    def lowered(self) -> internals.Lowered:
        if not self._lowered:
            lowered = internals.lower(self.function, self.signature, self.symbol)
            function = lowered.module.get_function(self.symbol)
            # Left to choose, LLVM would make one huge function, which runs short of registers.
            function.add_function_attribute("alwaysinline" if self.inline else "noinline")
            if not self.inline:
                machine.simplify(function)
            self._lowered = lowered
        return self._lowered

    def declare(self, code: Code) -> ir.Function:
        kind = internals.function_type(code.context, self.signature)
        return cgutils.get_or_insert_function(code.builder.module, kind, self.symbol)

    def call(self, code: Code, values: Any) -> tuple[ir.Value, ir.Value, ir.Value]:
        """Emits a call. Returns whether it failed, its error if so, and its result."""
        return internals.call(*code, self.declare(code), self.signature, values)

    @without_collecting()
    def machine_code(self) -> bytes:
        """Returns an object file that holds the kernel, its callees and a wrapper for Python."""
        _announce_compiling()
        module = llvm.parse_assembly(str(python_wrapper(self.lowered().context, self)))
        while missing := _KERNELS.keys() & {f.name for f in module.functions if f.is_declaration}:
            for symbol in sorted(missing):
                module.link_in(_KERNELS[symbol].lowered().module, preserve=True)
        return machine.generate(module)


def _define(function: Function, inline: bool) -> Function:
    callee = vars(function)["kernel"] = Kernel(function, inline)

    def emit(code: Code, _: Any, values: Any) -> ir.Value:
        failed, error, result = callee.call(code, values)
        with cgutils.if_unlikely(code.builder, failed):
            internals.return_error(*code, error)
        return result

    define_call(function, lambda *_: callee.signature, emit, inspect.signature(function))
    return function


def kernel(function: Function) -> Function:
    """Marks a function that only kernels call, and that is never inlined."""
    return _define(function, inline=False)


def inline(function: Function) -> Function:
    """Marks a function that only kernels call, and that is always inlined."""
    return _define(function, inline=True)


def entry(function: Function) -> Function:
    """Marks a kernel that Python calls, with its arguments by position.

    It runs without the GIL, unless it takes a Python `object`.
    """

    @global_compiler_lock
    def load() -> Any:
        if call.func is first_call:
            object_file = cached(function, lambda: Kernel(function).machine_code())
            # From now on the partial goes straight to the machine code.
            state: Any = machine.load(function.__name__, object_file), (), {}, vars(call)
            call.__setstate__(state)  # type: ignore[attr-defined]
        return call.func

    def first_call(*given: Any) -> Any:
        return load()(*given)

    call = functools.partial(first_call)
    vars(call)["load"] = load
    _ENTRIES.append(call)
    return cast(Function, functools.update_wrapper(call, function))


def preload(function: Callable[..., Any]) -> None:
    """Compiles or loads an entry now, instead of at its first call."""
    vars(function)["load"]()


def preload_all(is_wanted: Callable[[str], bool]) -> None:
    """Compiles or loads every entry whose module, given by name, is wanted."""
    for function in _ENTRIES:
        if is_wanted(function.__module__):
            preload(function)


@global_compiler_lock
def store_all() -> int:
    """Puts every entry that has been defined in the cache, and returns how many there are."""

    def refuse() -> bytes:
        raise OSError("the kernels cannot be stored; set NUMBA_CACHE_DIR to a writable folder")

    for function in _ENTRIES:
        preload(function)
        cached(inspect.unwrap(function), refuse)
    return len(_ENTRIES)
