"""WordPiece from strings to tokens: a text stage joined to the two matchers."""

import torch

from ..text.parcel import Parcel
from ..text.read import Texts
from ..text.stage import TextStage
from .cpu import CpuMatcher
from .tokens import Tokens


class WordPieceEncoder:
    most_tokens_per_char = 3
    cost_per_char = 1

    def __init__(self, stage: TextStage, matcher: CpuMatcher) -> None:
        self.stage, self.matcher = stage, matcher
        self.pack, self.normalize = stage.pack, stage.normalize
        self.rewrites_text = stage.callback is not None

    def encode(
        self, strings: list[str], texts: Texts, first: int, last: int, tokens: Tokens
    ) -> None:
        if self.stage.is_compiled:
            self.matcher.encode(self.stage.rules, texts, first, last, tokens)
        else:
            self.matcher.match(self.pack(strings, texts, first, last), tokens)

    def match(
        self, parcel: Parcel, device: torch.device | None, tokens: Tokens
    ) -> torch.Tensor | None:
        """With Triton on `device`, where the ids then stay; on the CPU if it is None."""
        if device is None:
            self.matcher.match(parcel.arrays(), tokens)
            return None
        from . import cuda

        return cuda.match(self.matcher.pieces, parcel, device, tokens)
