"""Launches the CUDA matcher's two kernels."""

import torch
import triton

from . import triton_kernels
from .pieces import Pieces

# A block is one warp, so its lanes wait only for each other's longest word.
BLOCK, WARPS = 32, 1
MOST_SPANS = 4096  # A large GPU runs about this many blocks at once.

_INTERPRETED_BLOCK = 1024  # Triton's interpreter takes as long for a small block as a large one.
_LEAST_SPAN = 8  # In blocks. Such a span has words for about two turns of the lanes.


def match(pieces: Pieces, stream: torch.Tensor, marks: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the ids of a stream's words, and how many precede each of its marks.

    The kernels run on the current device and CUDA stream, and nothing waits for them.
    """
    size, device = stream.numel(), stream.device
    is_compiled = isinstance(triton_kernels.match_words, triton.runtime.JITFunction)
    block = BLOCK if is_compiled else _INTERPRETED_BLOCK
    span = max(_LEAST_SPAN * block, -(-size // MOST_SPANS))
    spans = -(-size // span)
    starts, spread, ids, totals, reported = [
        torch.empty(count, dtype=torch.int32, device=device)
        for count in (size, size, size, spans * triton_kernels.TOTAL_CELLS, marks)
    ]
    options = {"BLOCK": block, "num_warps": WARPS, "enable_fp_fusion": False}
    triton_kernels.match_words[(spans,)](
        stream,
        pieces.trie_on(device),
        starts,
        spread,
        totals,
        size,
        span,
        pieces.unknown_id,
        pieces.max_chars,
        **options,
    )
    triton_kernels.gather_pieces[(spans,)](starts, spread, totals, ids, reported, span, **options)
    return ids, reported
