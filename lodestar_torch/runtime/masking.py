"""Turns a call's batch into one for a masked language model, on the batch's own device."""

import numbers
from typing import Any

import numpy as np
import torch

from .._jit.compile import entry, preload
from .._jit.memory import Int64s, Ints
from .._jit.runs import fill_run
from .._jit.spans import items, subspan
from ..batch.batch import Batch
from ..batch.columns import IGNORED_LABEL
from ..batch.fill import RAGGED
from ..batch.mask import DRAW_BITS, MaskRule, mask_rows
from ..models.table import TokenTable
from . import output
from .chunks import Chunks, chunk_count
from .devices import CPU
from .scratch import CallScratch

_OWN_ID = -1  # This stands for an id that lies on the device.
_INT64 = np.dtype(np.int64)


@entry
def _mask(chunks: Chunks, rule: MaskRule, key: int, ids: Ints, labels: Int64s, width: int) -> None:
    fill_run(labels, 0, len(labels), IGNORED_LABEL)
    for index in range(chunk_count(chunks)):
        chunk = chunks.each[index]
        at = chunk.first_position if width == RAGGED else chunk.first_row * width
        mask_rows(
            rule,
            key + 2 * chunk.first_row,
            chunks.layout,
            chunk.tokens,
            items(chunk.plan.rows),
            subspan(ids, at, len(ids)),
            subspan(labels, at, len(labels)),
            width,
        )


class Masker:
    """Masks a tokenizer's batches with one probability. Making it loads its kernel."""

    def __init__(self, table: TokenTable, probability: float, whole_words: bool) -> None:
        if isinstance(probability, bool) or not isinstance(probability, numbers.Real):
            raise TypeError(f"mlm_probability must be a number, not {probability!r}")
        if not 0 <= float(probability) <= 1:
            raise ValueError(f"mlm_probability must be from 0 to 1, not {probability}")
        if (mask_id := table.ids.get(table.spec.roles.get("mask_token", ""))) is None:
            raise ValueError("mlm_probability needs a masking token, and this tokenizer has none")
        # A random token is never a special one, which a model might take for padding or an end.
        ordinary = table.tokens.keys() - table.spec.special_ids.values()
        self.__setstate__(
            {
                "threshold": round(float(probability) * (1 << DRAW_BITS)),
                "whole_words": bool(whole_words),
                "mask_id": mask_id,
                "replacements": np.array(sorted(ordinary) or [mask_id], np.int32),
            }
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self._rule, name) for name in MaskRule.fields}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._rule = MaskRule(**state)
        preload(_mask)

    def mask(self, batch: Batch, scratch: CallScratch, key: int) -> Batch:
        """Masks `input_ids` in place and sets `labels`. The same key gives the same draws."""
        ids = batch["input_ids"]
        # Ids on a device stay there. The CPU masks a stand-in, and the device applies the changes.
        host = ids.numpy() if scratch.device is CPU else np.full(ids.shape, _OWN_ID, np.int32)
        labels = np.empty(host.shape, _INT64)
        width = RAGGED if scratch.request.packed else host.shape[1]
        _mask(scratch.chunks, self._rule, key, host, labels, width)
        if scratch.device is CPU:
            batch["labels"] = torch.from_numpy(labels)
            return batch
        changes = output.deliver(np.where(labels == _OWN_ID, host, IGNORED_LABEL), scratch.device)
        batch["labels"] = ids.long().masked_fill(changes == IGNORED_LABEL, IGNORED_LABEL)
        ids.copy_(torch.where(changes >= 0, changes, ids))
        return batch
