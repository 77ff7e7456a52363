"""WordPiece from strings to tokens: a text stage joined to the two matchers."""

from typing import Any

from .._jit.lazy import lazy
from ..text.stage import TextStage
from ..text.words import PackedWords
from . import cpu
from .memo import Memo, MemoKeeper
from .pieces import Pieces
from .tokens import Tokens


class WordPieceEncoder:
    most_tokens_per_char = 3
    cost_per_char = 1

    def __init__(self, stage: TextStage, pieces: Pieces, memo: MemoKeeper) -> None:
        self.stage, self.pieces, self.memo = stage, pieces, memo
        self.id_count = len(pieces.sizes)
        self.normalize, self.rewrites_text = stage.normalize, stage.callback is not None
        self.idle_scratch: list[Any] = []

    @lazy
    def kernel(self) -> int:
        return cpu.find_kernel() if self.stage.is_compiled else 0

    def workspace(self, memo: Memo) -> cpu.Workspace:
        work = cpu.make_workspace(self.pieces, memo)
        work.rules = self.stage.rules
        return work

    def match_on_cpu(self, workspace: cpu.Workspace, words: PackedWords, tokens: Tokens) -> None:
        cpu.match_packed(workspace, words.as_words(), tokens)
