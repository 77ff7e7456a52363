"""BERT: WordPiece with its normalizer, its split, and `[CLS]` and `[SEP]` around each row."""

from collections.abc import Iterable
from typing import ClassVar, cast

import torch

from .batch.forks import safe_after_fork
from .checkpoint.template import Frame
from .models.decode import id_array
from .models.wordpiece.options import BertOptions
from .models.wordpiece.spec import ROLE_OPTIONS
from .wordpiece import WordPieceTokenizer

Ids = Iterable[int]


def _deliver(values: list[int], out: torch.Tensor | None) -> list[int] | int:
    """Returns the values, or writes them into `out` and returns their count."""
    if out is None:
        return values
    if (
        not isinstance(out, torch.Tensor)
        or out.dim() != 1
        or out.dtype not in (torch.int32, torch.int64)
    ):
        raise TypeError("out must be a 1-D tensor of int64 or int32")
    if len(out) < len(values):
        raise ValueError(
            f"out is too small: it holds {len(out)} values, and {len(values)} are needed"
        )
    with safe_after_fork():
        out[: len(values)] = torch.tensor(values, dtype=out.dtype)
    return len(values)


class BertTokenizer(WordPieceTokenizer):
    """The tokenizer of BERT, DistilBERT, MPNet, MiniLM and their kin.

    It normalizes text, splits it on whitespace and punctuation, matches the words with WordPiece,
    and adds the model's *template*, such as `[CLS] text [SEP]`. Make one with `from_pretrained` or
    `create`. It never changes, so threads can share it, and it pickles.

    `from_pretrained` takes each field of `BertOptions` as a keyword:
    `lower_case_before_tokenization`, `remove_non_spacing_marks`, `individually_tokenize_cjk`,
    `apply_basic_tokenization`, `split_on_special_tokens`, `unknown_token`, `separator_token`,
    `padding_token`, `classification_token`, `masking_token`, `special_tokens`, `pre_tokenizer`,
    `normalizer`, `continuing_subword_prefix` and `max_input_chars_per_word`.

    The examples in the methods all use this tokenizer:

    >>> import lodestar_torch as lt
    >>> tok = lt.BertTokenizer.from_pretrained("google-bert/bert-base-uncased")
    >>> tok(["Hello, world!"]).input_ids.tolist()
    [[101, 7592, 1010, 2088, 999, 102]]
    """

    _options_type: ClassVar[type[BertOptions]] = BertOptions

    @property
    def _options(self) -> BertOptions:
        return cast(BertOptions, self._spec.model.options)

    @property
    def lower_case_before_tokenization(self) -> bool:
        """Whether BERT's normalizer lowercases text. transformers calls this `do_lower_case`."""
        return bool(self._options.lower_case_before_tokenization)

    @property
    def apply_basic_tokenization(self) -> bool:
        """Whether BERT's normalizer and split are used. If not, text is split on whitespace."""
        return self._options.apply_basic_tokenization

    @property
    def split_on_special_tokens(self) -> bool:
        """Whether a special token that is typed in the text, such as `[SEP]`, gives its id."""
        return self._options.split_on_special_tokens

    @property
    def individually_tokenize_cjk(self) -> bool:
        """Whether BERT's normalizer makes each CJK ideograph a word of its own."""
        return self._options.individually_tokenize_cjk

    @property
    def remove_non_spacing_marks(self) -> bool:
        """Whether BERT's normalizer strips accents. transformers calls this `strip_accents`."""
        return bool(self._options.remove_non_spacing_marks)

    def _role(self, role: str) -> tuple[str | None, int | None]:
        if role == "unk_token":
            return super()._role(role)
        token = getattr(self._options, ROLE_OPTIONS[role])
        return token, self._spec.rows.padding_id if role == "pad_token" else self.token_to_id(token)

    def _framed(
        self, token_ids: Ids, additional_token_ids: Ids | None
    ) -> list[tuple[int, int, int]]:
        """Returns each position's id, its type id, and 1 if the template put it there, else 0."""
        template = self._spec.rows.template
        frame: Frame = template.single if additional_token_ids is None else template.pair
        first, second = (
            id_array(() if ids is None else ids).tolist()
            for ids in (token_ids, additional_token_ids)
        )
        return [
            *((*slot, 1) for slot in frame.before),
            *((i, frame.first_type, 0) for i in first),
            *((*slot, 1) for slot in frame.between),
            *((i, frame.second_type, 0) for i in second),
            *((*slot, 1) for slot in frame.after),
        ]

    def build_inputs_with_special_tokens(
        self,
        token_ids: Ids,
        additional_token_ids: Ids | None = None,
        *,
        out: torch.Tensor | None = None,
    ) -> list[int] | int:
        """Puts the template's tokens, such as `[CLS]` and `[SEP]`, around ids that lack them.

        Args:
            token_ids: The ids of the first text, as a list, an array or a tensor.
            additional_token_ids: The ids of the second text, if the row is a pair.
            out: A 1-D tensor of int64 or int32, whose start receives the result.

        Returns:
            A list, or with `out` the number of values written.

        Raises:
            TypeError: The ids are not integers, or `out` is not such a tensor.
            ValueError: `out` is too small. It is left untouched.

        >>> tok.build_inputs_with_special_tokens([7592], [2088])
        [101, 7592, 102, 2088, 102]
        """
        return _deliver([i for i, _, _ in self._framed(token_ids, additional_token_ids)], out)

    def create_token_type_ids_from_sequences(
        self,
        token_ids: Ids,
        additional_token_ids: Ids | None = None,
        *,
        out: torch.Tensor | None = None,
    ) -> list[int] | int:
        """Gives the type id of each position of `build_inputs_with_special_tokens`.

        Args:
            token_ids: The ids of the first text, as a list, an array or a tensor.
            additional_token_ids: The ids of the second text, if the row is a pair.
            out: A 1-D tensor of int64 or int32, whose start receives the result.

        Returns:
            A list, or with `out` the number of values written.

        Raises:
            TypeError: The ids are not integers, or `out` is not such a tensor.
            ValueError: `out` is too small. It is left untouched.

        >>> tok.create_token_type_ids_from_sequences([7592], [2088])
        [0, 0, 0, 1, 1]
        """
        return _deliver(
            [type_id for _, type_id, _ in self._framed(token_ids, additional_token_ids)], out
        )

    def get_special_tokens_mask(
        self,
        token_ids: Ids,
        additional_token_ids: Ids | None = None,
        already_has_special_tokens: bool = False,
        *,
        out: torch.Tensor | None = None,
    ) -> list[int] | int:
        """Gives 1 where `build_inputs_with_special_tokens` adds a token, and 0 elsewhere.

        Args:
            token_ids: The ids of the first text, as a list, an array or a tensor.
            additional_token_ids: The ids of the second text, if the row is a pair.
            already_has_special_tokens: The ids hold the template already. Nothing is added, and
                the mask is 1 at the id of every special token, `[UNK]` included.
            out: A 1-D tensor of int64 or int32, whose start receives the result.

        Returns:
            A list, or with `out` the number of values written.

        Raises:
            TypeError: The ids are not integers, or `out` is not such a tensor.
            ValueError: `out` is too small. It is left untouched.

        >>> tok.get_special_tokens_mask([7592], [2088])
        [1, 0, 1, 0, 1]
        """
        framed = self._framed(token_ids, additional_token_ids)
        if not already_has_special_tokens:
            return _deliver([is_template for _, _, is_template in framed], out)
        special = set(self.special_tokens.values())
        return _deliver([int(i in special) for i, _, is_template in framed if not is_template], out)
