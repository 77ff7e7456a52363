"""The call's keywords, and the checks on single values."""

import operator
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import torch

from ..text.read import NO_LIMIT

Side = Literal["left", "right"]
Padding = bool | Literal["longest", "max_length", "do_not_pad"]
Truncation = bool | Literal["longest_first", "only_first", "only_second", "do_not_truncate"] | None
MAX_POSITIONS = 1 << 28


class Keywords(NamedTuple):
    """The tokenizer call's keywords, in its order and with its defaults."""

    padding: Padding = True
    truncation: Truncation = None
    max_length: int | None = None
    stride: int = 0
    pad_to_multiple_of: int | None = None
    padding_side: Side | None = None
    truncation_side: Side | None = None
    add_special_tokens: bool = True
    is_split_into_words: bool = False
    return_offsets_mapping: bool = False
    return_special_tokens_mask: bool = False
    return_overflowing_tokens: bool = False
    return_token_type_ids: bool | None = None
    return_attention_mask: bool | None = None
    return_tensors: Literal["pt"] = "pt"
    dtype: torch.dtype = torch.int64
    max_positions: int = MAX_POSITIONS


def keywords_from(given: Mapping[str, Any]) -> Keywords:
    if unknown := given.keys() - Keywords._fields:
        raise TypeError(
            f"unexpected keyword {min(unknown)!r}; "
            f"the call's keywords are {', '.join(Keywords._fields)}"
        )
    # A tensor could change before the keywords are used.
    return Keywords._make(v.item() if torch.is_tensor(v) else v for v in Keywords(**given))


def whole_number(name: str, value: Any, least: int) -> int:
    """Returns a keyword's value as an int of at least `least`, or says what is wrong with it."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return min(operator.index(value), NO_LIMIT)


def chosen(name: str, value: Any, choices: dict[Any, Any]) -> Any:
    """Returns what a keyword's value stands for, or lists the values that it may have."""
    value = getattr(value, "value", value)  # transformers passes its strategies as enums.
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[value]
