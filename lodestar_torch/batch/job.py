"""One call's working memory. It is lent for the call and then kept, so a call allocates little."""

from time import perf_counter_ns
from typing import Any, Protocol

import torch

from ..jit.compile import preload
from ..jit.cpython import HELPERS_CAN_LOCATE
from ..jit.memory import Struct
from ..jit.threads import new_team
from ..match.memo import Memo
from ..match.pieces import Pieces
from ..match.tokens import Tokens
from ..text.read import Texts
from ..text.stage import TextStage
from ..text.words import PackedWords
from .fill import Filling
from .plan import Plan
from .request import Request
from .shares import Shares, new_share, shrink
from .staging import Staging

LARGEST_SHARE = 1 << 17  # The words of this much work fit in the L2 cache.

_MOST_SHARES = 1024  # Making a share takes as long as encoding it, so this many are kept.
_LARGE = 1 << 18  # characters and tokens: such a batch may leave buffers to shrink


class Encoder(Protocol):
    """The part that differs between kinds of model: strings to tokens."""

    id_count: int  # Every id that it gives is below this.
    most_tokens_per_char: int
    cost_per_char: int  # relative to WordPiece's
    idle_jobs: list[Any]

    @property
    def kernel(self) -> int:
        """The address of `encode(workspace, texts, first, last, tokens)`; 0 if Python must help."""

    def memo(self) -> Memo:
        """One that is not full."""

    def workspace(self, memo: Memo) -> Struct: ...


class WordEncoder(Encoder, Protocol):
    """An encoder whose words can be packed in one place and matched in another."""

    stage: TextStage
    pieces: Pieces

    def match_on_cpu(self, workspace: Any, words: PackedWords, tokens: Tokens) -> None: ...


class Job:
    """Whatever makes a job's last output releases it. After an error it is simply dropped."""

    __slots__ = (
        "device_ids",
        "encoder",
        "filling",
        "longest",
        "released_at",
        "request",
        "rows",
        "shares",
        "size",
        "staging",
        "total",
    )

    encoder: Encoder  # only while it is lent, so that a tokenizer is freed as soon as it is dropped
    request: Request
    size: int  # of the strings
    # As planned:
    rows: int
    longest: int
    total: int

    def __init__(self, encoder: Encoder) -> None:
        self.device_ids: torch.Tensor | None = None  # from the Triton matcher
        self.total = self.released_at = 0
        self.shares = Shares(
            team=new_team(),
            each=[new_share()],
            largest_share=LARGEST_SHARE,
            helpers_can_locate=HELPERS_CAN_LOCATE,
            cost_per_char=encoder.cost_per_char,
            workspaces=[],
            texts=Texts(),
            plan=Plan(),
        )
        preload(shrink)  # with the rest, or DataLoader workers might each compile it later
        self.filling, self.staging = Filling(shares=self.shares), Staging(shares=self.shares)

    def make_shares(self) -> None:
        """As many as the batch has been cut into."""
        shares = self.shares
        if (missing := shares.cuts.size - 1 - len(shares.each)) > 0:
            shares.each = [*shares.each, *(new_share() for _ in range(missing))]

    def make_workspaces(self, count: int) -> list[Struct]:
        shares, memo = self.shares, self.encoder.memo()
        if shares.workspaces and shares.memo is not memo:
            shares.workspaces = []
            self.encoder.idle_jobs.clear()  # they would keep the old memo alive
        if (missing := count - len(shares.workspaces)) > 0:
            new = [self.encoder.workspace(memo) for _ in range(missing)]
            shares.memo, shares.workspaces = memo, shares.workspaces + new
        return shares.workspaces

    def idle_time(self) -> int:
        return perf_counter_ns() - self.released_at

    def release(self) -> None:
        if self.size + self.total > _LARGE:
            if len(self.shares.each) > _MOST_SHARES:
                self.shares.each = self.shares.each[:_MOST_SHARES]
            shrink(self.shares)
        idle, self.device_ids = self.encoder.idle_jobs, None
        del self.encoder
        self.released_at = perf_counter_ns()
        idle.append(self)
