"""Which device a process may use, and how tensors get there."""

import contextlib
import functools
import math
import os
from typing import Any

import torch

Device = torch.device | str | int | None

CPU = torch.device("cpu")
# Torch rounds pinned memory up to a power of two and never unlocks it, so larger copies go without.
MOST_PINNED_BYTES = 1 << 27

_NO_GUARD = contextlib.nullcontext()
_default: torch.device | None = None


def _after_fork() -> None:
    global _default
    if _default is not None:  # The parent has asked the driver, so CUDA cannot start in the child.
        _default = CPU


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def in_loader_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


def must_keep_off_cuda() -> bool:
    """Whether this is a DataLoader worker, or was forked after its parent had touched CUDA."""
    return in_loader_worker() or torch.cuda._is_in_bad_fork()


def default_device() -> torch.device:
    """CUDA if this process can use it. It is asked at first use, since asking starts the driver."""
    global _default
    if _default is None:
        has_cuda = not must_keep_off_cuda() and torch.cuda.is_available()
        _default = torch.device("cuda") if has_cuda else CPU
    return _default


def as_device(device: torch.device | str | int) -> torch.device:
    try:
        return CPU if (resolved := torch.device(device)).type == "cpu" else resolved
    except RuntimeError as error:
        raise ValueError(f"device={device!r} is not usable: {error}") from error


def _refuse_capture() -> None:
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "a CUDA graph cannot capture tokenizing; capture only the model, and call the "
            "tokenizer with out= before each replay"
        )


def usable_cuda_device(device: torch.device) -> torch.device:
    """Returns the device with its index, or says why this process cannot use it."""
    if torch.cuda.is_initialized():
        _refuse_capture()
    elif torch.cuda._is_in_bad_fork():
        raise RuntimeError(
            f"device='{device}' was asked for in a process that was forked after its parent "
            "had touched CUDA; use the CPU here, or start the process with 'spawn'"
        )
    elif not torch.cuda.is_available():
        raise RuntimeError(f"device='{device}' was asked for, but torch finds no CUDA device")
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def using(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Makes a CUDA device the current one. Other devices need nothing."""
    if device.type != "cuda" or device.index == torch.cuda.current_device():
        return _NO_GUARD
    return torch.cuda.device(device)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)


class SideStream:
    """Runs a block's device work on a stream of our own, so that it never queues behind a model.

    On the CPU, where Triton's interpreter runs, this does nothing.
    """

    def __init__(self, device: torch.device) -> None:
        self._guard = using(device)
        self._own = _side_stream(device) if device.type == "cuda" else None

    def __enter__(self) -> "SideStream":
        self._guard.__enter__()
        if self._own is not None:
            self._callers = torch.cuda.current_stream(self._own.device_index)
            torch.cuda.set_stream(self._own)
        return self

    def finish(self, kept: torch.Tensor) -> None:
        """Waits for the work. The caller's stream may then use `kept`, which was made here."""
        if self._own is not None:
            kept.record_stream(self._callers)
            self._own.synchronize()

    def __exit__(self, *error: Any) -> None:
        if self._own is not None:
            torch.cuda.set_stream(self._callers)
        self._guard.__exit__(*error)


def host_tensor(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """CPU memory for one copy to or from `device`.

    For CUDA it is pinned, so that the copy does not wait. Torch hands such memory out again only
    once the copy has finished.
    """
    if device.type != "cuda":
        return torch.empty(shape, dtype=dtype, device=CPU)
    with using(device):  # Pinning would otherwise make a context on GPU 0.
        _refuse_capture()  # A stream chooses its route once, and may be read during a capture.
        pins = math.prod(shape) * dtype.itemsize <= MOST_PINNED_BYTES
        return torch.empty(shape, dtype=dtype, device=CPU, pin_memory=pins)


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copies a tensor to a device, on the current stream. From pinned memory it does not wait."""
    return tensor.to(device, non_blocking=device.type == "cuda")


class explaining_memory:
    """Gives advice with any out-of-memory error from its block."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        if isinstance(error, torch.OutOfMemoryError):
            raise torch.OutOfMemoryError(
                f"the batch does not fit in the free memory of {self._device}; "
                "cut its rows with max_length, or take fewer at a time with stream()"
            ) from error
