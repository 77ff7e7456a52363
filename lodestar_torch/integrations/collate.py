"""The tokenizer as a DataLoader's collate function."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from multiprocessing.context import get_spawning_popen
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from ..batch.batch import Alignment, Batch, bounds_of, map_tensors, samples_of, set_maker
from ..batch.columns import IGNORED_LABEL
from ..batch.forks import safe_after_fork
from ..batch.keywords import frozen
from ..batch.request import Request
from ..batch.worker_ipc import received, to_send
from ..runtime import output
from ..runtime.devices import CPU, Device, in_loader_worker, upload
from ..runtime.masking import Masker
from ..runtime.packed import finish_for
from ..runtime.route import ON_CPU
from ..runtime.scratch import CallScratch
from ..text.arguments import whole_number
from ..text.inputs import PAIRS, SINGLES, Inputs, gather
from ..text.words_buffer import WordsBuffer
from ..tokenizer import Tokenizer
from .mask_keys import SeededKeys, key_from_torch
from .samples import SEQUENCES, SampleKeys, read_samples


@dataclass(frozen=True)
class SplitBatch:
    """What a worker sends in split mode: words that `Collator.finish` has yet to match."""

    words: WordsBuffer
    inputs: Inputs  # This keeps the batch's shape, but not its strings.
    fields: dict[str, Any]
    word_labels: Any
    maker: int | None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"words": (to_send(self.words.memory[None]), self.words.sizes)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        memory, sizes = state["words"]
        vars(self).update(state, words=WordsBuffer(received(memory)[0], sizes))

    def pin_memory(self) -> Self:
        """Pins the fields. The words stay as they are, since the CPU reads them next."""
        return replace(self, fields=Batch(self.fields).pin_memory())


class Collator:
    """A DataLoader's `collate_fn`, which tokenizes its samples into a `Batch`.

    A sample is a `str`; a tuple `(text, label)` or `(text, text_pair, label)`; or a dict or another
    row with named fields. A tuple of two texts in the text's place is a pair. A list there is split
    words, and a list of labels beside it is aligned to the pieces, with -100 for no label.

    Args:
        tokenizer: Any tokenizer of this package. It is kept as the attribute `tokenizer`.
        text_key, text_pair_key, label_key: The names of those fields. The label becomes `labels`,
            and other fields are collated as torch would.
        label_all_pieces: Give a word's label to each of its pieces, not only to the first.
        mlm_probability: Make batches for a masked language model, choosing each token of text
            with this probability, such as 0.15. The chosen ids become `labels`. In `input_ids`, 80%
            of them become the masking token, 10% a random token, and 10% stay.
        whole_word_mask: Choose words instead of tokens, so that a word's pieces go together.
        seed: Make the masks the same in every run. They still differ between batches, workers and
            epochs. By default they follow torch's own generator.
        split: Have workers only normalize and split. Pass what the loader yields to `finish`.
        device: Where batches go outside a worker. The default is the CPU, so that they can be
            pinned, but `finish` defaults to the tokenizer's device.
        **keywords: Any other keywords of the tokenizer's call except `out`, such as `max_length`
            or `packed`. The samples' labels, or the masks', replace those of a packed batch.

    Raises:
        TypeError: The tokenizer is not one of this package's, or a keyword is unknown.
        ValueError: A keyword's value is not allowed, or there is no token to mask with.

    >>> from torch.utils.data import DataLoader
    >>> data = [{"text": "A fine film", "label": 1}, {"text": "Dull", "label": 0}]
    >>> loader = DataLoader(data, batch_size=2, collate_fn=lt.Collator(tok, max_length=128))
    >>> next(iter(loader))
    Batch(input_ids=int64[2, 5], attention_mask=int64[2, 5], ..., labels=int64[2], on cpu)
    """

    def __init__(
        self,
        tokenizer: Tokenizer[Any],
        *,
        text_key: str = "text",
        text_pair_key: str | None = None,
        label_key: str = "label",
        label_all_pieces: bool = False,
        mlm_probability: float | None = None,
        whole_word_mask: bool = False,
        seed: int | None = None,
        split: bool = False,
        device: Device = None,
        **keywords: Any,
    ) -> None:
        if not isinstance(tokenizer, Tokenizer):
            raise TypeError(
                f"Collator takes a lodestar_torch tokenizer, not {type(tokenizer).__name__}"
            )
        self.tokenizer, self._keywords = tokenizer, frozen(keywords)
        # A spawned worker's copy of the tokenizer has another key, so this one goes with it.
        self._maker: int | None = tokenizer.pipeline.key
        self._keys = SampleKeys(text_key, text_pair_key, label_key)
        self._label_all_pieces, self._split, self._device = label_all_pieces, split, device
        self._packs = split and tokenizer.pipeline.packs_words
        self._masker, self._whole_words = None, bool(whole_word_mask)
        if mlm_probability is not None:
            self._masker = Masker(tokenizer.pipeline.table, mlm_probability, whole_word_mask)
        elif whole_word_mask or seed is not None:
            name = "whole_word_mask" if whole_word_mask else "seed"
            raise ValueError(
                f"{name} is for masked batches; also pass mlm_probability, such as 0.15"
            )
        self._next_key = (
            key_from_torch if seed is None else SeededKeys(whole_number("seed", seed, 0))
        )
        self._load_kernels()

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the random key out of all but a worker's copy, so that hashes are stable."""
        return vars(self) if get_spawning_popen() else vars(self) | {"_maker": None}

    def _load_kernels(self) -> None:
        """Checks the keywords, and loads the kernels now so that no worker compiles any."""
        pipeline, inputs = self.tokenizer.pipeline, gather([[""]], None, True)
        shape = SINGLES if self._keys.text_pair is None else PAIRS
        if not pipeline.request(shape, **self._keywords).gives_tensors:
            raise ValueError("Collator makes torch tensors, so it cannot take return_tensors='np'")
        request = pipeline.request(
            inputs.shape, is_split_into_words=True, return_overflowing_tokens=True
        )
        if self._packs:
            pipeline.pack_words(inputs, request)
        else:
            pipeline.run(inputs, request, ON_CPU, output.padded)
            pipeline.run(inputs, request, ON_CPU, output.row_bounds)
            pipeline.direct("batch", SINGLES, CPU)("")

    def __call__(self, samples: Sequence[Any]) -> Any:
        """Tokenizes one batch of samples, and collates their other fields.

        Args:
            samples: A list of samples, all in the same one of the shapes that the class describes.

        Returns:
            A `Batch`, or with `split=True` an object for `finish` to turn into one.

        Raises:
            TypeError: A sample has no accepted shape, or a field cannot be collated.
            KeyError: A sample lacks a field that is named, or that another sample has.
            ValueError: Words and their labels differ in number, a field has the name of one of the
                tokenizer's outputs, or the tokenizer's call refuses the rows.
        """
        must_be_words = self._keywords.get("is_split_into_words", False)
        inputs, columns = read_samples(samples, self._keys, must_be_words)
        fields, word_labels = {}, None
        if self._masker and "labels" in columns:
            raise ValueError(
                "the samples have labels, but mlm_probability makes its own; remove that field"
            )
        if inputs.word_bounds is not None and any(map(_is_sequence, columns.get("labels", ()))):
            word_counts = np.diff(inputs.word_bounds)[:: inputs.shape.texts_per_row]
            word_labels = _flat_word_labels(columns.pop("labels"), word_counts.tolist())
        if columns:
            with safe_after_fork():
                fields = {name: _collate(name, values) for name, values in columns.items()}

        pipeline, in_worker = self.tokenizer.pipeline, in_loader_worker()
        if self._packs:
            words = pipeline.pack_words(inputs, self._request_for(inputs))
            return SplitBatch(words, inputs.without_strings(), fields, word_labels, self._maker)
        stays_on_cpu = self._device is None or self._split or in_worker
        batch = None
        if stays_on_cpu and not (self._masker or in_worker):
            batch = pipeline.direct("batch", inputs.shape, CPU, **self._keywords)(inputs.strings)
        if batch is None:
            route = ON_CPU if stays_on_cpu else pipeline.route(self._device)
            batch = pipeline.run(inputs, self._request_for(inputs), route, self._batch)
        return self._with_fields(batch, fields, word_labels)

    def finish(self, packed: SplitBatch | Batch) -> Batch:
        """Matches and pads, in the main process, what a loader with `split=True` yields.

        Args:
            packed: One result of calling this collator, or a worker's copy of it.

        Returns:
            A `Batch` on the collator's device, or else on the tokenizer's.

        Raises:
            ValueError: The words were packed for another tokenizer, or the tokenizer's call
                refuses the rows.

        >>> collate = lt.Collator(tok, split=True)
        >>> collate.finish(collate(["Hi"])).input_ids.tolist()
        [[101, 7632, 102]]
        """
        pipeline = self.tokenizer.pipeline
        route = pipeline.route(self._device)
        if isinstance(packed, Batch):  # For a Unigram model, the worker made the whole batch.
            return packed.to(route.device, non_blocking=route.device.type == "cuda")
        if packed.maker and self._maker and packed.maker != self._maker:
            raise ValueError(
                "this batch was packed for another tokenizer; finish it with its own Collator"
            )
        request = self._request_for(packed.inputs)
        batch = pipeline.run_packed(packed.words, packed.inputs, request, route, self._batch)
        return self._with_fields(batch, packed.fields, packed.word_labels)

    def _request_for(self, inputs: Inputs) -> Request:
        keywords = self._keywords
        if inputs.word_bounds is not None:
            keywords = keywords | {"is_split_into_words": True}
        return self.tokenizer.pipeline.request(inputs.shape, self._whole_words, **keywords)

    def _batch(self, scratch: CallScratch) -> Batch:
        batch = finish_for(scratch.request)(scratch, in_loader_worker())
        return self._masker.mask(batch, scratch, self._next_key()) if self._masker else batch

    def _with_fields(self, batch: Batch, fields: dict[str, Any], word_labels: Any) -> Batch:
        if self._maker and self._maker != self.tokenizer.pipeline.key:
            set_maker(batch, self._maker)
        if not fields and word_labels is None:
            return batch
        device, samples = batch["input_ids"].device, samples_of(batch)
        if samples is not None:
            with safe_after_fork():
                fields = {name: _repeated(value, samples) for name, value in fields.items()}
        if word_labels is not None:
            fields = {**fields, "labels": self._piece_labels(batch, word_labels, samples)}
        for name, value in fields.items():
            if name in batch and name != "labels":
                raise ValueError(
                    f"the samples have a field {name!r}, which the tokenizer also makes; remove it"
                )
            batch[name] = map_tensors(lambda tensor: upload(tensor, device), value)
        return batch

    def _piece_labels(
        self, batch: Batch, word_labels: Any, samples: NDArray[np.int64] | None
    ) -> torch.Tensor:
        labels, firsts = word_labels
        _, word_ids, sequence_ids = cast(Alignment, batch.alignment)
        firsts = firsts if samples is None else firsts[samples]
        bounds = bounds_of(batch)
        firsts = firsts[:, None] if bounds is None else firsts.repeat(np.diff(bounds))
        # Each token of a first text has its word's place among the labels, and the others have -1.
        places = np.where(sequence_ids == 0, firsts + word_ids, -1)
        labelled = places >= 0
        if not self._label_all_pieces:
            starts_word = np.ones_like(labelled)
            starts_word[:, 1:] = places[:, 1:] != places[:, :-1]
            if bounds is not None:  # A word may go on in the next window.
                starts_word[0, bounds[:-1]] = True
            labelled &= starts_word
        aligned = np.full(word_ids.shape, IGNORED_LABEL, labels.dtype)
        aligned[labelled] = labels[places[labelled]]
        return torch.from_numpy(aligned)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, SEQUENCES) or getattr(value, "ndim", 0) > 0


def _as_labels(values: list[Any]) -> NDArray[Any]:
    """Converts labels to a dtype that losses take. Floats never get narrower than float32."""
    array = np.array(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"labels must be numbers, not {reprlib.repr(values)}")
    if array.dtype == np.float64 and torch.get_default_dtype() != torch.float64:
        return array.astype(np.float32)
    return array


def _flat_word_labels(labels: list[Any], word_counts: list[int]) -> tuple[Any, Any]:
    """Returns all the samples' labels end to end, and the index at which each sample's start."""
    values: list[Any] = []
    firsts = []
    for row, (own, words) in enumerate(zip(labels, word_counts, strict=True)):
        is_list = isinstance(own, SEQUENCES)
        if not (is_list or _is_sequence(own)):
            raise TypeError(f"sample {row} has one label, but others have a label for each word")
        if len(own) != words:
            raise ValueError(f"sample {row} has {words} words, but {len(own)} labels")
        firsts.append(len(values))
        values += own if is_list else own.tolist()
    flat = _as_labels(values)
    is_real = flat.dtype.kind == "f" and flat.size
    return flat if is_real else flat.astype(np.int64, copy=False), np.array(firsts)


def _collate_numbers(values: list[Any], **_: Any) -> torch.Tensor:
    """Collates numbers. Torch would go by the first one, and round the floats after an int."""
    return torch.from_numpy(np.array(values))


def _collate(name: str, values: list[Any]) -> Any:
    try:
        # Torch would transpose lists and make floats double, and no loss takes either.
        if name == "labels" and isinstance(values[0], list | tuple | float | int | np.number):
            return torch.from_numpy(_as_labels(values))
        numbers = dict.fromkeys([np.number, int, float], _collate_numbers)
        # The first `numbers` puts our rules ahead in the order, and the second makes them win.
        rules: dict[Any, Any] = numbers | default_collate_fn_map | numbers
        return collate(values, collate_fn_map=rules)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"the field {name!r} cannot be collated: {error}") from error


def _repeated(value: Any, samples: NDArray[np.int64]) -> Any:
    """Repeats each sample's value in a collated field, once for each of the sample's windows."""
    if isinstance(value, torch.Tensor):
        return value[samples]
    if isinstance(value, Mapping):
        return {key: _repeated(item, samples) for key, item in value.items()}
    if value and isinstance(value[0], str | bytes):
        return [value[i] for i in samples.tolist()]
    return [_repeated(item, samples) for item in value]
