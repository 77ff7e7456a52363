"""A tokenizer in the shape that Trainer, the pipelines and sentence-transformers expect."""

import os
from collections.abc import Iterable
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn, cast
from weakref import WeakKeyDictionary

import torch
import transformers
from transformers.tokenization_utils_base import (
    LARGE_INTEGER,
    BatchEncoding,
    PreTrainedTokenizerBase,
)
from transformers.utils import logging

from ..checkpoint.description import carried_settings
from ..checkpoint.tokens import CUSTOM_ROLES, ROLES
from ..models.decode import id_array, tidy
from ..runtime import output
from ..runtime.lists import as_lists
from ..runtime.pipeline import Pipeline
from ..runtime.scratch import CallScratch
from ..text.added import FLAGS, AddedToken
from ..text.inputs import gather
from .encodings import LazyEncodings, row_encodings, unigram_unknown_id
from .install import install

if TYPE_CHECKING:
    from ..tokenizer import Tokenizer

_KEY_ORDER = (
    "input_ids",
    "token_type_ids",
    "attention_mask",
    "special_tokens_mask",
    "offset_mapping",
    "overflow_to_sample_mapping",
)
# These attributes of transformers' base class are saved, under the config's key for each.
_SAVED_ATTRIBUTES = {
    "chat_template": "chat_template",
    "response_template": "response_template",
    "chat_control_tokens": "chat_control_tokens",
    "sanitize_control_tokens": "sanitize_control_tokens",
    "processor_class": "_processor_class",
}

logger = logging.get_logger("transformers.lodestar_torch")

_variants: WeakKeyDictionary[Pipeline, dict[tuple[bool, str | None], Pipeline]] = (
    WeakKeyDictionary()
)


def _variant(pipeline: Pipeline, find_special: bool, padding_token: str | None) -> Pipeline:
    """Returns a cached CPU pipeline with these two settings, which the adapter's callers change.

    It has no length limit, since the adapter keeps its own.
    """
    variants, key, spec = (
        _variants.setdefault(pipeline, {}),
        (find_special, padding_token),
        pipeline.spec,
    )
    if key not in variants:
        padding_id = pipeline.table.ids.get(padding_token or "", spec.rows.padding_id)
        rows = replace(spec.rows, padding_id=padding_id, model_max_length=None)
        model = spec.model.finding_special(find_special)
        alike = [other for (finds, _), other in [*variants.items()] if finds == find_special]
        alike += [pipeline] * (model is spec.model and find_special == spec.find_special)
        spec = replace(spec, model=model, rows=rows, find_special=find_special)
        variants[key] = Pipeline(spec, "cpu", "cpu", alike[0].encoder if alike else None)
    return variants[key]


class TransformersTokenizer(PreTrainedTokenizerBase):
    """Gives transformers' results with its defaults: unpadded lists, on the CPU.

    Make one with `Tokenizer.as_transformers()`. As in transformers, a special token that is typed
    in a text gives its id unless `split_special_tokens` is set, and an id beyond the vocabulary
    decodes to nothing.
    """

    is_fast = True

    def __init__(self, tokenizer: "Tokenizer[Any]") -> None:
        spec, self.tokenizer = tokenizer.pipeline.spec, tokenizer
        custom = {role: token for role, token in spec.roles.items() if role not in ROLES}
        super().__init__(
            model_max_length=spec.rows.model_max_length,
            model_input_names=list(spec.rows.input_names),
            padding_side=spec.rows.padding_side,
            truncation_side=spec.rows.truncation_side,
            clean_up_tokenization_spaces=spec.tidies_text,
            split_special_tokens=not spec.find_special,
            extra_special_tokens=list(spec.extras),
            **{role: token for role, token in spec.roles.items() if role in ROLES},
            **{CUSTOM_ROLES: custom},
            **spec.carried,
        )

    @classmethod
    def from_pretrained(cls, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("load a lodestar_torch tokenizer, and call its as_transformers()")

    def _switch_to_input_mode(self) -> None:
        """Each call looks for this, and it is slow to find an attribute missing."""

    @property
    def do_lower_case(self) -> bool:
        return getattr(self.tokenizer, "lower_case_before_tokenization", False)

    def _refuse_template_change(self, _: bool) -> NoReturn:
        raise ValueError("setting add_bos_token or add_eos_token is not supported")

    # transformers replaces the whole template when one of these is set.
    add_bos_token = add_eos_token = property(lambda _: False, _refuse_template_change)

    def install(self, model: Any) -> None:
        """Puts this adapter in a sentence-transformers model, as `Tokenizer.install` describes."""
        install(self, model)

    @property
    def _tokenizer(self) -> SimpleNamespace:
        """The token-classification pipeline and `install` look for WordPiece's settings here."""
        names = "continuing_subword_prefix", "max_input_chars_per_word"
        settings = {name: getattr(self.tokenizer, name, None) for name in names}
        return SimpleNamespace(model=SimpleNamespace(**settings))

    def __len__(self) -> int:
        return self.tokenizer.vocabulary_size

    @property
    def vocab_size(self) -> int:
        return len(self.tokenizer.pipeline.spec.model.ids)

    @property
    def vocab(self) -> dict[str, int]:
        return self.get_vocab()

    def get_vocab(self) -> dict[str, int]:
        return dict(self.tokenizer.pipeline.table.ids)

    def get_added_vocab(self) -> dict[str, int]:
        return {token.content: i for i, token in sorted(self.tokenizer.added_tokens.items())}

    @property
    def added_tokens_encoder(self) -> dict[str, int]:
        return self.get_added_vocab()

    @property
    def added_tokens_decoder(self) -> dict[int, Any]:
        return {
            i: transformers.AddedToken(**vars(token))
            for i, token in sorted(self.tokenizer.added_tokens.items())
        }

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        template = self.tokenizer.pipeline.spec.rows.template
        return len((template.pair if pair else template.single).slots)

    def _convert_token_to_id_with_added_voc(self, token: str) -> int | None:
        token_id = self.tokenizer.token_to_id(token)
        return self.tokenizer.token_to_id(self.unk_token) if token_id is None else token_id

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        tokens = self.tokenizer.pipeline.table.spelled_tokens
        if isinstance(ids, int):
            return tokens.get(ids)
        skipped = set(self.all_special_ids if skip_special_tokens else ())
        return [tokens.get(i) for i in map(int, ids) if i not in skipped]

    def convert_tokens_to_string(self, tokens: Iterable[str]) -> str:
        first, later = self.tokenizer.pipeline.spec.model.spell(list(tokens))
        return b"".join(first[:1] + later[1:]).decode(errors="replace")

    def _decode(
        self,
        token_ids: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        **_: Any,
    ) -> str:
        ids = token_ids["input_ids"] if isinstance(token_ids, dict) else token_ids
        try:
            text = self.tokenizer.pipeline.table.decoder.decode(ids, skip_special_tokens)
        except ValueError:  # A model may have more outputs than tokens, and those spell nothing.
            ids = id_array(ids)
            text = self.tokenizer.pipeline.table.decoder.decode(
                ids[ids < len(self)], skip_special_tokens
            )
        tidies = (
            self.clean_up_tokenization_spaces
            if clean_up_tokenization_spaces is None
            else clean_up_tokenization_spaces
        )
        return tidy(text) if tidies else text

    def _add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        special = self.tokenizer.special_tokens

        def ours(given: Any) -> AddedToken:
            token = transformers.AddedToken(given) if isinstance(given, str) else given
            token.special |= special_tokens  # This also settles `normalized`, if it was not given.
            flags = {flag: getattr(token, flag) for flag in FLAGS}
            # A special token that is added again takes the new flags, but stays special.
            flags["special"] |= token.content in special
            return AddedToken(token.content, **flags)

        before = self.tokenizer.added_tokens
        self.tokenizer = self.tokenizer.with_added_tokens(map(ours, new_tokens))
        return sum(before.get(i) != token for i, token in self.tokenizer.added_tokens.items())

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], *_: Any, **keywords: Any
    ) -> tuple[str, ...]:
        """Saves the tokenizer with whatever was changed on this object; returns the files' paths.

        It keeps the checkpoint's own class, unless transformers would rebuild another tokenizer
        from that.
        """
        if keywords.get("push_to_hub") or keywords.get("filename_prefix"):
            raise ValueError(
                "push_to_hub and filename_prefix are not supported; "
                "save to a folder and upload that"
            )
        tok = self.tokenizer
        limit = int(self.model_max_length) if self.model_max_length < LARGE_INTEGER else None
        # transformers would add a token that is named but missing, where now it is the unknown one.
        roles = {
            role: known
            for role, token in self.special_tokens_map.items()
            if (known := self._known(token))
            and (token != tok.pipeline.spec.roles.get(role) or role in tok._whole_roles)
        }
        padding_id = tok.pipeline.table.ids.get(
            roles.get("pad_token", ""), tok.pipeline.spec.rows.padding_id
        )
        spec = replace(
            tok.pipeline.spec,
            rows=replace(
                tok.pipeline.spec.rows,
                padding_id=padding_id,
                model_max_length=limit,
                padding_side=cast(Any, self.padding_side),
                truncation_side=cast(Any, self.truncation_side),
                input_names=tuple(self.model_input_names),
            ),
            roles=roles,
            extras=tuple(filter(None, map(self._known, self.extra_special_tokens))),
            tidies_text=self.clean_up_tokenization_spaces,
            find_special=not self.split_special_tokens,
            carried=self._carried(),
        )
        return tok._save(save_directory, spec)

    def _known(self, token: str | None) -> str | None:
        """The token if the vocabulary has it, or else the unknown token, which stands for it."""
        ids = self.tokenizer.pipeline.table.ids
        if token is None or token in ids:
            return token
        return self.unk_token if self.unk_token in ids else None

    def _carried(self) -> dict[str, Any]:
        """The settings that the tokenizer does not use, as they now stand on this object."""
        carried = carried_settings(self.init_kwargs)
        for key, attribute in _SAVED_ATTRIBUTES.items():
            if (value := getattr(self, attribute, None)) or key in carried:
                carried[key] = value
        if isinstance(templates := carried.get("chat_template"), dict):
            carried["chat_template"] = [{"name": k, "template": v} for k, v in templates.items()]
        return carried

    def tokenize(
        self, text: str, pair: str | None = None, add_special_tokens: bool = False, **keywords: Any
    ) -> list[str]:
        """The tokens of a text. An unknown Unigram token is the text that it stands for."""
        encoded = self._encode_plus(text, pair, add_special_tokens, **keywords)
        if unigram_unknown_id(self.tokenizer.pipeline) in encoded["input_ids"]:
            return encoded.tokens()
        return self.convert_ids_to_tokens(encoded["input_ids"])

    def _encode_plus(
        self,
        text: Any,
        text_pair: Any = None,
        add_special_tokens: bool = True,
        padding_strategy: Any = False,
        truncation_strategy: Any = False,
        max_length: int | None = None,
        stride: int = 0,
        is_split_into_words: bool = False,
        pad_to_multiple_of: int | None = None,
        padding_side: Any = None,
        return_tensors: Any = None,
        return_token_type_ids: bool | None = None,
        return_attention_mask: bool | None = None,
        return_overflowing_tokens: bool = False,
        return_special_tokens_mask: bool = False,
        return_offsets_mapping: bool = False,
        return_length: bool = False,
        verbose: bool = True,
        split_special_tokens: bool | None = None,
        sanitize_control_tokens: bool = False,
        **_: Any,
    ) -> BatchEncoding:
        if sanitize_control_tokens:
            raise ValueError("sanitize_control_tokens is not supported")
        is_single = isinstance(text, str) or (
            is_split_into_words and (not len(text) or isinstance(text[0], str))
        )
        if is_single:  # transformers takes an empty second text for none, but only outside a batch
            text, text_pair = [text], [text_pair] if text_pair else None
        inputs, names = gather(text, text_pair, is_split_into_words), self.model_input_names
        keywords = dict(  # noqa: C408
            padding=padding_strategy,
            truncation=truncation_strategy,
            max_length=max_length,
            stride=stride,
            pad_to_multiple_of=pad_to_multiple_of,
            padding_side=padding_side or self.padding_side,
            truncation_side=self.truncation_side,
            add_special_tokens=add_special_tokens,
            return_offsets_mapping=return_offsets_mapping,
            return_special_tokens_mask=return_special_tokens_mask,
            return_overflowing_tokens=return_overflowing_tokens,
            return_token_type_ids="token_type_ids" in names
            if return_token_type_ids is None
            else return_token_type_ids,
            return_attention_mask="attention_mask" in names
            if return_attention_mask is None
            else return_attention_mask,
        )
        as_text = (
            self.split_special_tokens if split_special_tokens is None else split_special_tokens
        )
        pipeline = _variant(self.tokenizer.pipeline, not as_text, self._known(self.pad_token))
        request = pipeline.request(inputs.shape, **keywords)
        as_tensors = return_tensors == "pt" and request.pads

        def finish(scratch: CallScratch) -> dict[str, Any]:
            if verbose and max_length is None and scratch.longest > self.model_max_length:
                logger.warning_once(
                    f"A row is longer than the model's limit of {self.model_max_length} tokens."
                )
            return output.padded(scratch) if as_tensors else as_lists(scratch)

        data = pipeline.run(inputs, request, None, finish)
        return_tensors = None if as_tensors else return_tensors
        data = {name: data[name] for name in _KEY_ORDER if name in data}
        count = len(data["input_ids"])
        if return_length:
            lengths = list(map(len, data["input_ids"]))
            as_tensor = isinstance(data["input_ids"], torch.Tensor)
            data["length"] = cast(Any, torch.tensor(lengths) if as_tensor else lengths)
        if (
            is_single
            and isinstance(data["input_ids"], list)
            and return_tensors is None
            and not return_overflowing_tokens
        ):
            data = {name: rows if name == "length" else rows[0] for name, rows in data.items()}
        encodings: Any = LazyEncodings(
            count, lambda: row_encodings(pipeline, inputs, request.keywords)
        )
        result = BatchEncoding(None, encodings, n_sequences=inputs.shape.texts_per_row)
        result.data = data  # the constructor would copy it item by item, in Python
        return result if return_tensors is None else result.convert_to_tensors(return_tensors)
