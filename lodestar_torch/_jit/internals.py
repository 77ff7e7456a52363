"""Holds every use of Numba that its public extension API, `numba.extending`, does not cover.

Numba's own `jit` optimizes each function and generates its machine code, and then does both again
inside each caller. Here Numba stops at LLVM IR, and `machine.py` does that once for each entry.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir
from numba import config, types
from numba.core import (
    callconv,
    cgutils,
    codegen,
    compiler,
    cpu,
    typed_passes,
    typing,
    untyped_passes,
)
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.typing import mathdecl, templates
from numba.misc.appdirs import user_cache_dir

__all__ = ["cgutils", "global_compiler_lock", "user_cache_dir"]


class Lowered(NamedTuple):
    """The module holds one function. The context is the one that it was translated in."""

    context: Any
    module: llvm.ModuleRef


class _Library(codegen.JITCodeLibrary):
    """Collects LLVM IR, and leaves it unoptimized."""

    def add_llvm_module(self, module: llvm.ModuleRef) -> None:
        self.module = module


# In a kernel, a call to one of these built-in functions goes to the primitive that it maps to.
REPLACED_BUILTINS: dict[str, Callable[..., Any]] = {}


# These are Numba's functions without its attributes, which would import all that it can compile.
_DECLARATIONS = templates.Registry()
_DECLARATIONS.functions = templates.builtin_registry.functions
_DECLARATIONS.globals = templates.builtin_registry.globals


class _TypingContext(typing.Context):
    """Types only numbers, tuples and ranges, and works out the type of each kind of call once."""

    def init(self) -> None:
        self._resolved: dict[tuple[Any, ...], Any] = {}

    def refresh(self) -> None:
        self.install_registry(_DECLARATIONS)
        self.install_registry(mathdecl.registry)

    def resolve_function_type(self, func: Any, args: Any, kws: Any) -> Any:
        if kws or isinstance(func, str):  # A str names an operation on constants, not on types.
            return super().resolve_function_type(func, args, kws)
        plain = tuple(types.unliteral(a) if isinstance(a, types.Integer) else a for a in args)
        if (func, plain) not in self._resolved:
            self._resolved[func, plain] = super().resolve_function_type(func, plain, kws)
        return self._resolved[func, plain]


class _TargetContext(cpu.CPUContext):
    """Leaves out Numba's code for arrays and containers, which is slow to import and to search."""

    def load_additional_registries(self) -> None:
        from numba.cpython import builtins, iterators, mathimpl, numbers, rangeobj, tupleobj  # noqa: F401

        self.install_registry(mathimpl.registry)

    def post_lowering(self, module: ir.Module, library: Any) -> None:
        """Leaves out Numba's reference counting, which it would otherwise compile and link."""


@functools.cache
def target_context() -> Any:
    return _TargetContext(_TypingContext(), "cpu")


class _Compiler(compiler.CompilerBase):
    """Runs only the passes that kernels need. The rest serve closures, arrays and objects."""

    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("kernel")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.GenericRewrites,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(step)
        passes.finalize()
        return [passes]


def lower(function: Callable[..., Any], signature: Any, name: str) -> Lowered:
    """Translates a Python function to an LLVM function of the given name."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt = False  # Kernels allocate only through buffers, so nothing needs reference counts.
    flags.error_model = "numpy"
    flags.debuginfo = bool(config.DEBUGINFO_DEFAULT)
    context, names = target_context(), function.__globals__ | REPLACED_BUILTINS
    library = _Library(context.codegen(), name)
    result = _Compiler(
        context.typing_context, context, library, signature.args, signature.return_type, flags, {}
    ).compile_extra(FunctionType(function.__code__, names, closure=function.__closure__))
    library.module.get_function(result.fndesc.mangled_name).name = name
    if any(v.name.startswith("numba.dynamic.globals") for v in library.module.global_variables):
        raise TypeError(f"{function.__name__} uses a global by its address; put it in a struct")
    return Lowered(result.target_context, library.module)


def host() -> tuple[str, str, str]:
    """Returns the LLVM triple, CPU name and CPU features that Numba's settings ask for.

    The first call also tells LLVM where Numba's C helpers are, which machine code needs to load.
    """
    return target_context().codegen().magic_tuple()


def type_attributes(owner: type[types.Type], resolve: Callable[[Any, str], types.Type]) -> None:
    """Has `resolve` give the type of each attribute. `overload_attribute` would compile each."""

    @_DECLARATIONS.register_attr
    class Attributes(templates.AttributeTemplate):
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
