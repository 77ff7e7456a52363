"""Takes a small batch from its strings to its finished result in one call to a kernel.

`Pipeline.run` calls the same kernels one by one, with Python in between. For a small batch that
Python takes longer than the kernels do, and most of all once a model has emptied the caches.

A *direct call* handles only the ordinary case. For anything else it returns None, and the caller
goes through `Pipeline.run`, which checks the inputs and gives any warning. A direct call keeps the
GIL throughout, so it can read the caller's own list, and use an idle scratch without taking it.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch

from .._jit.arguments import array_address
from .._jit.compile import entry, inline
from .._jit.cpython import is_plain_list, is_str, list_items
from .._jit.dlpack import ONE_AXIS, new_block, new_tensor
from .._jit.memory import Int32s, Struct
from .._jit.objects import (
    call,
    call_for_number,
    give_attribute,
    give_entry,
    item_of,
    new_int,
    new_tuple,
    nothing,
    owned,
    release,
    struct_getter,
)
from .._jit.spans import as_ints, clear, int64s_at, ints_at, reserve
from .._jit.threads import end_call
from ..batch.batch import Batch
from ..batch.fill import RAGGED
from ..batch.layout import Layout
from ..batch.plan import PLANNED, padded_width
from ..batch.request import Request
from .chunks import encode_some, read_and_cut
from .fill_chunks import IDS, Filling, fill_bounds, fill_columns
from .lists import NUMBERS, Numbers, new_lists, new_row
from .scratch import CallScratch

# This takes a list of strings or one `str`, and returns the result or None.
DirectCall = Callable[[Any], Any]
# The result is a `Batch`, the two tensors of a `Ragged`, a dict of unpadded lists, one text's ids
# as a list, or their count.
Kind = Literal["batch", "ragged", "lists", "ids", "count"]

# These limits keep other threads from waiting long for the GIL.
_MOST_STRINGS, _MOST_WORK, _MOST_POSITIONS = 1024, 1 << 17, 1 << 20
_has_gil = getattr(sys, "_is_gil_enabled", lambda: True)  # A free-threaded Python may have none.


class _Call(Struct):
    """All that a direct call needs besides its strings."""

    idle: object  # This is the pipeline's list of idle scratch.
    filling_name: object
    filling: Filling  # This is borrowed from that scratch, for the length of a call.
    kernel: int
    # These come from the request.
    layout: Layout
    names: object
    dtype: object
    item_size: int
    gives_tensors: bool
    least_width: int
    multiple: int
    usual_width: int
    most_positions: int
    # These make the result.
    count_modes: object
    is_transforming: object
    from_dlpack: object
    new_array: object
    new_batch: object
    maker_name: object
    maker: object
    numbers: Numbers


_get_filling = struct_getter(Filling)


@entry
def _plan(direct: _Call, strings: object) -> bool:
    """Reads, matches and plans the strings. Returns False if they need more than that."""
    idle = list_items(direct.idle)
    count = len(list_items(strings)) if is_plain_list(strings) else is_str(strings)
    if not 0 < count <= _MOST_STRINGS or not len(idle):
        return False
    direct.filling = _get_filling(idle[len(idle) - 1], direct.filling_name)
    chunks = direct.filling.chunks
    size = read_and_cut(chunks, direct.layout, strings, count // direct.layout.texts_per_row, 0)
    if not 0 <= size * chunks.cost_per_char <= _MOST_WORK:
        return False
    return encode_some(chunks, direct.kernel)[0] == PLANNED


@inline
def _is_traced(direct: _Call) -> bool:
    """Says whether `make_fx`, `torch.func` or their like is watching the tensors that are made.

    `torch.from_numpy` tells them of a new tensor, and DLPack does not.
    """
    return call_for_number(direct.count_modes) + call_for_number(direct.is_transforming) > 0


@inline
def _tensors(direct: _Call, rows: int, width: int) -> object:
    names, size, item_size = list_items(direct.names), rows * width, direct.item_size
    block, data = new_block(len(names), len(names) * size * item_size)
    planes = ints_at(data, len(names) * size, item_size)
    fill_columns(direct.filling, IDS, 0, len(names), planes, width)
    batch = call(direct.new_batch)
    for i in range(len(names)):
        start = data + i * size * item_size
        tensor = new_tensor(direct.from_dlpack, block, i, start, item_size, rows, width)
        give_entry(batch, names[i], tensor)
    return batch


@inline
def _arrays(direct: _Call, rows: int, width: int) -> object:
    names = list_items(direct.names)
    shape = new_tuple(len(names), rows, width)
    array = call(direct.new_array, shape, direct.dtype)
    planes = ints_at(array_address(array), len(names) * rows * width, direct.item_size)
    fill_columns(direct.filling, IDS, 0, len(names), planes, width)
    batch = call(direct.new_batch)
    for i in range(len(names)):
        give_entry(batch, names[i], item_of(array, i))
    release(shape)
    release(array)
    return batch


@entry
def _batch(direct: _Call, strings: object) -> object:
    if (direct.gives_tensors and _is_traced(direct)) or not _plan(direct, strings):
        return nothing()
    chunks = direct.filling.chunks
    rows, longest = chunks.plan.count, chunks.plan.longest
    width = padded_width(longest, direct.least_width, direct.multiple)
    if longest > direct.usual_width or not 0 < rows * width <= direct.most_positions:
        return nothing()
    batch = _tensors(direct, rows, width) if direct.gives_tensors else _arrays(direct, rows, width)
    give_attribute(batch, direct.maker_name, owned(direct.maker))
    end_call(chunks.pool)
    return batch


@entry
def _ragged(direct: _Call, strings: object) -> object:
    if _is_traced(direct) or not _plan(direct, strings):
        return nothing()
    filling, item_size = direct.filling, direct.item_size
    ends, total = filling.chunks.plan.count + 1, filling.chunks.plan.total
    block, bounds = new_block(2, 8 * ends + total * item_size)
    ids = bounds + 8 * ends
    fill_bounds(filling, int64s_at(bounds, ends))
    fill_columns(filling, IDS, 0, 1, ints_at(ids, total, item_size), RAGGED)
    end_call(filling.chunks.pool)
    return new_tuple(
        new_tensor(direct.from_dlpack, block, 0, ids, item_size, ONE_AXIS, total),
        new_tensor(direct.from_dlpack, block, 1, bounds, 8, ONE_AXIS, ends),
    )


@inline
def _flat_columns(filling: Filling, count: int) -> Int32s:
    clear(filling.spare_columns)
    columns = reserve(filling.spare_columns, count * filling.chunks.plan.total)
    fill_columns(filling, IDS, 0, count, as_ints(columns), RAGGED)
    return columns


@entry
def _lists(direct: _Call, strings: object) -> object:
    if not _plan(direct, strings):
        return nothing()
    filling = direct.filling
    bounds = reserve(filling.spare_bounds, filling.chunks.plan.count + 1)
    fill_bounds(filling, bounds)
    columns = _flat_columns(filling, len(list_items(direct.names)))
    lists = new_lists(direct.numbers, direct.names, columns, bounds)
    end_call(filling.chunks.pool)
    return lists


@entry
def _ids(direct: _Call, text: object) -> object:
    if not (is_str(text) and _plan(direct, text)):
        return nothing()
    return new_row(direct.numbers, _flat_columns(direct.filling, 1))


@entry
def _count(direct: _Call, text: object) -> object:
    if not (is_str(text) and _plan(direct, text)):
        return nothing()
    return new_int(direct.filling.chunks.plan.total)


_ENTRIES = {"batch": _batch, "ragged": _ragged, "lists": _lists, "ids": _ids, "count": _count}


def declined(strings: Any) -> None:
    """Stands in for a direct call where there can be none."""


def direct_call(
    kind: Kind, request: Request, kernel: int, idle: list[CallScratch], maker: int
) -> DirectCall:
    """Returns the direct call for a request whose result stays on the CPU."""
    needs_python = request.aligned or request.overflow or request.packed or request.forget
    has_other_padding = (kind == "batch" and not request.pads) or (kind == "lists" and request.pads)
    if needs_python or has_other_padding or request.layout.is_split or not (kernel and _has_gil()):
        return declined
    direct = _Call(
        idle=idle,
        filling_name="filling",
        kernel=kernel,
        layout=request.layout,
        names=request.names,
        dtype=request.numpy_dtype,
        item_size=request.numpy_dtype.itemsize,
        gives_tensors=request.gives_tensors,
        least_width=min(request.least_width, _MOST_POSITIONS + 1),
        multiple=min(request.multiple, _MOST_POSITIONS + 1),
        usual_width=min(request.usual_width, _MOST_POSITIONS),
        most_positions=min(request.max_positions, _MOST_POSITIONS),
        count_modes=torch._C._len_torch_dispatch_stack,
        is_transforming=torch._C._are_functorch_transforms_active,
        from_dlpack=torch._C._from_dlpack,
        new_array=np.empty,
        new_batch=Batch,
        maker_name="_maker",
        maker=maker,
        numbers=NUMBERS,
    )
    return functools.partial(_ENTRIES[kind], direct)
