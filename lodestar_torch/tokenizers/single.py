"""The methods that take one text. They run the same stages as a batch."""

import functools
from collections.abc import Iterable
from typing import NamedTuple, overload

import numpy as np
import torch

from .._jit.memory import Ints
from ..batch import output
from ..batch.batch import Span
from ..batch.fill import RAGGED
from ..batch.keywords import whole_number
from ..batch.lists import ids_as_list
from ..batch.pipeline import ON_CPU, encode
from ..batch.request import Request
from ..batch.scratch import CallScratch
from ..text.inputs import SINGLES, Inputs, gather
from .lookup import Lookup
from .spec import AnySpec


class Token(NamedTuple):
    id: int
    value: str
    offset: Span


class Prefix(NamedTuple):
    ids: list[int]
    chars_consumed: int
    normalized_text: str


class TokenIndex(NamedTuple):
    index: int  # type: ignore[assignment]
    token_count: int


# These skip a named tuple's `__new__`, which is Python code and takes most of the time.
_make_span = functools.partial(tuple.__new__, Span)
_make_token = functools.partial(tuple.__new__, Token)


def _one_text(text: str) -> Inputs:
    if not isinstance(text, str):
        raise TypeError(
            f"text must be a str, not {type(text).__name__}; for several, call the tokenizer"
        )
    return Inputs([text], 1)


def _whole_words(word_ids: Ints, budget: int) -> int:
    """How many leading tokens, up to `budget`, make whole words."""
    if len(word_ids) <= budget:
        return len(word_ids)
    return int((word_ids == word_ids[budget]).argmax())


def _whole_characters(offsets: Ints) -> list[int]:
    """The places between tokens that part no character's tokens, as counts of those before."""
    return (np.flatnonzero(offsets[1:, 0] >= offsets[:-1, 1]) + 1).tolist()


class SingleText(Lookup[AnySpec]):
    """`consider_normalization=False` skips the normalizer in each method, and
    `consider_pre_tokenization=False` makes the text one word."""

    _cuts_words = False  # A budget that holds no whole word may take part of one.

    def _encode(
        self, inputs: Inputs, request: Request, normalize: bool, split: bool
    ) -> CallScratch:
        """These results are wanted on the CPU, so only an explicit choice sends them to a GPU."""
        encoder = self._encoder if normalize and split else self._encoder_for(normalize, split)
        return encode(
            encoder, inputs, request, self._route(None) if self._matcher == "triton" else ON_CPU
        )

    def _aligned_row(
        self, text: str, normalize: bool, split: bool, most: int | None = None
    ) -> tuple[Ints, Ints, Ints]:
        request = self._request(
            SINGLES,
            max_length=most,
            truncation_side="right",
            add_special_tokens=False,
            return_offsets_mapping=True,
        )
        scratch = self._encode(_one_text(text), request, normalize, split)
        ids, (offsets, word_ids, _) = (
            output.ragged_ids(scratch),
            output.align(scratch, (scratch.total,), RAGGED),
        )
        scratch.release()
        return ids, offsets, word_ids

    def _leading_tokens(self, offsets: Ints, word_ids: Ints, budget: int) -> int:
        """How many tokens from the start a budget takes."""
        count = _whole_words(word_ids, budget)
        if count or not self._cuts_words:
            return count
        return max(_whole_characters(offsets[: budget + 1]), default=0)

    def _length(self, text: str, normalize: bool) -> int:
        """Of the text that offsets refer to."""
        rewrites = normalize and self._encoder.rewrites_text
        return len(self._encoder.normalize(text) if rewrites else text)

    def encode_to_ids(
        self,
        text: str,
        add_special_tokens: bool = True,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> list[int]:
        request = self._request(SINGLES, add_special_tokens=add_special_tokens, dtype=torch.int32)
        return ids_as_list(
            self._encode(
                _one_text(text), request, consider_normalization, consider_pre_tokenization
            )
        )

    def encode_to_tokens(
        self,
        text: str,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> list[Token]:
        """Each token's id, piece and place in the text; without the template's tokens."""
        ids, offsets, _ = self._aligned_row(text, consider_normalization, consider_pre_tokenization)
        numbers, spans = ids.tolist(), map(_make_span, offsets.tolist())
        values = map(self._tokens_by_id.__getitem__, numbers)
        return list(map(_make_token, zip(numbers, values, spans, strict=True)))

    def encode_prefix(
        self,
        text: str,
        max_token_count: int,
        add_special_tokens: bool = True,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> Prefix:
        """The ids of as many whole words as fit in the budget, which includes the template.

        If not even one word fits, as in Chinese, a Unigram model cuts it between pieces.
        """
        frame = self._spec.rows.template.single
        frame = frame if add_special_tokens else frame.bare()
        budget = whole_number("max_token_count", max_token_count, len(frame.slots)) - len(
            frame.slots
        )
        ids, offsets, word_ids = self._aligned_row(
            text, consider_normalization, consider_pre_tokenization, budget + 1
        )
        count = self._leading_tokens(offsets, word_ids, budget)
        return Prefix(
            [
                *(slot.id for slot in frame.before),
                *ids[:count].tolist(),
                *(slot.id for slot in frame.after),
            ],
            int(offsets[count - 1, 1]) if count else 0,
            self._encoder_for(consider_normalization, True).normalize(text),
        )

    @overload
    def count_tokens(  # type: ignore[overload-overlap]
        self,
        text: str,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> int: ...

    @overload
    def count_tokens(
        self,
        text: Iterable[str],
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> torch.Tensor: ...

    def count_tokens(
        self,
        text: str | Iterable[str],
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> int | torch.Tensor:
        """Without the template's tokens. Several texts give a CPU tensor of counts."""
        inputs = gather(text)
        request = self._request(inputs.shape, add_special_tokens=False)
        scratch = self._encode(inputs, request, consider_normalization, consider_pre_tokenization)
        if not isinstance(text, str):
            return torch.from_numpy(output.counts(scratch))
        count = scratch.total
        scratch.release()
        return count

    def get_index_by_token_count(
        self,
        text: str,
        max_token_count: int,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> TokenIndex:
        """Where the longest prefix of whole words that fits ends, and its count of tokens.

        While the budget has room left, the prefix takes in the space before the next word. If
        not even one word fits, as in Chinese, a Unigram model cuts it between pieces.
        """
        budget = whole_number("max_token_count", max_token_count, 0)
        _, offsets, word_ids = self._aligned_row(
            text, consider_normalization, consider_pre_tokenization, budget + 1
        )
        count = self._leading_tokens(offsets, word_ids, budget)
        if count == len(word_ids):
            return TokenIndex(self._length(text, consider_normalization), count)
        return TokenIndex(
            int(offsets[count - 1, 1] if 0 < count == budget else offsets[count, 0]), count
        )

    def get_index_by_token_count_from_end(
        self,
        text: str,
        max_token_count: int,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> TokenIndex:
        """The mirror image: where the longest suffix that fits starts, and its count."""
        budget = whole_number("max_token_count", max_token_count, 0)
        _, offsets, word_ids = self._aligned_row(
            text, consider_normalization, consider_pre_tokenization
        )
        count = _whole_words(word_ids[::-1], budget)
        if count == len(word_ids):
            return TokenIndex(0, count)
        if self._cuts_words and not count:
            # The rest of a word gets a leading space as a text, so it has to be counted again.
            tail = offsets[-budget - 1 :]
            for cut in _whole_characters(tail):
                index = int(tail[cut, 0])
                recount = self.count_tokens(
                    text[index:],
                    consider_pre_tokenization=consider_pre_tokenization,
                    consider_normalization=consider_normalization,
                )
                if recount <= budget:
                    return TokenIndex(index, recount)
        return TokenIndex(
            int(offsets[-count, 0] if 0 < count == budget else offsets[-count - 1, 1]), count
        )
