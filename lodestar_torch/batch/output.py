"""Turns planned rows into the tensors that the caller gets."""

import warnings

import numpy as np
import torch

from ..jit.memory import Int64s, Ints
from . import ragged_upload
from .batch import Alignment, Batch, Ragged
from .devices import CPU, explaining_memory, host_tensor, upload
from .fill import IDS, OFFSETS, RAGGED, WORD_IDS, fill_bounds, fill_columns, fill_samples
from .job import Job
from .pipeline import too_many_positions

_LAZY_POSITIONS = 1 << 22
_CALLERS_LINE = 5  # width_of, padded, the tokenizer's `_batch` and `__call__`, then the caller
_INT64 = np.dtype(np.int64)


def width_of(job: Job) -> int:
    """The output's width, once that is known to be allowed."""
    request, longest = job.request, job.longest
    width = longest if longest > request.least_width else request.least_width
    width += -width % request.multiple
    if job.rows * width > request.max_positions:
        raise too_many_positions(request, job.rows, width, job.shares.plan.sample)
    if not request.pads and job.shares.plan.shortest < longest:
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
    """Makes a tensor of an array, on any device, without waiting for that device."""
    tensor = torch.from_numpy(array)
    if device is CPU:
        return tensor
    with explaining_memory(device):
        return upload(host_tensor(array.shape, tensor.dtype, device).copy_(tensor), device)


def planes_for(job: Job, shape: tuple[int, ...], width: int, device: torch.device) -> torch.Tensor:
    """The first `shape[0]` columns as one tensor, either on `device` or ready to be copied there.

    If the shape has more rows than the job, the rest are padding.
    """
    if job.device_ids is not None:
        from . import triton_fill

        return triton_fill.planes(job, job.device_ids, shape, width)
    if ragged_upload.pays(job, shape, device):
        return ragged_upload.planes(job, shape, width, device)
    out = host_tensor(shape, job.request.dtype, device)
    fill_columns(job.filling, IDS, 0, shape[0], out.numpy(), width)
    return out


def planes(job: Job, shape: tuple[int, ...], width: int, device: torch.device) -> torch.Tensor:
    """Like `planes_for`, but always on the device."""
    with explaining_memory(device):
        return upload(planes_for(job, shape, width, device), device)


def _on_cpu(job: Job, shape: tuple[int, ...], width: int) -> Ints:
    """Like `planes`, as an array, which is quicker to make and to slice."""
    if job.device_ids is not None:
        return planes(job, shape, width, job.device_ids.device).cpu().numpy()
    request, count = job.request, shape[0]
    if shape[1] * width > _LAZY_POSITIONS and request.ends_in_zeros:
        # Most of a huge batch's cost is the system's, in supplying pages: zeros can do without.
        array = np.zeros(shape, request.numpy_dtype)
        fill_columns(job.filling, IDS, 0, count - 1, array[:-1], width)
        return array
    array = np.empty(shape, request.numpy_dtype)
    fill_columns(job.filling, IDS, 0, count, array, width)
    return array


def align(job: Job, shape: tuple[int, ...], width: int) -> Alignment:
    request = job.request
    offsets, first = np.empty((*shape, 2), request.numpy_dtype), len(request.names)
    ids = np.empty((2, *shape), np.int32)
    fill_columns(job.filling, OFFSETS, first, 1, offsets, width)
    fill_columns(job.filling, WORD_IDS, first + 1, 2, ids, width)
    return Alignment(offsets, ids[0], ids[1])


def row_bounds(job: Job) -> Int64s:
    """Of the rows laid end to end without padding."""
    fill_bounds(job.filling, bounds := np.empty(job.rows + 1, _INT64))
    return bounds


def row_samples(job: Job) -> Int64s:
    fill_samples(job.shares, samples := np.empty(job.rows, _INT64))
    return samples


def padded(job: Job, device: torch.device, one_storage: bool = False) -> Batch:
    request, rows, width = job.request, job.rows, width_of(job)
    shape, batch = (len(request.names), rows, width), Batch()
    if device is CPU:
        array = _on_cpu(job, shape, width)
        if one_storage:
            batch.hold_planes(request.names, torch.from_numpy(array))
        else:
            for i, name in enumerate(request.names):
                batch[name] = torch.from_numpy(array[i])
    else:
        batch.hold_planes(request.names, planes(job, shape, width, device))
    if request.aligned:
        batch.alignment = alignment = align(job, (rows, width), width)
        if request.keywords.return_offsets_mapping:
            batch["offset_mapping"] = deliver(alignment.offsets, device)
    if request.overflow:
        batch._samples = samples = row_samples(job)
        batch["overflow_to_sample_mapping"] = deliver(samples.astype(request.numpy_dtype), device)
    return finished(batch, job)


def finished(batch: Batch, job: Job) -> Batch:
    """Records which matcher made a batch, and releases its job."""
    if job.device_ids is not None:
        batch.matcher = "triton"
    job.release()
    return batch


def ragged_ids(job: Job) -> Ints:
    return _on_cpu(job, (1, job.total), RAGGED)[0]


def ragged(job: Job, device: torch.device) -> Ragged:
    bounds = row_bounds(job)
    if device is CPU:
        ids = torch.from_numpy(ragged_ids(job))
    else:
        ids = planes(job, (1, job.total), RAGGED, device)[0]
    job.release()
    return Ragged(ids, deliver(bounds, device))


def counts(job: Job) -> Int64s:
    bounds = row_bounds(job)
    job.release()
    return bounds[1:] - bounds[:-1]
