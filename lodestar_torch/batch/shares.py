"""Cuts a large batch into shares of consecutive rows, which threads take one at a time."""

from itertools import pairwise

import numpy as np
import torch

from ..match.tokens import Tokens
from ..text.inputs import Inputs
from ..text.read import Texts, work_per_text
from ..text.words import Words
from .plan import Plan

# In characters. Below the first, waking a thread costs more than it saves. The second bounds the
# time between Ctrl-C checks, and the size of the buffers.
SHARED_FROM = 1 << 18
LARGEST_SHARE = 1 << 19

_MOST_IDLE, _KEPT_SIZE = 8, 1 << 20


class Share:
    """Some of a batch's rows on their way from text to output."""

    rows: int  # as planned
    longest: int
    device_ids: torch.Tensor | None = None  # from the Triton matcher

    def __init__(self) -> None:
        self.texts, self.words, self.tokens, self.plan = Texts(), Words(), Tokens(), Plan()


_idle: list[Share] = []


def borrow_share() -> Share:
    try:
        return _idle.pop()
    except IndexError:
        return Share()


def give_back(shares: list[Share], size: int) -> None:
    """Keeps a few shares for their buffers, unless the batch's `size` shows that they are huge."""
    if size < _KEPT_SIZE and len(_idle) < _MOST_IDLE and shares[0].device_ids is None:
        _idle.extend(shares[:_MOST_IDLE])


def cut_into_shares(inputs: Inputs, texts: Texts, work: int, threads: int) -> list[tuple[int, int]]:
    """Ranges of samples with about equal work, as many for each thread."""
    count = threads * -(-work // (threads * LARGEST_SHARE))
    cuts = np.searchsorted(work_per_text(texts).cumsum(), np.arange(1, count) * (work // count))
    if inputs.word_bounds is not None:
        cuts = np.searchsorted(inputs.word_bounds, cuts)
    return list(pairwise(sorted({0, *(cuts // inputs.texts_per_row).tolist(), inputs.rows})))
