"""The class that every kind of tokenizer derives from."""

import abc
import os
from collections.abc import Generator, Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ..batch.batch import Batch
from ..batch.devices import Device
from ..batch.route import Matcher
from ..vocab.added import AddedToken, with_added
from ..vocab.save import write_files
from .single import SingleText
from .spec import AnySpec, checkpoint_files

if TYPE_CHECKING:
    from ..integrations.transformers import TransformersTokenizer

Model = TypeVar("Model")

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

    def _variant(self, find_special: bool, padding_token: str | None) -> Self:
        """For the adapter, whose callers change these at will, and which has its own limit."""
        key = find_special, padding_token
        if key not in self._variants:
            padding_id = self._ids_by_token.get(padding_token or "", self._spec.rows.padding_id)
            rows = replace(self._spec.rows, padding_id=padding_id, model_max_length=None)
            spec = replace(self._spec, rows=rows, find_special=find_special)
            shared = self._encoder if find_special == self._spec.find_special else None
            self._variants[key] = type(self)(spec, "cpu", "cpu", shared)
        return self._variants[key]

    def save_pretrained(self, folder: str | os.PathLike[str]) -> tuple[str, ...]:
        """Writes the files that `from_pretrained` and `AutoTokenizer` read; returns their paths."""
        return write_files(folder, checkpoint_files(self._spec, self._tokens_by_id, *self._json()))

    def stream(
        self,
        texts: Iterable[Any],
        text_pair: Iterable[Any] | None = None,
        *,
        batch_size: int = 256,
        max_tokens: int | None = None,
        progress: bool = False,
        prefetch: bool | None = None,
        device: Device = None,
        **keywords: Any,
    ) -> Generator[Batch, None, None]:
        """Yields batches of any iterable of texts. A bad row raises after all the rows before it.

        `batch.indices` holds each row's place among the texts. Other keywords are the call's.

        Args:
            max_tokens: Group texts of like length, into batches of at most this many positions,
                padding included. Without it, rows come in input order.
            progress: Show a progress bar.
            prefetch: Read and tokenize on a thread, up to two batches ahead. By default that is
                done for large batches of a list or an array. Pass True for a slow source that any
                thread may read.
        """
        from ..integrations.stream import stream

        return stream(
            self, texts, text_pair, batch_size, max_tokens, progress, prefetch, device, keywords
        )

    def as_transformers(self) -> "TransformersTokenizer":
        """This tokenizer as a `transformers.PreTrainedTokenizerBase`, with its defaults."""
        from ..integrations.transformers import TransformersTokenizer

        return TransformersTokenizer(self)

    def install(self, model: Model) -> Model:
        """Puts this tokenizer in a `SentenceTransformer` or `CrossEncoder`; returns the model."""
        self.as_transformers().install(model)
        return model

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.vocabulary_size:,} tokens, "
            f"model_max_length={self.model_max_length}, device='{self.device}')"
        )
