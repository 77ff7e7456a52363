"""The kernel cache, in fresh processes. Most tests use a copy of `_jit/` with two tiny kernels."""

import compileall
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from py_compile import PycInvalidationMode

import pytest

SOURCE = Path(__file__).parents[2] / "lodestar_torch"
KERNELS = """
from ._jit.compile import entry, kernel
from .{constants} import STEP

@kernel
def step() -> int:
    return max(STEP, 0)

@entry
def add(number: int) -> int:
    return number + step()
"""
# Nothing imports the two `late` modules until a test asks for them.
TINY = {
    "__init__.py": "from . import _jit\nfrom .early import add\n__version__ = '1'\n",
    "early.py": KERNELS.format(constants="step"),
    "step.py": "STEP = 1\n",
    "late.py": KERNELS.format(constants="late_step"),
    "late_step.py": "STEP = 1\n",
}
ADD = "import tiny; print(tiny.add(10))"
ADD_LATE = "import tiny.late; print(tiny.late.add(10))"
# Permission bits stop root only once it has given up its capabilities.
OBEY_PERMISSIONS = """
import ctypes, os
if os.geteuid() == 0:
    header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, none) == 0
"""
COMPILED, LOADED = True, False

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's permissions and paths")


class Install:
    """A folder with a package in it, and the environment of the processes that import it."""

    def __init__(self, folder):
        self.folder, self.package = folder, folder / "tiny"
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")
        } | {"XDG_CACHE_HOME": str(folder / "user"), "PYTHONDONTWRITEBYTECODE": "1"}
        copy_source(SOURCE / "_jit", self.package / "_jit")
        for name, text in TINY.items():
            (self.package / name).write_text(text)

    def run(self, code=ADD, **environment):
        """Returns what the code printed, and whether it compiled a kernel."""
        result = subprocess.run(
            [sys.executable, "-c", code],
            cwd=self.folder,
            env=self.environment | {name: str(value) for name, value in environment.items()},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip(), "compiling kernels" in result.stderr

    def set_step(self, step):
        (self.package / "step.py").write_text(f"STEP = {step}\n")

    def cached(self, under=""):
        return sorted((self.folder / under).rglob("*.nbc"))


def copy_source(source, target):
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))


def upgrade(module):
    """Code that changes a module's constant on disk."""
    return f"import pathlib; pathlib.Path('tiny/{module}.py').write_text('STEP = 2')"


def search(path):
    """Code that makes imports look in a folder or zip file first."""
    return f"import sys; sys.path.insert(0, {str(path)!r}); "


@pytest.fixture
def tiny(tmp_path):
    return Install(tmp_path)


def test_the_real_package_is_cached_until_another_of_its_files_changes(tiny):
    """It runs first from a zip file, and then from a folder."""
    copy_source(SOURCE, tiny.folder / "lodestar_torch")
    archive = shutil.make_archive(tiny.folder / "app", "zip", tiny.folder, "lodestar_torch")
    code = (
        "from lodestar_torch.text.normalize import *; "
        "print(load_normalizer(clean=True).table[ENTRY - 1])"  # This is the size of U+0000.
    )
    assert tiny.run(search(archive) + code, PYTHONHASHSEED=1) == ("0", COMPILED)
    assert tiny.run(search(archive) + code, PYTHONHASHSEED=2) == ("0", LOADED)
    callee = tiny.folder / "lodestar_torch/text/unicode.py"
    callee.write_text(callee.read_text().replace("CONTROL = 1 ", "CONTROL = 0 "))
    assert tiny.run(code) == ("1", COMPILED)


def test_the_compile_command_reaches_every_entry():
    command = [sys.executable, "-m", "lodestar_torch", "--compile"]
    sources = (path.read_text(encoding="utf-8") for path in SOURCE.rglob("*.py"))
    entries = sum(source.count("\n@entry\n") for source in sources)
    assert f"All {entries} kernels" in subprocess.check_output(command, text=True)
    refused = subprocess.run([*command, "--model", "x"], capture_output=True, text=True)
    assert refused.returncode == 2
    assert "takes no other argument" in refused.stderr


def test_an_upgrade_between_the_import_and_the_first_call(tiny):
    assert tiny.run(f"import tiny; {upgrade('step')}; {ADD}") == ("11", COMPILED)
    assert tiny.run() == ("12", COMPILED)
    tiny.set_step(1)
    assert tiny.run(f"import tiny; {upgrade('step')}; {ADD}") == ("11", LOADED)


def test_an_upgrade_before_a_lazy_import(tiny):
    assert tiny.run(f"{ADD}; {upgrade('late_step')}; {ADD_LATE}") == ("11\n12", COMPILED)
    assert tiny.run(ADD_LATE) == ("12", LOADED)
    (tiny.package / "late_step.py").write_text(TINY["late_step.py"])
    assert tiny.run(ADD_LATE) == ("11", COMPILED)
    assert tiny.run(f"{ADD}; {upgrade('late_step')}; {ADD_LATE}") == ("11\n12", LOADED)


def test_it_does_not_matter_which_other_modules_are_imported(tiny):
    assert tiny.run(f"import tiny.late; {ADD}") == ("11", COMPILED)
    assert tiny.run() == ("11", LOADED)
    tiny.set_step(2)
    assert tiny.run() == ("12", COMPILED)
    assert tiny.run(f"import tiny.late; {ADD}") == ("12", LOADED)


@pytest.mark.parametrize("first", ["tiny.step", "tiny._jit"])
def test_a_reload_that_mixes_two_versions_is_not_stored(tiny, first):
    reloads = f"reload({first}); reload(tiny.step)"
    code = f"import tiny; from importlib import reload; {upgrade('step')}; {reloads}; {ADD}"
    assert tiny.run(code) == ("11", COMPILED)  # The kernel's module still holds the old constant.
    assert not tiny.cached()


def test_other_import_hooks_still_work(tiny):
    """One has only Python 3.11's old interface, and one serves a module of the package."""
    code = """
import sys
from importlib.util import spec_from_file_location

class Old:
    def find_module(self, name, path): ...

class Redirect:
    def find_spec(self, name, path, target):
        return spec_from_file_location(name, "patch.py") if name == "tiny.step" else None

sys.meta_path[:0] = Old(), Redirect()
"""
    (tiny.folder / "patch.py").write_text("STEP = 7")
    assert tiny.run(code + ADD) == ("17", COMPILED)
    assert tiny.run() == ("11", COMPILED)
    assert tiny.run(code + ADD) == ("17", LOADED)


def test_stale_bytecode_counts_and_not_the_source_beside_it(tiny):
    compileall.compile_dir(tiny.package, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH)
    tiny.set_step(2)
    assert tiny.run() == ("11", COMPILED)
    for path in list(tiny.package.rglob("*.pyc")):
        path.unlink()
    assert tiny.run() == ("12", COMPILED)
    tiny.set_step(1)
    assert tiny.run() == ("11", LOADED)


def test_bytecode_without_source(tiny):
    for step in 1, 2:
        tiny.set_step(step)
        compileall.compile_dir(tiny.package, legacy=True, force=True)
        for path in list(tiny.package.rglob("*.py")):
            path.unlink()
        assert tiny.run() == (f"1{step}", COMPILED)
        assert tiny.run() == (f"1{step}", LOADED)


@on_linux
def test_a_zipped_install(tiny):
    tiny.package = tiny.package.rename(tiny.folder / "unzipped")
    for step in 1, 2:
        tiny.set_step(step)
        copy_source(tiny.package, tiny.folder / f"{step}/tiny")
        archive = shutil.make_archive(tiny.folder / "app", "zip", tiny.folder / str(step))
        assert tiny.run(search(archive) + ADD) == (f"1{step}", COMPILED)
        assert tiny.run(search(archive) + ADD) == (f"1{step}", LOADED)


def test_kernels_that_depend_on_more_than_the_package_are_not_stored(tiny):
    (tiny.package / "made.py").write_text(
        "from ._jit.compile import entry\n"
        "def make(step):\n"
        "    @entry\n"
        "    def add(number: int) -> int:\n"
        "        return number + step\n"
        "    return add\n"
    )
    outside = TINY["early.py"].replace("from .", "from tiny.")
    (tiny.folder / "outside.py").write_text(outside)
    code = "import outside; from tiny.made import make; "
    assert tiny.run(code + "print(outside.add(0), make(2)(0), make(3)(0))") == ("1 2 3", COMPILED)
    assert not tiny.cached()


def test_each_compiler_and_target_has_its_own_code(tiny):
    assert tiny.run() == ("11", COMPILED)
    for change in (
        "import numba; numba.__version__ += '.1'",
        "import numba, llvmlite; llvmlite.__version__ += '.1'",
        "import numba, sys; sys.version += ' '",
        "import os; os.environ['NUMBA_CPU_NAME'] = 'generic'",
        "import os; os.environ['NUMBA_BOUNDSCHECK'] = '1'",
        "import os; os.environ['NUMBA_OPT'] = '0'",
    ):
        assert tiny.run(f"{change}; {ADD}") == ("11", COMPILED), change
    assert tiny.run() == ("11", LOADED)


def test_code_serves_every_cpu_of_its_level(tiny):
    """Each run poses as another model of CPU, and the last as one of the lowest level."""
    pose = "import llvmlite.binding as llvm; llvm.get_host_cpu_name = lambda: {!r}; "
    features = "import llvmlite.binding as llvm; has = llvm.get_host_cpu_features(); "
    features += "llvm.get_host_cpu_features = lambda: has; "
    assert tiny.run() == ("11", COMPILED)
    assert tiny.run(pose.format("generic") + ADD) == ("11", LOADED)
    if platform.machine() == "x86_64":
        assert tiny.run(f"{features} has['aes'] = not has['aes']; {ADD}") == ("11", LOADED)
        assert tiny.run(f"{features} has['popcnt'] = False; {ADD}") == ("11", COMPILED)


def test_compiling_and_loading_leave_most_of_numba_unimported(tiny):
    code = f"{ADD}; import sys; print('numba.np.linalg' in sys.modules)"
    assert tiny.run(f"import numba; numba.njit(lambda: 0)(); {code}", NUMBA_OPT=1)[0] == "11\nTrue"
    assert [tiny.run(code), tiny.run(code)] == [("11\nFalse", COMPILED), ("11\nFalse", LOADED)]


def test_every_entry_can_be_stored_or_loaded_at_once(tiny):
    start = "import tiny.late; from tiny._jit import compile as jit; "
    assert tiny.run(start + "print(jit.store_all())") == ("2", COMPILED)
    code = f"{start} jit.preload_all(bool); jit.cached = None; {ADD}; {ADD_LATE}"
    assert tiny.run(code) == ("11\n11", LOADED)


def test_code_is_not_stored_once_a_setting_has_changed(tiny):
    """Numba reads the environment again as it compiles, which is after the look-up."""
    code = f"import os, tiny; os.environ['NUMBA_BOUNDSCHECK'] = '1'; {ADD}"
    assert tiny.run(code) == ("11", COMPILED)
    assert not tiny.cached()


@pytest.mark.parametrize("damage", ["zeroed", "truncated", "emptied", "swapped"])
def test_a_damaged_file_is_rebuilt(tiny, damage):
    both = f"{ADD}; {ADD_LATE}"
    (tiny.package / "late_step.py").write_text("STEP = 5")
    assert tiny.run(both) == ("11\n15", COMPILED)
    path, other = tiny.cached()
    data = path.read_bytes()
    third = len(data) // 3
    path.write_bytes(
        {
            "zeroed": data[:third] + bytes(1024) + data[third + 1024 :],
            "truncated": data[:third],
            "emptied": b"",
            "swapped": other.read_bytes(),
        }[damage]
    )
    assert tiny.run(both) == ("11\n15", COMPILED)
    assert tiny.run(both) == ("11\n15", LOADED)


def test_several_processes_write_at_once(tiny):
    with ThreadPoolExecutor(4) as pool:
        assert [output for output, _ in pool.map(tiny.run, [ADD] * 4)] == ["11"] * 4
    assert tiny.run() == ("11", LOADED)
    [path] = tiny.cached()
    assert list(path.parent.glob("*.partial")) == []


@on_linux
def test_a_write_that_fails_halfway_leaves_nothing(tiny):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))"
    assert tiny.run(f"{limit}; {ADD}") == ("11", COMPILED)
    assert not [path for path in tiny.package.glob("__pycache__/**/*") if path.is_file()]


def test_numba_cache_dir_takes_the_place_of_the_usual_folder(tiny):
    assert tiny.run() == ("11", COMPILED)
    assert tiny.run(NUMBA_CACHE_DIR=tiny.folder / "chosen") == ("11", COMPILED)
    assert tiny.run(NUMBA_CACHE_DIR=tiny.folder / "chosen") == ("11", LOADED)
    assert len(tiny.cached("chosen")) == len(tiny.cached("tiny")) == 1


def test_the_cache_moves_with_the_package(tiny):
    assert tiny.run() == ("11", COMPILED)
    (tiny.folder / "moved").mkdir()
    tiny.package.rename(tiny.folder / "moved/tiny")
    assert tiny.run(search(tiny.folder / "moved") + ADD) == ("11", LOADED)


@on_linux
@pytest.mark.parametrize(("built_in", "chosen"), [("", ""), ("image", "image"), ("", "scratch")])
def test_a_read_only_cache(tiny, built_in, chosen):
    assert tiny.run(f"import os; os.umask(0o22); {ADD}", NUMBA_CACHE_DIR=built_in)[1] == COMPILED
    [built] = tiny.cached()
    assert built.stat().st_mode & built.parent.stat().st_mode & 0o004  # Other users can read it.
    for path in [*tiny.folder.rglob("*")]:
        path.chmod(0o555)
    tiny.environment["NUMBA_CACHE_DIR"] = chosen
    assert tiny.run(OBEY_PERMISSIONS + ADD) == ("11", LOADED)
    # What the image lacks goes to a folder that can be written.
    assert tiny.run(OBEY_PERMISSIONS + ADD_LATE) == ("11", COMPILED)
    assert tiny.run(OBEY_PERMISSIONS + ADD_LATE) == ("11", LOADED)
    assert len(tiny.cached("scratch" if chosen == "scratch" else "user")) == 1


@on_linux
def test_with_nowhere_to_write_each_process_compiles(tiny):
    for name in "tiny/__pycache__", "user":
        (tiny.folder / name).touch()  # A file in a folder's place stops even root.
    assert [tiny.run(), tiny.run()] == [("11", COMPILED)] * 2
    with pytest.raises(AssertionError, match="OSError: the kernels cannot be stored"):
        tiny.run("from tiny._jit.compile import store_all; store_all()")


def test_edits_push_out_old_code_but_not_code_in_use(tiny):
    """Step 0 stands for a version at the same path, as in a container that shares the folder."""
    for step in range(6):
        tiny.set_step(step)
        assert tiny.run() == (f"1{step}", COMPILED)
        if step in (3, 5):
            tiny.set_step(0)
            assert tiny.run() == ("10", LOADED)
    assert len(tiny.cached()) == 4


def test_edits_never_push_out_another_install_or_release(tiny):
    other = Install(tiny.folder / "other")
    for install in tiny, other:
        install.environment["NUMBA_CACHE_DIR"] = str(tiny.folder / "shared")
    release = f"import tiny; tiny.__version__ = '0'; {ADD}"
    assert [other.run(), tiny.run(release)] == [("11", COMPILED)] * 2
    for step in range(2, 7):
        tiny.set_step(step)
        assert tiny.run() == (f"1{step}", COMPILED)
    tiny.set_step(1)
    assert [other.run(), tiny.run(release)] == [("11", LOADED)] * 2


def test_files_of_kernels_that_are_gone_do_not_pile_up(tiny):
    tiny.run()
    [path] = tiny.cached()
    for number in range(1100):
        left = path.with_name(f"renamed{number}.nbc")
        left.touch()
        os.utime(left, (number, number))
    assert tiny.run(ADD_LATE) == ("11", COMPILED)
    assert len(tiny.cached()) == 1000
    assert tiny.run(f"{ADD}; {ADD_LATE}") == ("11\n11", LOADED)


def test_files_dated_in_the_future_do_not_push_out_a_new_one(tiny):
    tiny.run()
    [path] = tiny.cached()
    for number in range(4):
        os.utime(shutil.copy(path, path.with_suffix(f".{number}.nbc")), (1 << 32, 1 << 32))
    tiny.set_step(2)
    assert [tiny.run(), tiny.run()] == [("12", COMPILED), ("12", LOADED)]


def test_numba_disable_jit_applies_only_to_the_users_own_functions(tiny):
    code = f"{ADD}; import numba; print(type(numba.njit(lambda: 0)).__name__)"
    assert tiny.run(code, NUMBA_DISABLE_JIT=1) == ("11\nfunction", COMPILED)
    assert tiny.run(code, NUMBA_DISABLE_JIT=1) == ("11\nfunction", LOADED)
