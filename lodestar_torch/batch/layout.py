"""What the kernels need to know about the rows of one call.

Every output is a *column*, described by one row of numbers: its padding, its value over the first
text and over the second, and its value at each of the template's tokens.
"""

from collections.abc import Sequence

from .._jit.compile import inline
from .._jit.memory import Int32s, Struct
from ..vocab.template import Frame

LONGEST_FIRST, ONLY_FIRST, ONLY_SECOND = range(3)

PADDING, FIRST_TEXT, SECOND_TEXT, TEMPLATE = range(4)  # These are the cells of a column.
# Over a text, this says that each token brings its own value. `PER_TOKEN - n` adds n to that value.
PER_TOKEN = -2
ABSENT = -1  # This is the word id and the sequence id of padding and of template tokens.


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
    columns: Int32s


@inline
def template_size(layout: Layout) -> int:
    return layout.before + layout.between + layout.after


def describe_columns(
    names: Sequence[str], frame: Frame, padding_id: int, id_count: int, texts_per_row: int
) -> list[list[int]]:
    """Returns a row of numbers for each name. `ragged_upload.py` explains the codes."""
    count, padding_code = len(frame.slots), id_count * texts_per_row
    slot_codes = range(padding_code + 1, padding_code + 1 + count)
    columns = {
        "input_ids": [padding_id, PER_TOKEN, PER_TOKEN, *(slot.id for slot in frame.slots)],
        "attention_mask": [0, 1, 1, *[1] * count],
        "token_type_ids": [
            0,
            frame.first_type,
            frame.second_type,
            *(slot.type_id for slot in frame.slots),
        ],
        "special_tokens_mask": [1, 0, 0, *[1] * count],
        "offset_mapping": [0, PER_TOKEN, PER_TOKEN, *[0] * count],
        "word_ids": [ABSENT, PER_TOKEN, PER_TOKEN, *[ABSENT] * count],
        "sequence_ids": [ABSENT, 0, 1, *[ABSENT] * count],
        "codes": [padding_code, PER_TOKEN, PER_TOKEN - id_count, *slot_codes],
    }
    return [columns[name] for name in names]
