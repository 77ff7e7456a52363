"""Reads a live transformers tokenizer as it now stands."""

import json
from collections.abc import Container
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers.tokenization_utils_base import LARGE_INTEGER, PreTrainedTokenizerBase
from transformers.tokenization_utils_tokenizers import TokenizersBackend

from ..checkpoint.classes import CLASSES, GENERIC
from ..checkpoint.description import carried_settings
from ..checkpoint.files import LoadLimits
from ..checkpoint.folder import CONFIG_FILE, Folder
from ..checkpoint.positions import FIRST_POSITION_KEY, first_position
from ..checkpoint.tokens import LISTED, ROLES
from ..models.base import AnyModel, Spec
from ..models.bpe.files import TIDY_KEY
from ..models.bpe.model import BPE
from ..models.unigram.files import STEPS_KEY
from ..text.added import FLAGS, AddedToken

# A class that has its own version of one of these gives results that its backend does not describe.
_TOKENIZING_METHODS = (
    *("__call__", "encode", "_encode_plus", "tokenize", "_switch_to_input_mode"),
    *("decode", "_decode", "convert_tokens_to_string"),
)
# These keywords say how the backend was made, and the backend itself now tells the outcome.
_SPENT_KEYWORDS = (
    *("vocab", "merges", "auto_map", "fix_mistral_regex", "fast_tokenizer_files"),
    *("files_loaded", "device_map"),
)
# Each of these attributes is saved in the config, under its name without the underscore.
_SAVED_ATTRIBUTES = (
    *("chat_template", "response_template", "chat_control_tokens", "sanitize_control_tokens"),
    "_processor_class",
)


class LiveFolder(Folder):
    """Stands in for the folder of a tokenizer.json that is followed as it is written."""

    is_live = True

    def __init__(self, name: str, pipeline: dict[str, Any], config: dict[str, Any]) -> None:
        self.name, self.path, self.limits = name, Path(), LoadLimits()
        self.pipeline, self._config = pipeline, config

    def json(self, file: str) -> dict[str, Any]:
        return self._config if file == CONFIG_FILE else {}

    def chat_templates(self) -> dict[str, str]:
        return {}


def check_class(kind: type) -> None:
    """Refuses a class whose results do not come from a `tokenizers` backend alone."""
    if not issubclass(kind, TokenizersBackend):
        raise ValueError(
            f"the tokenizer class {kind.__name__} is not supported, "
            "since it is not a PreTrainedTokenizerFast"
        )
    for owner in kind.__mro__[: kind.__mro__.index(TokenizersBackend)]:
        own = [name for name in _TOKENIZING_METHODS if name in vars(owner)]
        if own and not owner.__module__.startswith(__package__ or __name__):
            raise ValueError(
                f"the tokenizer class {kind.__name__} is not supported, "
                f"since it has its own {own[0]}"
            )


def folder_of(live: TokenizersBackend) -> LiveFolder:
    """Returns the files that describe a live tokenizer's model and its rules for text."""
    if not isinstance(live, PreTrainedTokenizerBase):
        raise TypeError(f"expected one of transformers' tokenizers, not {type(live).__name__}")
    check_class(type(live))
    name, backend = live.name_or_path or type(live).__name__, live.backend_tokenizer
    try:
        pipeline = json.loads(backend.to_str())
    except Exception as error:  # A step that is written in Python raises a plain `Exception`.
        raise ValueError(f"{name} is not supported: {error}") from error
    roles = _known_roles(live)
    config = {
        **other_settings(live),
        **{role: roles.get(role) for role in ROLES},
        "tokenizer_class": GENERIC.name,
        "split_special_tokens": live.split_special_tokens,
        LISTED: {},
    }
    config[FIRST_POSITION_KEY] = first_position(
        {}, live.init_kwargs, type(live).__name__, live.pad_token_id or 0
    )
    if CLASSES.get(type(live).__name__, GENERIC).has_own_steps:
        config[STEPS_KEY] = True
    folder = LiveFolder(name, pipeline, config)
    if getattr(backend.model, "alpha", None):
        folder.refuse("setting", "alpha", ", since it samples the pieces at random")
    if live.pad_token_type_id:
        folder.refuse("setting", f"pad_token_type_id={live.pad_token_type_id}")
    return folder


def added_token(token: Any) -> AddedToken:
    """Converts one of transformers' added tokens."""
    return AddedToken(token.content, **{flag: getattr(token, flag) for flag in FLAGS})


def added_tokens(backend: Any, special: Container[str]) -> dict[int, AddedToken]:
    """Returns a backend's added tokens by id. Those in `special` are so, whatever their flag."""
    return {
        i: replace(added_token(token), special=token.special or token.content in special)
        for i, token in sorted(backend.get_added_tokens_decoder().items())
    }


def _once_special(live: TokenizersBackend) -> set[str]:
    """Finds the special tokens that were added again as ordinary ones.

    They lose their flag, but the backend goes on treating them as special. That shows in whether
    it skips them, unless it spells them in another way.
    """
    backend, named = live.backend_tokenizer, live.all_special_tokens
    return {
        token.content
        for i, token in backend.get_added_tokens_decoder().items()
        if not token.special
        and (
            backend.decode([i], True) != backend.decode([i], False)
            if backend.id_to_token(i) == token.content
            else token.content in named
        )
    }


def settled(spec: Spec[AnyModel], live: TokenizersBackend) -> Spec[AnyModel]:
    """Completes the spec that was read from `folder_of(live)`."""
    # Reading finds every token that has a role whole in text, but the backend may not.
    added = added_tokens(live.backend_tokenizer, _once_special(live))
    return replace(with_settings(spec, live), added=added, find_special=spec.find_special)


def with_settings(spec: Spec[AnyModel], live: TokenizersBackend) -> Spec[AnyModel]:
    """Returns the spec with the settings that a live tokenizer keeps outside its backend."""
    roles, limit = _known_roles(live), live.model_max_length
    rows = replace(
        spec.rows,
        padding_id=live.pad_token_id if "pad_token" in roles else spec.rows.padding_id,
        model_max_length=int(limit) if 0 < limit < LARGE_INTEGER else None,
        input_names=tuple(live.model_input_names),
        padding_side=live.padding_side,  # type: ignore[arg-type]
        truncation_side=live.truncation_side,  # type: ignore[arg-type]
    )
    return replace(
        spec,
        rows=rows,
        roles=roles,
        extras=tuple(filter(None, (_known(live, token) for token in live.extra_special_tokens))),
        find_special=not live.split_special_tokens,
        tidies_text=bool(live.clean_up_tokenization_spaces) and may_tidy(live, spec),
        tokenizer_class=CLASSES.get(type(live).__name__, GENERIC).name,
    )


def may_tidy(live: TokenizersBackend, spec: Spec[Any]) -> bool:
    """Tells whether transformers heeds `clean_up_tokenization_spaces` for this model."""
    return not isinstance(spec.model, BPE) or bool(getattr(live, TIDY_KEY, False))


def _known(live: TokenizersBackend, token: str) -> str | None:
    """Returns the token if the vocabulary has it, or else the unknown token that stands for it."""
    has = live.backend_tokenizer.token_to_id
    return next((t for t in (token, live.unk_token) if t and has(t) is not None), None)


def _known_roles(live: TokenizersBackend) -> dict[str, str]:
    roles = {role: _known(live, token) for role, token in live.special_tokens_map.items()}
    return {role: token for role, token in roles.items() if token}


def other_settings(live: TokenizersBackend) -> dict[str, Any]:
    """Returns the rest of the config that a live tokenizer would save."""
    dropped = (*_SPENT_KEYWORDS, *live.SPECIAL_TOKENS_ATTRIBUTES)
    carried = {k: v for k, v in carried_settings(live.init_kwargs).items() if k not in dropped}
    for attribute in _SAVED_ATTRIBUTES:
        key = attribute.lstrip("_")
        if (value := getattr(live, attribute, None)) or key in carried:
            carried[key] = value
    if isinstance(templates := carried.get("chat_template"), dict):
        carried["chat_template"] = [{"name": k, "template": v} for k, v in templates.items()]
    return live.convert_added_tokens(carried, save=True)
