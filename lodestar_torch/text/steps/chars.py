"""The form that text has between steps: one int64 for each character.

The low 32 bits hold the code point, and the high ones its *origin*: the position of the character
of the caller's text that it came from.

A step that reorders or merges characters first writes a *growth* in the high bits, and `align`
turns those into origins. The growth is 1 for a character that was inserted, 0 for one that took the
place of another, and -n for one that took the place of n + 1.
"""

from typing import TypeAlias

import numpy as np

from ..._jit.compile import inline, kernel
from ..._jit.memory import Buffer, Int64s

CharBuffer: TypeAlias = Buffer[np.int64]

CODE = 0xFFFFFFFF
INSERTED = 1 << 32  # This is a growth of 1.


@inline
def with_code(char: int, code: int) -> int:
    """Returns a character that has the origin of `char`, and another code point."""
    return char & ~CODE | code


@kernel
def align(source: Int64s, target: Int64s) -> None:
    """Replaces each growth in `target` by an origin from `source`, by Hugging Face's rule.

    The origins are dealt out in order, so they never go backwards, even where marks were reordered.
    """
    used = 0
    for i in range(len(target)):
        growth = target[i] >> 32
        char = source[max(used - 1, 0) if growth > 0 else used]
        target[i], used = with_code(char, target[i] & CODE), used + 1 - growth
