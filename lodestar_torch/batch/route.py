"""Chooses the device, and the matcher that serves it."""

import functools
import os
import warnings
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch

from ..match.pieces import Pieces
from ..match.tokens import Tokens
from ..text.parcel import Parcel
from ..text.words import SLACK
from ..vocab.template import Frame
from .layout import Layout, describe_columns
from .plan import ROW_CELLS

Matcher = Literal["auto", "cpu", "triton"]
Device = torch.device | str | int | None

CPU = torch.device("cpu")


def check_matcher(matcher: Matcher) -> Matcher:
    if matcher not in get_args(Matcher):
        raise ValueError(f"matcher must be 'auto', 'cpu' or 'triton', not {matcher!r}")
    return matcher


_default: torch.device | None = None


def _after_fork() -> None:
    global _default
    if _default is not None or torch.cuda.is_initialized():  # then CUDA cannot start in the child
        _default = CPU


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def in_loader_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


def default_device() -> torch.device:
    """CUDA if this process can use it. Asked at first use, since even asking starts the driver."""
    global _default
    if _default is None:
        _default = (
            torch.device("cuda") if not in_loader_worker() and torch.cuda.is_available() else CPU
        )
    return _default


def as_device(device: torch.device | str | int) -> torch.device:
    try:
        return CPU if (resolved := torch.device(device)).type == "cpu" else resolved
    except RuntimeError as error:
        raise ValueError(f"device={device!r} is not usable: {error}") from error


@dataclass(frozen=True, slots=True)
class Route:
    device: torch.device  # where the tensors go
    triton: bool


ON_CPU = Route(CPU, False)


def choose_route(matcher: Matcher, device: torch.device) -> Route:
    if device.type == "cuda":
        if not torch.cuda.is_available():
            raise RuntimeError(f"device='{device}' was asked for, but torch finds no CUDA device")
        if device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
    return Route(device, _uses_triton(matcher, device))


def _uses_triton(matcher: Matcher, device: torch.device) -> bool:
    if matcher != "triton":
        return matcher == "auto" and device.type == "cuda" and _works_or_warn(device)
    if device.type != "cuda" and (device != CPU or os.environ.get("TRITON_INTERPRET") != "1"):
        raise RuntimeError(
            "matcher='triton' needs a CUDA device, or device='cpu' with TRITON_INTERPRET=1 set "
            "before Triton is imported"
        )
    if (error := _triton_failure(device)) is not None:
        raise RuntimeError(f"matcher='triton' needs a working Triton: {error!r}") from error
    return True


@functools.cache
def _works_or_warn(device: torch.device) -> bool:
    if (error := _triton_failure(device)) is not None:
        message = (
            f"Triton does not work here ({error!r}); matching on the CPU and copying to {device}"
        )
        warnings.warn(message, stacklevel=2)
    return error is None


@functools.cache
def _triton_failure(device: torch.device) -> Exception | None:
    """Makes a batch of one word, since a missing C compiler or driver shows only at a launch."""
    pieces = Pieces({"a": 0}, prefix="##", unknown_id=0, max_chars=1, added_ids=())
    parcel = Parcel.empty(SLACK, 1, 1, aligned=False, pinned=False)
    text, starts, ends, text_ends, _ = parcel.arrays()
    text[:], starts[:], ends[:], text_ends[:] = ord("a"), 0, 1, 1
    layout = Layout(columns=describe_columns(["input_ids"], Frame(), 0))
    try:
        from ..match import cuda
        from . import triton_fill

        ids = cuda.match(pieces, parcel, device, Tokens())
        out = torch.empty(1, 1, 1, dtype=torch.int64, device=device)
        triton_fill.fill(layout, np.zeros(ROW_CELLS, np.int64), ids, 1, [out])
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        return error
    return None
