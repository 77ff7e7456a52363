"""Turns planned rows into the tensors that the caller gets. `Pipeline.run` calls these."""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..batch.batch import Alignment, Batch, Ragged
from ..batch.fill import RAGGED
from ..batch.plan import padded_width
from ..batch.request import Request
from . import ragged_upload
from .devices import CPU, explaining_memory, host_tensor, upload
from .fill_chunks import IDS, OFFSETS, WORD_IDS, fill_bounds, fill_columns, fill_samples
from .scratch import CallScratch

_LAZY_POSITIONS = 1 << 22
# A warning skips its own function, `width_of`, `padded`, `run` and `__call__` to reach the caller.
_CALLERS_LINE = 6
_INT64 = np.dtype(np.int64)


def width_of(scratch: CallScratch) -> int:
    """Returns the output's width. Refuses a batch that is too large, and warns of an uncut row."""
    request, longest = scratch.request, scratch.longest
    width = padded_width(longest, request.least_width, request.multiple)
    if scratch.rows * width > request.max_positions:
        raise request.too_many_positions(
            scratch.rows, width, scratch.first_row + scratch.chunks.plan.sample
        )
    if not request.pads and scratch.chunks.plan.shortest < longest:
        raise ValueError(
            "the rows differ in length, so without padding they make no tensor; leave padding on, "
            "or use encode_ragged()"
        )
    if longest > request.usual_width:
        warn_of_long_row(request)
    return width


def warn_of_long_row(request: Request) -> None:
    message = (
        f"a row is longer than the model's limit of {request.usual_width} tokens and was left "
        "whole; pass max_length or truncation=True to cut it"
    )
    warnings.warn(message, stacklevel=_CALLERS_LINE)


def deliver(array: NDArray[np.signedinteger], device: torch.device) -> torch.Tensor:
    """Makes a tensor of an array, on any device, without waiting for that device."""
    tensor = torch.from_numpy(array)
    if device is CPU:
        return tensor
    with explaining_memory(device):
        return upload(host_tensor(array.shape, tensor.dtype, device).copy_(tensor), device)


def result(array: NDArray[Any], scratch: CallScratch) -> Any:
    """Returns an array as the call's other outputs are: as it is, or as a tensor on its device."""
    return deliver(array, scratch.device) if scratch.request.gives_tensors else array


def as_returned(array: NDArray[Any], request: Request) -> Any:
    """Returns an array as it is if the call gives arrays, and otherwise as a CPU tensor."""
    return torch.from_numpy(array) if request.gives_tensors else array


def planes_for(scratch: CallScratch, shape: tuple[int, ...], width: int) -> torch.Tensor:
    """Returns the first `shape[0]` columns as one tensor, on the call's device or ready for it.

    If the shape has more rows than were planned, the rest are padding.
    """
    if scratch.device_ids is not None:
        from . import triton_fill

        return triton_fill.planes(scratch, scratch.device_ids, shape, width)
    if ragged_upload.pays(scratch.request, shape, device := scratch.device):
        return ragged_upload.planes(scratch, shape, width, device)
    out = host_tensor(shape, scratch.request.dtype, device)
    fill_columns(scratch.filling, IDS, 0, shape[0], out.numpy(), width)
    return out


def planes(scratch: CallScratch, shape: tuple[int, ...], width: int) -> torch.Tensor:
    """Returns what `planes_for` does, but always on the device."""
    with explaining_memory(scratch.device):
        return upload(planes_for(scratch, shape, width), scratch.device)


def _on_cpu(scratch: CallScratch, shape: tuple[int, ...], width: int) -> NDArray[np.signedinteger]:
    """Returns what `planes` does as an array, which is quicker to make and to slice."""
    if scratch.device_ids is not None:
        return planes(scratch, shape, width).cpu().numpy()
    request, count = scratch.request, shape[0]
    if shape[1] * width > _LAZY_POSITIONS and request.ends_in_zeros:
        # Most of a huge batch's time goes on new pages, and zeros that are never written need none.
        array = np.zeros(shape, request.numpy_dtype)
        fill_columns(scratch.filling, IDS, 0, count - 1, array[:-1], width)
        return array
    array = np.empty(shape, request.numpy_dtype)
    fill_columns(scratch.filling, IDS, 0, count, array, width)
    return array


def align(scratch: CallScratch, shape: tuple[int, ...], width: int) -> Alignment:
    """Returns each position's offsets, word id and sequence id."""
    request = scratch.request
    offsets, first = np.empty((*shape, 2), request.numpy_dtype), len(request.names)
    ids = np.empty((2, *shape), np.int32)
    fill_columns(scratch.filling, OFFSETS, first, 1, offsets, width)
    fill_columns(scratch.filling, WORD_IDS, first + 1, 2, ids, width)
    return Alignment(offsets, ids[0], ids[1])


def row_bounds(scratch: CallScratch) -> NDArray[np.int64]:
    """Returns where each row starts and ends when the rows lie end to end without padding."""
    fill_bounds(scratch.filling, bounds := np.empty(scratch.rows + 1, _INT64))
    return bounds


def row_samples(scratch: CallScratch) -> NDArray[np.int64]:
    fill_samples(scratch.chunks, samples := np.empty(scratch.rows, _INT64))
    return samples


def padded(scratch: CallScratch, one_storage: bool = False) -> Batch:
    """Returns the call's batch.

    With `one_storage`, CPU tensors share one block of memory, to leave a process in one piece.
    """
    request, rows, width = scratch.request, scratch.rows, width_of(scratch)
    batch = filled(scratch, (len(request.names), rows, width), width, one_storage)
    if request.overflow:
        batch._samples = row_samples(scratch)
    return completed(batch, scratch, (rows, width), width)


def filled(scratch: CallScratch, shape: tuple[int, ...], width: int, one_storage: bool) -> Batch:
    """Returns a batch that holds the request's columns."""
    request, batch = scratch.request, Batch()
    if scratch.device is not CPU and request.gives_tensors:
        batch.hold_planes(request.names, planes(scratch, shape, width))
        return batch
    array = _on_cpu(scratch, shape, width)
    if one_storage:
        batch.hold_planes(request.names, torch.from_numpy(array))
    elif request.gives_tensors:
        for i, name in enumerate(request.names):
            batch[name] = torch.from_numpy(array[i])
    else:
        batch.update(zip(request.names, array, strict=True))
    return batch


def completed(batch: Batch, scratch: CallScratch, shape: tuple[int, ...], width: int) -> Batch:
    """Adds what the CPU works out on every route: the alignment, and each window's sample."""
    request = scratch.request
    if request.aligned:
        batch.alignment = alignment = align(scratch, shape, width)
        if request.keywords["return_offsets_mapping"]:
            batch["offset_mapping"] = result(alignment.offsets, scratch)
    if request.overflow and (samples := batch._samples) is not None:
        batch["overflow_to_sample_mapping"] = result(samples.astype(request.numpy_dtype), scratch)
    return finished(batch, scratch)


def finished(batch: Batch, scratch: CallScratch) -> Batch:
    """Records which pipeline and which matcher made a batch."""
    batch.__dict__["_maker"] = scratch.maker
    if scratch.device_ids is not None:
        batch.matcher = "triton"
    return batch


def ragged_ids(scratch: CallScratch) -> NDArray[np.signedinteger]:
    return _on_cpu(scratch, (1, scratch.total), RAGGED)[0]


def ragged(scratch: CallScratch) -> Ragged:
    if scratch.device is CPU:
        ids = torch.from_numpy(ragged_ids(scratch))
    else:
        ids = planes(scratch, (1, scratch.total), RAGGED)[0]
    return Ragged(ids, deliver(row_bounds(scratch), scratch.device))


def counts(scratch: CallScratch) -> NDArray[np.int64]:
    """Returns each row's number of tokens."""
    bounds = row_bounds(scratch)
    return bounds[1:] - bounds[:-1]


def total(scratch: CallScratch) -> int:
    return scratch.total
