"""The methods that take one text. They run the same stages as a batch."""

from collections.abc import Iterable
from typing import NamedTuple, overload

import numpy as np
import torch

from ..batch import output
from ..batch.batch import Alignment, Span
from ..batch.request import Keywords, whole_number
from ..batch.route import ON_CPU, Route
from ..jit.memory import Ints
from ..text.inputs import SINGLES, Inputs, gather
from .lookup import Lookup
from .spec import AnySpec

_WITH_TEMPLATE = Keywords()
_BARE = Keywords(add_special_tokens=False)
_ALIGNED = _BARE._replace(return_offsets_mapping=True)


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


def _whole_words(word_ids: Ints, budget: int) -> int:
    """How many leading tokens, up to `budget`, make whole words."""
    if len(word_ids) <= budget:
        return len(word_ids)
    return int(np.flatnonzero(word_ids == word_ids[budget])[0])


class SingleText(Lookup[AnySpec]):
    """`consider_normalization=False` skips the normalizer in each method, and
    `consider_pre_tokenization=False` makes the text one word."""

    def _list_route(self) -> Route:
        """These results are wanted on the CPU, so only an explicit choice sends them to a GPU."""
        return self._route(None) if self._matcher == "triton" else ON_CPU

    def _row(
        self, text: str, keywords: Keywords, normalize: bool, split: bool
    ) -> tuple[Ints, Alignment | None]:
        if not isinstance(text, str):
            raise TypeError(
                f"text must be a str, not {type(text).__name__}; for several, call the tokenizer"
            )
        request, encoder = self._request(SINGLES, keywords), self._encoder_for(normalize, split)
        return output.one_row(
            request, self._encode(encoder, Inputs([text], 1), request, self._list_route())
        )

    def _aligned_row(
        self, text: str, normalize: bool, split: bool, most: int | None = None
    ) -> tuple[Ints, Ints, Ints]:
        keywords = _ALIGNED._replace(max_length=most, truncation_side="right")
        ids, alignment = self._row(text, keywords, normalize, split)
        offsets, word_ids, _ = alignment  # type: ignore[misc]
        return ids, offsets, word_ids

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
        keywords = _WITH_TEMPLATE if add_special_tokens else _BARE
        return self._row(text, keywords, consider_normalization, consider_pre_tokenization)[
            0
        ].tolist()

    def encode_to_tokens(
        self,
        text: str,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> list[Token]:
        """Each token's id, piece and place in the text; without the template's tokens."""
        ids, offsets, _ = self._aligned_row(text, consider_normalization, consider_pre_tokenization)
        tokens = self._tokens_by_id
        return [
            Token(i, tokens[i], Span(*span))
            for i, span in zip(ids.tolist(), offsets.tolist(), strict=True)
        ]

    def encode_prefix(
        self,
        text: str,
        max_token_count: int,
        add_special_tokens: bool = True,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> Prefix:
        """The ids of as many whole words as fit in the budget, which includes the template."""
        frame = self._spec.rows.template.single
        frame = frame if add_special_tokens else frame.bare()
        budget = whole_number("max_token_count", max_token_count, len(frame.slots)) - len(
            frame.slots
        )
        ids, offsets, word_ids = self._aligned_row(
            text, consider_normalization, consider_pre_tokenization, budget + 1
        )
        count = _whole_words(word_ids, budget)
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
        inputs, encoder = (
            gather(text),
            self._encoder_for(consider_normalization, consider_pre_tokenization),
        )
        request = self._request(inputs.shape, _BARE)
        counts = output.counts(self._encode(encoder, inputs, request, self._list_route()))
        return int(counts[0]) if isinstance(text, str) else torch.from_numpy(counts)

    def get_index_by_token_count(
        self,
        text: str,
        max_token_count: int,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> TokenIndex:
        """Where the longest prefix of whole words that fits ends, and its count of tokens.

        While the budget has room left, the prefix takes in the space before the next word.
        """
        budget = whole_number("max_token_count", max_token_count, 0)
        _, offsets, word_ids = self._aligned_row(
            text, consider_normalization, consider_pre_tokenization, budget + 1
        )
        count = _whole_words(word_ids, budget)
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
        return TokenIndex(
            int(offsets[-count, 0] if 0 < count == budget else offsets[-count - 1, 1]), count
        )
