"""Turns ids back into text, from a table of what each id spells first in a row and later."""

import enum
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray

from .._jit.compile import entry, inline
from .._jit.cpython import is_list, list_items, natural_number
from .._jit.memory import Buffer, Bytes, Int32s, Int64s, Ints, Struct
from .._jit.objects import give_last, new_str
from .._jit.spans import as_ints, clear, copy16, reserve, subspan
from ..text.trie import Keys

_WIDE = 16  # `copy16` moves this many bytes.
_ALL_READ = -1
_ARRAYS = torch.Tensor, np.ndarray

# transformers' `clean_up_tokenization_spaces` removes the space before each of these.
CLOSED_UP = (".", "?", "!", ",", "' ", "n't", "'m", "'s", "'ve", "'re")


def tidy(text: str) -> str:
    """Closes up punctuation and contractions, as `clean_up_tokenization_spaces` does."""
    for ending in CLOSED_UP:
        text = text.replace(f" {ending}", ending.rstrip())
    return text


class OperationStatus(enum.StrEnum):
    """Whether `Tokenizer.decode_into` wrote everything.

    Attributes:
        DONE: Every id was decoded.
        DESTINATION_TOO_SMALL: The next token did not fit in the buffer.
    """

    DONE = "done"
    DESTINATION_TOO_SMALL = "destination_too_small"


class DecodeResult(NamedTuple):
    """What `Tokenizer.decode_into` did.

    Attributes:
        status: An `OperationStatus`, which says whether every id was decoded.
        ids_consumed: How many leading ids were decoded, skipped special tokens included.
        bytes_written: How many bytes at the start of the buffer now hold their text.
    """

    status: OperationStatus
    ids_consumed: int
    bytes_written: int


class _Spellings(Struct):
    text: Bytes
    # Entry `id` bounds a token's text when it is first in a row, and `size + id` when it is not.
    bounds: Int32s
    skipped: Bytes
    longest: int
    # These two are scratch. The kernels hold the GIL throughout, so threads can share them.
    ids: Buffer[np.int64]
    row: Buffer[np.uint8]


@inline
def _append_text(spellings: _Spellings, ids: Ints, texts: object) -> int:
    """Appends a row's text to `texts`. Returns `_ALL_READ`, or the index of an id out of range."""
    source, bounds, skipped = spellings.text, spellings.bounds, spellings.skipped
    out, at, later = reserve(spellings.row, len(ids) * spellings.longest + _WIDE), 0, 0
    for i in range(len(ids)):
        token_id = ids[i]
        if not 0 <= token_id < len(skipped):
            return i
        if skipped[token_id]:
            continue
        start, end = bounds[later + token_id], bounds[later + token_id + 1]
        copy16(out, at, source, start)
        if end - start > _WIDE:
            for k in range(_WIDE, end - start):
                out[at + k] = source[start + k]
        at, later = at + end - start, len(skipped)
    give_last(texts, new_str(subspan(out, 0, at)))
    clear(spellings.row)
    return _ALL_READ


@entry
def _spell(spellings: _Spellings, ids: Ints, rows: Int64s, texts: object) -> int:
    for r in range(len(rows) - 1):
        index = _append_text(spellings, subspan(ids, rows[r], rows[r + 1]), texts)
        if index != _ALL_READ:
            return rows[r] + index
    return _ALL_READ


@entry
def _spell_lists(spellings: _Spellings, rows: object, texts: object) -> bool:
    """Appends each row's text to `texts`. Returns False at a row that is no list of valid ids."""
    for r in range(len(list_items(rows))):
        if not is_list(list_items(rows)[r]):
            return False
        row = list_items(list_items(rows)[r])
        ids = reserve(spellings.ids, len(row))
        for i in range(len(row)):
            ids[i] = natural_number(row[i])
            if ids[i] < 0:
                return False
        if _append_text(spellings, as_ints(ids), texts) != _ALL_READ:
            return False
    clear(spellings.ids)
    return True


def id_array(ids: Any, dimensions: int = 1) -> NDArray[np.signedinteger]:
    """Converts a caller's list, array or tensor of ids to a contiguous int32 or int64 array."""
    if isinstance(ids, torch.Tensor):
        ids = ids.numpy(force=not ids.is_cpu or ids.requires_grad)
    if not isinstance(ids, np.ndarray):
        try:
            ids = np.array(
                [*map(operator.index, [ids] if isinstance(ids, int | np.integer) else ids)],
                np.int64,
            )
        except OverflowError:
            raise ValueError("an id is far outside the vocabulary") from None
        except TypeError as error:
            raise TypeError(f"ids must be one row of ints: {error}") from None
    if ids.size and ids.dtype.kind not in "iu":
        raise TypeError(f"ids must be integers, not {ids.dtype}")
    if max(ids.ndim, 1) != dimensions:
        raise ValueError(
            f"ids of shape {ids.shape} do not fit: decode() takes one row, "
            "and decode_batch() several"
        )
    return np.ascontiguousarray(ids, np.int32 if ids.dtype == np.int32 else np.int64)


class Decoder:
    """Decodes ids by joining spellings that were worked out beforehand.

    Args:
        first: What each id spells as the first token of a row.
        later: What each id spells after another token.
        skipped: The ids to leave out, for each value of `skip_special_tokens`.
    """

    def __init__(
        self,
        first: list[bytes],
        later: list[bytes],
        skipped: Mapping[bool, list[int]],
    ) -> None:
        text, bounds, _ = Keys.of(first + later, ())
        self._size, self._sizes = len(first), np.diff(bounds)
        text = np.append(text, np.zeros(_WIDE, np.uint8))
        self._spellings = {
            skip_special: _Spellings(
                text=text,
                bounds=bounds,
                skipped=np.isin(np.arange(self._size), ids),
                longest=self._sizes.max(),
            )
            for skip_special, ids in skipped.items()
        }

    def decode(self, ids: Any, skip_special: bool) -> str:
        texts: list[str] = []
        if _spell_lists(self._spellings[bool(skip_special)], [ids], texts):
            return texts[0]
        ids = id_array(ids)
        return self._texts(ids, np.array([0, len(ids)]), skip_special)[0]

    def decode_batch(self, rows: Any, skip_special: bool) -> list[str]:
        if type(rows) is not list and isinstance(rows, _ARRAYS) and rows.dtype != object:
            ids = id_array(rows, 2)
            if not ids.size:
                return [""] * len(ids)
            return self._texts(ids, np.arange(0, ids.size + 1, ids.shape[1]), skip_special)
        rows = list(rows)
        texts: list[str] = []
        if _spell_lists(self._spellings[bool(skip_special)], rows, texts):
            return texts
        arrays = [id_array(row) for row in rows]
        return self.decode_flat(
            np.concatenate(arrays), np.cumsum([0, *map(len, arrays)]), skip_special
        )

    def decode_flat(self, ids: Any, bounds: Any, skip_special: bool) -> list[str]:
        ids, bounds = id_array(ids), id_array(bounds).astype(np.int64)
        if len(bounds) and (bounds[0] < 0 or bounds[-1] > len(ids) or (np.diff(bounds) < 0).any()):
            raise ValueError("the row bounds must rise, and stay within the ids")
        return self._texts(ids, bounds, skip_special)

    def decode_into(
        self, ids: Any, destination: Any, skip_special: bool, finish: Callable[[str], str]
    ) -> DecodeResult:
        out, ids = memoryview(destination).cast("B"), id_array(ids)
        if out.readonly:
            raise TypeError(
                "the destination must be writable, such as a bytearray, "
                f"not {type(destination).__name__}"
            )
        if len(outside := np.flatnonzero((ids < 0) | (ids >= self._size))):
            self._refuse(ids, np.zeros(1, np.int64), outside[0])
        kept = self._spellings[bool(skip_special)].skipped[ids] == 0
        sizes = self._sizes[ids + self._size * (kept.cumsum() > 1)] * kept
        count = int(np.searchsorted(sizes.cumsum(), len(out), "right"))
        # Bytes that are not UTF-8 widen into U+FFFD, so the sizes can fall short.
        while len(utf8 := finish(self.decode(ids[:count], skip_special)).encode()) > len(out):
            count -= 1
        out[: len(utf8)] = utf8
        status = (
            OperationStatus.DONE if count == len(ids) else OperationStatus.DESTINATION_TOO_SMALL
        )
        return DecodeResult(status, count, len(utf8))

    def _texts(
        self, ids: NDArray[np.signedinteger], rows: NDArray[np.int64], skip_special: bool
    ) -> list[str]:
        texts: list[str] = []
        if (index := _spell(self._spellings[bool(skip_special)], ids, rows, texts)) != _ALL_READ:
            self._refuse(ids.ravel(), rows, index)
        return texts

    def _refuse(
        self, ids: NDArray[np.signedinteger], rows: NDArray[np.int64], index: int
    ) -> NoReturn:
        row = np.searchsorted(rows, index, "right") - 1
        raise ValueError(
            f"id {ids[index]}, at position {index - rows[row]} of row {row}, "
            f"is outside the vocabulary of {self._size} tokens"
        )
