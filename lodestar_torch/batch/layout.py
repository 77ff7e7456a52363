"""What the kernels need to know about the rows of one call."""

from .._jit.compile import inline
from .._jit.memory import Int32s, Struct

LONGEST_FIRST, ONLY_FIRST, ONLY_SECOND = range(3)


class Layout(Struct):
    """One call's settings, as the kernels read them."""

    texts_per_row: int
    is_split: bool  # Each text is a list of words.
    aligned: bool
    word_limit: int  # No more of a text's words than this are read.
    # A character gives at most this many. It is 0 unless the texts of a pair must be compared.
    tokens_per_char: int
    budget: int  # A row's texts may keep this many tokens.
    strategy: int
    cut_left: bool
    overflow: bool  # What is cut becomes more rows.
    stride: int
    most_positions: int
    pad_left: bool
    before: int  # This many template tokens stand before the first text.
    between: int
    after: int
    columns: Int32s  # These are the `cells` of each column in turn.


@inline
def template_size(layout: Layout) -> int:
    return layout.before + layout.between + layout.after
