"""The JIT policy: what a kernel is, when it compiles, and where the machine code is kept.

`@entry` marks a kernel that Python calls, and `@kernel` or `@inline` one that only kernels call.
Each has one signature, taken from its annotations, and compiles when first needed.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, registry
from numba.core.compiler_lock import global_compiler_lock

from . import access, arguments  # noqa: F401 (importing them teaches Numba our types)
from .lowering import numba_type

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent.parent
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


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@functools.cache
def _source_digest() -> str:
    sources = (path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))
    return _digest(b"".join(sources))


@functools.cache
def _announce_compiling() -> None:
    print("lodestar_torch: compiling kernels for this machine (a few seconds)", file=sys.stderr)


class _PackageCache(caching.FunctionCache):
    """Numba's disk cache, made stale by a change to any of the package's files, not only one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # The names tell sources and CPUs apart: an older version's files are never even opened,
        # and machines that share a disk never write each other's.
        target = (
            registry.cpu_target.target_context.codegen().magic_tuple(),
            numba.config.BOUNDSCHECK,
        )
        name = f"{self._impl.filename_base}.{_source_digest()}.{_digest(repr(target).encode())}"
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, name, _source_digest())

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs a compile next time, nothing more
            super().save_overload(signature, compiled)
            for path in Path(self.cache_path).glob("*.nb[ic]"):
                if _source_digest() not in path.name:
                    path.unlink()


class _Kernel(registry.CPUDispatcher):
    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        super().__init__(function, targetoptions=_OPTIONS | options)

    @global_compiler_lock
    def machine_code(self) -> Any:
        if not self.overloads:
            annotations = inspect.get_annotations(self.py_func)
            returns = numba_type(annotations.pop("return"))
            self.compile(returns(*map(numba_type, annotations.values())))
            self.disable_compile()
        return next(iter(self.overloads.values())).entry_point

    def get_call_template(self, args: Any, kws: Any) -> Any:
        _announce_compiling()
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
            dispatcher = _Kernel(function, nogil=nogil)
            with contextlib.suppress(RuntimeError):  # no folder is writable: compile each time
                dispatcher._cache = _PackageCache(function)
            # From now on the partial goes straight to the machine code, past Numba's dispatcher.
            kept = vars(call) | {"dispatcher": dispatcher}
            call.__setstate__((dispatcher.machine_code(), (), {}, kept))  # type: ignore[attr-defined]
        return call.func

    def first_call(*given: Any) -> Any:
        return load()(*given)

    call = functools.partial(first_call)
    vars(call)["load"] = load
    return cast(Function, functools.update_wrapper(call, function))


def preload(function: Callable[..., Any]) -> None:
    """Compiles or loads an entry now, instead of at its first call."""
    vars(function)["load"]()
