"""The JIT policy: what a kernel is, and when it compiles.

`@entry` marks a kernel that Python calls, and `@kernel` or `@inline` one that only kernels call.
Each has one signature, taken from its annotations, and compiles when first needed.
"""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import config
from numba.core import registry
from numba.core.compiler_lock import global_compiler_lock

from . import access, arguments  # noqa: F401 (importing them teaches Numba our types)
from .cache import cached
from .lowering import numba_type

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nopython": True,
    "_nrt": False,  # kernels allocate only through buffers, so nothing needs reference counts
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}

if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a compiling thread
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def _announce_compiling() -> None:
    print("lodestar_torch: compiling kernels for this machine (a few seconds)", file=sys.stderr)


class _Kernel(registry.CPUDispatcher):
    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        super().__init__(function, targetoptions=_OPTIONS | options)

    @global_compiler_lock
    def machine_code(self) -> Any:
        if not self.overloads:
            _announce_compiling()
            annotations = inspect.get_annotations(self.py_func)
            returns = numba_type(annotations.pop("return"))
            # Kernels cannot run as Python, so `NUMBA_DISABLE_JIT` must not apply to the parts of
            # Numba that they use. Reloading first keeps `compile` from reading the variable again.
            config.reload_config()
            disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
            try:
                self.compile(returns(*map(numba_type, annotations.values())))
            finally:
                config.DISABLE_JIT = disabled
            self.disable_compile()
        return next(iter(self.overloads.values()))

    def get_call_template(self, args: Any, kws: Any) -> Any:
        self.machine_code()
        return super().get_call_template(args, kws)


def kernel(function: Function) -> Function:
    return cast(Function, _Kernel(function, no_cpython_wrapper=True))


def inline(function: Function) -> Function:
    return cast(Function, _Kernel(function, no_cpython_wrapper=True, forceinline=True))


def entry(function: Function) -> Function:
    """It runs without the GIL, unless it takes a Python `object`. Pass arguments by position."""

    @global_compiler_lock
    def load() -> Any:
        if call.func is first_call:
            nogil = object not in inspect.get_annotations(function).values()
            compiled = cached(function, lambda: _Kernel(function, nogil=nogil).machine_code())
            # From now on the partial goes straight to the machine code, past Numba's dispatcher.
            kept = vars(call) | {"compiled": compiled}
            call.__setstate__((compiled.entry_point, (), {}, kept))  # type: ignore[attr-defined]
        return call.func

    def first_call(*given: Any) -> Any:
        return load()(*given)

    call = functools.partial(first_call)
    vars(call)["load"] = load
    return cast(Function, functools.update_wrapper(call, function))


def preload(function: Callable[..., Any]) -> None:
    """Compiles or loads an entry now, instead of at its first call."""
    vars(function)["load"]()
