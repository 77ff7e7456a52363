"""Defines the data that kernels share with Python: spans, growable buffers and structs.

    class Counter(Struct):
        weights: Int32s            # The struct keeps this NumPy array alive.
        seen: Buffer[np.int64]     # This grows inside kernels, without the GIL.
        total: int
        parts: list[Part]          # It keeps these other structs alive too.
        report: object             # It does the same for any Python object.

A kernel sees any array as a flat *span*: an address and a length. Items read as int64 (or
float64), and negative indices do not wrap. A struct crosses into a kernel as one pointer, which
keeps a call near 0.1 microseconds however much state it carries.
"""

import ctypes
import inspect
from typing import (
    Annotated,
    Any,
    ClassVar,
    Generic,
    NoReturn,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    get_origin,
)

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item", bound=np.generic, covariant=True)


class Span(Protocol[Item]):
    """A kernel can take a span's length and index it with an int, and no more.

    Python passes a contiguous NumPy array for one. Only type checkers read `dtype`.
    """

    @property
    def dtype(self) -> np.dtype[Item]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...
    def __setitem__(self, index: int, value: Any, /) -> None: ...


Bytes: TypeAlias = Span[np.uint8]
Int32s: TypeAlias = Span[np.int32]
Int64s: TypeAlias = Span[np.int64]
Uint32s: TypeAlias = Span[np.uint32]
Float32s: TypeAlias = Span[np.float32]
# The item size of these two spans is known only at run time.
Chars: TypeAlias = Span[np.unsignedinteger]  # A string's code points take 1, 2 or 4 bytes each.
Ints: TypeAlias = Span[np.signedinteger]  # An output holds int16, int32 or int64.
Atomic: TypeAlias = Annotated[int, "atomic"]  # Kernels reach such a field through `atomics.py`.

# An array or buffer field is three int64 cells, and any other field is one.
ADDRESS, SIZE, CAPACITY = range(3)
ITEM_SIZE = CAPACITY  # A span has no capacity, so that cell holds its item size.
_ARRAY_CELLS = 3
_GAP = 8  # These unused cells around a struct keep two threads off each other's cache lines.

_HUGE_PAGE = 1 << 21
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


def on_huge_pages(size: int) -> NDArray[np.uint8]:
    """Returns memory for a table that is probed at random, so that probes do not miss the TLB."""
    if size < _HUGE_PAGE // 8:
        return np.empty(size, np.uint8)
    # NumPy asks for huge pages from 4 MiB up, and the system gives them where they are aligned.
    memory = np.empty(size + -size % _HUGE_PAGE + _HUGE_PAGE, np.uint8)
    return memory[-memory.ctypes.data % _HUGE_PAGE :][:size]


def item_dtype(annotation: Any) -> Any:
    """Returns the scalar type of a `Span[...]` or `Buffer[...]` annotation."""
    if get_origin(annotation) not in (Span, Buffer):
        raise TypeError(
            f"kernels cannot use {annotation}; annotate an array as a Span, such as Bytes"
        )
    return annotation.__args__[0]


class Buffer(Generic[Item]):
    """Holds a struct's growable array. Kernels use `reserve`, `append`, `items` and `clear`."""

    # `__del__` reads this if Ctrl-C comes before `__init__` has run.
    _cells = memoryview(bytes(8)).cast("q")

    def __init__(self, cells: memoryview, dtype: np.dtype[Item]) -> None:
        self._cells, self._dtype = cells, dtype

    @property
    def size(self) -> int:
        return self._cells[SIZE]

    @size.setter
    def size(self, size: int) -> None:
        self._cells[SIZE] = size

    def view(self) -> NDArray[Item]:
        """Returns the items in place. They are valid until a kernel changes the buffer."""
        if not self.size:
            return np.empty(0, self._dtype)
        memory = ctypes.c_char * (self._cells[CAPACITY] * self._dtype.itemsize)
        in_place = memory.from_address(self._cells[ADDRESS])
        in_place.owner = self  # type: ignore[attr-defined]
        return np.frombuffer(memoryview(in_place), self._dtype, self.size)

    def __del__(self, free: Any = _free, address: int = ADDRESS) -> None:
        # These names are bound as defaults, since globals are gone when Python exits.
        free(self._cells[address])


class Struct(int):
    """Subclass it and annotate the fields. Fields not given start as zero or empty.

    As an int it is the address of its cells, which is the quickest thing to hand to a kernel.
    """

    fields: ClassVar[dict[str, tuple[int, Any]]]  # Each name has its first cell and its annotation.
    _size: ClassVar[int]
    # These are each buffer's name, cells and dtype.
    _buffers: ClassVar[list[tuple[str, slice, Any]]]

    def __init_subclass__(cls) -> None:
        cls.fields, cls._size, cls._buffers = {}, 0, []
        for name, kind in inspect.get_annotations(cls).items():
            cls.fields[name] = cell, _ = cls._size, kind
            origin: Any = get_origin(kind)
            cls._size += 1 if kind is Atomic or origin is None else _ARRAY_CELLS
            if origin is Buffer:
                cls._buffers.append((name, slice(cell, cls._size), np.dtype(item_dtype(kind))))
            if kind in (int, bool, Atomic):
                setattr(cls, name, property(lambda self, cell=cell: self._cells[cell]))  # type: ignore[misc]

    def __new__(cls, **values: Any) -> Self:
        storage = (ctypes.c_int64 * (cls._size + 2 * _GAP))()
        self = super().__new__(cls, ctypes.addressof(storage) + 8 * _GAP)
        cells = vars(self)["_cells"] = memoryview(storage).cast("B").cast("q")[_GAP:]
        for name, own_cells, dtype in cls._buffers:
            vars(self)[name] = Buffer(cells[own_cells], dtype)
        for name, value in values.items():
            setattr(self, name, value)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        (cell, kind), cells = self.fields[name], vars(self)["_cells"]
        if kind in (int, bool, Atomic):
            cells[cell] = int(value)
            return
        if kind is object:
            cells[cell] = id(value)
        elif isinstance(value, Struct):
            cells[cell] = value
        else:
            if get_origin(kind) is list:
                array = vars(self)[f"_{name}_addresses"] = np.array([*map(int, value)], np.int64)
            else:
                array = value = np.ascontiguousarray(value, item_dtype(kind))
            cells[cell + ADDRESS], cells[cell + SIZE] = array.ctypes.data, array.size
        vars(self)[name] = value

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError(f"{type(self).__name__} holds addresses, so it cannot be copied or pickled")
