"""Turns LLVM IR into machine code, and machine code into a function that Python can call.

The code is made for a level of CPU rather than for one model, so that it can move between machines.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from numba import config

from .internals import host

# These are the symbols of an entry's wrapper for Python, and of NumPy's array type.
EXPORTED, ARRAY_TYPE = "lodestar_torch_entry", "lodestar_torch_ndarray"

# Each level is a CPU name in LLVM, and the features that it adds to the level before.
_X86_LEVELS = [
    ("x86-64", ""),
    ("x86-64-v2", "cx16 popcnt sahf sse3 ssse3 sse4.1 sse4.2"),
    ("x86-64-v3", "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"),
    ("x86-64-v4", "avx512f avx512bw avx512cd avx512dq avx512vl"),
    ("x86-64-v4", "avx512vbmi avx512vbmi2"),
]
_ARM_LEVELS = [("generic", ""), ("generic", "lse")]
_LEVELS = {"x86_64": _X86_LEVELS, "aarch64": _ARM_LEVELS, "arm64": _ARM_LEVELS}

_FAST_CALL = 0x80  # This is METH_FASTCALL.
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDefinition(ctypes.Structure):
    """This is CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Cpu(NamedTuple):
    """Says what machine code is made for, in LLVM's terms."""

    triple: str
    name: str
    features: tuple[str, ...]


def level_of(cpu: Cpu) -> Cpu:
    """Returns the highest level that a CPU reaches. A CPU of an unlisted kind is its own level."""
    level, needed = cpu, []
    for name, added in _LEVELS.get(cpu.triple.partition("-")[0], []):
        needed += [f"+{feature}" for feature in added.split()]
        if set(needed) <= set(cpu.features):
            level = Cpu(cpu.triple, name, tuple(needed))
    return level


@functools.cache
def target_cpu() -> Cpu:
    """Returns this CPU's level, or else the CPU that `NUMBA_CPU_NAME` names."""
    triple, name, features = host()
    cpu = Cpu(triple, name, tuple(features.split(",")))
    return cpu if config.CPU_NAME else level_of(cpu)


def _target_machine() -> llvm.TargetMachine:
    triple, name, features = target_cpu()
    # LLVM's loader needs these kinds of relocation.
    relocation = {"x86": "static", "pow": "pic"}.get(triple[:3], "default")
    return llvm.Target.from_triple(triple).create_target_machine(
        name, ",".join(features), int(config.OPT), relocation, "jitdefault", jit=True
    )


def _passes(machine: llvm.TargetMachine) -> llvm.PassBuilder:
    options = llvm.create_pipeline_tuning_options(int(config.OPT))
    options.loop_vectorization = config.LOOP_VECTORIZE
    options.loop_unrolling = False  # It makes the code larger and slower to compile, and no faster.
    options.slp_vectorization = config.SLP_VECTORIZE
    return llvm.create_pass_builder(machine, options)


def simplify(function: llvm.ValueRef) -> None:
    """Tidies a function's IR before its callees are inlined, which makes for faster code."""
    machine = _target_machine()
    passes = _passes(machine)
    passes.getFunctionPassManager().run(function, passes)


def generate(module: llvm.ModuleRef, symbol: str) -> bytes:
    """Optimizes a module, and returns an object file that exports `EXPORTED` and `symbol`."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in (EXPORTED, symbol):
            value.linkage = "internal"
    machine = _target_machine()
    passes = _passes(machine)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def load(name: str, symbol: str, object_file: bytes) -> Callable[..., Any]:
    """Returns an object file's `EXPORTED` as a built-in function. Later files can call `symbol`."""
    machine = _target_machine()
    llvm.add_symbol(ARRAY_TYPE, id(np.ndarray))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    llvm.add_symbol(symbol, engine.get_function_address(symbol))
    definition = _MethodDefinition(name.encode(), engine.get_function_address(EXPORTED), _FAST_CALL)
    # Neither is ever freed, since helper threads run this code until the process ends.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((engine, definition)))
    return _new_function(ctypes.addressof(definition), None, None)
