"""Batches from any iterable, made on a thread while the caller's model runs."""

import atexit
import contextlib
import threading
from collections.abc import Generator, Iterable, Iterator, Sized
from itertools import islice, zip_longest
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch

from ..batch import output
from ..batch.batch import Batch
from ..batch.pipeline import encode
from ..batch.request import Keywords, keywords_from, whole_number
from ..batch.route import Device, Route
from ..jit.memory import Int64s
from ..text.inputs import PAIRS, SINGLES, Inputs, check_collection, gather
from ..tokenizers.engine import Engine

GROUPED_BATCHES = 64  # texts are sorted by length this many full batches at a time

_END = object()
_STOP_WAIT = 1.0  # seconds; a thread stuck inside the caller's iterable ends when that returns


def stream(
    tok: Engine[Any],
    texts: Iterable[Any],
    text_pair: Iterable[Any] | None,
    batch_size: int,
    max_tokens: int | None,
    progress: bool,
    device: Device,
    given: dict[str, Any],
) -> Generator[Batch, None, None]:
    """Not itself a generator, so that bad arguments fail at the call."""
    keywords, route = keywords_from(given), tok._route(device)
    tok._request(SINGLES if text_pair is None else PAIRS, *keywords)
    batch_size = whole_number("batch_size", batch_size, 1)
    if max_tokens is not None:
        max_tokens = whole_number("max_tokens", max_tokens, 1)
        if keywords.return_overflowing_tokens:
            raise ValueError(
                "max_tokens groups whole rows, so it cannot go with return_overflowing_tokens"
            )
    rows = _rows(texts, "texts")
    total = len(rows) if isinstance(rows, Sized) else None
    if text_pair is not None:
        rows = _paired(rows, _rows(text_pair, "text_pair"))
    batcher = _Batcher(tok, keywords, route, paired=text_pair is not None)
    return _consume(batcher, batcher.batches(iter(rows), batch_size, max_tokens), total, progress)


def _rows(texts: Iterable[Any], name: str) -> Iterable[Any]:
    if isinstance(texts, str):
        return [texts]
    check_collection(texts, name)
    return (item.as_py() for item in texts) if hasattr(texts, "to_pylist") else texts


def _paired(firsts: Iterable[Any], seconds: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    for row, (first, second) in enumerate(zip_longest(firsts, seconds, fillvalue=_END)):
        if first is _END or second is _END:
            raise ValueError(f"texts and text_pair differ in length: one ends before row {row}")
        yield first, second


class _Batcher:
    def __init__(self, tok: Engine[Any], keywords: Keywords, route: Route, *, paired: bool) -> None:
        self._tok, self._keywords, self._route, self._paired = tok, keywords, route, paired
        self.stopped = False

    def batches(
        self, rows: Iterator[Any], batch_size: int, max_tokens: int | None
    ) -> Iterator[tuple[Batch, int]]:
        """Each with the number of texts in it."""
        first = 0
        for chunk in self._chunks(rows, batch_size * (GROUPED_BATCHES if max_tokens else 1)):
            if max_tokens is None:
                yield self._batch(chunk, np.arange(first, first + len(chunk))), len(chunk)
            else:
                for group in self._groups(chunk, first, batch_size, max_tokens):
                    yield self._batch([chunk[i] for i in group.tolist()], first + group), len(group)
            first += len(chunk)

    def _chunks(self, rows: Iterator[Any], size: int) -> Iterator[list[Any]]:
        while not self.stopped:
            chunk: list[Any] = []
            try:
                for row in islice(rows, size):
                    chunk.append(row)
                    if self.stopped:
                        return
            except Exception:
                if chunk:  # what was read before the source failed is not lost
                    yield chunk
                raise
            if not chunk:
                return
            yield chunk

    def _inputs(self, rows: list[Any], first: int) -> Inputs:
        columns = zip(*rows, strict=True) if self._paired else (rows, None)
        texts, text_pair = columns
        if self._keywords.is_split_into_words and isinstance(texts[0], str):
            raise TypeError(f"row {first} of texts must be a list of words, but is a str")
        inputs = gather(texts, text_pair, self._keywords.is_split_into_words)
        inputs.first_row = first
        return inputs

    def _groups(
        self, rows: list[Any], first: int, batch_size: int, max_tokens: int
    ) -> Iterator[Int64s]:
        """Longest first, so that a budget too large for the device shows at once."""
        tok, inputs = self._tok, self._inputs(rows, first)
        request = tok._request(inputs.shape, *self._keywords._replace(max_positions=1 << 62))
        widths = np.maximum(
            output.counts(encode(tok._encoder, inputs, request)),
            request.least_width,
        )
        widths += -widths % request.multiple
        order, done = np.argsort(-widths, kind="stable"), 0
        while done < len(order):
            count = min(batch_size, max(max_tokens // max(widths[order[done]], 1), 1))
            yield order[done : done + count]
            done += count

    def _batch(self, rows: list[Any], indices: Int64s) -> Batch:
        tok, inputs = self._tok, self._inputs(rows, int(indices[0]))
        batch = tok._batch(inputs, tok._request(inputs.shape, *self._keywords), self._route)
        batch.indices = torch.from_numpy(
            indices if batch._samples is None else indices[batch._samples]
        )
        return batch


def _produce(
    batches: Iterator[tuple[Batch, int]],
    batcher: _Batcher,
    ready: SimpleQueue[Any],
    taken: SimpleQueue[None],
) -> None:
    try:
        for batch, count in batches:
            device = batch["input_ids"].device
            made = (
                torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None
            )
            ready.put((batch, count, made))
            taken.get()
            if batcher.stopped:
                return
        ready.put(_END)
    except BaseException as error:
        ready.put(error)


def _hand_over(batch: Batch, made: torch.cuda.Event) -> None:
    """The caller's stream may not be the one that the other thread filled the batch on."""
    current = torch.cuda.current_stream(batch["input_ids"].device)
    current.wait_event(made)
    for tensor in batch.values():
        tensor.record_stream(current)


def _consume(
    batcher: _Batcher, batches: Iterator[tuple[Batch, int]], total: int | None, progress: bool
) -> Generator[Batch, None, None]:
    ready: SimpleQueue[Any] = SimpleQueue()
    taken: SimpleQueue[None] = SimpleQueue()  # each item lets the thread make one more batch
    taken.put(None)
    thread = threading.Thread(
        target=_produce,
        args=(batches, batcher, ready, taken),
        name="lodestar_torch.stream",
        daemon=True,
    )

    def stop() -> None:
        batcher.stopped = True
        taken.put(None)
        if thread is not threading.current_thread():
            thread.join(_STOP_WAIT)

    with contextlib.ExitStack() as stack:
        bar = None
        if progress:
            from tqdm.auto import tqdm

            bar = stack.enter_context(tqdm(total=total, unit="text"))
        thread.start()
        stack.callback(stop)
        stack.callback(atexit.unregister, atexit.register(stop))
        while (item := ready.get()) is not _END:
            if isinstance(item, BaseException):
                raise item
            batch, count, made = item
            taken.put(None)
            if made is not None:
                _hand_over(batch, made)
            yield batch
            if bar is not None:
                bar.update(count)
