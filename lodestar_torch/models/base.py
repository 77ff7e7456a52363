"""What every kind of model provides, and `Spec`, which joins a model to its checkpoint's settings.

A `Model` is plain data: a vocabulary and its rules for text. It makes an `Encoder`, which holds the
tables that the kernels run on.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar

from .._jit.memory import Struct
from ..checkpoint.template import Template
from ..text.added import AddedToken
from ..text.arguments import chosen, whole_number
from .memo import Memo, MemoKeeper

Side = Literal["left", "right"]
ROW_KEYWORDS = ("model_max_length", "padding_side", "truncation_side")  # Every loader takes these.
IS_LEFT = {"right": False, "left": True}


class Encoder(Protocol):
    """Turns strings into tokens. It never changes, so threads share it."""

    id_count: int  # Every id that it gives is below this.
    most_tokens_per_char: int
    cost_per_char: int  # This is relative to WordPiece's.
    memo: MemoKeeper
    rewrites_text: bool  # Offsets refer to the normalized text, not to the caller's.

    @property
    def kernel(self) -> int:
        """The address of `encode(workspace, texts, first, last, tokens)`, or 0 without one."""

    def workspace(self, memo: Memo) -> Struct:
        """Makes the working memory that one thread passes to the kernel."""

    def normalize(self, text: str) -> str:
        """Returns a text as it stands when it is matched."""

    def normalize_token(self, content: str) -> str:
        """Returns an added token as it stands when it is looked for in normalized text."""


class Model(Protocol):
    """A vocabulary and its rules for text. It is frozen, and it pickles."""

    cuts_words: ClassVar[bool]  # A budget that holds no whole word takes part of one.

    @property
    def ids(self) -> Mapping[str, int]:
        """The id of each piece, without the added tokens."""

    @property
    def repeated_pieces(self) -> Mapping[int, str]:
        """The pieces, by id, that still decode although a later piece has the same text."""

    def encoder(self, spec: "Spec[Any]", normalize: bool, split: bool, like: Any) -> Encoder:
        """Makes an encoder, which leaves out each stage whose flag is false.

        `like` is None, or an earlier encoder for the same spec, whose tables the new one shares.
        """

    def finding_special(self, find: bool) -> Self:
        """Returns this model with every special token found in text, or with none."""

    def spell(self, tokens: list[str]) -> tuple[list[bytes], list[bytes]]:
        """Returns the bytes that each token decodes to at the start of a text, and later in it."""

    def continues_word(self, piece: str) -> bool:
        """Tells whether a piece carries on the word of the piece before it."""


AnyModel = TypeVar("AnyModel", bound=Model)


@dataclass(frozen=True)
class RowSettings:
    """What a checkpoint says about its model's rows."""

    template: Template
    padding_id: int
    model_max_length: int | None = None
    input_names: tuple[str, ...] = ("input_ids", "token_type_ids", "attention_mask")
    padding_side: Side = "right"
    truncation_side: Side = "right"
    first_position: int = 0  # The model numbers a row's positions from this.

    def __post_init__(self) -> None:
        chosen("padding_side", self.padding_side, IS_LEFT)
        chosen("truncation_side", self.truncation_side, IS_LEFT)
        whole_number("position_ids_start", self.first_position, 0)
        if self.model_max_length is not None:
            whole_number("model_max_length", self.model_max_length, 1)


@dataclass(frozen=True, kw_only=True)
class Spec(Generic[AnyModel]):
    """Everything that defines a tokenizer, as plain data. This is what is pickled and saved.

    Attributes:
        added: The tokens that are found whole in text, by id.
        roles: The tokens that have a role, by transformers' names, such as "pad_token".
        extras: The special tokens without a role, in an order that callers rely on.
        find_special: A special token that is typed in a text gives its id.
        tidies_text: This is transformers' `clean_up_tokenization_spaces`.
        tokenizer_class: The checkpoint's class in transformers, to save it under.
        carried: The config's other keys. They are not used here, but a save keeps them.
        carried_lengths: tokenizer.json's padding and truncation, which a save also keeps.
    """

    model: AnyModel
    added: Mapping[int, AddedToken]
    rows: RowSettings
    roles: Mapping[str, str]
    extras: tuple[str, ...] = ()
    find_special: bool = True
    tidies_text: bool = False
    tokenizer_class: str | None = None
    carried: Mapping[str, Any] = field(default_factory=dict)
    carried_lengths: Mapping[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def special_ids(self) -> dict[str, int]:
        """Each special token's id, in the order of the ids."""
        return {token.content: i for i, token in sorted(self.added.items()) if token.special}


def check_names(owner: type, chosen: Iterable[str], names: list[str]) -> None:
    """Raises a `TypeError` if a caller chose an option that is not among a class's `names`."""
    if unknown := [name for name in chosen if name not in names]:
        raise TypeError(
            f"{owner.__name__} has no option {unknown[0]!r}; "
            f"its options are {', '.join([*names, *ROW_KEYWORDS])}"
        )
