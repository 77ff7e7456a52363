"""Turns planned rows into the tensors that the caller gets."""

import warnings

import numpy as np
import torch

from ..jit.memory import Int64s, Ints
from .batch import Alignment, Batch, Ragged
from .fill import IDS, OFFSETS, RAGGED, WORD_IDS, fill_bounds, fill_columns
from .job import Job
from .pipeline import explaining_memory, too_many_positions
from .request import Request
from .route import CPU

_LAZY_POSITIONS = 1 << 22
_CALLERS_LINE = 5  # width_of, padded, the tokenizer's `_batch` and `__call__`, then the caller
_NO_SAMPLES = np.empty(0, np.int64)


def width_of(request: Request, job: Job) -> int:
    """The output's width, once that is known to be allowed."""
    longest = job.longest
    width = longest if longest > request.least_width else request.least_width
    width += -width % request.multiple
    if job.rows * width > request.max_positions:
        error = too_many_positions(request, job.rows, width, job.shares.plan.sample)
        job.release()
        raise error
    if not request.pads and job.shares.plan.shortest < longest:
        job.release()
        raise ValueError(
            "the rows differ in length, so without padding they make no tensor; leave padding on, "
            "or use encode_ragged()"
        )
    if longest > request.usual_width:
        message = (
            f"a row is longer than the model's limit of {request.usual_width} tokens and was left "
            "whole; pass max_length or truncation=True to cut it"
        )
        warnings.warn(message, stacklevel=_CALLERS_LINE)
    return width


def deliver(array: Ints, device: torch.device) -> torch.Tensor:
    """To CUDA by way of pinned memory, so that the caller does not wait for the device."""
    tensor = torch.from_numpy(array)
    if device is CPU:
        return tensor
    with explaining_memory(device):
        return (
            tensor.pin_memory().to(device, non_blocking=True)
            if device.type == "cuda"
            else tensor.to(device)
        )


def planes(
    request: Request, job: Job, shape: tuple[int, ...], width: int, device: torch.device
) -> torch.Tensor:
    """The first `shape[0]` columns, as one tensor."""
    ids, pinned = job.device_ids, device.type == "cuda"
    with explaining_memory(device):
        if ids is None:
            out = torch.empty(shape, dtype=request.dtype, device=CPU, pin_memory=pinned)
            fill_columns(job.filling, IDS, 0, shape[0], out.numpy(), width)
            return out.to(device, non_blocking=pinned)
        from . import triton_fill

        out = torch.empty(shape, dtype=request.dtype, device=ids.device)
        triton_fill.fill(request.layout, job.planned_rows(), ids, width, [out])
        return out


def _on_cpu(request: Request, job: Job, shape: tuple[int, ...], width: int) -> Ints:
    """Like `planes`, as an array, which is quicker to make and to slice."""
    if job.device_ids is not None:
        return planes(request, job, shape, width, CPU).cpu().numpy()
    count = shape[0]
    if shape[1] * width > _LAZY_POSITIONS and request.ends_in_zeros:
        # Most of a huge batch's cost is the system's, in supplying pages: zeros can do without.
        array = np.zeros(shape, request.numpy_dtype)
        fill_columns(job.filling, IDS, 0, count - 1, array[:-1], width)
        return array
    array = np.empty(shape, request.numpy_dtype)
    fill_columns(job.filling, IDS, 0, count, array, width)
    return array


def align(request: Request, job: Job, shape: tuple[int, ...], width: int) -> Alignment:
    offsets, first = np.empty((*shape, 2), request.numpy_dtype), len(request.names)
    ids = np.empty((2, *shape), np.int32)
    fill_columns(job.filling, OFFSETS, first, 1, offsets, width)
    fill_columns(job.filling, WORD_IDS, first + 1, 2, ids, width)
    return Alignment(offsets, *ids)


def row_bounds(job: Job) -> Int64s:
    """Of the rows laid end to end without padding."""
    fill_bounds(job.shares, bounds := np.empty(job.rows + 1, np.int64), _NO_SAMPLES)
    return bounds


def row_samples(job: Job) -> Int64s:
    samples = np.empty(job.rows, np.int64)
    fill_bounds(job.shares, np.empty(job.rows + 1, np.int64), samples)
    return samples


def padded(request: Request, job: Job, device: torch.device, one_storage: bool = False) -> Batch:
    rows, width = job.rows, width_of(request, job)
    shape, batch = (len(request.names), rows, width), Batch()
    if device is CPU:
        array = _on_cpu(request, job, shape, width)
        if one_storage:
            batch.hold_planes(request.names, torch.from_numpy(array))
        else:
            for i, name in enumerate(request.names):
                batch[name] = torch.from_numpy(array[i])
    else:
        batch.hold_planes(request.names, planes(request, job, shape, width, device))
    if request.aligned:
        batch.alignment = alignment = align(request, job, (rows, width), width)
        if request.keywords.return_offsets_mapping:
            batch["offset_mapping"] = deliver(alignment.offsets, device)
    if request.overflow:
        batch._samples = samples = row_samples(job)
        batch["overflow_to_sample_mapping"] = deliver(samples.astype(request.numpy_dtype), device)
    job.release()
    return batch


def ragged(request: Request, job: Job, device: torch.device) -> Ragged:
    bounds, shape = row_bounds(job), (1, job.total)
    if device is CPU:
        ids = torch.from_numpy(_on_cpu(request, job, shape, RAGGED)[0])
    else:
        ids = planes(request, job, shape, RAGGED, device)[0]
    job.release()
    return Ragged(ids, deliver(bounds, device))


def counts(job: Job) -> Int64s:
    bounds = row_bounds(job)
    job.release()
    return bounds[1:] - bounds[:-1]


def one_row(request: Request, job: Job) -> tuple[Ints, Alignment | None]:
    """A single text's ids on the CPU, and its alignment if the request has one."""
    ids = _on_cpu(request, job, (1, job.longest), RAGGED)[0]
    alignment = align(request, job, ids.shape, RAGGED) if request.aligned else None
    job.release()
    return ids, alignment
