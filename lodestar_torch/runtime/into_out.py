"""Writes a batch into the caller's own tensors, whose shape and address never change."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from torch.autograd.graph import increment_version

from ..batch.batch import Batch
from ..batch.columns import OUTPUT_NAMES
from . import output
from .devices import explaining_memory
from .fill_chunks import IDS, fill_columns
from .scratch import CallScratch

_NAME_SET = frozenset(OUTPUT_NAMES)
_KEYWORDS = {f"return_{name}": name for name in OUTPUT_NAMES if name != "input_ids"}


def keywords_for(out: Mapping[str, torch.Tensor], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the tensors, and lets them settle the width, the dtype and the outputs."""
    if "input_ids" not in out or not out.keys() <= _NAME_SET:
        raise ValueError(f"out must hold input_ids, and nothing but {', '.join(OUTPUT_NAMES)}")
    kinds, addresses = {}, []
    for name, tensor in out.items():
        if not isinstance(tensor, torch.Tensor) or tensor.dim() != 2 or not tensor.is_contiguous():
            raise ValueError(f"out[{name!r}] must be a contiguous 2-D tensor")
        kinds[name] = tensor.shape, tensor.dtype, tensor.device
        addresses.append(tensor.data_ptr())
    (rows, width), dtype, device = ids_kind = kinds["input_ids"]
    for name, kind in kinds.items():
        if kind != ids_kind:
            raise ValueError(f"out[{name!r}] must have the shape, dtype and device of input_ids")
    addresses.sort()
    for address, following in pairwise(addresses):
        if following < address + rows * width * dtype.itemsize and device.type != "meta":
            raise ValueError("the tensors in out share memory; give each name a tensor of its own")
    if keywords.get("return_offsets_mapping") or keywords.get("return_overflowing_tokens"):
        raise ValueError("offsets and windows cannot be written into out")
    if keywords.get("packed") or keywords.get("return_tensors") == "np":
        raise ValueError("out cannot go with packed=True or return_tensors='np'")
    settled = {**keywords, "padding": True, "pad_to_multiple_of": None, "dtype": dtype}
    if keywords.get("max_length") is None and keywords.get("truncation"):
        settled["max_length"] = width
    for keyword, name in _KEYWORDS.items():
        settled[keyword] = name in out
    return settled


def write_into(out: Mapping[str, torch.Tensor], scratch: CallScratch) -> Batch:
    """Writes the planned rows into `out`. Any rows that are left over become padding."""
    ids_out = out["input_ids"]
    capacity, width = ids_out.shape
    request, rows, longest = scratch.request, scratch.rows, output.width_of(scratch)
    if rows > capacity:
        raise ValueError(f"out holds {capacity} rows, but there are {rows}")
    if longest > width:
        row = scratch.chunks.plan.sample
        raise ValueError(
            f"row {row} has {longest} tokens, but out holds {width}; pass truncation=True to cut it"
        )
    if ids_out.is_cpu and scratch.device_ids is None:
        for column, name in enumerate(request.names):
            fill_columns(scratch.filling, IDS, column, 1, out[name].numpy(), width)
    else:
        with explaining_memory(ids_out.device):
            planes = output.planes_for(scratch, (len(out), capacity, width), width)
        for name, plane in zip(request.names, planes.unbind(), strict=True):
            out[name].copy_(plane, non_blocking=ids_out.is_cuda)
    increment_version(out.values())  # Autograd must know that they have changed.
    batch = Batch(out)
    if request.aligned:
        batch.alignment = output.align(scratch, (capacity, width), width)
    return output.finished(batch, scratch)
