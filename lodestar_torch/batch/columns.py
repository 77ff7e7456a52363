"""The outputs of a call. Each is a *column*, which is declared here and nowhere else.

A column says which value stands over each part of a row:

    row            [CLS]        hello       [SEP]        world        [SEP]        [PAD]
    its part       template[0]  first_text  template[1]  second_text  template[2]  padding

To add an output, add it to `output_columns`. Then add the keyword `return_<name>` to `Keywords`,
with an entry at the same place in its docstring. A default of None leaves the choice to the
checkpoint. Every device and interface then fills the column, and `out` takes it by its name.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..checkpoint.template import Frame

IGNORED_LABEL = -100  # Torch's cross-entropy skips positions with this label.

# In a column, a value of zero or more stands as it is. These three have a meaning instead.
ABSENT = -1  # This is the word id and the sequence id of padding and of template tokens.
POSITION = -2  # Each token has its place in the row. Only `positions` uses this.
PER_TOKEN = -3  # Over a text, each token brings its own value. `PER_TOKEN - n` adds n to it.

PADDING, FIRST_TEXT, SECOND_TEXT, TEMPLATE = range(4)  # These index a column's `cells`.


class Column(NamedTuple):
    """One output's value over each part of a row."""

    padding: int
    first_text: int
    second_text: int
    template: Sequence[int]  # It has a value for each of the template's tokens.

    @property
    def cells(self) -> tuple[int, ...]:
        """The values in the flat form that the kernels read."""
        return self.padding, self.first_text, self.second_text, *self.template


def positions(frame: Frame) -> Column:
    """Returns the column that numbers each row's tokens from 0, and has 0 over padding."""
    return Column(0, POSITION, POSITION, [POSITION] * len(frame.slots))


def output_columns(frame: Frame, padding_id: int) -> dict[str, Column]:
    """Returns the columns that a caller can ask for, in the order in which a batch holds them."""
    slots = frame.slots
    return {
        "input_ids": Column(padding_id, PER_TOKEN, PER_TOKEN, [slot.id for slot in slots]),
        "attention_mask": Column(0, 1, 1, [1] * len(slots)),
        "token_type_ids": Column(
            0, frame.first_type, frame.second_type, [slot.type_id for slot in slots]
        ),
        "special_tokens_mask": Column(1, 0, 0, [1] * len(slots)),
    }


OUTPUT_NAMES = tuple(output_columns(Frame(), 0))


def inner_columns(frame: Frame, id_count: int, texts_per_row: int) -> list[Column]:
    """Returns the columns that follow the caller's in every layout.

    They are the offsets, the word ids, the sequence ids, and the codes of `ragged_upload.py`.
    """
    count, padding_code = len(frame.slots), id_count * texts_per_row
    slot_codes = range(padding_code + 1, padding_code + 1 + count)
    return [
        Column(0, PER_TOKEN, PER_TOKEN, [0] * count),
        Column(ABSENT, PER_TOKEN, PER_TOKEN, [ABSENT] * count),
        Column(ABSENT, 0, 1, [ABSENT] * count),
        Column(padding_code, PER_TOKEN, PER_TOKEN - id_count, slot_codes),
    ]
