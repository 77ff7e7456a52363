"""The CUDA matcher: one upload, two kernels, and the token counts copied back for the planner."""

import contextlib
import functools

import numpy as np
import torch

from ..text.parcel import Parcel
from . import triton_kernels
from .align import align_matched
from .pieces import Pieces
from .tokens import Tokens, load_tokens

# One warp to a block: its lanes wait only for each other's longest word.
BLOCK, WARPS = 32, 1
_INTERPRETED_BLOCK = 1024  # the interpreter pays by the block


@functools.cache
def _own_stream(device: torch.device) -> torch.cuda.Stream:
    """Waiting for the counts on the caller's stream would mean waiting for the caller's model."""
    return torch.cuda.Stream(device, priority=-1)


def match(pieces: Pieces, parcel: Parcel, device: torch.device, tokens: Tokens) -> torch.Tensor:
    """Returns the ids, complete, on the device. `tokens` gets the bounds and any alignment."""
    on_gpu = device.type == "cuda"
    with contextlib.ExitStack() as stack:
        if on_gpu:
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(torch.cuda.stream(_own_stream(device)))
        text, starts, ends, text_ends = parcel.upload(device)
        words, block = len(starts), BLOCK if on_gpu else _INTERPRETED_BLOCK
        grid = ((words + block - 1) // block,)
        spread, ids = (torch.empty(len(text), dtype=torch.int32, device=device) for _ in range(2))
        counts = torch.empty(words, dtype=torch.int32, device=device)
        token_bounds = torch.zeros(words + 1, dtype=torch.int32, device=device)
        if words:
            triton_kernels.match_words[grid](
                text,
                starts,
                ends,
                pieces.trie_on(device),
                spread,
                counts,
                words,
                pieces.unknown_id,
                pieces.max_chars,
                BLOCK=block,
                num_warps=WARPS,
            )
            torch.cumsum(counts, 0, dtype=torch.int32, out=token_bounds[1:])
            triton_kernels.gather_pieces[grid](
                starts, spread, token_bounds, ids, words, BLOCK=block, num_warps=WARPS
            )
        text_token_ends = token_bounds[text_ends].cpu().numpy()  # waits for all of the above
        if not parcel.sizes[-1]:
            load_tokens(tokens, text_token_ends, np.empty(0, np.int32))
            return ids
        token_ends = token_bounds.cpu().numpy()
        load_tokens(tokens, text_token_ends, ids[: token_ends[-1]].cpu().numpy())
    align_matched(
        pieces.sizes, len(pieces.prefix), parcel.arrays().as_words(), token_ends[1:], tokens
    )
    return ids
