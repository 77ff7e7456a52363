"""The tokenizer as a DataLoader's collate function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import default_collate

from ..batch import output
from ..batch.batch import Batch, map_tensors
from ..batch.devices import Device, in_loader_worker, upload
from ..batch.keywords import keywords_from
from ..batch.pipeline import ON_CPU, match_parcel, pack_words
from ..batch.piping import received, to_send
from ..batch.request import Request
from ..jit.memory import Int64s
from ..text.inputs import PAIRS, SINGLES, Inputs, gather
from ..text.parcel import Parcel
from ..tokenizers.base import Tokenizer

IGNORED_LABEL = -100  # torch's cross-entropy skips it


@dataclass(frozen=True)
class PackedBatch:
    """What a worker sends in split mode: words that `Collator.finish` has yet to match."""

    words: Parcel
    inputs: Inputs  # without its strings
    fields: dict[str, Any]
    word_labels: Any
    maker: int

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"words": (to_send(self.words.memory[None]), self.words.sizes)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        memory, sizes = state["words"]
        vars(self).update(state, words=Parcel(received(memory)[0], sizes))

    def pin_memory(self) -> Self:
        """Pins the fields. The words stay as they are, since the CPU reads them next."""
        return replace(self, fields=Batch(self.fields).pin_memory())


class Collator:
    """Makes a `Batch` of strings, `(text, label)` or `(text, text_pair, label)` tuples, or dicts.

    A text that is a list of words is taken as split words, and a list of labels beside it is
    aligned to the pieces. Other keywords are the tokenizer call's.

    Args:
        text_key, text_pair_key, label_key: Where dicts keep them. The label becomes `labels`, and
            other fields are collated as torch would.
        label_all_pieces: Give a word's label to each of its pieces, not only to the first.
        split: Only normalize and split; `finish` does the rest, on the tokenizer's device.
        device: Where batches go outside a worker. By default the CPU, so that they can be pinned.
    """

    def __init__(
        self,
        tokenizer: Tokenizer[Any],
        *,
        text_key: str = "text",
        text_pair_key: str | None = None,
        label_key: str = "label",
        label_all_pieces: bool = False,
        split: bool = False,
        device: Device = None,
        **keywords: Any,
    ) -> None:
        if not isinstance(tokenizer, Tokenizer):
            raise TypeError(
                f"Collator takes a lodestar_torch tokenizer, not {type(tokenizer).__name__}"
            )
        self.tokenizer, self._keywords, self._maker = (
            tokenizer,
            keywords_from(keywords),
            tokenizer._key,
        )
        self._text_key, self._text_pair_key, self._label_key = text_key, text_pair_key, label_key
        self._label_all_pieces, self._split, self._device = label_all_pieces, split, device
        self._packs = split and hasattr(tokenizer._encoder, "stage")
        self._load_kernels()

    def _load_kernels(self) -> None:
        """Here and now, so that no worker compiles any. It also checks the keywords."""
        tok, inputs = self.tokenizer, gather([[""]], None, True)
        tok._request(SINGLES if self._text_pair_key is None else PAIRS, *self._keywords)
        request = tok._request(
            inputs.shape, is_split_into_words=True, return_overflowing_tokens=True
        )
        if self._packs:
            pack_words(tok._encoder, inputs, request)
        else:
            tok._batch(inputs, request, ON_CPU)

    def __call__(self, samples: Sequence[Any]) -> Any:
        texts, text_pair, fields = self._columns(samples)
        labels, word_labels = fields.get("labels"), None
        has_label_lists = labels is not None and _is_sequence(labels[0])
        is_split = self._is_split(texts, has_label_lists)
        inputs = gather(texts, text_pair, is_split)
        if is_split and has_label_lists:
            word_labels = _flat_word_labels(fields.pop("labels"), texts)
        fields = {name: _collate(name, values) for name, values in fields.items()}

        tok, request, in_worker = self.tokenizer, self._request_for(inputs), in_loader_worker()
        if self._packs:
            words = pack_words(tok._encoder, inputs, request)
            return PackedBatch(words, inputs.without_strings(), fields, word_labels, self._maker)
        on_cpu = self._device is None or self._split or in_worker
        batch = tok._batch(
            inputs, request, ON_CPU if on_cpu else tok._route(self._device), one_storage=in_worker
        )
        return self._with_fields(batch, fields, word_labels)

    def finish(self, packed: PackedBatch | Batch) -> Batch:
        """In the main process: matches and pads what a split-mode loader yields."""
        tok, route = self.tokenizer, self.tokenizer._route(self._device)
        if isinstance(packed, Batch):  # a model with no word stage has done it all in the worker
            return packed.to(route.device, non_blocking=route.device.type == "cuda")
        if packed.maker != self._maker:
            raise ValueError(
                "this batch was packed for another tokenizer; finish it with its own Collator"
            )
        job = match_parcel(
            tok._encoder, packed.words, packed.inputs, self._request_for(packed.inputs), route
        )
        return self._with_fields(
            output.padded(job, route.device), packed.fields, packed.word_labels
        )

    def _is_split(self, texts: Sequence[Any], has_label_lists: bool) -> bool:
        if not len(texts) or type(texts[0]) is str or not _is_sequence(texts[0]):
            if len(texts) and self._keywords.is_split_into_words:
                raise TypeError(f"sample 0 must hold a list of words, but holds {texts[0]!r}")
            return False
        are_pairs = all(isinstance(text, tuple) and len(text) == 2 for text in texts)
        return self._keywords.is_split_into_words or has_label_lists or not are_pairs

    def _request_for(self, inputs: Inputs) -> Request:
        keywords = self._keywords
        if inputs.word_bounds is not None:
            keywords = keywords._replace(is_split_into_words=True)
        return self.tokenizer._request(inputs.shape, *keywords)

    def _columns(
        self, samples: Sequence[Any]
    ) -> tuple[Sequence[Any], list[Any] | None, dict[str, list[Any]]]:
        """The texts, the second texts, and every other field."""
        if type(samples) is not list and isinstance(samples, str | Mapping):
            raise TypeError("Collator takes a list of samples; give the DataLoader a batch_size")
        first = samples[0] if len(samples) else ""
        if type(first) is str and not self._keywords.is_split_into_words:
            return samples, None, {}
        if isinstance(first, Mapping):
            wanted = [self._text_key, *filter(None, [self._text_pair_key]), *first]
            try:
                fields = {key: [sample[key] for sample in samples] for key in dict.fromkeys(wanted)}
            except (KeyError, TypeError):
                row, key = next(
                    (i, k)
                    for i, s in enumerate(samples)
                    for k in wanted
                    if not isinstance(s, Mapping) or k not in s
                )
                raise KeyError(
                    f"sample {row} has no {key!r}; the first sample's keys are {list(first)}, "
                    "and text_key names the text"
                ) from None
            texts, text_pair = (
                fields.pop(self._text_key),
                fields.pop(self._text_pair_key or "", None),
            )
            if self._label_key in fields:
                fields["labels"] = fields.pop(self._label_key)
            return texts, text_pair, fields
        is_words = self._keywords.is_split_into_words and not (
            first and isinstance(first[0], list | tuple)
        )
        if not isinstance(first, tuple | list) or is_words:
            return list(samples), None, {}
        for row, sample in enumerate(samples):
            if (
                not isinstance(sample, tuple | list)
                or len(sample) != len(first)
                or len(first) not in (2, 3)
            ):
                raise TypeError(
                    f"sample {row} must be (text, label) or (text, text_pair, label), "
                    "like the others"
                )
        texts, *seconds, labels = map(list, zip(*samples, strict=True))
        return texts, seconds[0] if seconds else None, {"labels": labels}

    def _with_fields(self, batch: Batch, fields: dict[str, Any], word_labels: Any) -> Batch:
        device, samples = batch["input_ids"].device, batch._samples
        if samples is not None:
            fields = {name: _repeated(value, samples) for name, value in fields.items()}
        if word_labels is not None:
            fields = {**fields, "labels": self._piece_labels(batch, word_labels, samples)}
        for name, value in fields.items():
            if name in batch:
                raise ValueError(
                    f"the samples have a field {name!r}, which the tokenizer also makes; remove it"
                )
            batch[name] = map_tensors(lambda tensor: upload(tensor, device), value)
        vars(batch)["_maker"] = self._maker
        return batch

    def _piece_labels(self, batch: Batch, word_labels: Any, samples: Int64s | None) -> torch.Tensor:
        (labels, firsts), (_, word_ids, sequence_ids) = word_labels, batch._aligned()
        labelled = sequence_ids == 0
        if not self._label_all_pieces:
            labelled[:, 1:] &= word_ids[:, 1:] != word_ids[:, :-1]
        firsts = firsts if samples is None else firsts[samples]
        aligned = np.full(word_ids.shape, IGNORED_LABEL, labels.dtype)
        aligned[labelled] = labels[(firsts[:, None] + word_ids)[labelled]]
        return torch.from_numpy(aligned)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _flat_word_labels(labels: list[Any], sentences: Sequence[Any]) -> tuple[Any, Any]:
    """All the labels in a row, and where each sample's start."""
    counts = list(map(len, labels))
    for row, (count, words) in enumerate(zip(counts, sentences, strict=True)):
        if count != len(words):
            raise ValueError(f"sample {row} has {len(words)} words, but {count} labels")
    flat = np.array(list(chain.from_iterable(labels)))
    if flat.dtype.kind not in "biuf":
        raise TypeError(f"word labels must be numbers, not {flat[0]!r}")
    is_real = flat.dtype.kind == "f" and flat.size
    return flat.astype(np.float32 if is_real else np.int64), np.cumsum([0, *counts[:-1]])


def _collate(name: str, values: list[Any]) -> Any:
    try:
        # Torch would transpose lists and make floats double, and no loss takes either.
        if name == "labels" and isinstance(values[0], list | tuple | float):
            return torch.tensor(values)
        return default_collate(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"the field {name!r} cannot be collated: {error}") from error


def _repeated(value: Any, samples: Int64s) -> Any:
    """A collated field, with a sample's value once for each of its windows."""
    if isinstance(value, torch.Tensor):
        return value[samples]
    if isinstance(value, Mapping):
        return {key: _repeated(item, samples) for key, item in value.items()}
    if value and isinstance(value[0], str | bytes):
        return [value[i] for i in samples.tolist()]
    return [_repeated(item, samples) for item in value]
