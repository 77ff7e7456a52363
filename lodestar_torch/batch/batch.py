"""What a tokenizer call returns."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self, cast

import numpy as np
import torch

from .._jit.memory import Int32s, Int64s, Ints
from .forks import safe_after_fork
from .layout import ABSENT
from .worker_ipc import received, to_send


class Ragged(NamedTuple):
    """Rows without padding: row i is `ids[bounds[i] : bounds[i + 1]]`."""

    ids: torch.Tensor
    bounds: torch.Tensor


class Alignment(NamedTuple):
    """Where each position came from. It stays on the CPU, where look-ups are made."""

    offsets: Ints
    word_ids: Int32s
    sequence_ids: Int32s


class Span(NamedTuple):
    start: int
    end: int


class Batch(dict[str, Any]):
    """A dict of tensors, ready for `model(**batch)`, whose keys are also attributes."""

    alignment: Alignment | None = None
    indices: torch.Tensor | None = None  # from `stream`: each row's place among the texts
    matcher: Literal["cpu", "triton"] = "cpu"  # The one that matched this batch's words.
    _planes: torch.Tensor | None = None
    _samples: Int64s | None = None  # `overflow_to_sample_mapping`, on the CPU
    _maker: int = 0  # the key of the tokenizer that made it, for the notebook display

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"this batch has no {name!r}, only {', '.join(self)}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        (vars(self) if name in Batch.__annotations__ else self)[name] = value

    def hold_planes(self, names: list[str], planes: torch.Tensor) -> None:
        """Sets several tensors from one; not as views, which autograd would see change together."""
        self.update(zip(names, (plane.data for plane in planes.unbind()), strict=False))
        self._planes = planes

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Returns a new batch on another device or in another dtype, as `Tensor.to` does.

        A floating dtype applies only to floating tensors, such as labels, so that no id is rounded.
        `torch.int32` and `torch.int64` apply only to integers. Any other dtype is a `ValueError`.
        """
        copy, parse = kwargs.pop("copy", False), cast(Any, torch._C._nn._parse_to)
        device, dtype, non_blocking, memory_format = parse(*args, **kwargs)
        if not (dtype is None or dtype.is_floating_point or dtype in (torch.int32, torch.int64)):
            raise ValueError(f"{dtype} cannot hold a batch's ids; use torch.int32 or torch.int64")

        def moved(tensor: torch.Tensor) -> torch.Tensor:
            casts = dtype is not None and dtype.is_floating_point == tensor.is_floating_point()
            own = dtype if casts else None
            return tensor.to(device, own, non_blocking, copy, memory_format=memory_format)

        with safe_after_fork():
            return self._mapped(moved)

    def pin_memory(self) -> Self:
        return self._mapped(torch.Tensor.pin_memory)

    def copy(self) -> Self:
        return self._mapped(lambda tensor: tensor)

    __copy__ = copy

    def _mapped(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        batch = type(self)({name: map_tensors(change, value) for name, value in self.items()})
        vars(batch).update(vars(self), _planes=None)
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        """Tensors that are still the planes of one go as that one, to cross processes cheaply."""
        fields, names = dict(self), []
        for name, plane in zip(
            self, () if self._planes is None else self._planes.unbind(), strict=False
        ):
            if not (isinstance(self[name], torch.Tensor) and self[name].is_set_to(plane)):
                break
            names.append(name)
            del fields[name]
        planes = to_send(self._planes) if names and self._planes is not None else None
        return _rebuild, (names, planes, fields, vars(self) | {"_planes": None})

    def _repr_html_(self) -> str | None:
        from ..integrations.display import batch_html

        return batch_html(self)

    def _aligned(self) -> Alignment:
        if self.alignment is None:
            raise ValueError(
                "this batch has no alignment; make it with return_offsets_mapping=True or "
                "is_split_into_words=True"
            )
        return self.alignment

    def word_ids(self, row: int = 0) -> list[int | None]:
        """The word that each token belongs to; None for template tokens and padding."""
        return [None if i == ABSENT else i for i in self._aligned().word_ids[row].tolist()]

    def word_ids_tensor(self) -> torch.Tensor:
        """Every row's word ids, shaped and placed like `input_ids`, with -1 for None."""
        word_ids = self._aligned().word_ids.astype(np.int64)  # See `forks.py` for why not in torch.
        return torch.from_numpy(word_ids).to(self["input_ids"].device)

    def sequence_ids(self, row: int = 0) -> list[int | None]:
        """0 over the first text, 1 over the second, and None elsewhere."""
        return [None if i == ABSENT else i for i in self._aligned().sequence_ids[row].tolist()]

    def char_to_token(
        self, row_or_char: int, char: int | None = None, sequence_index: int = 0
    ) -> int | None:
        """The position of the token that covers a character, if any does.

        As in transformers, one number alone is a character of row 0.
        """
        row, char = (0, row_or_char) if char is None else (row_or_char, char)
        offsets, _, sequence_ids = self._aligned()
        starts, ends = offsets[row].T
        covering = (
            (starts <= char) & (char < ends) & (sequence_ids[row] == sequence_index)
        ).nonzero()[0]
        return int(covering[0]) if len(covering) else None

    def token_to_chars(self, row_or_token: int, token: int | None = None) -> Span | None:
        """The characters of the token at a position; None for template tokens and padding."""
        row, token = (0, row_or_token) if token is None else (row_or_token, token)
        offsets, _, sequence_ids = self._aligned()
        return None if sequence_ids[row, token] == ABSENT else Span(*offsets[row, token].tolist())

    def __repr__(self) -> str:
        def describe(value: Any) -> str:
            if isinstance(value, torch.Tensor):
                return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
            return type(value).__name__

        fields = [f"{name}={describe(value)}" for name, value in self.items()]
        devices = {str(value.device) for value in self.values() if isinstance(value, torch.Tensor)}
        return (
            f"Batch({', '.join(fields)}{''.join(f', on {device}' for device in sorted(devices))})"
        )


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    """Reaches into the dicts and lists that collating makes."""
    if isinstance(value, dict):
        return {key: map_tensors(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_tensors(change, item) for item in value]
    return change(value) if isinstance(value, torch.Tensor) else value


def _rebuild(names: list[str], planes: Any, fields: dict[str, Any], state: dict[str, Any]) -> Batch:
    batch = Batch()
    vars(batch).update(state)
    if planes is not None:
        batch.hold_planes(names, received(planes))
    batch.update(fields)
    return batch
