"""Finds the strings of an Arrow column where they lie, whichever library holds the column.

The layouts are those of https://arrow.apache.org/docs/format/Columnar.html.
"""

import functools
import importlib.util
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._jit.compile import entry, inline
from .._jit.cpython import chars_at
from .._jit.memory import Int64s
from .._jit.spans import load8, subspan
from .utf8 import ADDRESS, CELLS, NULL, SIZE, Utf8Strings

Indices = NDArray[np.int64]

# Each of a column's arrays is described by these cells. The addresses of its data buffers follow.
_FIRST_ROW, _END_ROW, _OFFSET, _SLOT_SIZE, _VALIDITY, _SLOTS, _DATA = range(7)
_VIEW = 16
_SLOT_SIZES = {"string": 4, "large_string": 8, "string_view": _VIEW}  # A slot places one string.
_LONGEST_INLINE = 12  # A view holds a string up to this size itself.
_ROWS_AT_ONCE = 1024  # Iterating locates this many at a time.


@inline
def _locate_one(array: Int64s, row: int) -> tuple[int, int]:
    index = row - array[_FIRST_ROW] + array[_OFFSET]
    if array[_VALIDITY] and not chars_at(array[_VALIDITY] + index // 8, 1, 1)[0] >> index % 8 & 1:
        return 0, NULL
    slot = array[_SLOTS] + index * array[_SLOT_SIZE]
    cells = chars_at(slot, 4, 4)
    if array[_SLOT_SIZE] == 4:
        return array[_DATA] + cells[0], cells[1] - cells[0]
    if array[_SLOT_SIZE] == 8:
        return array[_DATA] + load8(cells, 0), load8(cells, 2) - load8(cells, 0)
    if cells[0] <= _LONGEST_INLINE:
        return slot + 4, cells[0]
    return array[_DATA + cells[2]] + cells[3], cells[0]


@inline
def _array_with(cells: Int64s, starts: Int64s, row: int) -> Int64s:
    """Finds, by bisection, the description of the array that holds a row."""
    low, high = 0, len(starts)
    while high - low > 1:
        middle = (low + high) // 2
        if cells[starts[middle] + _FIRST_ROW] <= row:
            low = middle
        else:
            high = middle
    return subspan(cells, starts[low], len(cells))


@entry
def _locate_rows(cells: Int64s, starts: Int64s, rows: Int64s, places: Int64s) -> None:
    array = cells
    for i in range(len(rows)):
        row, address, size = rows[i], 0, NULL
        if row != NULL:
            if not array[_FIRST_ROW] <= row < array[_END_ROW]:
                array = _array_with(cells, starts, row)
            if not array[_FIRST_ROW] <= row < array[_END_ROW]:
                raise IndexError("an Arrow column's indices point outside it")
            address, size = _locate_one(array, row)
        places[i * CELLS + ADDRESS], places[i * CELLS + SIZE] = address, size


class _Strings:
    """Arrow arrays of strings, with their rows numbered as if they were one array."""

    def __init__(self, arrays: list[Any], slot_size: int) -> None:
        cells: list[int] = []
        starts, self.size, self._arrays = [], 0, arrays
        for array in arrays:
            starts.append(len(cells))
            cells += self.size, self.size + len(array), array.offset, slot_size
            cells += [0 if buffer is None else buffer.address for buffer in array.buffers()]
            self.size += len(array)
        self._cells = np.array(cells or [0] * _DATA, np.int64)
        self._starts = np.array(starts or [0], np.int64)

    def locate(self, rows: Indices) -> Utf8Strings:
        _locate_rows(self._cells, self._starts, rows, places := np.empty((len(rows), CELLS), int))
        return Utf8Strings(places, self._arrays)


@dataclass
class ArrowColumn:
    """Some rows of a column of texts, or of lists of words. Taking rows copies no text.

    Attributes:
        rows: The rows that are taken. A dictionary's null is `NULL`.
        word_bounds: For lists of words, this says which of the strings make up each row.
    """

    strings: _Strings
    rows: range | Indices
    word_bounds: Indices | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice | Indices) -> Self:
        rows: Any = self.rows
        if isinstance(rows, range) and not isinstance(chosen, slice):
            return type(self)(self.strings, rows.start + chosen * rows.step, self.word_bounds)
        return type(self)(self.strings, rows[chosen], self.word_bounds)

    def __iter__(self) -> Iterator[Any]:
        """Yields the texts of a column of texts, as `Utf8Strings` gives them."""
        for first in range(0, len(self), _ROWS_AT_ONCE):
            yield from self[first : first + _ROWS_AT_ONCE].locate()[0]

    def locate(self) -> tuple[Utf8Strings, Indices | None]:
        """Returns the rows' strings and, for lists of words, how many of them each row has."""
        rows = self.rows
        if isinstance(rows, range):
            rows = np.arange(rows.start, rows.stop, rows.step)
        if self.word_bounds is None:
            return self.strings.locate(np.ascontiguousarray(rows)), None
        firsts = self.word_bounds[rows]
        counts = self.word_bounds[rows + 1] - firsts
        return self.strings.locate(runs(firsts, counts)), counts


def runs(firsts: Indices, counts: Indices) -> Indices:
    """Lays `range(first, first + count)` end to end, for each first and count."""
    return np.repeat(firsts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())


def arrow_column(texts: Any, is_split: bool) -> ArrowColumn | None:
    """Returns a container's texts as a column, or None unless they lie in Arrow's memory.

    Any other container is read through Python's objects, which also finds what is wrong with it.
    """
    array, rows = (None, None) if type(texts) in (str, list, tuple) else _arrow_array(texts)
    if array is None or not getattr(array, "is_cpu", True):
        return None
    column = _of_words(array) if is_split else _of_texts(array)
    return column if column is None or rows is None else column[rows]


def repeated(text: str, count: int) -> ArrowColumn | None:
    """Returns a column with one text in every row, or None if UTF-8 cannot hold the text."""
    import pyarrow as pa

    try:
        array = pa.array([text], pa.large_string())
    except UnicodeEncodeError:
        return None
    return ArrowColumn(_Strings([array], 8), np.broadcast_to(np.int64(0), count))


def _arrow_array(texts: Any) -> tuple[Any, Indices | None]:
    """Returns the pyarrow array behind a container, or None, and the rows if it shows only some."""
    if _is_a(texts, "pyarrow", "Array") or _is_a(texts, "pyarrow", "ChunkedArray"):
        return texts, None
    if _is_a(texts, "datasets", "Column"):
        return _dataset_array(texts)
    if _is_a(values := getattr(texts, "array", texts), "pandas.arrays", "ArrowExtensionArray"):
        return values.__arrow_array__(), None
    if _is_a(texts, "polars", "Series") and _has_pyarrow():
        import pyarrow as pa

        return pa.chunked_array(texts), None
    return None, None


def _is_a(value: Any, module: str, name: str) -> bool:
    """Does `isinstance` without importing anything."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


@functools.cache
def _has_pyarrow() -> bool:
    return importlib.util.find_spec("pyarrow") is not None


def _dataset_array(column: Any) -> tuple[Any, Indices | None]:
    source, name = column.source, column.column_name
    if isinstance(source, type(column)):  # The column is a field of another one.
        parent, rows = _dataset_array(source)
        return None if parent is None else parent.flatten()[parent.type.get_field_index(name)], rows
    if source.format["type"] == "custom":  # A transform makes the texts as they are read.
        return None, None
    array, indices = source.data.column(name), source._indices
    if indices is None:
        return array, None
    if 8 * len(indices) < array.num_chunks:  # Fetching so few rows beats listing the chunks.
        return None, None
    return array, indices.column(0).to_numpy().astype(np.int64)


def _chunks(array: Any) -> list[Any]:
    return array.chunks if hasattr(array, "num_chunks") else [array]


def _strings(arrays: list[Any], kind: Any) -> _Strings | None:
    slot_size = _SLOT_SIZES.get(str(kind))
    return _Strings(arrays, slot_size) if slot_size else None


def _of_texts(array: Any) -> ArrowColumn | None:
    chunks = _chunks(array)
    if not _is_a(array.type, "pyarrow", "DictionaryType"):
        strings = _strings(chunks, array.type)
        return None if strings is None else ArrowColumn(strings, range(strings.size))
    rows, first = [np.empty(0, np.int64)], 0
    for chunk in chunks:
        indices = chunk.indices.cast("int64").fill_null(NULL - first)
        rows.append(indices.to_numpy() + first)
        first += len(chunk.dictionary)
    strings = _strings([chunk.dictionary for chunk in chunks], array.type.value_type)
    return None if strings is None else ArrowColumn(strings, np.concatenate(rows))


def _of_words(array: Any) -> ArrowColumn | None:
    is_list = any(_is_a(array.type, "pyarrow", kind) for kind in ("ListType", "LargeListType"))
    if not is_list or array.null_count:
        return None
    chunks = [chunk for chunk in _chunks(array) if len(chunk)]
    counts = [np.diff(chunk.offsets.to_numpy()) for chunk in chunks]
    bounds = np.concatenate([[0], *counts]).cumsum()
    strings = _strings([chunk.flatten() for chunk in chunks], array.type.value_type)
    return None if strings is None else ArrowColumn(strings, range(len(array)), bounds)
