"""Trains a WordPiece vocabulary: counts the text stage's words, and merges their characters.

The method is that of Hugging Face's `WordPieceTrainer`, except that ties are always broken in the
same way, and that words which are too long to be matched are left out.
"""

import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._jit.compile import entry
from ..._jit.memory import Buffer, Bytes, Int32s, Struct
from ..._jit.spans import as_chars, reserve, subspan
from ...checkpoint.template import Frame, Slot
from ...text.counts import Counts, add
from ...text.unicode import MARKER, from_utf8
from ...text.words import PackedWords
from ..base import Spec
from .merges import (
    AFTER,
    BEFORE,
    NONE,
    POSITION_CELLS,
    SYMBOL,
    WEIGHT,
    Merger,
    merge_some,
    start_merging,
)
from .model import WordPiece
from .vocabulary import WordPieceVocabulary

_MERGES_AT_ONCE = 1000  # Progress is shown, and Ctrl-C is noticed, after this many.
_CODES = sys.maxunicode + 1


class _Words(Struct):
    counts: Counts  # Its keys are the words' code points.
    max_chars: int
    chars: Buffer[np.int32]


@entry
def _count_words(words: _Words, text: Bytes, starts: Int32s, ends: Int32s) -> None:
    for word in range(len(starts)):
        at, end, count = starts[word], ends[word], 0
        if text[at] != MARKER:
            chars = reserve(words.chars, min(end - at, words.max_chars))
            while at < end and count < len(chars):
                chars[count], at = from_utf8(as_chars(text), at)
                count += 1
            if count and at == end:
                add(words.counts, subspan(chars, 0, count), 1)


class Trainer:
    """Takes words a batch at a time, and then makes a spec like the old one, with new pieces."""

    def __init__(self, spec: Spec[WordPiece], size: int) -> None:
        self._spec, self._size, self._options = spec, size, spec.model.options
        self._kept = _kept_tokens(spec)
        max_chars = min(self._options.max_input_chars_per_word, 1 << 31)
        self._words = _Words(counts=Counts(), max_chars=max_chars)

    def count(self, words: PackedWords) -> None:
        _count_words(self._words, words.text, words.starts, words.ends)

    def finish(self, report: Callable[[int], object]) -> Spec[WordPiece]:
        """Learns the pieces. `report` is told how many more there are, every so often."""
        if not self._words.counts.counts.size:
            raise ValueError("the texts hold no words, so there is nothing to train on")
        prefix = self._options.continuing_subword_prefix
        merger, symbols = _as_symbols(self._words.counts, prefix)
        # These are the keys of a dict, since a merge can spell a piece that is there already.
        pieces = dict.fromkeys([*self._kept.values(), *symbols])
        if len(pieces) > self._size:
            raise ValueError(
                f"vocabulary_size={self._size:,} cannot hold the texts' alphabet. Its characters "
                f"and the special tokens take {len(pieces):,} ids, so ask for at least that many"
            )
        report(len(pieces))
        while (before := len(pieces)) < self._size:
            merges = np.empty((min(self._size - before, _MERGES_AT_ONCE), 2), np.int32)
            if not (count := merge_some(merger, merges)):
                raise ValueError(
                    f"there is too little text for vocabulary_size={self._size:,}: with "
                    f"{before:,} tokens, each of its words is whole. Pass more text, or ask for "
                    "at most that many"
                )
            for left, right in merges[:count].tolist():
                symbols.append(symbols[left] + symbols[right][len(prefix) :])
                pieces[symbols[-1]] = None
            report(len(pieces) - before)
        return _with_pieces(self._spec, list(pieces), self._kept)


def _as_symbols(words: Counts, prefix: str) -> tuple[Merger, list[str]]:
    """Returns the words as symbols, and how each symbol is spelled.

    Every character may start a word, and one that was seen later in a word may continue one too.
    """
    chars, ends = words.cells.view(), words.ends.view()
    sizes = np.diff(ends, prepend=0)
    places = np.arange(len(chars)) * POSITION_CELLS
    before, after = places - POSITION_CELLS, places + POSITION_CELLS
    before[ends - sizes] = after[ends - 1] = NONE
    # A code is a character, or a character that continues a word if it is past all of those.
    codes = chars + _CODES * (before != NONE) if prefix else chars
    is_used = np.zeros(2 * _CODES, bool)
    is_used[chars] = is_used[codes] = True
    alphabet = np.flatnonzero(is_used)
    symbol_of = np.empty(len(is_used), np.int32)
    symbol_of[alphabet] = np.arange(len(alphabet))
    positions = np.full((len(chars), POSITION_CELLS), NONE)
    positions[:, SYMBOL], positions[:, WEIGHT] = symbol_of[codes], words.counts.view().repeat(sizes)
    positions[:, BEFORE], positions[:, AFTER] = before, after
    merger = Merger(positions=positions, symbol_count=len(alphabet))
    start_merging(merger, Counts(), np.empty(2, np.int32))
    return merger, [prefix * (code >= _CODES) + chr(code % _CODES) for code in alphabet.tolist()]


def _kept_tokens(spec: Spec[WordPiece]) -> dict[int, str]:
    """Returns the added tokens, and those that rows or roles need, in the order of their ids."""
    template, named = spec.rows.template, {spec.model.options.unknown_token, *spec.roles.values()}
    needed = {slot.id for slot in template.single.slots + template.pair.slots}
    needed.add(spec.rows.padding_id)
    tokens = {i: piece for piece, i in spec.model.ids.items() if i in needed or piece in named}
    return dict(sorted((tokens | {i: token.content for i, token in spec.added.items()}).items()))


def _with_pieces(spec: Spec[WordPiece], pieces: list[str], kept: dict[int, str]) -> Spec[WordPiece]:
    """Returns a spec with other pieces, in which every kept token has its new id."""
    options, rows, template = spec.model.options, spec.rows, spec.rows.template
    vocabulary = WordPieceVocabulary(
        pieces,
        unknown_token=options.unknown_token,
        continuing_subword_prefix=options.continuing_subword_prefix,
        lowercase=spec.model.vocabulary.lowercase,
    )
    ids = vocabulary.ids

    def renumbered(frame: Frame) -> Frame:
        before, between, after = (
            tuple(Slot(ids[kept[old]], type_id) for old, type_id in slots)
            for slots in (frame.before, frame.between, frame.after)
        )
        return replace(frame, before=before, between=between, after=after)

    # The options' special tokens carry old ids, and have become added tokens by now.
    splitting = options.pre_tokenizer and replace(options.pre_tokenizer, special_tokens={})
    options = replace(options, special_tokens=None, pre_tokenizer=splitting)
    template = replace(template, single=renumbered(template.single), pair=renumbered(template.pair))
    return replace(
        spec,
        model=replace(spec.model, vocabulary=vocabulary, options=options),
        added={ids[token.content]: token for token in spec.added.values()},
        rows=replace(rows, template=template, padding_id=ids.get(kept.get(rows.padding_id, ""), 0)),
    )
