"""The tokens that a model expects around its text, such as `[CLS] A [SEP] B [SEP]`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self


class Slot(NamedTuple):
    """One token that a template adds, with its type id."""

    id: int
    type_id: int = 0


@dataclass(frozen=True)
class Frame:
    """The template of a row with one text, or of one with two."""

    before: tuple[Slot, ...] = ()
    between: tuple[Slot, ...] = ()
    after: tuple[Slot, ...] = ()
    first_type: int = 0
    second_type: int = 1

    @property
    def slots(self) -> tuple[Slot, ...]:
        return self.before + self.between + self.after

    def bare(self) -> Self:
        """Returns this frame without its tokens, but with the texts' type ids."""
        return replace(self, before=(), between=(), after=())


@dataclass(frozen=True)
class Template:
    """A model's frames for a single text and for a pair."""

    single: Frame = Frame()
    pair: Frame = Frame()
    trims_offsets: bool = False  # The whitespace at a token's ends stays out of its offsets.
    keeps_first_space: bool = False  # Even so, a single space at the start of a text stays in.

    @classmethod
    def untyped(cls, before: Iterable[int], between: Iterable[int], after: Iterable[int]) -> Self:
        """Makes a template that puts these ids around the texts, with the type id 0 throughout."""
        start, middle, end = (tuple(map(Slot, ids)) for ids in (before, between, after))
        return cls(Frame(start, (), end), Frame(start, middle, end, second_type=0))

    @classmethod
    def bert(cls, classification_id: int, separator_id: int) -> Self:
        start, end = (Slot(classification_id),), (Slot(separator_id),)
        return cls(Frame(start, (), end), Frame(start, end, (Slot(separator_id, 1),)))

    @classmethod
    def roberta(
        cls,
        classification_id: int,
        separator_id: int,
        trim_offsets: bool = True,
        add_prefix_space: bool = False,
    ) -> Self:
        template = cls.untyped([classification_id], [separator_id] * 2, [separator_id])
        return template.trimming(trim_offsets, add_prefix_space)

    def trimming(self, trims: bool, keeps_first_space: bool) -> Self:
        """Returns this template with the given settings for offsets."""
        keeps = bool(trims and keeps_first_space)
        return replace(self, trims_offsets=bool(trims), keeps_first_space=keeps)
