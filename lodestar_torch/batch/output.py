"""Turns planned rows into the tensors that the caller gets."""

import operator
import warnings
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from ..jit.memory import Int64s, Ints
from ..jit.threads import run_all
from .batch import Alignment, Batch, Ragged
from .fill import IDS, OFFSETS, RAGGED, WORD_IDS, fill_columns
from .pipeline import explaining_memory, too_many_positions
from .plan import list_rows
from .request import Request
from .route import CPU
from .shares import Share, give_back

_LAZY_POSITIONS = 1 << 22
_ROWS = operator.attrgetter("rows")
_CALLERS_LINE = 5  # measure, padded, the tokenizer's `_batch` and `__call__`, then the caller


def _shortest(shares: list[Share]) -> int:
    return min(share.plan.shortest for share in shares)


def measure(request: Request, shares: list[Share]) -> tuple[int, int]:
    """The output's rows and width, once they are known to be allowed."""
    rows, widest = 0, shares[0]
    for share in shares:
        rows += share.rows
        if share.longest > widest.longest:
            widest = share
    longest = widest.longest
    width = max(longest, request.least_width)
    width += -width % request.multiple
    if rows * width > request.max_positions:
        raise too_many_positions(request, rows, width, widest.plan.sample)
    if not request.pads and _shortest(shares) < longest:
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
    return rows, width


def fill(
    request: Request,
    shares: list[Share],
    width: int,
    values: int,
    first: int,
    count: int,
    out: Ints,
) -> None:
    """Fills `count` columns from `first` on, which take their per-token values from `values`."""
    if len(shares) == 1:
        fill_columns(
            request.layout, shares[0].plan, shares[0].tokens, values, first, count, out, 0, width
        )
        return
    sizes = (share.plan.total if width == RAGGED else share.rows * width for share in shares)
    calls = [
        (request.layout, share.plan, share.tokens, values, first, count, out, at, width)
        for share, at in zip(shares, accumulate(sizes, initial=0), strict=False)
    ]
    run_all(_fill_share, calls)


def _fill_share(arguments: tuple[Any, ...]) -> None:
    fill_columns(*arguments)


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
    request: Request, shares: list[Share], shape: tuple[int, ...], width: int, device: torch.device
) -> torch.Tensor:
    """The first `shape[0]` columns, as one tensor."""
    ids, pinned = shares[0].device_ids, device.type == "cuda"
    with explaining_memory(device):
        if ids is None:
            out = torch.empty(shape, dtype=request.dtype, device=CPU, pin_memory=pinned)
            fill(request, shares, width, IDS, 0, shape[0], out.numpy())
            return out.to(device, non_blocking=pinned)
        from . import triton_fill

        out = torch.empty(shape, dtype=request.dtype, device=ids.device)
        triton_fill.fill(request.layout, shares[0].plan, ids, width, [out])
        return out


def _on_cpu(request: Request, shares: list[Share], shape: tuple[int, ...], width: int) -> Ints:
    """Like `planes`, as an array, which is quicker to make and to slice."""
    if shares[0].device_ids is not None:
        return planes(request, shares, shape, width, CPU).cpu().numpy()
    count = shape[0]
    if shape[1] * width > _LAZY_POSITIONS and request.ends_in_zeros:
        # Most of a huge batch's cost is the system's, in supplying pages: zeros can do without.
        array = np.zeros(shape, request.numpy_dtype)
        fill(request, shares, width, IDS, 0, count - 1, array[:-1])
        return array
    array = np.empty(shape, request.numpy_dtype)
    fill(request, shares, width, IDS, 0, count, array)
    return array


def align(request: Request, shares: list[Share], shape: tuple[int, ...], width: int) -> Alignment:
    offsets, first = np.empty((*shape, 2), request.numpy_dtype), len(request.names)
    ids = np.empty((2, *shape), np.int32)
    fill(request, shares, width, OFFSETS, first, 1, offsets)
    fill(request, shares, width, WORD_IDS, first + 1, 2, ids)
    return Alignment(offsets, *ids)


def bounds_and_samples(request: Request, shares: list[Share]) -> tuple[Int64s, Int64s]:
    rows, first = sum(map(_ROWS, shares)), 0
    bounds, samples = np.zeros(rows + 1, np.int64), np.empty(rows, np.int64)
    for share in shares:
        list_rows(request.layout, share.plan, bounds, samples, first)
        first += share.rows
    return bounds, samples


def padded(
    request: Request, shares: list[Share], device: torch.device, one_storage: bool = False
) -> Batch:
    rows, width = measure(request, shares)
    shape, batch = (len(request.names), rows, width), Batch()
    if device is CPU:
        array = _on_cpu(request, shares, shape, width)
        if one_storage:
            batch.hold_planes(request.names, torch.from_numpy(array))
        else:
            for i, name in enumerate(request.names):
                batch[name] = torch.from_numpy(array[i])
    else:
        batch.hold_planes(request.names, planes(request, shares, shape, width, device))
    if request.aligned:
        batch.alignment = alignment = align(request, shares, (rows, width), width)
        if request.keywords.return_offsets_mapping:
            batch["offset_mapping"] = deliver(alignment.offsets, device)
    if request.overflow:
        batch._samples = samples = bounds_and_samples(request, shares)[1]
        batch["overflow_to_sample_mapping"] = deliver(samples.astype(request.numpy_dtype), device)
    give_back(shares, rows * (width + 1))
    return batch


def ragged(request: Request, shares: list[Share], device: torch.device) -> Ragged:
    bounds, _ = bounds_and_samples(request, shares)
    shape = (1, int(bounds[-1]))
    if device is CPU:
        ids = torch.from_numpy(_on_cpu(request, shares, shape, RAGGED)[0])
    else:
        ids = planes(request, shares, shape, RAGGED, device)[0]
    give_back(shares, shape[1] + len(bounds))
    return Ragged(ids, deliver(bounds, device))


def counts(request: Request, shares: list[Share]) -> Int64s:
    bounds, _ = bounds_and_samples(request, shares)
    give_back(shares, int(bounds[-1]) + len(bounds))
    return bounds[1:] - bounds[:-1]


def one_row(request: Request, shares: list[Share]) -> tuple[Ints, Alignment | None]:
    """A single text's ids on the CPU, and its alignment if the request has one."""
    ids = _on_cpu(request, shares, (1, shares[0].longest), RAGGED)[0]
    alignment = align(request, shares, ids.shape, RAGGED) if request.aligned else None
    give_back(shares, len(ids))
    return ids, alignment
