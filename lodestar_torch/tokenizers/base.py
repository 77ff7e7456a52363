"""The class that every kind of tokenizer derives from."""

import abc
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Self

from ..match.choice import Device, Matcher
from ..vocab.added import AddedToken, with_added
from ..vocab.save import write_files
from .single import SingleText
from .spec import AnySpec, checkpoint_files

ROW_KEYWORDS = ("model_max_length", "padding_side", "truncation_side")


class Tokenizer(SingleText[AnySpec]):
    """It never changes, so threads can share it. Make one with `from_pretrained` or `create`."""

    @classmethod
    def _build(cls, spec: AnySpec, device: Device, matcher: Matcher, **row_settings: Any) -> Self:
        tokenizer = cls(replace(spec, rows=replace(spec.rows, **row_settings)), device, matcher)
        if device is not None or matcher == "triton":
            tokenizer._route(None)  # a choice that cannot work should fail here, not at a call
        return tokenizer

    @abc.abstractmethod
    def _json(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The parts of tokenizer.json and tokenizer_config.json that are this model's own."""

    @property
    def added_tokens(self) -> Mapping[int, AddedToken]:
        """By id; the special tokens are among them."""
        return MappingProxyType(self._spec.added)

    def with_added_tokens(
        self, tokens: Iterable[str | AddedToken], *, special: bool = False
    ) -> Self:
        """A new tokenizer that matches these tokens whole. New ones take the next free ids.

        `special` applies to those given as plain strings.
        """
        listed = [tokens] if isinstance(tokens, str | AddedToken) else tokens
        new = (t if isinstance(t, AddedToken) else AddedToken(t, special=special) for t in listed)
        # A control token must not turn into ordinary text because its name is added again.
        control = self.special_tokens
        new = (token for token in new if token.special or token.content not in control)
        added = with_added(self._spec.added, new, self._model_ids, self.vocabulary_size)
        return type(self)(replace(self._spec, added=added), self._device_given, self._matcher)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> tuple[str, ...]:
        """Writes the files that `from_pretrained` and `AutoTokenizer` read, and returns their paths."""
        return write_files(folder, checkpoint_files(self._spec, self._tokens_by_id, *self._json()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.vocabulary_size:,} tokens, model_max_length={self.model_max_length}, device='{self.device}')"
