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
from ..checkpoint.save import write_checkpoint
from ..vocab.added import AddedToken, with_added
from .single import SingleText
from .spec import AnySpec
from .spec_files import Json, checkpoint_json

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

    @staticmethod
    @abc.abstractmethod
    def _json(spec: AnySpec) -> tuple[Json, Json]:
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
            spec = self._spec.finding_special(find_special)
            alike = [tok for (finds, _), tok in [*self._variants.items()] if finds == find_special]
            shared = self if spec is self._spec else next(iter(alike), None)
            encoder = shared._encoder if shared else None
            self._variants[key] = type(self)(replace(spec, rows=rows), "cpu", "cpu", encoder)
        return self._variants[key]

    def save_pretrained(self, folder: str | os.PathLike[str]) -> tuple[str, ...]:
        """Writes the files that `from_pretrained` and `AutoTokenizer` read; returns their paths.

        The checkpoint's other settings, such as a chat template, are kept. If writing fails, the
        folder's old files stay whole.

        Raises:
            ValueError: Hugging Face's format cannot hold this tokenizer, as with a Python
                normalizer.
        """
        return self._save(folder, replace(self._spec, roles=self._whole_roles))

    @property
    def _whole_roles(self) -> dict[str, str]:
        """The roles of tokens that are found whole. Saving any other would make it so."""
        whole = {token.content for token in self._spec.added.values()}
        return {role: token for role, token in self._spec.roles.items() if token in whole}

    def _save(self, folder: str | os.PathLike[str], spec: AnySpec) -> tuple[str, ...]:
        """Saves a spec that has this tokenizer's tokens, but may have other settings."""
        files = checkpoint_json(spec, self._tokens_by_id, self._ids_by_token, *self._json(spec))
        return write_checkpoint(folder, *files)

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
        """This tokenizer as a `transformers.PreTrainedTokenizerBase`, with its defaults.

        It gives transformers' results, so a special token that is typed in a text gives its id,
        also on a Unigram model. Its `split_special_tokens` attribute and keyword turn that off.
        """
        from ..integrations.transformers import TransformersTokenizer

        return TransformersTokenizer(self)

    def install(self, model: Model) -> Model:
        """Puts this tokenizer in a `SentenceTransformer` or `CrossEncoder`; returns the model.

        The model keeps its own length limit, padding, special tokens and lowercasing.

        Raises:
            ValueError: The model's ids would change, as probe texts show. It is left as it was.
        """
        self.as_transformers().install(model)
        return model

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.vocabulary_size:,} tokens, "
            f"model_max_length={self.model_max_length}, device='{self.device}')"
        )
