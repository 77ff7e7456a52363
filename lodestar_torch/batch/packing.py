"""The CPU's part when words are matched elsewhere: threads pack shares, and then join them."""

import numpy as np

from ..jit.atomics import fetch_add, publish
from ..jit.calls import address_of
from ..jit.compile import entry, kernel
from ..jit.memory import Atomic, Buffer, Bytes, Int32s, Int64s, Struct
from ..jit.runs import copy_adding
from ..jit.spans import append, clear, items
from ..jit.threads import run_tasks
from ..text.pack import pack_range
from ..text.rules import Rules
from ..text.words import MOST_BYTES
from .shares import Shares, share_count, strings_of

_BYTES, _WORDS, _TEXTS, _CELLS = range(4)


class Packing(Struct):
    shares: Shares
    rules: Rules
    size: Atomic
    firsts: Buffer[np.int64]  # how many bytes, words and texts come before each share
    # Where they are joined:
    text: Bytes
    starts: Int32s
    ends: Int32s
    text_ends: Int64s
    origins: Int32s


@kernel
def _check_total(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError("more than 2 GiB of text cannot be packed at once; use stream()")


@kernel
def _pack_share(packing: Packing, index: int, member: int) -> None:
    words, (first, last) = packing.shares.each[index].words, strings_of(packing.shares, index)
    pack_range(packing.rules, packing.shares.texts, words, first, last)
    _check_total(fetch_add(packing.size, words.text.size) + words.text.size)  # to refuse early


@entry
def pack_shares(packing: Packing, rules: Rules) -> None:
    shares, packing.rules = packing.shares, rules
    publish(packing.size, 0)
    run_tasks(
        shares.team,
        address_of(_pack_share),
        address_of(packing),
        0,
        share_count(shares),
    )


@entry
def count_packed(packing: Packing) -> tuple[int, int, int]:
    """The bytes, words and texts of all the shares."""
    size = count = texts = 0
    clear(packing.firsts)
    for index in range(share_count(packing.shares)):
        words = packing.shares.each[index].words
        append(packing.firsts, size, count, texts)
        size, count, texts = (
            size + words.text.size,
            count + words.starts.size,
            texts + words.text_ends.size,
        )
    _check_total(size)
    return size, count, texts


@kernel
def _join_share(packing: Packing, index: int, member: int) -> None:
    words, firsts, row = packing.shares.each[index].words, items(packing.firsts), index * _CELLS
    size, count = firsts[row + _BYTES], firsts[row + _WORDS]
    copy_adding(packing.text, size, items(words.text), 0)
    copy_adding(packing.starts, count, items(words.starts), size)
    copy_adding(packing.ends, count, items(words.ends), size)
    copy_adding(packing.text_ends, firsts[row + _TEXTS], items(words.text_ends), count)
    if len(packing.origins):
        copy_adding(packing.origins, size, items(words.origins), 0)


@entry
def join_shares(
    packing: Packing, text: Bytes, starts: Int32s, ends: Int32s, text_ends: Int64s, origins: Int32s
) -> None:
    shares, packing.text, packing.starts, packing.ends = packing.shares, text, starts, ends
    packing.text_ends, packing.origins = text_ends, origins
    run_tasks(
        shares.team,
        address_of(_join_share),
        address_of(packing),
        0,
        share_count(shares),
    )
