"""UTF-8, and how Hugging Face's tokenizers treats each code point.

`scripts/record_unicode.py` records the tables.
"""

import functools
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._jit.compile import inline, kernel
from .._jit.memory import Bytes, Chars, Int32s, Struct

DATA_FILE = resources.files(__package__) / "unicode.npz"  # The package may be in a zip file.
CODE_POINTS = 0x110000

CONTROL = 1  # BERT deletes it.
SPACE = 2
PUNCTUATION = 4
CJK = 8
WORD = 16  # It matches `\w`, which an added token's `single_word` goes by.
STRIPS = 32  # It changes when it is decomposed and stripped of non-spacing marks.
LOWERS = 64

REPLACEMENT_ROW = 5  # A row holds a code point, how many replace it, and up to three that do.

# UTF-8 never holds these two bytes, so no text can imitate them.
BREAK = 0xFF  # It ends a word where the text has no space.
MARKER = 0xFE  # It starts a word that stands for an added token.


class Unicode(Struct):
    flags: Bytes
    stripped: Int32s  # These replacement rows are sorted by code point.
    lowered: Int32s


def load_table(name: str) -> NDArray[Any]:
    """Returns one of the recorded arrays. The script that records them describes each."""
    with DATA_FILE.open("rb") as file, np.load(file) as tables:
        return tables[name]


@functools.cache
def load_unicode() -> Unicode:
    return Unicode(**{name: load_table(name) for name in Unicode.fields})


@functools.cache
def whitespace() -> str:
    """Returns all the whitespace characters."""
    return "".join(map(chr, np.flatnonzero(np.asarray(load_unicode().flags) & SPACE)))


@kernel
def find_replacement(rows: Int32s, code: int) -> int:
    """Returns where the replacement row of `code` starts. It must have one."""
    low, high = 0, len(rows) // REPLACEMENT_ROW
    while high - low > 1:
        middle = (low + high) >> 1
        if rows[middle * REPLACEMENT_ROW] <= code:
            low = middle
        else:
            high = middle
    return low * REPLACEMENT_ROW


@inline
def without_surrogate(code: int) -> int:
    return 0xFFFD if code & ~0x7FF == 0xD800 else code


@inline
def to_utf8(code: int) -> tuple[int, int]:
    """Returns a code point's UTF-8 as one little-endian number, and its size in bytes."""
    if code < 0x80:
        return code, 1
    utf8, size = 0, 1
    while code >= 0x80 >> size:
        utf8, code, size = utf8 << 8 | 0x80 | code & 0x3F, code >> 6, size + 1
    return utf8 << 8 | 0xFF00 >> size & 0xFF | code, size


@inline
def is_continuation(byte: int) -> bool:
    return byte & 0xC0 == 0x80


@inline
def utf8_size(lead: int) -> int:
    return 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)


@inline
def from_utf8(text: Chars, at: int) -> tuple[int, int]:
    """Returns the code point at a position in valid UTF-8, and the position after it."""
    lead = text[at]
    if lead < 0x80:
        return lead, at + 1
    size = utf8_size(lead)
    code = lead & 0x7F >> size
    for i in range(at + 1, at + size):
        code = code << 6 | text[i] & 0x3F
    return code, at + size


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def text_of(codes: NDArray[np.integer]) -> str:
    """Undoes `code_points`."""
    return codes.astype("<u4", copy=False).tobytes().decode("utf-32-le", "surrogatepass")
