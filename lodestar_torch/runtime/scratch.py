"""One call's working memory. It is lent for the call and then kept, so a call allocates little."""

from typing import Self

import numpy as np
import torch

from .._jit.compile import preload
from .._jit.cpython import HELPERS_CAN_LOCATE
from .._jit.threads import end_call, new_pool
from ..batch.plan import Plan
from ..batch.request import Request
from ..models.base import Encoder
from ..text.inputs import Inputs
from ..text.read import Texts
from .chunks import Chunks, new_chunk, read_and_cut, shrink
from .fill_chunks import Filling
from .staging import Staging

LARGEST_CHUNK = 1 << 17  # The words of this much work fit in the L2 cache.

_MOST_CHUNKS = 1024  # Making a chunk takes as long as encoding it, so this many are kept.
_LARGE = 1 << 18  # A batch with more characters and tokens than this may leave large buffers.
# A kernel calls this, so it must stay torch's own function even if someone replaces that name.
_THREAD_LIMIT = torch.get_num_threads
_NO_PLACES = np.empty(0, np.int64)


class CallScratch:
    """One call's buffers and state. Only `Pipeline` makes, lends and takes back these."""

    request: Request
    device: torch.device  # The call's result goes here.
    first_row: int  # Messages call the first row this.
    size: int  # This counts the strings' characters.
    # These describe the planned rows.
    rows: int
    longest: int
    total: int

    def __init__(self, encoder: Encoder, maker: int) -> None:
        self.encoder, self.maker = encoder, maker
        self.device_ids: torch.Tensor | None = None  # The Triton matcher leaves its ids here.
        self.total = 0
        self.chunks = Chunks(
            pool=new_pool(_THREAD_LIMIT),
            each=[new_chunk()],
            largest_chunk=LARGEST_CHUNK,
            helpers_can_locate=HELPERS_CAN_LOCATE,
            cost_per_char=encoder.cost_per_char,
            workspaces=[],
            texts=Texts(),
            plan=Plan(),
        )
        # It loads now with the rest, or each DataLoader worker might compile it later.
        preload(shrink)
        self.filling, self.staging = Filling(chunks=self.chunks), Staging(chunks=self.chunks)

    def make_chunks(self) -> None:
        """Makes any chunks that are missing for the batch's cuts."""
        chunks = self.chunks
        if (missing := chunks.cuts.size - 1 - len(chunks.each)) > 0:
            chunks.each = [*chunks.each, *(new_chunk() for _ in range(missing))]

    def read(self, inputs: Inputs, threads: int) -> None:
        """Locates the strings, and cuts them into chunks for up to `threads` threads."""
        if not isinstance(inputs.strings, list):
            self.chunks.texts.places = inputs.strings.places
        self.size = size = read_and_cut(
            self.chunks, self.request.layout, inputs.strings, inputs.rows, threads
        )
        if size < 0:
            inputs.refuse(~size)

    def released(self) -> Self:
        """Frees what a large call has left behind, and returns this, ready for the next call."""
        if self.size + self.total > _LARGE:
            if len(self.chunks.each) > _MOST_CHUNKS:
                self.chunks.each = self.chunks.each[:_MOST_CHUNKS]
            shrink(self.chunks)
            self.chunks.texts.places = _NO_PLACES
        self.device_ids = None
        end_call(self.chunks.pool)
        return self
