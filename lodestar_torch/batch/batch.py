"""What a tokenizer call returns."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray

from .columns import ABSENT
from .display import batch_html
from .forks import safe_after_fork
from .worker_ipc import piped, received, to_send

_INTERNAL = (
    "alignment",
    "hold_planes",
)  # The package's other modules use these members of a batch.


class Ragged(NamedTuple):
    """Rows without padding, as `Tokenizer.encode_ragged` returns them.

    Attributes:
        ids: A 1-D tensor of all the rows' ids, laid end to end.
        bounds: An int64 tensor with one value more than there are rows. Row i is
            `ids[bounds[i] : bounds[i + 1]]`.
    """

    ids: torch.Tensor
    bounds: torch.Tensor


class Alignment(NamedTuple):
    """Where each position came from. It stays on the CPU, where look-ups are made."""

    offsets: NDArray[np.signedinteger]
    word_ids: NDArray[np.int32]
    sequence_ids: NDArray[np.int32]


class Span(NamedTuple):
    """A range of characters in a text, which is `text[start:end]`.

    Attributes:
        start: The index of the first character.
        end: The index just past the last character.
    """

    start: int
    end: int


class Batch(dict[str, Any]):
    """What a tokenizer's call returns: a dict of tensors, ready for `model(**batch)`.

    Its keys are also attributes, as in `batch.input_ids`. The tensors are yours, and no later call
    touches them unless you pass them as `out`. A notebook shows a batch as coloured tokens.

    The look-ups, such as `word_ids`, need an *aligned* batch: one that was made with
    `return_offsets_mapping=True` or `is_split_into_words=True`. They see a packed batch as one row.

    With `return_tensors="np"`, the values are NumPy arrays, which `to` cannot move.

    Attributes:
        indices: Each row's place among the texts, in a batch from `stream` and in a packed batch
            that has left out a row without tokens. Otherwise it is None.
        matcher: What matched this batch's words, "cpu" or "triton".
        alignment: The CPU arrays that the look-ups read, or None if the batch is not aligned.

    >>> batch = tok(["Try tokenizing"], return_offsets_mapping=True)
    >>> batch.word_ids(0)
    [None, 0, 1, 1, None]
    >>> batch.char_to_token(0, 10), batch.token_to_chars(0, 3)
    (3, Span(start=9, end=14))
    """

    alignment: Alignment | None = None
    indices: torch.Tensor | None = None
    matcher: Literal["cpu", "triton"] = "cpu"
    _planes: torch.Tensor | None = None
    # These are `overflow_to_sample_mapping` and `cu_seq_lens_q`, kept on the CPU.
    _samples: NDArray[np.int64] | None = None
    _bounds: NDArray[np.int64] | None = None
    _maker: int = 0  # The notebook display finds the batch's tokenizer by this key.

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"this batch has no {name!r}, only {', '.join(self)}") from None

    def __dir__(self) -> list[str]:
        """Lists the entries, so that they complete in a notebook, and leaves out the internals."""
        names = [*super().__dir__(), *(key for key in self if str(key).isidentifier())]
        return [n for n in names if n not in _INTERNAL and (n[0] != "_" or n.endswith("__"))]

    def __setattr__(self, name: str, value: Any) -> None:
        (vars(self) if name in Batch.__annotations__ else self)[name] = value

    def hold_planes(self, names: list[str], planes: torch.Tensor) -> None:
        """Stores the slices of one tensor as entries. The tokenizer uses this to build a batch.

        The entries share its memory, but are not views, which autograd would see change together.

        Args:
            names: The key for each slice.
            planes: A tensor whose first dimension runs over the names.
        """
        self.update(zip(names, (plane.data for plane in planes.unbind()), strict=False))
        self._planes = planes

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Returns a new batch on another device or in another dtype. This one is unchanged.

        Args:
            *args, **kwargs: Those of `torch.Tensor.to`. A floating dtype applies only to floating
                tensors, such as labels, so that no id is rounded. `torch.int32` and `torch.int64`
                apply only to the rest.

        Raises:
            ValueError: The dtype is neither floating nor one of those two.
            TypeError: The batch holds NumPy arrays.

        >>> import torch
        >>> tok("Hi").to("cpu", torch.int32).input_ids
        tensor([[ 101, 7632,  102]], dtype=torch.int32)
        """
        if isinstance(self.get("input_ids"), np.ndarray):
            raise TypeError("this batch holds NumPy arrays; leave out return_tensors='np'")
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
        """Returns a new batch in pinned memory, as a DataLoader with `pin_memory=True` asks for.

        Raises:
            RuntimeError: There is no accelerator, or the tensors are not on the CPU.
        """
        return self._mapped(torch.Tensor.pin_memory)

    def copy(self) -> Self:
        """Returns a new batch that shares this one's tensors and keeps its attributes."""
        return self._mapped(lambda tensor: tensor)

    __copy__ = copy

    def _mapped(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        batch = type(self)({name: map_tensors(change, value) for name, value in self.items()})
        vars(batch).update(vars(self), _planes=None)
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles entries that are still slices of one tensor as that tensor, which is cheaper."""
        fields, names = dict(self), []
        for name, plane in zip(
            self, () if self._planes is None else self._planes.unbind(), strict=False
        ):
            if not (isinstance(self[name], torch.Tensor) and self[name].is_set_to(plane)):
                break
            names.append(name)
            del fields[name]
        fields = {name: piped(value) for name, value in fields.items()}
        planes = to_send(self._planes) if names and self._planes is not None else None
        return _rebuild, (names, planes, fields, vars(self) | {"_planes": None})

    def _repr_html_(self) -> str | None:
        return batch_html(self, self._maker)

    def _aligned(self) -> Alignment:
        if self.alignment is None:
            raise ValueError(
                "this batch has no alignment; make it with return_offsets_mapping=True or "
                "is_split_into_words=True"
            )
        return self.alignment

    def word_ids(self, row: int = 0) -> list[int | None]:
        """Returns the number of the word at each position of `row`, counted within its own text.

        Template tokens and padding give None.

        Raises:
            ValueError: The batch is not aligned. Make it with `return_offsets_mapping=True`.
            IndexError: There is no such row.
        """
        return [None if i == ABSENT else i for i in self._aligned().word_ids[row].tolist()]

    def word_ids_tensor(self) -> torch.Tensor:
        """Returns all word ids as an int64 tensor shaped and placed like `input_ids`.

        Template tokens and padding give -1.

        Raises:
            ValueError: The batch is not aligned. Make it with `return_offsets_mapping=True`.
        """
        # NumPy converts them, since torch's threads can hang in a forked child.
        word_ids = self._aligned().word_ids.astype(np.int64)
        return torch.from_numpy(word_ids).to(self["input_ids"].device)

    def sequence_ids(self, row: int = 0) -> list[int | None]:
        """Returns the text that each position of `row` is from: 0 for the first, 1 for the second.

        Template tokens and padding give None.

        Raises:
            ValueError: The batch is not aligned. Make it with `return_offsets_mapping=True`.
            IndexError: There is no such row.
        """
        return [None if i == ABSENT else i for i in self._aligned().sequence_ids[row].tolist()]

    def char_to_token(
        self, row_or_char: int, char: int | None = None, sequence_index: int = 0
    ) -> int | None:
        """Returns the position of the first token that covers a character, or None if none does.

        Args:
            row_or_char: The row. As in transformers, one number alone is a character of row 0.
            char: The character's index in its text.
            sequence_index: 0 if the character is in the row's first text, and 1 if in its second.

        Raises:
            ValueError: The batch is packed, or is not aligned by `return_offsets_mapping=True`.
            IndexError: There is no such row.
        """
        if self._bounds is not None:
            raise ValueError(
                "a packed batch's one row holds many texts, so char_to_token cannot tell whose "
                "character is meant; use offset_mapping and cu_seq_lens_q"
            )
        row, char = (0, row_or_char) if char is None else (row_or_char, char)
        offsets, _, sequence_ids = self._aligned()
        starts, ends = offsets[row].T
        covering = (
            (starts <= char) & (char < ends) & (sequence_ids[row] == sequence_index)
        ).nonzero()[0]
        return int(covering[0]) if len(covering) else None

    def token_to_chars(self, row_or_token: int, token: int | None = None) -> Span | None:
        """Returns the `Span` of text that a token came from, or None for the template and padding.

        Args:
            row_or_token: The row. As in transformers, one number alone is a position in row 0.
            token: The token's position in the row.

        Raises:
            ValueError: The batch is not aligned. Make it with `return_offsets_mapping=True`.
            IndexError: There is no such row or position.
        """
        row, token = (0, row_or_token) if token is None else (row_or_token, token)
        offsets, _, sequence_ids = self._aligned()
        return None if sequence_ids[row, token] == ABSENT else Span(*offsets[row, token].tolist())

    def __repr__(self) -> str:
        def describe(value: Any) -> str:
            if isinstance(value, torch.Tensor | np.ndarray):
                return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
            return type(value).__name__

        fields = [f"{name}={describe(value)}" for name, value in self.items()]
        devices = {str(value.device) for value in self.values() if isinstance(value, torch.Tensor)}
        return (
            f"Batch({', '.join(fields)}{''.join(f', on {device}' for device in sorted(devices))})"
        )


def samples_of(batch: Batch) -> NDArray[np.int64] | None:
    """Returns the sample that each row came from, on the CPU, or None if each sample is one row."""
    return batch._samples


def bounds_of(batch: Batch) -> NDArray[np.int64] | None:
    """Returns where a packed batch's rows start and end, on the CPU, or None if it is padded."""
    return batch._bounds


def set_maker(batch: Batch, key: int) -> None:
    """Says which pipeline's tokens the notebook display should show for a batch."""
    batch._maker = key


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    """Applies `change` to each tensor in a value, also inside nested dicts and lists."""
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
