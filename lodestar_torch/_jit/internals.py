"""Holds every use of Numba that its public extension API, `numba.extending`, does not cover.

Numba's own `jit` optimizes each function and generates its machine code, and then does both again
inside each caller. Here Numba stops at LLVM IR, and `machine.py` does that once for each entry.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir
from numba import config, types
from numba.core import callconv, cgutils, codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr
from numba.misc.appdirs import user_cache_dir

__all__ = ["cgutils", "global_compiler_lock", "user_cache_dir"]


class Lowered(NamedTuple):
    """The module holds a function, and any of Numba's own functions that it calls."""

    context: Any
    module: llvm.ModuleRef


class _Library(codegen.JITCodeLibrary):
    """Collects LLVM IR, and leaves it unoptimized."""

    def add_llvm_module(self, module: llvm.ModuleRef) -> None:
        self.module = module


def lower(function: Callable[..., Any], signature: Any, name: str) -> Lowered:
    """Translates a Python function to an LLVM function of the given name."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt = False  # Kernels allocate only through buffers, so nothing needs reference counts.
    flags.error_model = "numpy"
    flags.debuginfo = bool(config.DEBUGINFO_DEFAULT)
    contexts = cpu_target.typing_context, cpu_target.target_context
    library = _Library(cpu_target.target_context.codegen(), name)
    # Kernels cannot run as Python, so `NUMBA_DISABLE_JIT` must not apply to the parts of Numba
    # that they use. Reloading first keeps the compiler from reading the variable again.
    config.reload_config()
    disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
    try:
        result = compiler.compile_extra(
            *contexts, function, signature.args, signature.return_type, flags, {}, library
        )
    finally:
        config.DISABLE_JIT = disabled
    library.module.get_function(result.fndesc.mangled_name).name = name
    for other in dict.fromkeys(library._linking_libraries):
        library.module.link_in(other._get_module_for_linking(), preserve=True)
    if any(v.name.startswith("numba.dynamic.globals") for v in library.module.global_variables):
        raise TypeError(f"{function.__name__} uses a global by its address; put it in a struct")
    return Lowered(result.target_context, library.module)


def host() -> tuple[str, str, str]:
    """Returns the LLVM triple, CPU name and CPU features that Numba's settings ask for.

    The first call also tells LLVM where Numba's C helpers are, which machine code needs to load.
    """
    return cpu_target.target_context.codegen().magic_tuple()


def type_attributes(owner: type[types.Type], resolve: Callable[[Any, str], types.Type]) -> None:
    """Has `resolve` give the type of each attribute. `overload_attribute` would compile each."""

    @infer_getattr
    class Attributes(AttributeTemplate):
        key = owner
        generic_resolve = staticmethod(resolve)


# Compiled functions return a status, and pass their result or their error through pointers.


def function_type(context: Any, signature: Any) -> ir.FunctionType:
    return context.call_conv.get_function_type(signature.return_type, signature.args)


def call(
    context: Any, b: ir.IRBuilder, function: ir.Value, signature: Any, values: Any
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """Calls a compiled function. Returns whether it failed, its error if so, and its result."""
    status, result = context.call_conv.call_function(
        b, function, signature.return_type, signature.args, values
    )
    return status.is_error, status.excinfoptr, result


def _status(context: Any, b: ir.IRBuilder, error: ir.Value) -> Any:
    return context.call_conv._get_return_status(b, callconv.RETCODE_USEREXC, error)


def error_at(b: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return b.inttoptr(address, callconv.excinfo_ptr_t)


def return_error(context: Any, b: ir.IRBuilder, error: ir.Value) -> None:
    """Passes an error from `call` on to this function's caller."""
    context.call_conv.return_status_propagate(b, _status(context, b, error))


def return_new_error(context: Any, b: ir.IRBuilder, kind: type[Exception], message: str) -> None:
    context.call_conv.return_user_exc(b, kind, (message,))


def set_python_error(context: Any, b: ir.IRBuilder, error: ir.Value) -> None:
    """Makes an error from `call` the current Python exception. It needs the GIL."""
    api = context.get_python_api(b)
    exception = api.unserialize(error)
    with cgutils.if_likely(b, cgutils.is_not_null(b, exception)):
        api.raise_object(exception)
