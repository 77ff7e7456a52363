"""Chooses the matcher for each batch, and decides whether Triton can be trusted on a device."""

import functools
import os
import warnings
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import torch

from ..models.words import WordEncoder
from .devices import CPU, usable_cuda_device
from .scratch import CallScratch

Matcher = Literal["auto", "cpu", "triton"]
# This returns what is wrong with Triton on a device, or None if it can be trusted there.
Probe = Callable[[torch.device], Exception | None]

# `auto` matches on CUDA from this much text for each thread that would otherwise match it.
TRITON_BYTES_PER_THREAD = 120_000
_MOST_COUNTED_THREADS = 4  # On an H100, the break-even did not grow with more threads than this.
# A character gives at most 16 bytes of words, so `auto` never meets the Triton route's limit.
_MOST_AUTO_CHARS = 120_000_000


class Route(NamedTuple):
    """Where a batch goes, and how its matcher is chosen."""

    device: torch.device
    # It is asked once the texts have been located. Without it, the CPU matches them.
    takes_triton: Callable[[CallScratch], bool] | None = None


ON_CPU = Route(CPU)


def always_triton(device: torch.device) -> Route:
    return Route(device, lambda scratch: True)


def check_matcher(matcher: Matcher) -> Matcher:
    if matcher not in get_args(Matcher):
        raise ValueError(f"matcher must be 'auto', 'cpu' or 'triton', not {matcher!r}")
    return matcher


def choose_route(matcher: Matcher, device: torch.device, probe: Probe) -> Route:
    """Returns the route, or raises a `RuntimeError` if the device or matcher cannot be used."""
    is_cuda = device.type == "cuda"
    if is_cuda:
        device = usable_cuda_device(device)
    if is_cuda and matcher == "auto":
        return Route(device, functools.partial(_is_worth_triton, probe))
    if matcher != "triton":
        return Route(device)
    if not is_cuda and (device != CPU or os.environ.get("TRITON_INTERPRET") != "1"):
        raise RuntimeError(
            "matcher='triton' needs a CUDA device, or device='cpu' with TRITON_INTERPRET=1 set "
            "before Triton is imported"
        )
    if (error := probe(device)) is not None:
        raise RuntimeError(f"matcher='triton' needs a working Triton: {error!r}") from error
    return always_triton(device)


def triton_threshold(threads: int) -> int:
    """Returns how many bytes of text a batch needs before `auto` matches it on CUDA."""
    return TRITON_BYTES_PER_THREAD * min(threads, _MOST_COUNTED_THREADS)


def _is_worth_triton(probe: Probe, scratch: CallScratch) -> bool:
    """Tells whether `auto` should match a batch on CUDA.

    It is no use for offsets, which need the ids back on the CPU. Nor is it for an encoder without a
    kernel, whose steps in Python take far longer than any matcher.
    """
    return (
        scratch.chunks.text_size >= triton_threshold(scratch.chunks.pool.size)
        and scratch.size <= _MOST_AUTO_CHARS
        and not scratch.request.aligned
        and isinstance(scratch.encoder, WordEncoder)
        and scratch.encoder.stage.is_compiled
        and _is_trusted(probe, scratch.device)
    )


@functools.cache
def _is_trusted(probe: Probe, device: torch.device) -> bool:
    if (error := probe(device)) is not None:
        message = f"Triton is not usable on {device} ({error!r}), so words are matched on the CPU"
        warnings.warn(message, stacklevel=2)
    return error is None
