"""What every tokenizer is built on: its spec and device, and the call that makes a batch."""

import abc
import secrets
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeAlias

import torch

from ..batch import into_out, output
from ..batch.batch import Batch, Ragged
from ..batch.devices import CPU, Device, as_device, default_device, must_keep_off_cuda
from ..batch.keywords import MAX_POSITIONS, Keywords, Padding, Side, Truncation
from ..batch.pipeline import ON_CPU, Route, encode
from ..batch.request import Request, request_maker
from ..batch.route import Matcher, check_matcher, choose_route
from ..batch.scratch import Encoder
from ..text.inputs import Inputs, gather
from .spec import AnySpec

TextInput: TypeAlias = str | Iterable[str] | Iterable[Sequence[str]]

# A batch finds its tokenizer here to spell its ids, without keeping it alive or pickling it.
LIVE_TOKENIZERS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Engine(abc.ABC, Generic[AnySpec]):
    def __init__(
        self, spec: AnySpec, device: Device = None, matcher: Matcher = "auto", encoder: Any = None
    ) -> None:
        self._spec, self._device_given, self._matcher = spec, device, check_matcher(matcher)
        self._device = None if device is None else as_device(device)
        self._key = secrets.randbits(62)
        LIVE_TOKENIZERS[self._key] = self
        self._variants: dict[tuple[Any, ...], Any] = {}
        self._encoders: dict[tuple[bool, bool], Any] = {(True, True): encoder} if encoder else {}
        self._encoder = encoder = self._encoder_for(True, True)
        self._request = request_maker(spec.rows, encoder.most_tokens_per_char, encoder.id_count)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._spec, self._device_given, self._matcher)

    @abc.abstractmethod
    def _make_encoder(self, normalize: bool, split: bool) -> Encoder: ...

    def _encoder_for(self, normalize: bool, split: bool) -> Any:
        if (normalize, split) not in self._encoders:
            self._encoders[normalize, split] = self._make_encoder(normalize, split)
        return self._encoders[normalize, split]

    @property
    def device(self) -> torch.device:
        """Where batches are delivered."""
        return CPU if must_keep_off_cuda() else self._device or default_device()

    @property
    def matcher(self) -> Matcher:
        """What matches this tokenizer's batches, or "auto" if that depends on the batch.

        `Batch.matcher` says which matcher made one batch.
        """
        return self._matcher if self._route(None).takes_triton else "cpu"

    @property
    def model_max_length(self) -> int | None:
        """The most tokens that the model takes in a row, if the checkpoint says."""
        return self._spec.rows.model_max_length

    def _route(self, device: Device) -> Route:
        if device is not None:
            return choose_route(self._matcher, as_device(device))
        own = self._device or default_device()
        if (own is CPU and self._matcher != "triton") or must_keep_off_cuda():
            return ON_CPU
        return choose_route(self._matcher, own)

    def _batch(
        self, inputs: Inputs, request: Request, route: Route, one_storage: bool = False
    ) -> Batch:
        batch = output.padded(
            encode(self._encoder, inputs, request, route), route.device, one_storage
        )
        batch.__dict__["_maker"] = self._key
        return batch

    def __call__(
        self,
        texts: TextInput,
        text_pair: TextInput | None = None,
        *,
        padding: Padding = True,
        truncation: Truncation = None,
        max_length: int | None = None,
        stride: int = 0,
        pad_to_multiple_of: int | None = None,
        padding_side: Side | None = None,
        truncation_side: Side | None = None,
        add_special_tokens: bool = True,
        is_split_into_words: bool = False,
        return_offsets_mapping: bool = False,
        return_special_tokens_mask: bool = False,
        return_overflowing_tokens: bool = False,
        return_token_type_ids: bool | None = None,
        return_attention_mask: bool | None = None,
        return_tensors: Literal["pt"] = "pt",
        device: Device = None,
        dtype: torch.dtype = torch.int64,
        max_positions: int = MAX_POSITIONS,
        out: Mapping[str, torch.Tensor] | None = None,
    ) -> Batch:
        """Turns texts, or pairs of texts, into the model's padded tensors.

        The keywords mean what they do in transformers, but the defaults differ: rows are padded to
        the longest, one `str` gives one row, and `max_length` alone truncates.

        Args:
            device: Where the tensors go, if not to the tokenizer's device.
            dtype: `torch.int64` or `torch.int32`.
            max_positions: A batch whose rows times width is more than this is refused.
            out: Tensors of one fixed shape to write into, by name. They settle the outputs, the
                width, the dtype and the device; `truncation=True` cuts rows to their width.
        """
        inputs = gather(texts, text_pair, is_split_into_words)
        keywords = (
            padding,
            truncation,
            max_length,
            stride,
            pad_to_multiple_of,
            padding_side,
            truncation_side,
            add_special_tokens,
            is_split_into_words,
            return_offsets_mapping,
            return_special_tokens_mask,
            return_overflowing_tokens,
            return_token_type_ids,
            return_attention_mask,
            return_tensors,
            dtype,
            max_positions,
        )
        if out is None:
            return self._batch(inputs, self._request(inputs.shape, *keywords), self._route(device))
        request = self._request(inputs.shape, *into_out.keywords_for(out, Keywords(*keywords)))
        route = self._route(out["input_ids"].device)
        return into_out.write_into(out, encode(self._encoder, inputs, request, route))

    def encode_ragged(
        self,
        texts: TextInput,
        text_pair: TextInput | None = None,
        *,
        truncation: Truncation = None,
        max_length: int | None = None,
        truncation_side: Side | None = None,
        add_special_tokens: bool = True,
        is_split_into_words: bool = False,
        device: Device = None,
        dtype: torch.dtype = torch.int64,
    ) -> Ragged:
        """The same rows as the call gives, laid end to end without padding."""
        inputs, route = gather(texts, text_pair, is_split_into_words), self._route(device)
        request = self._request(
            inputs.shape,
            False,
            truncation,
            max_length,
            truncation_side=truncation_side,
            add_special_tokens=add_special_tokens,
            dtype=dtype,
        )
        return output.ragged(encode(self._encoder, inputs, request, route), route.device)
