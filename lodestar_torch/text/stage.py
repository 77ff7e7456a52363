"""The text stage as Python sees it: strings in, packed words out."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from . import custom
from .added import AddedToken
from .classes import Splitter
from .inputs import Inputs
from .pack import pack_all
from .read import Texts, read_whole
from .rules import Rules, make_rules, normalize_str
from .steps.normalizers import BertNormalization, Steps
from .unicode import BREAK
from .words import PackedWords, Words

Normalization = Steps | BertNormalization | Callable[[str], str] | None


def _read_whole(strings: list[str], aligned: bool) -> Texts:
    texts = Texts(aligned=aligned)
    if (size := read_whole(texts, strings)) < 0:
        Inputs(strings, len(strings)).refuse(~size)
    return texts


def _pack(
    rules: Rules, texts: Texts, first: int, last: int, buffers: Words | None = None
) -> PackedWords:
    pack_all(rules, texts, words := buffers or Words(), first, last)
    return PackedWords.of(words)


class TextStage:
    """Finds added tokens, normalizes and splits, in kernels unless a step is the caller's own."""

    def __init__(
        self,
        normalization: Normalization,
        splitter: Splitter,
        added: Mapping[int, AddedToken],
        *,
        find_special: bool = True,
        trim: bool = False,
    ) -> None:
        self.pattern = splitter.pattern
        self.callback = normalization if callable(normalization) else None
        self.is_compiled = self.pattern is None and self.callback is None
        if isinstance(normalization, BertNormalization):
            normalization = (normalization,)
        steps = normalization if isinstance(normalization, tuple) else ()
        rewrite = functools.partial(custom.checked, self.callback or str)
        self.rules = make_rules(
            steps, splitter, added, find_special=find_special, trim=trim, rewrite=rewrite
        )
        if self.callback:
            raw = {token_id: token for token_id, token in added.items() if not token.normalized}
            self._stretch_rules = make_rules(
                steps, Splitter("none"), raw, find_special=find_special
            )

    def pack(
        self, strings: list[str], texts: Texts, first: int, last: int, buffers: Words | None = None
    ) -> PackedWords:
        """Packs `strings[first:last]`, which `texts` has read. The result may lie in `buffers`."""
        if self.callback:
            words = self._pack_rewritten(self.callback, strings[first:last], texts.aligned)
        else:
            words = _pack(self.rules, texts, first, last, buffers)
        return custom.split_with_pattern(self.pattern, words) if self.pattern else words

    def _rewrite(self, callback: Callable[[str], str], strings: list[str]) -> custom.Rewritten:
        stretches = _pack(self._stretch_rules, _read_whole(strings, True), 0, len(strings))
        return custom.rewrite(callback, strings, stretches)

    def _pack_rewritten(
        self, callback: Callable[[str], str], strings: list[str], aligned: bool
    ) -> PackedWords:
        rewritten = self._rewrite(callback, strings)
        texts = _read_whole(rewritten.strings, aligned)
        texts.shifts, texts.rewritten = rewritten.shifts, rewritten.is_normalized
        words = _pack(self.rules, texts, 0, len(rewritten.strings))
        return words._replace(text_ends=np.append(0, words.text_ends)[rewritten.text_ends])

    def word_spans(self, text: str) -> list[tuple[int, int]]:
        strings = [text]
        spans = self.pack(strings, _read_whole(strings, True), 0, 1).spans()
        return [(start, end) for start, end in spans.tolist()]

    def normalize(self, text: str) -> str:
        if self.callback:
            return "".join(self._rewrite(self.callback, [text]).strings)
        return normalize_str(self.rules, text).replace(bytes([BREAK]), b"").decode()
