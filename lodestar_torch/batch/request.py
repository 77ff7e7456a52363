"""Settles one call's keywords against the model's own settings."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..text.inputs import Shape
from ..text.read import NO_LIMIT
from ..vocab.template import Template
from .keywords import Keywords, Side, chosen, whole_number
from .layout import LONGEST_FIRST, ONLY_FIRST, ONLY_SECOND, Layout, describe_columns

# These follow the caller's columns in every layout.
_INNER_COLUMNS = ("offset_mapping", "word_ids", "sequence_ids", "codes")

_KEPT_REQUESTS = 256
_SIDES = {"right": False, "left": True}
_PADDINGS = {
    True: "longest",
    "longest": "longest",
    "max_length": "max_length",
    False: None,
    "do_not_pad": None,
}
_STRATEGIES = {
    True: LONGEST_FIRST,
    "longest_first": LONGEST_FIRST,
    "only_first": ONLY_FIRST,
    "only_second": ONLY_SECOND,
    False: None,
    "do_not_truncate": None,
}
_DTYPES = {torch.int64: np.dtype(np.int64), torch.int32: np.dtype(np.int32)}


@dataclass(frozen=True)
class RowSettings:
    """What a checkpoint says about its model's rows."""

    template: Template
    padding_id: int
    model_max_length: int | None = None
    takes_token_type_ids: bool = True
    padding_side: Side = "right"
    truncation_side: Side = "right"
    takes_attention_mask: bool = True

    def __post_init__(self) -> None:
        chosen("padding_side", self.padding_side, _SIDES)
        chosen("truncation_side", self.truncation_side, _SIDES)
        if self.model_max_length is not None:
            whole_number("model_max_length", self.model_max_length, 1)

    @property
    def input_names(self) -> list[str]:
        return ["input_ids", *["token_type_ids"] * self.takes_token_type_ids, "attention_mask"]


class Request:
    """One set of keywords, checked and settled. It is kept, so a call spends nothing on them."""

    # A tensor given as a keyword can change, and the cache would not notice. Whoever uses such a
    # request calls this, which takes it out of the cache.
    forget: Callable[[], None] | None = None

    def __init__(
        self,
        settings: RowSettings,
        keywords: Keywords,
        shape: Shape,
        tokens_per_char: int,
        id_count: int,
    ) -> None:
        if getattr(keywords.return_tensors, "value", keywords.return_tensors) != "pt":
            raise ValueError(
                f"return_tensors={keywords.return_tensors!r} is not offered: "
                "the call returns torch "
                "tensors. For lists, use encode_to_ids() or as_transformers()"
            )
        texts_per_row, is_split = shape
        self.keywords, self.model_max_length = keywords, settings.model_max_length
        self.dtype, self.numpy_dtype = keywords.dtype, chosen("dtype", keywords.dtype, _DTYPES)
        self.max_positions = whole_number("max_positions", keywords.max_positions, 0)
        self.overflow = bool(keywords.return_overflowing_tokens)
        self.aligned = bool(keywords.return_offsets_mapping or keywords.is_split_into_words)
        frame = settings.template.pair if texts_per_row == 2 else settings.template.single
        frame = frame if keywords.add_special_tokens else frame.bare()

        padding = chosen("padding", keywords.padding, _PADDINGS)
        truncation = (
            keywords.max_length is not None if keywords.truncation is None else keywords.truncation
        )
        strategy = chosen("truncation", truncation, _STRATEGIES)
        max_length = self._max_length(needed=strategy is not None or padding == "max_length")
        self.pads = padding is not None
        self.least_width = max_length if padding == "max_length" else 0
        multiple = 1 if keywords.pad_to_multiple_of is None else keywords.pad_to_multiple_of
        self.multiple = whole_number("pad_to_multiple_of", multiple, 1) if self.pads else 1
        # A width up to this needs no warning: the model takes it, or the caller asked for it.
        self.usual_width = (
            max_length if strategy is not None else settings.model_max_length or NO_LIMIT
        )

        budget, stride = NO_LIMIT, whole_number("stride", keywords.stride, 0)
        if strategy is not None:
            budget = max_length - len(frame.slots)
            if budget < 0:
                raise ValueError(
                    f"max_length={max_length} is below the template's {len(frame.slots)} special "
                    "tokens"
                )
            if stride and stride >= budget:
                raise ValueError(
                    f"stride={stride} must be below the window, "
                    f"which is {budget} tokens at max_length={max_length}"
                )
        cut_left = chosen(
            "truncation_side", keywords.truncation_side or settings.truncation_side, _SIDES
        )
        # Word ids count from the start of the text, so aligning them means reading all of it. A
        # limit applies to one string, so it would hide which of two lists of words is the longer.
        reads_all = strategy is None or self.overflow or (cut_left and self.aligned) or is_split
        # Of two texts that are both cut, the longer keeps the odd token, so they must be compared.
        compares = texts_per_row == 2 and strategy == LONGEST_FIRST and budget % 2

        with_types, with_mask = keywords.return_token_type_ids, keywords.return_attention_mask
        wanted = {
            "input_ids": True,
            "attention_mask": settings.takes_attention_mask if with_mask is None else with_mask,
            "token_type_ids": settings.takes_token_type_ids if with_types is None else with_types,
            "special_tokens_mask": keywords.return_special_tokens_mask,
        }
        self.names = [name for name, is_wanted in wanted.items() if is_wanted]
        all_first = texts_per_row == 1 and not any(slot.type_id for slot in frame.slots)
        self.ends_in_zeros = (
            self.names[-1] == "token_type_ids" and all_first and not frame.first_type
        )
        names = [*self.names, *_INNER_COLUMNS]
        columns = describe_columns(names, frame, settings.padding_id, id_count, texts_per_row)
        self.columns = tuple(map(tuple, columns))
        self.layout = Layout(
            texts_per_row=texts_per_row,
            is_split=is_split,
            aligned=self.aligned,
            word_limit=NO_LIMIT if reads_all else budget + 1,
            tokens_per_char=tokens_per_char if compares else 0,
            budget=budget,
            strategy=strategy or LONGEST_FIRST,
            cut_left=cut_left,
            overflow=self.overflow,
            stride=stride,
            most_positions=self.max_positions,
            pad_left=chosen("padding_side", keywords.padding_side or settings.padding_side, _SIDES),
            before=len(frame.before),
            between=len(frame.between),
            after=len(frame.after),
            columns=columns,
        )

    def _max_length(self, *, needed: bool) -> int:
        if self.keywords.max_length is not None:
            return whole_number("max_length", self.keywords.max_length, 0)
        if needed and self.model_max_length is None:
            raise ValueError(
                "this tokenizer does not know its model's limit, "
                "so truncation and padding='max_length' need max_length=..."
            )
        return self.model_max_length or 0


def request_maker(
    settings: RowSettings, tokens_per_char: int, id_count: int
) -> Callable[..., Request]:
    """Returns a cached function from a shape and the arguments of `Keywords` to a request."""

    @functools.lru_cache(_KEPT_REQUESTS)
    def request(shape: Shape, *keywords: Any, **named: Any) -> Request:
        made = Request(settings, Keywords(*keywords, **named), shape, tokens_per_char, id_count)
        if any(map(torch.is_tensor, made.keywords)):
            made.forget = request.cache_clear
        return made

    return request
