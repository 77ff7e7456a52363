"""What the kernel dialect accepts and refuses, and what it needs from Numba."""

import ast
import ctypes
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from llvmlite import ir

from lodestar_torch._jit import internals
from lodestar_torch._jit.compile import entry, kernel
from lodestar_torch._jit.machine import Cpu, level_of
from lodestar_torch._jit.memory import Float32s, Int32s, Ints, Struct

JIT = Path(internals.__file__).parent


class Totals(Struct):
    total: int


@kernel
def at_least_zero(number: int) -> int:
    if number < 0:
        raise ValueError("a number is negative")
    return number


@entry
def add_up(totals: Totals, narrow: Int32s, any_width: Ints, weights: Float32s) -> float:
    for i in range(len(narrow)):
        totals.total += at_least_zero(narrow[i])
    for i in range(len(any_width)):
        totals.total += any_width[i]
    return totals.total * weights[0]


def arguments(**changed):
    usual = {
        "totals": Totals(),
        "narrow": np.arange(4, dtype=np.int32),
        "any_width": np.empty(0, np.int64),
        "weights": np.ones(1, np.float32),
    }
    return (usual | changed).values()


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64, np.longlong, "=i4"])
@pytest.mark.parametrize("shape", [(), (0,), (5,), (2, 3, 4), (3, 0)])
def test_an_array_arrives_flat(dtype, shape):
    array = np.full(shape, -7, dtype)
    assert add_up(*arguments(any_width=array)) == 6 - 7 * array.size


def test_a_subclass_and_a_read_only_array_are_arrays():
    array = np.frombuffer(np.int32([5, 6]).tobytes(), np.int32).view(np.recarray)
    assert add_up(*arguments(narrow=array)) == 11


@pytest.mark.parametrize(
    "wrong",
    [
        *(np.zeros(4, dtype) for dtype in ("f4", "u4", "i8", "i2", "S4", "U1", "V4", object)),
        np.zeros(4, np.dtype(np.int32).newbyteorder()),
        np.zeros(8, np.int32)[::2],
        np.zeros((2, 3), np.int32).T,
        np.int32(1),
        bytes(16),
        [1, 2],
        None,
    ],
    ids=repr,
)
def test_any_other_array_is_refused(wrong):
    with pytest.raises(TypeError, match=r"add_up\(\): narrow must be a contiguous .* of int32,"):
        add_up(*arguments(narrow=wrong))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"any_width": np.zeros(1, np.int8)}, "any_width must be .* int16 or int32 or int64"),
        ({"any_width": np.zeros(1, np.float64)}, "any_width must be"),
        ({"weights": np.ones(1, np.int32)}, "weights must be .* float32"),
        ({"totals": None}, "totals must be a Totals"),
        ({"extra": 1}, "takes 4 arguments"),
    ],
)
def test_an_error_says_what_was_expected(changed, message):
    with pytest.raises(TypeError, match=message):
        add_up(*arguments(**changed))


def test_an_error_passes_from_a_callee_to_python():
    with pytest.raises(ValueError, match="a number is negative"):
        add_up(*arguments(narrow=np.int32([1, -1])))


def read_last(numbers: Int32s) -> int:
    return numbers[-1]


def write_last(numbers: Int32s) -> None:
    numbers[-1] = 0


def take_slice(numbers: Int32s) -> int:
    return len(numbers[1:])


@pytest.mark.parametrize(
    ("function", "message"),
    [(read_last, "does not wrap"), (write_last, "does not wrap"), (take_slice, "use subspan")],
)
def test_numpy_habits_do_not_compile(function, message):
    with pytest.raises(numba.TypingError, match=message):
        entry(function)(np.zeros(2, np.int32))


@entry
def extremes(one: int, other: int, scale: float) -> tuple[int, int, float, int, int]:
    return (
        min(one, other, 3),
        max(one, other > 0),
        max(scale, 0.5),
        int(scale * one),
        ord("a"),
    )


@pytest.mark.parametrize("given", [(-7, 2, 0.25), (97, -4, 1.5), (5, 5, -2.5), (1 << 40, 9, 1.0)])
def test_built_in_functions_give_what_python_does(given):
    assert extremes(*given) == extremes.__wrapped__(*given)


def test_an_entry_calls_another_without_holding_a_copy_of_it():
    @entry
    def twice(totals: Totals, narrow: Int32s, any_width: Ints, weights: Float32s) -> float:
        return 2 * add_up(totals, narrow, any_width, weights)

    assert twice(*arguments()) == 12
    with pytest.raises(ValueError, match="a number is negative"):
        twice(*arguments(narrow=np.int32([-1])))
    built = twice.kernel.build()
    assert built.callees == [add_up.kernel.symbol]
    assert b"a number is negative" in add_up.kernel.build().object_file
    assert b"a number is negative" not in built.object_file


LARGE = np.zeros(1 << 20)
ABSOLUTE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(abs)


def test_code_cannot_hold_an_address_from_this_process():
    @entry
    def absolute(number: int) -> int:
        return ABSOLUTE(number)

    with pytest.raises(TypeError, match="uses a global by its address"):
        absolute(0)


def test_a_global_array_does_not_compile():
    """Which error it is depends on whether other code has had Numba import its arrays."""

    @entry
    def read(index: int) -> float:
        return LARGE[index]

    with pytest.raises((TypeError, numba.TypingError), match=r"by its address|readonly array"):
        read(0)


BESIDE_NUMBA = """
import numba, numpy as np
def mine():
    return numba.njit(lambda a: min(a.sum(), 2.5) + (a[0] in (1.0, 2.0)) + len("ab"))(np.ones(2))
assert mine() == 5
import lodestar_torch
from lodestar_torch._jit import compile
for kernel in compile._KERNELS.values():
    assert not [f.name for f in kernel.lowered().module.functions if f.name.startswith("_ZN")]
assert mine() == 5
"""


def test_kernels_and_a_users_own_numba_code_leave_each_other_alone():
    """A name that starts with _ZN would be one of Numba's own functions, which nothing links."""
    subprocess.run([sys.executable, "-c", BESIDE_NUMBA], check=True)


SSE4 = "cx16 popcnt sahf sse3 ssse3 sse4.1 sse4.2"
AVX2 = f"{SSE4} avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
AVX512 = f"{AVX2} avx512f avx512bw avx512cd avx512dq avx512vl"


@pytest.mark.parametrize(
    ("triple", "features", "others", "name"),
    [
        ("x86_64-linux", "", "sse3 avx2", "x86-64"),
        ("x86_64-linux", SSE4, "avx aes", "x86-64-v2"),
        ("x86_64-linux", AVX2, "sse4a sha avx512f avx512cd", "x86-64-v3"),
        ("x86_64-linux", AVX512, "avx512vnni avx512vbmi", "x86-64-v4"),
        ("x86_64-linux", f"{AVX512} avx512vbmi avx512vbmi2", "gfni amx-tile", "x86-64-v4"),
        ("aarch64-linux", "", "crc", "generic"),
        ("aarch64-linux", "lse", "sve sve2", "generic"),
    ],
)
def test_a_level_keeps_only_the_features_that_all_its_cpus_have(triple, features, others, name):
    kept, dropped = ([f"+{each}" for each in part.split()] for part in (features, others))
    host = Cpu(triple, "some model", (*dropped, "-avx512vbmi2", *kept))
    assert level_of(host) == (triple, name, tuple(kept))


def test_only_one_module_imports_numbas_private_modules():
    importers = set()
    for path in JIT.parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or alias.name for alias in node.names]
                if any(re.match(r"numba\.(?!extending$)", name) for name in names):
                    importers.add(path)
    assert importers == {JIT / "internals.py"}


MODULES = "callconv", "cgutils", "compiler", "templates", "typed_passes", "untyped_passes"


def test_numba_still_has_each_private_name():
    """The names are read from the source. One that is imported by name fails at the import."""
    context = internals.target_context()
    function = ir.Function(context.create_module("m"), ir.FunctionType(ir.VoidType(), []), "f")
    api = context.get_python_api(ir.IRBuilder(function.append_basic_block()))
    owners = {
        "api": api,
        "python": api,
        "context": context,
        "call_conv": context.call_conv,
        "flags": internals.compiler.Flags(),
        "config": numba.config,
    } | {name: getattr(internals, name) for name in MODULES}
    source = "\n".join(path.read_text(encoding="utf-8") for path in JIT.glob("*.py"))
    used = set(re.findall(rf"\b(?=({'|'.join(owners)})\.(\w+))", source))
    assert {owner for owner, _ in used} == set(owners)
    overridden = {
        internals._Library: ["add_llvm_module"],
        internals._Compiler: ["define_pipelines"],
        internals._TypingContext: ["init", "refresh", "resolve_function_type"],
        internals._TargetContext: ["load_additional_registries", "post_lowering"],
    }
    for ours, names in overridden.items():
        owners[ours.__name__] = ours.__base__
        used |= {(ours.__name__, name) for name in names}
    assert hasattr(internals.templates.AttributeTemplate, "generic_resolve")
    assert not [f"{owner}.{name}" for owner, name in used if not hasattr(owners[owner], name)]
