"""Keeps each entry's machine code on disk, from one process to the next.

A file is a checksum, the digests of the modules that its writer had imported, and the machine code.
A process uses it only if the checksum holds and none of those modules differs from its own.

Numba's own cache is not used. It looks only at the kernel's source file as it is on disk, trusts
what it reads, and ignores a folder that it cannot write to.
"""

import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numba
from numba import config

from . import PACKAGE, digest, imported
from .internals import user_cache_dir
from .machine import target_cpu

_MOST_VERSIONS = 4  # An entry keeps this many for each release and target.
_MOST_FILES = 1000  # Old releases and renamed entries also leave files in a folder.
_CHECKSUM_SIZE = hashlib.sha256().digest_size


class Built(NamedTuple):
    """An entry's machine code, and the symbols of the other entries that it calls."""

    object_file: bytes
    callees: list[str]


def cached(function: Callable[..., Any], build: Callable[[], Built]) -> Built:
    """Loads an entry's machine code, or else builds and stores it. Hold the compiler lock."""
    modules = imported.copy()
    is_nested = "<locals>" in function.__qualname__  # Then it may depend on a caller's values.
    if is_nested or function.__module__ not in modules or None in modules.values():
        return build()
    release = getattr(sys.modules[PACKAGE], "__version__", None)
    stem = f"{function.__module__}.{function.__name__}.{digest((release, _first_target()))}"
    writable, read_only = _folders()
    for folder in writable + read_only:
        if machine_code := _load(folder, stem, modules):
            return machine_code
    machine_code = build()
    # If a setting has changed, some of the kernels in this code may have the old one.
    if writable and _target() == _first_target():
        with suppress(OSError):  # A full disk costs a compile next time, and nothing more.
            _store(writable[0], stem, modules, machine_code)
    return machine_code


def _target() -> tuple[object, ...]:
    """Returns all that decides the machine code, apart from the package's own code."""
    return (
        (sys.version, numba.__version__, llvmlite.__version__),
        target_cpu(),
        (bool(config.BOUNDSCHECK), config.DEBUGINFO_DEFAULT),
        (config.OPT, config.LOOP_VECTORIZE, config.SLP_VECTORIZE),
    )


_first_target = functools.cache(_target)


def _folders() -> tuple[list[Path], list[Path]]:
    """Returns the first cache folder that is writable, and all those that are not."""
    package = Path(__file__).absolute().parent.parent
    install = f"{PACKAGE}-{digest(str(package))}"
    places = [Path(config.CACHE_DIR, install)] if config.CACHE_DIR else []
    if package.is_dir():
        places.append(package / "__pycache__" / "kernels")
    places.append(Path(user_cache_dir("numba", appauthor=False), install))
    writable: list[Path] = []
    read_only: list[Path] = []
    for place in places:
        if not writable:
            with suppress(OSError):
                place.mkdir(parents=True, exist_ok=True)
        (writable if os.access(place, os.W_OK) else read_only).append(place)
    return writable[:1], read_only


def _latest_first(folder: Path, prefix: str = "") -> list[Path]:
    """Returns a folder's files, with the most recently used first."""
    times = {}
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.startswith(prefix):
                with suppress(OSError):  # Another process has just removed it.
                    times[folder / name] = (folder / name).stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)


def _checksum(path: Path, body: bytes) -> bytes:
    """The checksum covers the name too, so that one entry's file cannot pass for another's."""
    return hashlib.sha256(os.fsencode(path.name) + body).digest()


def _load(folder: Path, stem: str, modules: dict[str, str | None]) -> Built | None:
    for rank, path in enumerate(_latest_first(folder, stem)):
        try:
            data = path.read_bytes()
        except OSError:
            continue
        checksum, body = data[:_CHECKSUM_SIZE], data[_CHECKSUM_SIZE:]
        if checksum != _checksum(path, body):
            continue
        theirs, machine_code = pickle.loads(body)
        # The entry cannot depend on a module that only one of the two processes has imported.
        if all(theirs.get(name, ours) == ours for name, ours in modules.items()):
            if rank:
                with suppress(OSError):
                    os.utime(path)  # This keeps a version in use from being removed.
            return Built(*machine_code)
    return None


def _store(folder: Path, stem: str, modules: dict[str, str | None], machine_code: Built) -> None:
    """Readers see all of the file or none of it, however many processes write it at once."""
    path = folder / f"{stem}.{digest(sorted(modules.items()))}.nbc"
    body = pickle.dumps((modules, tuple(machine_code)))
    partial = folder / f"{uuid.uuid4().hex}.partial"
    try:
        partial.write_bytes(_checksum(path, body) + body)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    for old in _latest_first(folder, stem)[_MOST_VERSIONS:] + _latest_first(folder)[_MOST_FILES:]:
        if old != path:  # Another machine's clock may have dated the rest later.
            old.unlink(missing_ok=True)
