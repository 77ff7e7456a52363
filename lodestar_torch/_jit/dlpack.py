"""Makes CPU tensors inside a kernel, by handing torch a DLPack capsule for each.

That takes less than half as long as `np.empty` and `torch.from_numpy`. Some tensors share a *block*
of memory, which is freed with the last of them:

    users | a DLManagedTensor, with its shape, for each tensor | the tensors' data
"""

from llvmlite import ir
from numba import types

from .atomics import acquire_fence, fetch_add, release_fence
from .calls import c_function
from .compile import inline, kernel
from .internals import cgutils
from .lowering import OBJECT, POINTER, Code, i64, primitive
from .objects import call, new_object, release
from .spans import int64s_at

# These are the int64 cells of dlpack.h's `DLManagedTensor`.
_DATA, _DEVICE, _TYPE, _SHAPE, _STRIDES, _OFFSET, _BLOCK, _DELETER = range(8)
_ROWS, _WIDTH, _CELLS = range(8, 11)  # The shape that it points to comes straight after it.
ONE_AXIS = -1  # As a number of rows, this asks for a flat tensor.
_CPU = 1  # This is `kDLCPU`, with device number 0.
_ALIGNMENT = 64


@primitive(types.int64)
def _allocate(code: Code, size: ir.Value) -> ir.Value:
    block = code.call("PyMem_RawMalloc", POINTER, size)
    code.raise_if(cgutils.is_null(code.builder, block), MemoryError, "out of memory for the batch")
    return code.builder.ptrtoint(block, i64)


@primitive(types.none)
def _free(code: Code, block: ir.Value) -> None:
    code.call("PyMem_RawFree", ir.VoidType(), code.builder.inttoptr(block, POINTER))


@primitive(OBJECT)
def _new_capsule(code: Code, header: ir.Value) -> ir.Value:
    return new_object(code, "PyCapsule_New", header, code.text("dltensor"), POINTER(None))


@kernel
def _delete(header: int) -> None:
    """Torch calls this when a tensor's storage goes, on any thread and perhaps without the GIL."""
    block = int64s_at(header, _CELLS)[_BLOCK]
    release_fence()
    if fetch_add(int64s_at(block, 1), -1) == 1:
        acquire_fence()
        _free(block)


@inline
def _header(block: int, index: int) -> int:
    return block + 8 * (1 + index * _CELLS)


@inline
def new_block(count: int, size: int) -> tuple[int, int]:
    """Returns a block for `count` tensors, and where the `size` bytes for their data start."""
    block = _allocate(_header(0, count) + _ALIGNMENT + size)
    int64s_at(block, 1)[0] = count
    return block, _header(block, count) + _ALIGNMENT - 1 & -_ALIGNMENT


@kernel
def new_tensor(
    from_dlpack: object, block: int, index: int, data: int, item_size: int, rows: int, width: int
) -> object:
    """Returns one of a block's tensors of signed ints. Null strides mean that it is contiguous."""
    header, axes = _header(block, index), 1 if rows == ONE_AXIS else 2
    cells = int64s_at(header, _CELLS)
    cells[_DATA], cells[_DEVICE], cells[_STRIDES], cells[_OFFSET] = data, _CPU, 0, 0
    # This cell holds `ndim`, the type's code (0), its bits, and its lanes (1).
    cells[_TYPE] = axes | 8 * item_size << 40 | 1 << 48
    cells[_SHAPE], cells[_ROWS], cells[_WIDTH] = header + 8 * (_CELLS - axes), rows, width
    cells[_BLOCK], cells[_DELETER] = block, c_function(_delete)
    capsule = _new_capsule(header)
    tensor = call(from_dlpack, capsule)
    release(capsule)
    return tensor
