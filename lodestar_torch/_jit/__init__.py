"""This package compiles the CPU kernels, and gives them their memory and their threads.

This file runs before the package's other modules, and records the code that each is imported with.
The kernel cache goes by that record, because the source on disk may be other code. The package can
be upgraded under a running process, and a `.pyc` file can be stale or have no source at all.
"""

import copy
import hashlib
import sys
import traceback
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import CodeType
from typing import Any

PACKAGE = __name__.partition(".")[0]

# File names and line numbers are left out, so that an install can be moved.
_meaning = attrgetter(
    *("co_code", "co_exceptiontable", "co_flags", "co_qualname", "co_names"),
    *("co_varnames", "co_cellvars", "co_freevars"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
)


def digest(value: object) -> str:
    """Returns a short hash of code or plain data, which is the same in every process."""
    return hashlib.sha256(repr(_plain(value)).encode()).hexdigest()[:16]


def _plain(value: object) -> object:
    if isinstance(value, CodeType):
        return _meaning(value), [*map(_plain, value.co_consts)]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == PACKAGE


def _imported_so_far() -> dict[str, str | None]:
    """Returns the first record. Only a module that is still running can show its code."""
    running = {
        frame.f_globals.get("__name__"): frame.f_code
        for frame, _ in traceback.walk_stack(sys._getframe())
        if frame.f_code.co_name == "<module>"
    }
    names = filter(_is_ours, list(sys.modules))
    return {name: digest(running[name]) if name in running else None for name in names}


# This maps each module's name to the digest of its code, or to None if that is not known.
# If this file is reloaded, the record carries on.
imported: dict[str, str | None] = globals().get("imported") or _imported_so_far()


class _Recorder:
    """This import hook leaves the work to the other finders, and notes the code they load."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not _is_ours(name):
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = (finder for finder in later if hasattr(finder, "find_spec"))
        specs = (finder.find_spec(name, path, target) for finder in finders)
        spec = next(filter(None, specs), None)
        if spec and (get_code := getattr(spec.loader, "get_code", None)):

            def get_and_record(name: str) -> CodeType:
                code = get_code(name)
                current = digest(code)
                if imported.setdefault(name, current) != current:
                    imported[name] = None  # After a reload, old and new code are both in use.
                return code

            loader: Any = copy.copy(spec.loader)  # A zip file's modules share one loader.
            loader.get_code, spec.loader = get_and_record, loader
        return spec


sys.meta_path.insert(0, _Recorder())
