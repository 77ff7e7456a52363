"""A byte-level BPE vocabulary: its pieces and merges, checked, and the alphabet that spells them.

A piece is written with one printable character for each byte, so that a space reads as `Ġ`.
"""

import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...checkpoint.files import LoadLimits, Source, name_of, read_text
from ..pickling import pickled_ids
from .merge import NO_MERGE

_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_SPARE = iter(range(0x100, 0x200))
ALPHABET = "".join(chr(byte if byte in _PRINTABLE else next(_SPARE)) for byte in range(256))
# Any other character below U+0100 becomes one that Latin-1 cannot encode.
_TO_LATIN_1 = dict.fromkeys(range(256), 0xFFFD) | {ord(c): i for i, c in enumerate(ALPHABET)}


def bytes_of(piece: str) -> bytes:
    """Returns the bytes that a piece stands for. One outside the alphabet stands for itself."""
    try:
        return piece.translate(_TO_LATIN_1).encode("latin-1")
    except UnicodeEncodeError:
        return piece.encode()


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Pieces with their ids, and for each merge in order, its left, right and merged ids."""

    ids: Mapping[str, int]
    merges: NDArray[np.int32]

    @classmethod
    def of(cls, ids: Any, merges: Iterable[Any], name: str, limits: LoadLimits) -> Self:
        """Checks what a file or a caller gave. A merge is two pieces, or both in one string."""
        if not isinstance(ids, Mapping) or not set(map(type, ids)) <= {str}:
            raise ValueError(f"{name}: the vocabulary must map each piece to its id")
        numbers = ids.values()
        if set(map(type, numbers)) != {int} or min(numbers) < 0 or len({*numbers}) < len(numbers):
            raise ValueError(f"{name}: the vocabulary's ids must be distinct whole numbers")
        limits.check_tokens(ids, max(numbers) + 1, name)
        if isinstance(merges, str | Mapping) or not isinstance(merges, Iterable):
            raise ValueError(f"{name}: the merges must be a list of pairs of pieces")
        rows = []
        for rank, merge in enumerate(merges, 1):
            try:
                left, right = merge.split(" ") if isinstance(merge, str) else merge
                rows.append((ids[left], ids[right], ids[left + right]))
            except KeyError as error:
                raise ValueError(
                    f"{name}: merge {rank}, {merge!r:.80}, needs the piece {error.args[0]!r:.80}, "
                    "which the vocabulary lacks"
                ) from None
            except (TypeError, ValueError):
                raise ValueError(
                    f"{name}: merge {rank}, {merge!r:.80}, is not two pieces"
                ) from None
        if max(*numbers, len(rows)) >= NO_MERGE:
            raise ValueError(f"{name}: BPE takes fewer than {NO_MERGE:,} pieces and merges")
        return cls(dict(ids), np.array(rows, np.int32).reshape(-1, 3))

    def __getstate__(self) -> tuple[bytes, bytes]:
        return pickled_ids(self.ids), self.merges.tobytes()

    def __setstate__(self, state: tuple[bytes, bytes]) -> None:
        merges = np.frombuffer(state[1], np.int32).reshape(-1, 3)
        vars(self).update(ids=pickle.loads(state[0]), merges=merges)

    def pairs(self) -> list[tuple[str, str]]:
        """Returns the merges as pairs of pieces."""
        pieces = {i: piece for piece, i in self.ids.items()}
        return [(pieces[left], pieces[right]) for left, right, _ in self.merges.tolist()]


def read_merges(source: Source, limits: LoadLimits) -> Sequence[str]:
    """Returns the lines of a merges.txt that are merges. No piece holds whitespace."""
    lines = filter(None, map(str.strip, read_text(source, limits).splitlines()))
    merges = [line for line in lines if not line.startswith("#version")]
    limits.check("max_vocabulary_size", len(merges), f"{name_of(source)}: the number of merges")
    return merges
