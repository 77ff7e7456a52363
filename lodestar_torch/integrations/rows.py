"""Reads rows from any iterable a few at a time, for the methods that do not hold all the texts."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import nullcontext
from itertools import islice, repeat, zip_longest
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..text.arrow import arrow_column
from ..text.inputs import ArrowRows, Inputs, arrow_rows, check_collection, gather

Source = Iterator[Any] | ArrowRows
Rows = list[Any] | ArrowRows

_END = object()
_FIRST_ROWS, _MOST_GROWTH, _BATCH_CHARS = 16, 16, 1 << 20  # These size `read_all`'s batches.


def open_rows(texts: Any, text_pair: Any, is_split: bool) -> tuple[Source, int | None]:
    """Returns the rows, which are pairs if there is a `text_pair`, and their count if known."""
    rows = _rows(texts, "texts")
    total = _length(rows)
    if text_pair is not None:
        seconds = _rows(text_pair, "text_pair")
        if isinstance(texts, str):  # One text goes with each of the other side's.
            rows, total = zip(repeat(texts), seconds), _length(seconds)
        elif isinstance(text_pair, str):
            rows = zip(rows, repeat(text_pair))
        else:
            rows = _paired(rows, seconds)
    in_place = arrow_rows(texts, text_pair, is_split)
    return (in_place, len(in_place)) if in_place else (iter(rows), total)


def _length(rows: Iterable[Any]) -> int | None:
    return len(rows) if isinstance(rows, Sized) else None


def _rows(texts: Iterable[Any], name: str) -> Iterable[Any]:
    if isinstance(texts, str):
        return [texts]
    check_collection(texts, name)
    if isinstance(texts, np.ndarray) and texts.ndim == 2:
        return (row.tolist() for row in texts)
    return _values(texts) if hasattr(texts, "to_pylist") else texts


def _values(array: Any) -> Iterator[Any]:
    """Yields a pyarrow array's values, which its own iterator would wrap."""
    yield from arrow_column(array, False) or (item.as_py() for item in array)


def _paired(firsts: Iterable[Any], seconds: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    for row, (first, second) in enumerate(zip_longest(firsts, seconds, fillvalue=_END)):
        if first is _END or second is _END:
            raise ValueError(f"texts and text_pair differ in length: one ends before row {row}")
        yield first, second


def in_groups(source: Source, size: Callable[[], int]) -> Iterator[Rows]:
    """Yields the rows in groups, and asks for the size of each before it is read."""
    if isinstance(source, ArrowRows):
        first = 0
        while rows := source[first : first + size()]:
            yield rows
            first += len(rows)
        return
    while True:
        group: list[Any] = []
        try:
            group += islice(source, size())
        except Exception:
            if group:  # The rows that were read before the source failed are still delivered.
                yield group
            raise
        if not group:
            return
        yield group


def inputs_of(rows: Rows, first: int, paired: bool, is_split: bool) -> Inputs:
    """Gathers a group that starts at row `first`. It is `paired` if there was a `text_pair`."""
    if isinstance(rows, ArrowRows):
        inputs = rows.inputs()
    else:
        texts, text_pair = zip(*rows, strict=True) if paired else (rows, None)
        if is_split and isinstance(texts[0], str):
            raise TypeError(f"row {first} of texts must be a list of words, but is a str")
        inputs = gather(texts, text_pair, is_split)
    inputs.first_row = first
    return inputs


def progress_bar(total: int | None, unit: str, shown: bool, **options: Any) -> Any:
    """Returns a tqdm bar, or a stand-in for one, since tqdm can warn or start a thread."""
    if not shown:
        return nullcontext(SimpleNamespace(n=0, update=lambda count: None))
    from tqdm.auto import tqdm

    return tqdm(total=total, unit=unit, **options)


def read_all(
    texts: Any, text_pair: Any, is_split: bool, progress: bool, take: Callable[[Inputs], int]
) -> None:
    """Hands every row to `take`, in batches of about a million characters.

    `take` returns the size of the batch's text, from which the next batch's rows are reckoned.
    """
    if is_split and isinstance(texts, list | tuple) and texts and isinstance(texts[0], str):
        take(gather(texts, text_pair, is_split))  # As in the call, these are one row's words.
        return
    source, total = open_rows(texts, text_pair, is_split)
    first, count = 0, _FIRST_ROWS
    with progress_bar(total, "text", progress) as bar:
        for rows in in_groups(source, lambda: count):  # noqa: B023 (It is meant to change.)
            size = take(inputs_of(rows, first, text_pair is not None, is_split))
            first += len(rows)
            count = min(count * _BATCH_CHARS // (size + count) + 1, count * _MOST_GROWTH)
            bar.update(len(rows))
