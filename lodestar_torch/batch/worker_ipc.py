"""How tensors leave a DataLoader worker: through its pipe, if they can be made small enough.

Torch would give each a segment of shared memory, which takes longer than tokenizing a batch.
"""

from typing import Any

import numpy as np
import torch

_MOST_PIPED_BYTES = 1 << 20
_NARROW_TYPES = [np.iinfo(kind) for kind in ("uint8", "uint16", "int32", "int64")]


def _narrowed(array: Any) -> Any:
    least, most = array.min(initial=0), array.max(initial=0)
    kind = next(kind for kind in _NARROW_TYPES if kind.min <= least and most <= kind.max)
    return array.astype(kind.dtype, copy=False)


def to_send(planes: torch.Tensor) -> Any:
    """Returns each plane in the narrowest type that holds it, or the tensor if it is too big."""
    if planes.is_cpu and planes.numel() <= _MOST_PIPED_BYTES:
        array = planes.numpy()
        narrow = [_narrowed(plane) for plane in array]
        if sum(plane.nbytes for plane in narrow) <= _MOST_PIPED_BYTES:
            return narrow, array.dtype.str
    return planes


def received(sent: Any) -> torch.Tensor:
    if isinstance(sent, tuple):
        sent = np.array(*sent)
    return torch.from_numpy(sent) if isinstance(sent, np.ndarray) else sent


class _Piped:
    """Pickles a tensor in the form of `to_send`, and unpickles as that tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return _only_plane, (to_send(self._tensor[None]),)


def _only_plane(sent: Any) -> torch.Tensor:
    return received(sent)[0].data


def piped(value: Any) -> Any:
    """Returns what to pickle for one of a batch's other values, such as its labels."""
    is_plain = type(value) is torch.Tensor and value.layout == torch.strided and value.dim()
    return _Piped(value) if is_plain and value.dtype in (torch.int32, torch.int64) else value
