"""The Unigram encoder that gives the ids of the `sentencepiece` package, and its tables."""

import functools
import re
from collections.abc import Mapping

from ..._jit.compile import entry_address
from ..._jit.lazy import lazy
from ...text.added import AddedToken
from ...text.charsmap import SPACE_SYMBOL, Charsmap, Normalized, make_charsmap, normalize_str
from ...text.read import Texts, read_whole
from ...text.scan import make_scanners
from ...text.unicode import whitespace
from ..memo import Memo, MemoCursor, MemoKeeper
from ..tokens import Tokens
from . import text as unigram
from .pieces import UnigramPieces
from .vocabulary import (
    SentencePieceNormalization,
)
from .words import Model, Workspace

_LEADING_SPACE = {
    "never": unigram.NEVER,
    "if_missing": unigram.IF_MISSING,
    "always": unigram.ALWAYS,
}


def _workspace(model: Model, pieces: UnigramPieces, memo: Memo) -> Workspace:
    return Workspace(
        model=model,
        cursor=MemoCursor(memo=memo),
        lattice=pieces.lattice(),
        normalized=Normalized(),
        total=[0],
    )


def _warm_up(model: Model, pieces: UnigramPieces, memo: Memo) -> None:
    """Fills a memo with the vocabulary's own words, by matching them."""
    work, words = _workspace(model, pieces, memo), pieces.common_words
    read_whole(texts := Texts(), words)
    unigram.encode(work, texts, 0, len(words), Tokens())


def _minds_spaces(charsmap: Charsmap, token: AddedToken) -> bool:
    """Tells whether a token's matches depend on the exact whitespace in the normalized text."""
    if not token.normalized:
        return False
    content = normalize_str(charsmap, token.content).decode()
    return token.lstrip or token.rstrip or not set(content).isdisjoint(whitespace())


def _leaves_only_spaces(charsmap: Charsmap) -> bool:
    """Tells whether a map turns `▁` and all whitespace into spaces, or into nothing.

    SentencePiece's own maps leave U+0085, and the models were trained with it as a letter.
    """
    text = whitespace().replace("\x85", "") + SPACE_SYMBOL
    return not normalize_str(charsmap, text).strip(b" ")


class UnigramEncoder:
    most_tokens_per_char = 1 << 11  # A character can map to a phrase, with a token for each byte.
    cost_per_char = 4
    rewrites_text = False

    def __init__(
        self,
        pieces: UnigramPieces,
        normalization: SentencePieceNormalization,
        added: Mapping[int, AddedToken],
        memo: MemoKeeper | None,
        *,
        find_special: bool,
        trim: bool,
    ) -> None:
        self.id_count = max(len(pieces.scores), max(added, default=0) + 1)
        self._charsmap = charsmap = make_charsmap(normalization.charsmap, pieces.protected)
        exacting = any(_minds_spaces(charsmap, token) for token in added.values())
        # This is set properly below. Until then, it shows what the map itself does to `▁`.
        charsmap.keeps_marks = True
        splits_at_whitespace = normalization.split == "whitespace"
        self._steps = steps = normalization
        only_spaces = (
            splits_at_whitespace
            and steps.leading_space != "never"
            and _leaves_only_spaces(charsmap)
        )
        if only_spaces and not exacting:
            # SentencePiece's own rules then give the same words, without a second pass.
            self._steps = steps = SentencePieceNormalization(split="marks")
        # Viterbi treats a space and `▁` alike, so only an added token can need them kept apart.
        marks_runs = exacting and steps.run_of_spaces == SPACE_SYMBOL
        charsmap.collapses = steps.run_of_spaces is not None and not marks_runs
        charsmap.keeps_marks = not steps.trims_spaces and (
            splits_at_whitespace or steps.strips_left or steps.strips_right or exacting
        )
        mark = unigram.RUN_MARK if marks_runs else SPACE_SYMBOL.encode()
        raw_tokens, normalized_tokens, _, normalized = make_scanners(
            added,
            lambda text: self.normalize_token(text).encode().replace(SPACE_SYMBOL.encode(), mark),
            find_special=find_special,
            trim=trim,
        )
        splits = pieces.splits or steps.split != "none"
        has_mark = any(unigram.RUN_MARK.decode("latin-1") in pattern for pattern in normalized)
        model = Model(
            charsmap=charsmap,
            raw_tokens=raw_tokens,
            normalized_tokens=normalized_tokens,
            leading_space=_LEADING_SPACE[steps.leading_space],
            trims=steps.trims_spaces,
            strips_left=steps.strips_left,
            strips_right=steps.strips_right,
            splits_at_whitespace=steps.split == "whitespace",
            only_spaces=only_spaces,
            marks_runs=marks_runs,
            splits=splits,
            in_stretches=splits and not has_mark,
            fuses_words=normalization.split == "none" or normalization.trims_spaces,
            unknown_id=pieces.unknown_id,
            byte_ids=pieces.byte_ids,
        )
        # A word's ids depend only on the pieces, so encoders that share those share a memo.
        self.memo = memo or MemoKeeper(functools.partial(_warm_up, model, pieces))
        self.pieces, self._model = pieces, model

    def workspace(self, memo: Memo) -> Workspace:
        return _workspace(self._model, self.pieces, memo)

    @lazy
    def kernel(self) -> int:
        return entry_address(unigram.encode)

    def normalize_token(self, content: str) -> str:
        """Returns the text as it stands when added tokens are looked for in it."""
        text, steps = normalize_str(self._charsmap, content).decode(), self._steps
        text = text.lstrip(whitespace()) if steps.strips_left else text
        text = text.rstrip(whitespace()) if steps.strips_right else text
        text = re.sub(" {2,}", steps.run_of_spaces, text) if steps.run_of_spaces else text
        return text.strip(" ") if steps.trims_spaces else text

    def normalize(self, text: str) -> str:
        """Returns the text as it is matched, with spaces for `▁`, and without its leading one."""
        text = self.normalize_token(text)
        if self._steps.split == "whitespace":
            text = " ".join(re.findall(f"[^{whitespace()}]+", text))
        return text.replace(SPACE_SYMBOL, " ")
