"""One call's working memory. It is lent for the call and then kept, so a call allocates little."""

from time import perf_counter_ns
from typing import Any, Protocol

import torch

from .._jit.compile import preload
from .._jit.cpython import HELPERS_CAN_LOCATE
from .._jit.memory import Struct
from .._jit.threads import new_pool
from ..match.memo import Memo
from ..match.pieces import Pieces
from ..match.tokens import Tokens
from ..text.read import Texts
from ..text.stage import TextStage
from ..text.words import PackedWords
from .chunks import Chunks, new_chunk, shrink
from .fill import Filling
from .plan import Plan
from .request import Request
from .staging import Staging

LARGEST_CHUNK = 1 << 17  # The words of this much work fit in the L2 cache.

_MOST_CHUNKS = 1024  # Making a chunk takes as long as encoding it, so this many are kept.
_LARGE = 1 << 18  # A batch with more characters and tokens than this may leave large buffers.


class Encoder(Protocol):
    """The part that differs between kinds of model: strings to tokens."""

    id_count: int  # Every id that it gives is below this.
    most_tokens_per_char: int
    cost_per_char: int  # This is relative to WordPiece's.
    idle_scratch: list[Any]

    @property
    def kernel(self) -> int:
        """The address of `encode(workspace, texts, first, last, tokens)`, or 0 without one."""

    def memo(self) -> Memo:
        """Returns a memo that is not full."""

    def workspace(self, memo: Memo) -> Struct: ...


class WordEncoder(Encoder, Protocol):
    """An encoder whose words can be packed in one place and matched in another."""

    stage: TextStage
    pieces: Pieces

    def match_on_cpu(self, workspace: Any, words: PackedWords, tokens: Tokens) -> None: ...


class CallScratch:
    """Whatever makes a call's last output releases this. After an error it is simply dropped."""

    __slots__ = (
        "chunks",
        "device_ids",
        "encoder",
        "filling",
        "first_row",
        "longest",
        "released_at",
        "request",
        "rows",
        "size",
        "staging",
        "total",
    )

    encoder: Encoder  # It is set only during a call, so that a dropped tokenizer is freed at once.
    request: Request
    first_row: int  # What messages call the first row.
    size: int  # This counts the strings' characters.
    # These describe the planned rows.
    rows: int
    longest: int
    total: int

    def __init__(self, encoder: Encoder) -> None:
        self.device_ids: torch.Tensor | None = None  # The Triton matcher leaves its ids here.
        self.total = self.released_at = 0
        self.chunks = Chunks(
            pool=new_pool(),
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

    def make_workspaces(self, count: int) -> list[Struct]:
        """Returns at least `count` workspaces, all on the encoder's current memo."""
        chunks, memo = self.chunks, self.encoder.memo()
        if chunks.workspaces and chunks.memo is not memo:
            chunks.workspaces = []
            self.encoder.idle_scratch.clear()  # They would keep the old memo alive.
        if (missing := count - len(chunks.workspaces)) > 0:
            new = [self.encoder.workspace(memo) for _ in range(missing)]
            chunks.memo, chunks.workspaces = memo, chunks.workspaces + new
        return chunks.workspaces

    def idle_time(self) -> int:
        return perf_counter_ns() - self.released_at

    def release(self) -> None:
        """Hands this back to the encoder for a later call. Nothing may read it afterwards."""
        if self.size + self.total > _LARGE:
            if len(self.chunks.each) > _MOST_CHUNKS:
                self.chunks.each = self.chunks.each[:_MOST_CHUNKS]
            shrink(self.chunks)
        idle, self.device_ids = self.encoder.idle_scratch, None
        del self.encoder
        self.released_at = perf_counter_ns()
        idle.append(self)
