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
from .cache import Built, cached
from .collector import without_collecting
from .internals import cgutils, global_compiler_lock
from .lowering import Code, define_call, numba_type

Function = TypeVar("Function", bound=Callable[..., Any])

_KERNELS: dict[str, "Kernel"] = {}  # Each is listed under its symbol.

if hasattr(os, "register_at_fork"):  # A child must not inherit the lock from a compiling thread.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def _announce_compiling() -> None:
    print(
        "lodestar_torch: compiling kernels, which takes about 8 seconds, and up to 5 for "
        "each further kind of model. "
        "`python -m lodestar_torch --compile` does it ahead of time.",
        file=sys.stderr,
    )


class Kernel:
    """Numba translates a kernel to LLVM IR once, however many entries call it."""

    def __init__(self, function: Callable[..., Any], inline: bool = False) -> None:
        self.function, self.name, self.inline = function, function.__name__, inline
        self.symbol = f"{function.__module__}.{function.__qualname__}"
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

    def define_as(self, function: Callable[..., Any]) -> None:
        """Teaches Numba that a call to `function` is a call to this kernel."""

        def emit(code: Code, _: Any, values: Any) -> ir.Value:
            failed, error, result = self.call(code, values)
            with cgutils.if_unlikely(code.builder, failed):
                internals.return_error(*code, error)
            return result

        vars(function)["kernel"] = self
        define_call(function, lambda *_: self.signature, emit, inspect.signature(self.function))


class Entry(Kernel):
    """An entry has an object file of its own, which every other entry that calls it shares."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.callable: Any = functools.partial(self._first_call)
        self.define_as(functools.update_wrapper(self.callable, function))

    def _first_call(self, *arguments: Any) -> Any:
        self.load()
        return self.callable(*arguments)

    @without_collecting()
    def build(self) -> Built:
        """Compiles the entry, the kernels that it calls, and a wrapper for Python."""
        _announce_compiling()
        module = llvm.parse_assembly(str(python_wrapper(self.lowered().context, self)))
        linked: list[Kernel] = [self]
        while linked:
            for callee in linked:
                module.link_in(callee.lowered().module, preserve=True)
            missing = _KERNELS.keys() & {f.name for f in module.functions if f.is_declaration}
            callees = [_KERNELS[symbol] for symbol in sorted(missing)]
            linked = [callee for callee in callees if not isinstance(callee, Entry)]
        return Built(machine.generate(module, self.symbol), sorted(missing))

    def load(self) -> None:
        """Compiles or loads the entry and those that it calls, unless that has been done."""
        # Inside `torch.compile`, Dynamo would try to trace the compiler, and fail. It must leave
        # its trace even if the entry is loaded, or it would keep an old copy of `self.callable`.
        untraced = getattr(sys.modules.get("torch._dynamo"), "disable", lambda method: method)
        untraced(self._load)()

    @global_compiler_lock
    def _load(self) -> None:
        if self.callable.func == self._first_call:
            object_file, callees = cached(self.function, self.build)
            for symbol in callees:
                cast(Entry, _KERNELS[symbol]).load()
            loaded = machine.load(self.name, self.symbol, object_file)
            # From now on the partial goes straight to the machine code.
            self.callable.__setstate__((loaded, (), {}, vars(self.callable)))


def kernel(function: Function) -> Function:
    """Marks a function that only kernels call, and that is never inlined."""
    Kernel(function).define_as(function)
    return function


def inline(function: Function) -> Function:
    """Marks a function that is always inlined. Python can call one that uses only ints."""
    Kernel(function, inline=True).define_as(function)
    return function


def entry(function: Function) -> Function:
    """Marks a kernel that Python calls, with its arguments by position. Kernels can call it too.

    Python's call runs without the GIL, unless the entry takes a Python `object`.
    """
    return cast(Function, Entry(function).callable)


def _entries() -> list[Entry]:
    return [each for each in list(_KERNELS.values()) if isinstance(each, Entry)]


def preload(function: Callable[..., Any]) -> None:
    """Compiles or loads an entry now, instead of at its first call."""
    vars(function)["kernel"].load()


def entry_address(function: Callable[..., Any]) -> int:
    """Compiles or loads an entry, and returns the address that kernels can `try_call` it by."""
    preload(function)
    return llvm.address_of_symbol(vars(function)["kernel"].symbol)


def preload_all(is_wanted: Callable[[str], bool]) -> None:
    """Compiles or loads every entry whose module, given by name, is wanted."""
    for each in _entries():
        if is_wanted(each.function.__module__):
            each.load()


@global_compiler_lock
def store_all() -> int:
    """Puts every entry that has been defined in the cache, and returns how many there are."""

    def refuse() -> Built:
        raise OSError("the kernels cannot be stored; set NUMBA_CACHE_DIR to a writable folder")

    for each in _entries():
        each.load()
        cached(each.function, refuse)
    return len(_entries())
