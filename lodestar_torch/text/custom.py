"""Runs a caller's own normalizer or pattern between two passes of the kernels.

Both work on *stretches*: the text between added tokens, which the kernels find.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .unicode import MARKER
from .words import PackedWords


class Rewritten(NamedTuple):
    """Texts as special tokens and normalized stretches, each a string of its own."""

    strings: list[str]
    is_normalized: NDArray[np.uint8]
    shifts: NDArray[np.int64]  # Each string starts here in its text, once that is normalized.
    text_ends: NDArray[np.int64]  # Each text ends after this many strings.


def checked(normalizer: Callable[[str], str], text: str) -> str:
    result = normalizer(text)
    if not isinstance(result, str):
        raise TypeError(f"the normalizer must return a str, but gave {type(result).__name__}")
    return result


def rewrite(
    normalizer: Callable[[str], str], texts: list[str], stretches: PackedWords
) -> Rewritten:
    """Normalizes each stretch. They come packed with alignment, not normalized and not split."""
    begins, ends = stretches.spans().T.tolist()
    is_normalized = (stretches.text[stretches.starts] != MARKER).view(np.uint8)
    strings, shifts = [], []
    for text, (first, last) in zip(
        texts, pairwise([0, *stretches.text_ends.tolist()]), strict=True
    ):
        shift = 0
        for i in range(first, last):
            string = text[begins[i] : ends[i]]
            strings.append(checked(normalizer, string) if is_normalized[i] else string)
            shifts.append(shift)
            shift += len(strings[-1])
    return Rewritten(strings, is_normalized, np.array(shifts, np.int64), stretches.text_ends)


def split_with_pattern(pattern: Any, stretches: PackedWords) -> PackedWords:
    """Replaces each stretch by the pattern's matches in it."""
    data = stretches.text.tobytes()
    char_starts = np.flatnonzero(stretches.text & 0xC0 != 0x80)
    firsts = np.searchsorted(char_starts, stretches.starts).tolist()
    spans: list[int] = []  # These count characters from the start of the buffer.
    counts = [0]
    for start, end, first in zip(
        stretches.starts.tolist(), stretches.ends.tolist(), firsts, strict=True
    ):
        if data[start] == MARKER:
            spans += first, first + 1
        else:
            found = sorted(match.span() for match in pattern.finditer(data[start:end].decode()))
            spans += [first + edge for span in found if span[0] < span[1] for edge in span]
        counts.append(len(spans) // 2)
    edges = char_starts[spans].astype(np.int32)
    text_ends = np.array(counts)[stretches.text_ends]
    return stretches._replace(
        starts=edges[::2].copy(), ends=edges[1::2].copy(), text_ends=text_ends
    )
