"""The tokens that a model expects around its text, such as `[CLS] A [SEP] B [SEP]`."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self


class Slot(NamedTuple):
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
        return replace(self, before=(), between=(), after=())


@dataclass(frozen=True)
class Template:
    single: Frame = Frame()
    pair: Frame = Frame()
    trims_offsets: bool = False  # spaces that an added token strips stay out of its offsets

    @classmethod
    def bert(cls, classification_id: int, separator_id: int) -> Self:
        start, end = (Slot(classification_id),), (Slot(separator_id),)
        return cls(Frame(start, (), end), Frame(start, end, (Slot(separator_id, 1),)))

    @classmethod
    def roberta(cls, classification_id: int, separator_id: int, trims_offsets: bool = True) -> Self:
        start, end = (Slot(classification_id),), (Slot(separator_id),)
        return cls(Frame(start, (), end), Frame(start, end * 2, end, second_type=0), trims_offsets)
