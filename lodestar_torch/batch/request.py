"""Settles one call's keywords against the model's own settings."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from ..models.base import IS_LEFT, Encoder, RowSettings
from ..text.arguments import chosen, whole_number
from ..text.inputs import Shape
from ..text.read import NO_LIMIT
from .columns import SECOND_TEXT, inner_columns, output_columns, positions
from .keywords import with_defaults
from .layout import LONGEST_FIRST, ONLY_FIRST, ONLY_SECOND, Layout
from .plan import STRIDE_TOO_LARGE, TOO_SHORT, Plan

KEPT_REQUESTS = 256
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


class Request:
    """One set of keywords, checked and settled. It is kept, so a call spends nothing on them."""

    # A tensor given as a keyword can change, and the cache would not notice. Whoever uses such a
    # request calls this, which takes it out of the cache.
    forget: Callable[[], None] | None = None

    def __init__(
        self,
        settings: RowSettings,
        given: Mapping[str, Any],
        shape: Shape,
        needs_words: bool,
        tokens_per_char: int,
        id_count: int,
    ) -> None:
        keywords = with_defaults(given)
        self.gives_tensors = _gives_tensors(keywords["return_tensors"])
        self.packed = bool(keywords["packed"])
        _check_packing(given, self.packed)
        start = keywords["position_ids_start"]
        self.first_position = whole_number(
            "position_ids_start", settings.first_position if start is None else start, 0
        )
        texts_per_row, is_split = shape
        self.keywords, self.model_max_length = keywords, settings.model_max_length
        self.dtype, self.numpy_dtype = (
            keywords["dtype"],
            chosen("dtype", keywords["dtype"], _DTYPES),
        )
        self.max_positions = whole_number("max_positions", keywords["max_positions"], 0)
        self.overflow = bool(keywords["return_overflowing_tokens"])
        self.aligned = bool(
            needs_words or keywords["return_offsets_mapping"] or keywords["is_split_into_words"]
        )
        frame = settings.template.pair if texts_per_row == 2 else settings.template.single
        frame = frame if keywords["add_special_tokens"] else frame.bare()

        padding = None if self.packed else chosen("padding", keywords["padding"], _PADDINGS)
        truncation = (
            keywords["max_length"] is not None
            if keywords["truncation"] is None
            else keywords["truncation"]
        )
        strategy = chosen("truncation", truncation, _STRATEGIES)
        max_length = self._max_length(needed=strategy is not None or padding == "max_length")
        self.pads = padding is not None
        self.least_width = max_length if padding == "max_length" else 0
        multiple = 1 if keywords["pad_to_multiple_of"] is None else keywords["pad_to_multiple_of"]
        self.multiple = whole_number("pad_to_multiple_of", multiple, 1) if self.pads else 1
        # A width up to this needs no warning: the model takes it, or the caller asked for it.
        self.usual_width = (
            max_length if strategy is not None else settings.model_max_length or NO_LIMIT
        )

        budget, stride = NO_LIMIT, whole_number("stride", keywords["stride"], 0)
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
            "truncation_side", keywords["truncation_side"] or settings.truncation_side, IS_LEFT
        )
        # Word ids count from the start of the text, so aligning them means reading all of it. A
        # limit applies to one string, so it would hide which of two lists of words is the longer.
        reads_all = strategy is None or self.overflow or (cut_left and self.aligned) or is_split
        # Of two texts that are both cut, the longer keeps the odd token, so they must be compared.
        compares = texts_per_row == 2 and strategy == LONGEST_FIRST and budget % 2

        # A keyword that is None, or that does not exist, leaves the choice to the checkpoint.
        outputs = {
            name: column
            for name, column in output_columns(frame, settings.padding_id).items()
            if (wanted := keywords.get(f"return_{name}"))
            or (wanted is None and name in ("input_ids", *settings.input_names))
        }
        if self.packed:
            outputs.pop("attention_mask", None)
            outputs["position_ids"] = positions(frame)
        self.names = list(outputs)
        inner = inner_columns(frame, id_count, texts_per_row)
        self.columns = tuple(column.cells for column in (*outputs.values(), *inner))
        last = self.columns[len(outputs) - 1]
        # The last column, such as the type ids of single texts, may be 0 throughout.
        self.ends_in_zeros = texts_per_row == 1 and not any(
            last[:SECOND_TEXT] + last[SECOND_TEXT + 1 :]
        )
        padding_side = keywords["padding_side"] or settings.padding_side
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
            pad_left=chosen("padding_side", padding_side, IS_LEFT) and not self.packed,
            before=len(frame.before),
            between=len(frame.between),
            after=len(frame.after),
            columns=self.columns,
        )

    def _max_length(self, *, needed: bool) -> int:
        if self.keywords["max_length"] is not None:
            return whole_number("max_length", self.keywords["max_length"], 0)
        if needed and self.model_max_length is None:
            raise ValueError(
                "this tokenizer does not know its model's limit, "
                "so truncation and padding='max_length' need max_length=..."
            )
        return self.model_max_length or 0

    def refusal(self, plan: Plan, row: int) -> ValueError:
        """Makes the error for a plan that failed at `row`."""
        if plan.outcome == TOO_SHORT:
            return ValueError(
                f"row {row}: the text that truncation={self.keywords['truncation']!r} may cut is "
                f"too short to bring the row down to {self.usual_width} tokens; raise max_length, "
                "or use truncation='longest_first'"
            )
        if plan.outcome == STRIDE_TOO_LARGE:
            return ValueError(
                f"row {row}: stride={self.keywords['stride']} must be below the window, "
                f"which is {plan.window} tokens here"
            )
        return self.too_many_positions(plan.count, plan.longest, row)

    def too_many_positions(self, rows: int, width: int, longest_row: int | None) -> ValueError:
        cause = "" if longest_row is None else f" The longest is row {longest_row}."
        return ValueError(
            f"{rows:,} rows of {width:,} tokens are more than "
            f"max_positions={self.max_positions:,}.{cause} Cut the rows with max_length, "
            "take fewer at a time with stream(), or raise max_positions"
        )


def _gives_tensors(kind: Any) -> bool:
    if (kind := getattr(kind, "value", kind)) not in ("pt", "np"):
        raise ValueError(
            f"return_tensors={kind!r} is not offered: the call returns torch tensors, or NumPy "
            "arrays with 'np'. For lists, use encode_to_ids() or as_transformers()"
        )
    return kind == "pt"


def _check_packing(given: Mapping[str, Any], packed: bool) -> None:
    """Refuses a keyword that would do nothing, because the batch is packed or because it is not."""
    if not packed:
        if given.get("position_ids_start") is not None:
            raise ValueError("position_ids_start needs packed=True; only that gives position_ids")
        return
    padding = chosen("padding", given.get("padding", False), _PADDINGS)
    for name in ("padding", "pad_to_multiple_of", "padding_side", "return_attention_mask"):
        if padding if name == "padding" else given.get(name):
            raise ValueError(
                f"{name}={given[name]!r} cannot go with packed=True, since a packed batch has no "
                "padding; leave it out"
            )


def request_maker(settings: RowSettings, encoder: Encoder) -> Callable[..., Request]:
    """Returns a cached function from a shape and any of the call's keywords to a request.

    A true second argument aligns the tokens to their words, even if no keyword asks for that.
    """

    # The cache is in a reference cycle, so it must not keep the encoder and its memo alive.
    sizes = encoder.most_tokens_per_char, encoder.id_count

    @functools.lru_cache(KEPT_REQUESTS)
    def request(shape: Shape, needs_words: bool = False, /, **keywords: Any) -> Request:
        made = Request(settings, keywords, shape, needs_words, *sizes)
        if any(map(torch.is_tensor, keywords.values())):
            made.forget = request.cache_clear
        return made

    return request
