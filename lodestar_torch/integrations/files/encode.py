"""Takes files through reading, encoding and writing, all three at once and in bounded memory.

One thread cuts the files into parts. Each of several workers parses a part and encodes it alone,
while its text is in that worker's cache. The caller's thread writes the results in order.
"""

import contextlib
import functools
import lzma
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from ...batch.batch import Ragged
from ...batch.keywords import frozen
from ...batch.request import Request
from ...runtime.pipeline import Pipeline
from ...text.arguments import whole_number
from ...text.inputs import Inputs, Shape
from ..prefetch import run_ahead
from ..rows import progress_bar
from ..table import FlatRows, flat_rows, request_for_lists, text_columns
from .formats import Paths, parts_of, sources_for
from .source import BadRow, Part, Source
from .summary import EncodedFiles
from .writers import WRITERS, InMemory

Encode = Callable[[Inputs], FlatRows]


class _Budget(NamedTuple):
    """What a job may spend on speed. Each worker takes about 15 MB."""

    workers: int
    part_bytes: int
    bytes_ahead: int  # The parts that are not yet written hold about this much text at most.
    frees_memory: bool = True  # pyarrow's allocator would hold on to tens of MB that are free.


# A job that writes a file must stay small, so it has no more workers than its writer can use.
_BUDGETS = {
    None: _Budget(16, 7 << 18, 1 << 28, frees_memory=False),
    ".npy": _Budget(4, 1 << 20, 1 << 24),
    ".arrow": _Budget(4, 1 << 20, 1 << 24),
    ".parquet": _Budget(1, 1 << 20, 1 << 24),
}
_PARTS_BETWEEN_RELEASES = 8


class _Encoded(NamedTuple):
    rows: FlatRows
    texts: int  # So many of the files' rows are done with these.
    share_done: float  # This is of the files' bytes.


def encode_files(
    pipeline: Pipeline,
    paths: Paths,
    output: str | os.PathLike[str] | None,
    column: str | Sequence[str],
    block_size: int | None,
    progress: bool,
    file_format: str | None,
    quoted: bool | None,
    keywords: dict[str, Any],
) -> Ragged | EncodedFiles:
    """Implements `Tokenizer.encode_files`."""
    names = text_columns(column, keywords.pop("text_pair", None))
    shape = Shape(len(names), bool(keywords.get("is_split_into_words")))
    path = None if output is None else Path(output)
    if (kind := None if path is None else path.suffix.lower()) not in _BUDGETS:
        raise ValueError(f"output must end in one of {', '.join(WRITERS)}, but is {path}")
    budget = _BUDGETS[kind]
    sources = sources_for(paths, file_format, names, shape.is_split, quoted, budget.part_bytes)
    if path is not None:
        _check_output(path, sources)
    if block_size is not None:
        block_size = whole_number("block_size", block_size, 1)
    only_ids = kind in (None, ".npy") or block_size is not None
    request = _request(pipeline, names, frozen(keywords), only_ids)
    narrowest = np.min_scalar_type(pipeline.table.size - 1)
    finish = functools.partial(flat_rows, None if "dtype" in keywords else narrowest)

    def encode(inputs: Inputs) -> FlatRows:
        return pipeline.run(inputs, request, None, finish, threads=1)

    # This also loads the kernels before any thread needs them.
    empty = encode(Inputs([], 0, shape, np.zeros(1, np.int64) if shape.is_split else None))
    # Steps in Python may not be safe for threads, and they hold the GIL anyway.
    is_parallel = pipeline.encoder.kernel and pipeline.matcher != "triton"
    workers = min(torch.get_num_threads(), budget.workers) if is_parallel else 1
    budget = budget._replace(workers=workers)
    blocks = _Blocks(block_size, empty) if block_size else None
    with contextlib.closing(_encode_all(sources, encode, budget, progress)) as results:
        if path is None:
            dtype = request.numpy_dtype if "dtype" in keywords else np.dtype(np.int32)
            return _collect(results, blocks, dtype)
        texts = count = tokens = 0
        writer = WRITERS[path.suffix.lower()]
        with writer(path, blocks.remainder if blocks else empty, block_size) as write:
            for rows, texts, _ in results:  # noqa: B007 (The last count of texts is the total.)
                write(rows := blocks.cut(rows) if blocks else rows)
                count, tokens = count + len(rows.bounds) - 1, tokens + int(rows.bounds[-1])
    return EncodedFiles(path, texts, count, tokens, blocks.ids.tolist() if blocks else None)


def _check_output(path: Path, sources: list[Source]) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"output must be a file, but {path} is a folder")
    if path.exists() and any(path.samefile(source.path) for source in sources):
        raise ValueError(f"output would replace the input {path}; give it another name")


def _request(
    pipeline: Pipeline, names: list[str], keywords: dict[str, Any], only_ids: bool
) -> Request:
    """Settles the keywords. By default, an output is left out if it would say nothing."""
    request = request_for_lists(pipeline, names, keywords)
    if request.pads and not (request.least_width and request.layout.budget <= request.least_width):
        raise ValueError(
            "a file's longest row is not known ahead, so pad with padding='max_length', "
            "and leave truncation on"
        )
    for name, value in keywords.items():
        if only_ids and value and name.startswith("return_") and "overflowing" not in name:
            raise ValueError(
                f"{name} adds a column, so it needs a .parquet or .arrow output and no block_size"
            )
    unwanted = {
        "return_attention_mask": only_ids or not request.pads,
        "return_token_type_ids": only_ids or len(names) == 1,
    }
    left_out = {name: False for name in unwanted if unwanted[name] and keywords.get(name) is None}
    return request_for_lists(pipeline, names, keywords | left_out)


class _Blocks:
    """Joins rows, and cuts them again into blocks of one size."""

    def __init__(self, size: int, empty: FlatRows) -> None:
        self.size, self.ids = size, empty.columns["input_ids"]  # The ids wait for the next block.

    def cut(self, rows: FlatRows) -> FlatRows:
        ids = np.concatenate([self.ids, rows.columns["input_ids"]])
        end = len(ids) - len(ids) % self.size
        self.ids = ids[end:]
        return FlatRows({"input_ids": ids[:end]}, np.arange(0, end + 1, self.size))

    @property
    def remainder(self) -> FlatRows:
        """The waiting ids as one short row, or no row if there are none."""
        return FlatRows({"input_ids": self.ids}, np.unique([0, len(self.ids)]))


def _collect(results: Iterator[_Encoded], blocks: _Blocks | None, dtype: np.dtype[Any]) -> Ragged:
    memory = InMemory(dtype)
    for rows, _, share_done in results:
        memory.add(blocks.cut(rows) if blocks else rows, share_done)
    if blocks:
        memory.add(blocks.remainder, 1)
    return memory.ragged()


def _encode_all(
    sources: list[Source], encode: Encode, budget: _Budget, progress: bool
) -> Generator[_Encoded, None, None]:
    """Yields the files' rows in order. Windows are numbered by their texts across all the files."""
    starts = np.cumsum([0, *(source.path.stat().st_size for source in sources)]).tolist()
    parts = ((index, part) for index, source in enumerate(sources) for part in parts_of(source))
    texts = 0
    first_texts: dict[int, int] = {}  # So many texts come before each file.
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(progress_bar(starts[-1], "B", progress, unit_scale=True))
        started = stack.enter_context(contextlib.closing(_started(parts, encode, budget)))
        for number, (index, part, future) in enumerate(started, 1):
            if budget.frees_memory and number % _PARTS_BETWEEN_RELEASES == 0:
                pa.default_memory_pool().release_unused()
            first_row = texts - first_texts.setdefault(index, texts)
            if future.exception():  # Only now is the number of the part's first row known.
                results = _encode_naming_faults(sources[index], part, encode, first_row)
            else:
                results = future.result()
            done = starts[index] + part.position
            for rows, count in results:
                if rows.samples is not None:
                    rows = rows._replace(samples=rows.samples + texts)
                texts += count
                yield _Encoded(rows, texts, done / max(starts[-1], 1))
            bar.update(done - bar.n)
        # A file may end with bytes that give no part, as a lone header does.
        bar.update(starts[-1] - bar.n)


def _started(
    parts: Iterator[tuple[int, Part]], encode: Encode, budget: _Budget
) -> Generator[tuple[int, Part, Future[Any]], None, None]:
    """Yields each part with its future, once the workers have enough of the later parts."""
    pool, size = ThreadPoolExecutor(budget.workers, "lodestar_torch.files"), 0
    pending: deque[tuple[int, Part, Future[Any]]] = deque()
    try:
        with contextlib.closing(run_ahead(parts, threading.Event())) as read:
            for index, part in read:
                pending.append((index, part, pool.submit(_encode_part, part, encode, 0)))
                size += part.size
                while len(pending) > budget.workers + 2 or size > budget.bytes_ahead:
                    size -= pending[0][1].size
                    yield pending.popleft()
        yield from pending
    finally:
        pool.shutdown(cancel_futures=True)


def _encode_part(part: Part, encode: Encode, first_row: int) -> list[tuple[FlatRows, int]]:
    results = []
    for inputs in part.read():
        inputs.first_row, first_row = first_row, first_row + inputs.rows
        results.append((encode(inputs), inputs.rows))
    return results


def _encode_naming_faults(
    source: Source, part: Part, encode: Encode, first_row: int
) -> list[tuple[FlatRows, int]]:
    try:
        return _encode_part(part, encode, first_row)
    except BadRow as error:
        place = f"row {first_row + error.row} (line {source.line_at(error.offset)})"
        raise ValueError(f"{source.path}: {place} {error}") from None
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise ValueError(
            f"{source.path} is damaged or cut short from row {first_row} on, or is not what its "
            f"name says: {error}"
        ) from error
    except (TypeError, ValueError) as error:
        raise ValueError(f"{source.path}: {error}") from error
