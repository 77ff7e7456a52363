"""The keywords of a tokenizer's call. Each has its type, default and description here alone."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypedDict, TypeVar, cast

import torch

from ..models.base import Side

MAX_POSITIONS = 1 << 28

Padding = bool | Literal["longest", "max_length", "do_not_pad"]
Truncation = bool | Literal["longest_first", "only_first", "only_second", "do_not_truncate"] | None
Method = TypeVar("Method", bound=Callable[..., Any])


class Keywords(TypedDict, total=False):
    """The keywords that decide a batch's rows. Each is annotated with its default.

    Attributes:
        padding: True or "longest" pads to the longest row, and "max_length" to `max_length`.
            False or "do_not_pad" is allowed only if the rows are equally long.
        truncation: True or "longest_first" cuts the longer text of a pair first, and
            "only_first" or "only_second" cuts that text alone. False or "do_not_truncate"
            cuts nothing. The default is True if `max_length` is given.
        max_length: The most tokens in a row, the template's included. Where truncation or
            padding needs a length, the default is `model_max_length`.
        stride: How many tokens each window of `return_overflowing_tokens` repeats.
        pad_to_multiple_of: Round the width up to a multiple of this, even past `max_length`.
        padding_side: Pad on the "right" or the "left". The default is the checkpoint's.
        truncation_side: Cut on the "right" or the "left". The default is the checkpoint's.
        packed: Lay the rows end to end in one, without padding, as transformers'
            `DataCollatorWithFlattening` does. `position_ids`, `cu_seq_lens_q`, `cu_seq_lens_k`,
            `max_length_q` and `max_length_k` take the place of `attention_mask`, and `labels` are
            those of a causal model. Only some models keep such rows apart; see docs/training.md.
        position_ids_start: Each packed row's first position. The default is that of the
            checkpoint's model: 0, or one past the padding id for RoBERTa and its like.
        add_special_tokens: Add the template's tokens, such as `[CLS]` and `[SEP]`.
        is_split_into_words: Each text is a list of words, which `Batch.word_ids` then numbers.
        return_offsets_mapping: Add `offset_mapping`, each token's start and end in its text,
            with (0, 0) for the template and padding. This also enables `Batch.word_ids` and
            the batch's other look-ups.
        return_special_tokens_mask: Add `special_tokens_mask`, which is 1 over the template
            and padding.
        return_overflowing_tokens: Turn what truncation cuts into more rows, called windows,
            and add `overflow_to_sample_mapping`, which gives the input that each row is from.
        return_token_type_ids: Add `token_type_ids`. By default the checkpoint decides.
        return_attention_mask: Add `attention_mask`. By default the checkpoint decides.
        return_tensors: "pt" gives torch tensors, and "np" gives NumPy arrays, as ONNX Runtime
            takes. For lists, see `encode_to_ids`.
        dtype: `torch.int64` or `torch.int32`, also for NumPy arrays.
        max_positions: Refuse a batch whose rows times width, or whose packed tokens, are more
            than this.
    """

    padding: Annotated[Padding, True]
    truncation: Annotated[Truncation, None]
    max_length: Annotated[int | None, None]
    stride: Annotated[int, 0]
    pad_to_multiple_of: Annotated[int | None, None]
    padding_side: Annotated[Side | None, None]
    truncation_side: Annotated[Side | None, None]
    packed: Annotated[bool, False]
    position_ids_start: Annotated[int | None, None]
    add_special_tokens: Annotated[bool, True]
    is_split_into_words: Annotated[bool, False]
    return_offsets_mapping: Annotated[bool, False]
    return_special_tokens_mask: Annotated[bool, False]
    return_overflowing_tokens: Annotated[bool, False]
    return_token_type_ids: Annotated[bool | None, None]
    return_attention_mask: Annotated[bool | None, None]
    return_tensors: Annotated[Literal["pt", "np"], "pt"]
    dtype: Annotated[torch.dtype, torch.int64]
    max_positions: Annotated[int, MAX_POSITIONS]


_PARAMETERS = [
    inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=kind.__metadata__[0],
        annotation=kind.__origin__,
    )
    for name, kind in Keywords.__annotations__.items()
]
_DEFAULTS = {parameter.name: parameter.default for parameter in _PARAMETERS}


def frozen(given: Mapping[str, Any]) -> dict[str, Any]:
    """Copies keywords for later use. A tensor among them could change, so its value is taken."""
    return {name: v.item() if torch.is_tensor(v) else v for name, v in given.items()}


def with_defaults(given: Mapping[str, Any]) -> Keywords:
    """Returns a value for every keyword, or refuses a name that is not one."""
    if unknown := given.keys() - _DEFAULTS.keys():
        raise TypeError(
            f"unexpected keyword {min(unknown)!r}; the call's keywords are {', '.join(_DEFAULTS)}"
        )
    return cast(Keywords, _DEFAULTS | frozen(given))


def spelling_out_keywords(method: Method) -> Method:
    """Replaces `**keywords` in a method's signature and docstring, so that `help()` lists each."""
    signature = inspect.signature(method)
    own = [*signature.parameters.values()][:-1]
    vars(method)["__signature__"] = signature.replace(parameters=own + _PARAMETERS)
    if method.__doc__:  # Python's -OO option drops docstrings.
        entries = inspect.cleandoc(Keywords.__doc__ or "").split("Attributes:\n")[1]
        before, after = inspect.cleandoc(method.__doc__).split("    **keywords: See `Keywords`.")
        method.__doc__ = before + entries + after
    return method
