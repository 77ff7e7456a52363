"""Makes a packed batch, whose rows lie end to end without padding.

It has the form that transformers' `DataCollatorWithFlattening` gives for FlashAttention:

    input_ids       [[ 101, 7632, 102,  101, 2053, 2126, 102]]
    position_ids    [[   0,    1,   2,    0,    1,    2,   3]]
    labels          [[-100, 7632, 102, -100, 2053, 2126, 102]]
    cu_seq_lens_q   [0, 3, 7]
    max_length_q    4
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..batch.batch import Batch
from ..batch.columns import IGNORED_LABEL
from ..batch.fill import RAGGED
from ..batch.request import Request
from . import output
from .devices import CPU
from .scratch import CallScratch

_MOST_TOKENS = (1 << 31) - 1  # FlashAttention takes the rows' bounds as int32.


def finish_for(request: Request) -> Callable[..., Batch]:
    """Returns the function that makes a request's batch."""
    return packed if request.packed else output.padded


def packed(scratch: CallScratch, one_storage: bool = False) -> Batch:
    """Returns the call's batch. `one_storage` means what it does for `output.padded`."""
    request, total = scratch.request, scratch.total
    check_size(scratch)
    batch = output.filled(scratch, (len(request.names), 1, total), RAGGED, one_storage)
    bounds = output.row_bounds(scratch)
    has_empty_row = not scratch.chunks.plan.shortest
    samples = output.row_samples(scratch) if request.overflow or has_empty_row else None
    if samples is not None and has_empty_row:  # As in transformers, such a row is left out.
        samples = samples[bounds[1:] > bounds[:-1]]
        bounds = np.unique(bounds)
        batch.indices = output.as_returned(samples, request)
    vars(batch).update(_bounds=bounds, _samples=samples)

    _add_labels_and_shift_positions(batch, scratch, bounds[:-1])
    batch["cu_seq_lens_q"] = batch["cu_seq_lens_k"] = output.result(
        bounds.astype(np.int32), scratch
    )
    batch["max_length_q"] = batch["max_length_k"] = scratch.longest
    return output.completed(batch, scratch, (1, total), RAGGED)


def _add_labels_and_shift_positions(
    batch: Batch, scratch: CallScratch, starts: NDArray[np.int64]
) -> None:
    """Labels each token with itself, but for a row's first, which the row before must not predict.

    The positions, which were filled from 0, move to where the model starts them.
    """
    ids, positions = batch["input_ids"], batch["position_ids"]
    if scratch.device is CPU or not scratch.request.gives_tensors:
        # NumPy is quicker than torch, whose threads can also hang in a forked child.
        if scratch.request.gives_tensors:
            ids, positions = ids.numpy(), positions.numpy()
        labels = ids.astype(np.int64)
        labels.put(starts, IGNORED_LABEL)
        batch["labels"] = output.as_returned(labels, scratch.request)
    else:
        batch["labels"] = ids.long().masked_fill(positions == 0, IGNORED_LABEL)
    if scratch.request.first_position:
        positions += scratch.request.first_position


def check_size(scratch: CallScratch) -> None:
    """Refuses a batch that is too large, and warns of an uncut row."""
    if scratch.total > (most := min(scratch.request.max_positions, _MOST_TOKENS)):
        longest_row = scratch.first_row + scratch.chunks.plan.sample
        raise ValueError(
            f"a packed batch of {scratch.total:,} tokens is over the limit of {most:,}, which "
            f"max_positions sets. The longest is row {longest_row}. "
            "Cut the rows with max_length, or take fewer at a time with stream()"
        )
    if scratch.longest > scratch.request.usual_width:
        output.warn_of_long_row(scratch.request)
