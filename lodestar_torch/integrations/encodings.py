"""The per-row objects behind a `BatchEncoding`'s `word_ids`, `tokens` and other look-ups.

Most callers never ask, so a batch is aligned only when the first of them does.
"""

import bisect
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import regex

from .._jit.lazy import lazy
from ..batch.columns import ABSENT
from ..batch.keywords import Keywords
from ..runtime import output
from ..runtime.lists import flat_columns
from ..runtime.pipeline import Pipeline
from ..runtime.scratch import CallScratch
from ..text.inputs import Inputs
from ..text.read import NO_LIMIT

Span = tuple[int, int]
_SPACES_BEFORE, _SPACES_AFTER = regex.compile(r"(?r)\s*"), regex.compile(r"\s*")


@dataclass(frozen=True)
class RowEncoding:
    """Answers as a `tokenizers.Encoding` does."""

    ids: list[int]
    tokens: list[str]
    offsets: list[Span]
    word_ids: list[int | None]
    sequence_ids: list[int | None]
    type_ids: list[int]
    attention_mask: list[int]
    special_tokens_mask: list[int]
    n_sequences: int
    _find_overflow: Callable[[], list["RowEncoding"]] = field(repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def words(self) -> list[int | None]:
        """This is the older name of `word_ids`."""
        return self.word_ids

    @lazy
    def overflowing(self) -> list["RowEncoding"]:
        """The windows of what truncation cut from this row."""
        return self._find_overflow()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"overflowing": self.overflowing, "_find_overflow": list}

    def _has(self, token_index: int) -> bool:
        return token_index < len(self) and self.sequence_ids[token_index] is not None

    def token_to_sequence(self, token_index: int) -> int | None:
        return self.sequence_ids[token_index] if self._has(token_index) else None

    def token_to_word(self, token_index: int) -> int | None:
        return self.word_ids[token_index] if self._has(token_index) else None

    def token_to_chars(self, token_index: int) -> Span | None:
        return self.offsets[token_index] if self._has(token_index) else None

    def word_to_tokens(self, word_index: int, sequence_index: int = 0) -> Span | None:
        found = [
            i
            for i, place in enumerate(zip(self.word_ids, self.sequence_ids, strict=True))
            if place == (word_index, sequence_index)
        ]
        return (found[0], found[-1] + 1) if found else None

    def word_to_chars(self, word_index: int, sequence_index: int = 0) -> Span | None:
        tokens = self.word_to_tokens(word_index, sequence_index)
        return tokens and (self.offsets[tokens[0]][0], self.offsets[tokens[1] - 1][1])

    def char_to_token(self, char_pos: int, sequence_index: int = 0) -> int | None:
        spans = enumerate(self.offsets)
        return next(
            (
                i
                for i, (start, end) in spans
                if start <= char_pos < end and self.sequence_ids[i] == sequence_index
            ),
            None,
        )

    def char_to_word(self, char_pos: int, sequence_index: int = 0) -> int | None:
        token_index = self.char_to_token(char_pos, sequence_index)
        return None if token_index is None else self.word_ids[token_index]


class LazyEncodings(Sequence[RowEncoding]):
    """`align` does the work for the whole batch, and returns what makes one row's encoding."""

    def __init__(self, count: int, align: Callable[[], Callable[[int], RowEncoding]]) -> None:
        self._count, self._align = count, align

    @lazy
    def _row(self) -> Callable[[int], RowEncoding]:
        return functools.cache(self._align())

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        rows = range(self._count)[index]
        return list(map(self._row, rows)) if isinstance(rows, range) else self._row(rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def unigram_unknown_id(pipeline: Pipeline) -> int | None:
    """The id whose token transformers gives as the text that it stands for; None for WordPiece."""
    return getattr(pipeline.spec.model.vocabulary, "unk_id", None)


def _spaces_around(text: str, start: int, end: int) -> tuple[str, str]:
    """Returns the whitespace on each side of a token, whether or not its offsets take that in."""
    inside = text[start:end]
    start, end = end - len(inside.lstrip()), start + len(inside.rstrip())
    before, after = _SPACES_BEFORE.match(text, 0, start), _SPACES_AFTER.match(text, end)
    return (before[0], after[0]) if before and after and start < end else ("", "")


def row_encodings(
    pipeline: Pipeline, inputs: Inputs, keywords: Keywords
) -> Callable[[int], RowEncoding]:
    """Aligns a batch, and returns a function from a row's number to its encoding."""
    return _aligned(pipeline, inputs, keywords)[0]


def _aligned(
    pipeline: Pipeline, inputs: Inputs, keywords: Keywords
) -> tuple[Callable[[int], RowEncoding], list[int]]:
    """Also returns the number of the sample that each row comes from."""
    wanted = "offsets_mapping", "special_tokens_mask", "token_type_ids", "attention_mask"
    request = pipeline.request(
        inputs.shape, **{**keywords, **{f"return_{n}": True for n in wanted}}
    )

    def finish(scratch: CallScratch) -> Any:
        return output.row_samples(scratch), flat_columns(scratch)

    samples, (columns, bounds, alignment) = pipeline.run(inputs, request, None, finish)
    unknown_id, stripping = unigram_unknown_id(pipeline), pipeline.table.stripping

    def source(row: int, sequence: int, word: int) -> str:
        text = samples[row] * inputs.shape.texts_per_row + sequence
        starts = inputs.word_bounds
        return inputs.strings[text if starts is None else starts[text] + word]

    @functools.cache
    def with_windows() -> tuple[Callable[[int], RowEncoding], list[int]]:
        return _aligned(pipeline, inputs, keywords | {"return_overflowing_tokens": True})

    def overflow(row: int, length: int) -> list[RowEncoding]:
        if not request.overflow:  # Only a full row can have been cut.
            is_full = request.layout.budget != NO_LIMIT and length >= request.usual_width
            if not (is_full and request.layout.budget):
                return []
            window, owners = with_windows()
            return window(bisect.bisect_left(owners, row)).overflowing
        if row and samples[row - 1] == samples[row]:
            return []
        return list(map(encoding, range(row + 1, bisect.bisect_right(samples, samples[row]))))

    def encoding(row: int) -> RowEncoding:
        span = slice(bounds[row], bounds[row + 1])
        ids, mask, types, special = columns[:4, span].tolist()
        offsets, *numbers = (column[span].tolist() for column in alignment or ())
        word_ids, sequence_ids = (
            [None if i == ABSENT else i for i in column] for column in numbers
        )
        tokens = [pipeline.table.spelled_tokens[i] for i in ids]
        for i, (sequence, word) in enumerate(zip(sequence_ids, word_ids, strict=True)):
            if ids[i] == unknown_id and sequence is not None and word is not None:
                tokens[i] = pipeline.encoder.normalize(
                    source(row, sequence, word)[slice(*offsets[i])]
                )
            elif ids[i] in stripping and sequence is not None and word is not None:
                token = stripping[ids[i]]
                before, after = _spaces_around(source(row, sequence, word), *offsets[i])
                earlier = (
                    stripping.get(ids[i - 1]) if i and sequence_ids[i - 1] == sequence else None
                )
                if token.lstrip and not (earlier and earlier.rstrip):
                    tokens[i] = before + tokens[i]
                tokens[i] += after * token.rstrip
        return RowEncoding(
            ids,
            tokens,
            list(map(tuple, offsets)),
            word_ids,
            sequence_ids,
            types,
            mask,
            special,
            inputs.shape.texts_per_row,
            functools.partial(overflow, row, sum(mask)),
        )

    return encoding, samples
