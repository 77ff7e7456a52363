"""Answers an attribute of transformers' tokenizers with an error that names ours.

Each name is a descriptor on the class. A `__getattr__` would be shorter, but it makes CPython
take a slower path for every attribute of the object, those of the hot path included.
"""

import abc
from collections.abc import Iterable
from typing import Any, NoReturn

from .models.wordpiece.spec import ROLE_OPTIONS

OUR_NAMES = {
    **ROLE_OPTIONS,
    **{f"{theirs}_id": f"{ours}_id" for theirs, ours in ROLE_OPTIONS.items()},
    **dict.fromkeys(["all_special_tokens", "all_special_ids"], "special_tokens"),
    **dict.fromkeys(["bos_token", "bos_token_id", "eos_token", "eos_token_id"], "special_tokens"),
    **dict.fromkeys(["add_tokens", "add_special_tokens"], "with_added_tokens"),
    **dict.fromkeys(["added_tokens_decoder", "get_added_vocab"], "added_tokens"),
    **dict.fromkeys(["vocab", "get_vocab"], "vocabulary"),
    **dict.fromkeys(["encode_plus", "batch_encode_plus"], "the call, tokenizer(texts)"),
    "batch_decode": "decode_batch",
    "convert_ids_to_tokens": "id_to_token",
    "convert_tokens_to_ids": "token_to_id",
    "do_lower_case": "BertTokenizer.lower_case_before_tokenization",
    "encode": "encode_to_ids",
    "pad": "Collator",
    "tokenize": "encode_to_tokens",
    "train_new_from_iterator": "train_new",
    "vocab_size": "vocabulary_size",
}


class _TransformersName:
    """Stands in for an attribute that we name differently, and raises when it is read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError(
            f"{owner.__name__} has no attribute {self._name!r}; use {OUR_NAMES[self._name]}. "
            "For transformers' own interface, call as_transformers()"
        )


def without_hints(owner: type, names: Iterable[str]) -> list[str]:
    """Drops the stand-ins from a `dir()`, so that `help()` and completion do not offer them."""
    return [name for name in names if name not in OUR_NAMES or hasattr(owner, name)]


class HintsAtOurNames(abc.ABCMeta):
    """The metaclass that gives a root class the stand-ins, and hides them from its `dir()`."""

    def __init__(cls, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not any(isinstance(base, HintsAtOurNames) for base in cls.__bases__):
            for name in OUR_NAMES:
                setattr(cls, name, _TransformersName(name))

    def __dir__(cls) -> list[str]:
        return without_hints(cls, super().__dir__())
