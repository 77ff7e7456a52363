"""Everything that defines a tokenizer, as plain data. This is what is pickled and saved."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeVar

from ..batch.request import RowSettings
from ..text.classes import Splitter
from ..text.stage import Normalization
from ..vocab.added import AddedToken
from ..vocab.checkpoint import Checkpoint
from ..vocab.save import added_tokens_json, template_json
from ..vocab.sentencepiece import SentencePieceNormalization, SentencePieceVocabulary
from ..vocab.template import Template
from ..vocab.trie import MOST_IDS
from ..vocab.wordpiece import WordPieceVocabulary
from .options import WordPieceOptions


@dataclass(frozen=True, kw_only=True)
class Spec:
    added: Mapping[int, AddedToken]
    rows: RowSettings
    roles: Mapping[str, str]  # by transformers' names, such as "pad_token"
    extras: tuple[str, ...] = ()  # its `extra_special_tokens`, whose order callers rely on
    find_special: bool = True
    tidies_text: bool = False  # transformers' `clean_up_tokenization_spaces`
    tokenizer_class: str | None = None  # the checkpoint's, to save it under


@dataclass(frozen=True, kw_only=True)
class WordPieceSpec(Spec):
    vocabulary: WordPieceVocabulary
    options: WordPieceOptions  # with nothing left to be worked out
    normalization: Normalization
    splitter: Splitter
    decoding: str = "tidy"  # pieces are joined and tidied, only "joined", or left "spaced"


@dataclass(frozen=True, kw_only=True)
class SentencePieceSpec(Spec):
    vocabulary: SentencePieceVocabulary
    normalization: SentencePieceNormalization


AnySpec = TypeVar("AnySpec", bound=Spec)


def read_shared(
    spec: AnySpec,
    checkpoint: Checkpoint,
    template: Template,
    takes_types: bool,
    roles: Mapping[str, str],
) -> AnySpec:
    """Completes a spec with what checkpoints say in the same way for every kind of model."""
    if names := checkpoint.config.get("model_input_names"):
        takes_types = "token_type_ids" in names
    numbers = [
        number
        for frame in (template.single, template.pair)
        for number in (frame.first_type, frame.second_type, *chain.from_iterable(frame.slots))
    ]
    if not all(type(number) is int and 0 <= number < MOST_IDS for number in numbers):
        raise ValueError(f"{checkpoint.name}: the template's ids are not valid")
    contents = {token.content for token in spec.added.values()}
    return replace(
        spec,
        rows=RowSettings(
            template,
            spec.rows.padding_id,
            checkpoint.model_max_length,
            takes_types,
            checkpoint.side("padding"),
            checkpoint.side("truncation"),
        ),
        roles={**spec.roles, **{role: token for role, token in roles.items() if token in contents}},
        extras=tuple(token.content for token in checkpoint.extra_special_tokens()),
        tidies_text=bool(checkpoint.config.get("clean_up_tokenization_spaces")),
    )


def checkpoint_files(
    spec: Spec, tokens: Mapping[int, str], pipeline: dict[str, Any], config: dict[str, Any]
) -> dict[str, bytes | None]:
    """The files to save, given the parts of both JSON files that are the model's own."""
    rows, added = spec.rows, added_tokens_json(spec.added)
    contents = {token.content for token in spec.added.values()}
    pipeline = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": added,
        "post_processor": template_json(rows.template, tokens),
        **pipeline,
    }
    config = {
        **config,
        # transformers would make any other token that is named here a special one.
        **{role: token for role, token in spec.roles.items() if token in contents},
        # With this key present, transformers ignores older files that may lie in the folder.
        "added_tokens_decoder": {
            str(token_id): vars(token) for token_id, token in sorted(spec.added.items())
        },
        "extra_special_tokens": [token for token in spec.extras if token in contents],
        "clean_up_tokenization_spaces": spec.tidies_text,
        "model_input_names": rows.input_names,
        "model_max_length": rows.model_max_length or int(1e30),
        "padding_side": rows.padding_side,
        "truncation_side": rows.truncation_side,
        "split_special_tokens": not spec.find_special,
    }
    files = {"tokenizer.json": pipeline, "tokenizer_config.json": config}
    return {
        name: json.dumps(content, ensure_ascii=False, indent=2).encode()
        for name, content in files.items()
    }
