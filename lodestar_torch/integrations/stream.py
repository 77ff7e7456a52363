"""Batches from any iterable. Where it is safe and pays, a thread makes them ahead of the caller."""

import bisect
import contextlib
import threading
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..batch.batch import Batch, samples_of
from ..batch.keywords import MAX_POSITIONS, frozen
from ..batch.request import Request
from ..runtime import output
from ..runtime.devices import CPU, Device
from ..runtime.packed import check_size, finish_for
from ..runtime.pipeline import Finish, Pipeline, Result
from ..runtime.regroup import PlannedRows
from ..runtime.route import ON_CPU, Route
from ..runtime.scratch import CallScratch
from ..text.arguments import whole_number
from ..text.inputs import PAIRS, SINGLES, ArrowRows
from .prefetch import run_ahead
from .rows import Rows, Source, in_groups, inputs_of, open_rows, progress_bar

GROUPED_BATCHES = 64  # Texts are sorted by length this many full batches at a time.

# This yields each batch with the number of texts in it.
Counted = Generator[tuple[Batch, int], None, None]
Indices = NDArray[np.int64]

# A batch of up to this many positions takes about as long to make as to pass between threads.
_QUICK_POSITIONS = 1 << 15


def stream(
    pipeline: Pipeline,
    texts: Iterable[Any],
    text_pair: Iterable[Any] | None,
    batch_size: int,
    max_tokens: int | None,
    progress: bool,
    prefetch: bool | None,
    device: Device,
    given: dict[str, Any],
) -> Generator[Batch, None, None]:
    """Implements `Tokenizer.stream`. This is not a generator, so bad arguments fail at once."""
    keywords = frozen(given)
    request = pipeline.request(SINGLES if text_pair is None else PAIRS, **keywords)
    route = pipeline.route_for(request, device)
    batch_size = whole_number("batch_size", batch_size, 1)
    if max_tokens is not None:
        max_tokens = min(whole_number("max_tokens", max_tokens, 1), request.max_positions)
        # A whole group is planned at once, so a small limit on each batch must not apply to it.
        keywords["max_positions"] = max(request.max_positions, MAX_POSITIONS)
    source, total = open_rows(texts, text_pair, keywords.get("is_split_into_words", False))
    if prefetch is None:
        is_quick = (
            batch_size * request.usual_width <= _QUICK_POSITIONS
            and max_tokens is None
            and pipeline.matcher != "triton"
            and pipeline.encoder.kernel
        )
        in_memory = isinstance(source, ArrowRows) or all(map(_is_in_memory, (texts, text_pair)))
        prefetch = not is_quick and in_memory
    batcher = _Batcher(
        pipeline, keywords, request, route, batch_size, max_tokens, paired=text_pair is not None
    )
    batches = _made_ahead(batcher, source) if prefetch else batcher.batches(source)
    return _deliver(batches, total, progress)


def _is_in_memory(texts: Any) -> bool:
    """Tells whether another thread may safely read the texts.

    A source that is not in memory may be bound to the caller's thread, as a sqlite3 cursor is.
    """
    is_array = hasattr(texts, "tolist") or hasattr(texts, "to_pylist")
    return texts is None or type(texts) in (str, list, tuple) or is_array


def _by_length(widths: Indices, most_rows: int, max_tokens: int) -> Iterator[Indices]:
    """Yields each padded batch's rows, longest first, so that too large a budget fails at once."""
    order, done = np.argsort(-widths, kind="stable"), 0
    while done < len(order):
        count = min(most_rows, max(max_tokens // max(widths[order[done]], 1), 1))
        yield order[done : done + count]
        done += count


def _in_order(lengths: Indices, most_rows: int, max_tokens: int) -> Iterator[Indices]:
    """Yields each packed batch's rows. With no padding to save, they keep their order."""
    ends, done = lengths.cumsum(), 0
    while done < len(ends):
        fitting = ends.searchsorted(ends[done] - lengths[done] + max_tokens, "right") - done
        count = min(most_rows, max(int(fitting), 1))
        yield np.arange(done, done + count)
        done += count


@dataclass(frozen=True)
class _Batcher:
    pipeline: Pipeline
    keywords: dict[str, Any]
    request: Request  # This has the caller's settings, for all that the rows' shape leaves alone.
    route: Route
    batch_size: int
    max_tokens: int | None
    paired: bool

    def batches(self, rows: Source) -> Counted:
        first, size = 0, self.batch_size * (1 if self.max_tokens is None else GROUPED_BATCHES)
        for chunk in in_groups(rows, lambda: size):
            try:
                batches = self._batches_of(chunk, first)
            except Exception:
                # The rows before a bad one are still delivered, and then its error is raised.
                good, row_error = self._first_bad_row(chunk, first)
                if row_error is None:
                    raise
                if good:
                    yield from self._batches_of(chunk[:good], first)
                raise row_error from row_error.__cause__
            yield from batches
            first += len(chunk)

    def _batches_of(self, rows: Rows, first: int) -> Iterable[tuple[Batch, int]]:
        """Returns the batches of some rows. A bad row raises here, before any batch is taken."""
        if self.max_tokens is None:
            batch = self._directly(rows, first) or self._run(rows, first, self.route, self._batch)
            return [(batch, len(rows))]
        return self._grouped(self._run(rows, first, self.route, self._planned), self.max_tokens)

    def _directly(self, rows: Rows, first: int) -> Batch | None:
        """Returns the batch of a few plain texts, or None if it needs the whole pipeline."""
        if self.paired or self.route != ON_CPU or torch.is_inference_mode_enabled():
            return None
        if batch := self.pipeline.direct("batch", SINGLES, CPU, **self.keywords)(rows):
            self._number(batch, np.arange(first, first + len(rows)))
        return batch

    def _number(self, batch: Batch, indices: Indices) -> None:
        batch.__dict__["indices"] = output.as_returned(indices, self.request)

    def _first_bad_row(self, rows: Rows, first: int) -> tuple[int, Exception | None]:
        """Finds the first row that cannot join those before it, and its error, or else None."""
        errors: dict[int, Exception] = {}
        check: Finish[Any] = check_size if self.request.packed else output.width_of

        def fails_at(row: int) -> bool:
            try:
                self._run(
                    rows[: row + 1], first, ON_CPU, self._planned if self.max_tokens else check
                )
            except Exception as error:
                errors[row] = error
            return row in errors

        row = bisect.bisect_left(range(len(rows)), True, key=fails_at)
        return row, errors.get(row)

    def _run(self, rows: Rows, first: int, route: Route, finish: Finish[Result]) -> Result:
        is_split = self.keywords.get("is_split_into_words", False)
        inputs = inputs_of(rows, first, self.paired, is_split)
        request = self.pipeline.request(inputs.shape, **self.keywords)
        return self.pipeline.run(inputs, request, route, finish)

    def _widths(self, planned: PlannedRows) -> Indices:
        """Returns the width that a batch would have for each row alone."""
        widths = np.maximum(planned.lengths, self.request.least_width)
        return widths + -widths % self.request.multiple

    def _planned(self, scratch: CallScratch) -> PlannedRows:
        """Keeps a group's rows, and refuses one that is too long for any batch."""
        widths = self._widths(planned := PlannedRows(scratch))
        if widths[row := int(widths.argmax())] > self.request.max_positions:
            sample = scratch.first_row + planned.samples[row]
            raise self.request.too_many_positions(1, widths[row], sample)
        return planned

    def _grouped(self, planned: PlannedRows, max_tokens: int) -> Counted:
        group = _in_order if self.request.packed else _by_length
        starts_text = np.diff(planned.samples, prepend=-1) > 0  # A text may have several windows.
        for rows in group(self._widths(planned), self.batch_size, max_tokens):
            yield self._batch(planned.choose(rows)), int(starts_text[rows].sum())

    def _batch(self, scratch: CallScratch) -> Batch:
        if torch.is_inference_mode_enabled():  # Give ordinary tensors, as a prefetch thread does.
            with torch.inference_mode(False):
                return self._batch(scratch)
        batch = finish_for(scratch.request)(scratch)
        first, samples = scratch.first_row, samples_of(batch)
        if samples is None and self.max_tokens is None:
            indices = np.arange(first, first + scratch.rows)
        else:
            indices = first + (output.row_samples(scratch) if samples is None else samples)
        self._number(batch, indices)
        return batch


def _until(stopped: threading.Event, rows: Iterator[Any]) -> Iterator[Any]:
    """Yields rows until the stream is dropped, then aborts so that no more are tokenized."""
    for row in rows:
        yield row
        if stopped.is_set():
            raise GeneratorExit


def _made_ahead(batcher: _Batcher, rows: Source) -> Counted:
    stopped, device = threading.Event(), batcher.route.device
    on_gpu = device.type == "cuda"
    rows = rows if isinstance(rows, ArrowRows) else _until(stopped, rows)
    made = (
        (batch, count, torch.cuda.current_stream(device).record_event() if on_gpu else None)
        for batch, count in batcher.batches(rows)
    )
    with contextlib.closing(run_ahead(made, stopped)) as ready:
        for batch, count, filled in ready:
            if filled is not None:  # The caller may use another CUDA stream than the thread.
                current = torch.cuda.current_stream(device)
                current.wait_event(filled)
                for tensor in filter(torch.is_tensor, batch.values()):
                    tensor.record_stream(current)
            yield batch, count


def _deliver(batches: Counted, total: int | None, progress: bool) -> Generator[Batch, None, None]:
    try:  # An ExitStack would fail here if the stream is left open until Python exits.
        with progress_bar(total, "text", progress) as bar:
            for batch, count in batches:
                yield batch
                bar.update(count)
    finally:
        batches.close()
