"""Writes a batch into the caller's own tensors, whose shape and address never change."""

from collections.abc import Mapping

import torch

from . import output
from .batch import Batch
from .fill import IDS, fill_columns
from .job import Job
from .layout import ABSENT, PADDING
from .request import Keywords
from .route import CPU

_NAMES = ("input_ids", "attention_mask", "token_type_ids", "special_tokens_mask")


def keywords_for(out: Mapping[str, torch.Tensor], keywords: Keywords) -> Keywords:
    """Checks the tensors, and lets them settle the width, the dtype and the outputs."""
    if "input_ids" not in out or not out.keys() <= set(_NAMES):
        raise ValueError(f"out must hold input_ids, and nothing but {', '.join(_NAMES)}")
    ids = out["input_ids"]
    for name, tensor in out.items():
        if not isinstance(tensor, torch.Tensor) or tensor.dim() != 2 or not tensor.is_contiguous():
            raise ValueError(f"out[{name!r}] must be a contiguous 2-D tensor")
        if (tensor.shape, tensor.dtype, tensor.device) != (ids.shape, ids.dtype, ids.device):
            raise ValueError(f"out[{name!r}] must have the shape, dtype and device of input_ids")
    if keywords.return_offsets_mapping or keywords.return_overflowing_tokens:
        raise ValueError("offsets and windows cannot be written into out")
    cuts_to_fit = keywords.max_length is None and keywords.truncation
    return keywords._replace(
        padding=True,
        pad_to_multiple_of=None,
        max_length=ids.shape[1] if cuts_to_fit else keywords.max_length,
        dtype=ids.dtype,
        return_attention_mask="attention_mask" in out,
        return_token_type_ids="token_type_ids" in out,
        return_special_tokens_mask="special_tokens_mask" in out,
    )


def write_into(out: Mapping[str, torch.Tensor], job: Job) -> Batch:
    """Rows that the texts leave over become padding."""
    (capacity, width), device = out["input_ids"].shape, out["input_ids"].device
    request, rows, longest = job.request, job.rows, output.width_of(job)
    if rows > capacity:
        raise ValueError(f"out holds {capacity} rows, but there are {rows}")
    if longest > width:
        row = job.shares.plan.sample
        raise ValueError(
            f"row {row} has {longest} tokens, but out holds {width}; pass truncation=True to cut it"
        )
    targets = [out[name][:rows] for name in request.names]
    if (ids := job.device_ids) is not None:
        from . import triton_fill

        triton_fill.fill(
            request.layout, job.planned_rows(), ids, width, [target[None] for target in targets]
        )
    elif device == CPU:
        for column, target in enumerate(targets):
            fill_columns(job.filling, IDS, column, 1, target.numpy(), width)
    else:
        for target, plane in zip(
            targets,
            output.planes(job, (len(targets), rows, width), width, device),
            strict=True,
        ):
            target.copy_(plane)
    for name, column in zip(request.names, request.layout.columns, strict=False):
        out[name][rows:] = int(column[PADDING])  # also tells autograd that the tensor has changed
    batch = Batch(out)
    if request.aligned:
        batch.alignment = alignment = output.align(job, (capacity, width), width)
        alignment.offsets[rows:], alignment.word_ids[rows:], alignment.sequence_ids[rows:] = (
            0,
            ABSENT,
            ABSENT,
        )
    job.release()
    return batch
