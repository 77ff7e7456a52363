"""Cuts texts into pieces that fit a budget of tokens. `batch/cuts.py` proposes the cuts."""

import functools
import operator
import re
from collections.abc import Iterator
from itertools import chain, compress, count, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..batch.cuts import (
    END,
    FIRST,
    LAST,
    PIECE_CELLS,
    TEXT,
    LongTexts,
    character_classes,
    propose,
)
from ..batch.fill import RAGGED
from ..runtime import output
from ..runtime.pipeline import Pipeline
from ..runtime.scratch import CallScratch
from ..text.arguments import whole_number
from ..text.inputs import SINGLES, Inputs, gather
from ..text.unicode import code_points

_CHARS_AT_ONCE = 1 << 20  # Offsets take many times a text's memory, so texts are cut in groups.
_FIRST_PROPOSALS = 64

Numbers = NDArray[Any]


class Chunk(NamedTuple):
    """A piece of a text that fits a budget of tokens, as `Tokenizer.chunk` returns it.

    Attributes:
        text: The piece itself, which is `texts[index][start:end]`.
        start: The index of its first character in the text that it is from.
        end: The index just past its last character.
        index: The place of that text among the texts.
    """

    text: str
    start: int
    end: int
    index: int  # type: ignore[assignment]


class _Tokens(NamedTuple):
    """Some texts' tokens, end to end."""

    offsets: Numbers
    word_ids: Numbers
    bounds: Numbers


# This skips a named tuple's `__new__`, which is Python code and takes most of the time.
_make_chunk = functools.partial(tuple.__new__, Chunk)


def chunk(pipeline: Pipeline, texts: Any, max_tokens: int, overlap: int) -> list[Chunk]:
    """Implements `Tokenizer.chunk`."""
    template = len(pipeline.spec.rows.template.single.slots)
    budget = whole_number("max_tokens", max_tokens, template + 1) - template
    if (overlap := whole_number("overlap", overlap, 0)) >= budget:
        raise ValueError(
            f"overlap={overlap} must be below the {budget} tokens that max_tokens={max_tokens} "
            "leaves for text"
        )
    if (inputs := gather(texts)).shape != SINGLES:
        raise TypeError("chunk takes single texts, not pairs")
    strings = inputs.as_list()
    is_long = (_counts(pipeline, strings, most=budget + 1) > budget).tolist()
    whole = map(_make_chunk, zip(strings, repeat(0), map(len, strings), count()))
    chunks = [piece for piece, long in zip(whole, is_long, strict=True) if piece[0] and not long]
    if any(is_long):
        for indices in _groups(strings, is_long):
            chunks += _Cutter(pipeline, strings, indices, budget, overlap).chunks()
        chunks.sort(key=operator.attrgetter("index"))
    return chunks


def _counts(pipeline: Pipeline, strings: list[str], most: int | None = None) -> Numbers:
    """Counts each string's tokens, up to `most`."""
    request = pipeline.request(SINGLES, add_special_tokens=False, max_length=most)
    return pipeline.run(Inputs(strings, len(strings)), request, None, output.counts)


def _groups(strings: list[str], is_long: list[bool]) -> Iterator[list[int]]:
    """Yields the indices of the long texts, a group at a time."""
    group, size = [], 0
    for index in compress(count(), is_long):
        group.append(index)
        if (size := size + len(strings[index])) >= _CHARS_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _tokens(pipeline: Pipeline, texts: list[str]) -> _Tokens:
    def aligned(scratch: CallScratch) -> _Tokens:
        offsets, word_ids, _ = output.align(scratch, (scratch.total,), RAGGED)
        return _Tokens(offsets, word_ids, output.row_bounds(scratch))

    request = pipeline.request(SINGLES, True, add_special_tokens=False, dtype=torch.int32)
    return pipeline.run(Inputs(texts, len(texts)), request, None, aligned)


def _estimated_tokens(pipeline: Pipeline, texts: list[str]) -> _Tokens:
    """Spreads each word's tokens evenly over it, since a caller's normalizer hides the offsets."""
    found = [list(re.finditer(r"\S+|\A\s+\Z", text)) for text in texts]
    words = list(chain.from_iterable(found))
    counts = _counts(pipeline, [word[0] for word in words])
    word_bounds, word_ids = np.append(0, counts.cumsum()), np.arange(len(words)).repeat(counts)
    starts, ends = np.array([word.span() for word in words])[word_ids].T
    steps = (np.arange(len(word_ids)) - word_bounds[word_ids])[:, None] + [0, 1]
    offsets = starts[:, None] + steps * (ends - starts)[:, None] // counts[word_ids, None]
    offsets[:, 1] = np.maximum(offsets[:, 1], offsets[:, 0] + 1)
    return _Tokens(offsets, word_ids, word_bounds[np.cumsum([0, *map(len, found)])])


class _Cutter:
    """Cuts some long texts. It checks proposals many at a time, and goes back to any that fails."""

    def __init__(
        self, pipeline: Pipeline, strings: list[str], indices: list[int], budget: int, overlap: int
    ) -> None:
        self._pipeline, self._indices, self._budget = pipeline, indices, budget
        texts = self._texts = [strings[index] for index in indices]
        tokens = (_estimated_tokens if pipeline.encoder.rewrites_text else _tokens)(pipeline, texts)
        self._long_texts = LongTexts(
            chars=code_points("".join(texts)),
            char_bounds=np.cumsum([0, *map(len, texts)]),
            offsets=tokens.offsets,
            word_ids=tokens.word_ids,
            token_bounds=tokens.bounds,
            classes=character_classes(),
            budget=budget,
            overlap=overlap,
            trims_offsets=pipeline.spec.rows.template.trims_offsets,
        )

    def chunks(self) -> list[Chunk]:
        chunks: list[Chunk] = []
        previous, room, ahead = np.zeros(PIECE_CELLS, np.int64), self._budget, _FIRST_PROPOSALS
        while True:
            pieces = np.empty((ahead, PIECE_CELLS), np.int64)
            if not (proposed := propose(self._long_texts, previous, room, pieces)):
                return chunks
            made = self._chunks_of(pieces[:proposed])
            counts = _counts(self._pipeline, [piece[0] for piece in made]).tolist()
            good = next((i for i, size in enumerate(counts) if size > self._budget), proposed)
            chunks += made[:good]
            if good:
                previous, room = pieces[good - 1], self._budget
            # Each round's wasted proposals are paid for by the good ones of the round before.
            ahead = 2 * good + 2
            if good == proposed:
                continue
            failed, excess = pieces[good], counts[good] - self._budget
            if (size := min(room, int(failed[LAST] - failed[FIRST]))) > 1:
                room = max(size - excess, size // 2)
            else:
                previous, room = self._cut_by_characters(failed, previous), self._budget
                chunks += self._chunks_of(previous[None])

    def _chunks_of(self, pieces: Numbers) -> list[Chunk]:
        texts, indices = self._texts, self._indices
        return [
            _make_chunk((texts[text][start:end], start, end, indices[text]))
            for text, start, end in zip(*pieces.T[:FIRST].tolist(), strict=True)
        ]

    def _cut_by_characters(self, failed: Numbers, previous: Numbers) -> Numbers:
        """Halves a piece until it fits, when not even one of the whole text's tokens does."""
        text = failed[TEXT]
        start, end = previous[END] if previous[TEXT] == text else 0, failed[END]
        while (size := _counts(self._pipeline, [self._texts[text][start:end]])[0]) > self._budget:
            if end == start + 1:
                raise ValueError(
                    f"row {self._indices[text]}: the character {self._texts[text][start]!r} at "
                    f"{start} takes {size} tokens by itself, but max_tokens leaves {self._budget} "
                    "for text; raise max_tokens"
                )
            end = (start + end) // 2
        return np.array([text, start, end, failed[FIRST], failed[FIRST]], np.int64)
