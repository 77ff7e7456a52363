"""Reads a DataLoader's samples into columns. What a sample means depends only on its types."""

import dataclasses
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..text.inputs import Inputs, check_collection, gather

SEQUENCES = list, tuple  # Writing `list | tuple` would build a union for each sample.

_ACCEPTED = (
    "A sample is a str; a tuple (text, label) or (text, text_pair, label); or a dict or another "
    "row with named fields. In the text's place stands a str, a list of words, or a tuple "
    "(text, text_pair). With is_split_into_words=True, a sample may also be a list of words"
)


class SampleKeys(NamedTuple):
    """The names under which rows with named fields keep their parts."""

    text: str
    text_pair: str | None
    label: str


def read_samples(
    samples: Sequence[Any], keys: SampleKeys, must_be_words: bool
) -> tuple[Inputs, dict[Any, list[Any]]]:
    """Returns the texts, and the values of every other field. The label's field is `labels`."""
    if type(samples) is not list:
        if isinstance(samples, str | Mapping):
            raise TypeError("Collator takes a list of samples; give the DataLoader a batch_size")
        check_collection(samples, "samples")
        samples = list(samples)
    if samples and type(samples[0]) is str and not must_be_words:
        return gather(samples), {}  # The text stage names any later sample that is no str.
    kinds = set(map(type, samples))
    fields: dict[Any, list[Any]] = {}
    if kinds == {dict}:
        texts, fields = _by_name(samples, keys)
    elif kinds == {tuple}:
        texts, fields = _by_position(samples)
    else:
        shapes = [_shape_of(sample, must_be_words) for sample in samples]
        for row, shape in enumerate(shapes):
            if shape is None or shape != shapes[0]:
                raise _bad_sample(samples, row, is_valid=shape is not None)
        if "named" in shapes:
            texts, fields = _by_name(list(map(_as_mapping, samples)), keys)
        elif "tuple" in shapes:
            texts, fields = _by_position(samples)
        else:
            texts = list(samples)
    return _inputs_of(texts, must_be_words), fields


def _as_mapping(sample: Any) -> Mapping[Any, Any] | None:
    """Returns a row's fields by name, or None if it has no names."""
    if hasattr(sample, "keys"):  # Mappings, and the rows of pandas and sqlite3, have this.
        return dict(sample)
    if isinstance(sample, tuple) and hasattr(sample, "_asdict"):
        return sample._asdict()
    if dataclasses.is_dataclass(sample):
        return {field.name: getattr(sample, field.name) for field in dataclasses.fields(sample)}
    if isinstance(sample, np.void) and sample.dtype.names:
        return dict(zip(sample.dtype.names, sample.item(), strict=True))
    return None


def _shape_of(sample: Any, must_be_words: bool) -> str | None:
    if _as_mapping(sample) is not None:
        return "named"
    # A bare list could as well be a text and its label, so only the keyword makes it words.
    if isinstance(sample, str) or (must_be_words and _is_words(sample)):
        return "text"
    return "tuple" if isinstance(sample, tuple) else None


def _bad_sample(samples: Sequence[Any], row: int, *, is_valid: bool) -> TypeError:
    fault = "has another shape than sample 0" if is_valid else "has no shape that Collator takes"
    return TypeError(f"sample {row} {fault}: {reprlib.repr(samples[row])}. {_ACCEPTED}")


def _by_position(samples: Sequence[tuple[Any, ...]]) -> tuple[list[Any], dict[Any, list[Any]]]:
    for row, size in enumerate(map(len, samples)):
        if size not in (2, 3) or size != len(samples[0]):
            raise _bad_sample(samples, row, is_valid=size in (2, 3))
    texts = [sample[0] if len(sample) == 2 else sample[:2] for sample in samples]
    return texts, {"labels": [sample[-1] for sample in samples]}


def _by_name(samples: Sequence[Any], keys: SampleKeys) -> tuple[list[Any], dict[Any, list[Any]]]:
    names = dict.fromkeys([keys.text, *filter(None, [keys.text_pair]), *samples[0]]).keys()
    for row, sample in enumerate(samples):
        if sample.keys() != names:
            missing = [name for name in names if name not in sample]
            extra = [name for name in sample if name not in names]
            raise KeyError(
                f"sample {row if missing else 0} has no {(missing or extra)[0]!r}; the first "
                f"sample's keys are {list(samples[0])}, and text_key names the text"
            )
    fields = {name: [sample[name] for sample in samples] for name in names}
    texts = fields.pop(keys.text)
    if keys.text_pair:
        texts = list(zip(texts, fields.pop(keys.text_pair), strict=True))
    if keys.label in fields and keys.label != "labels":
        if "labels" in fields:
            raise ValueError(
                f"the samples have both {keys.label!r} and 'labels'; remove one, or pass "
                "label_key='labels' to keep both as they are"
            )
        fields["labels"] = fields.pop(keys.label)
    return texts, fields


def _is_words(text: Any) -> bool:
    """Tells whether this is a flat list. The text stage then checks each of its words."""
    is_list = isinstance(text, list) or getattr(text, "ndim", 0) == 1
    return is_list and not isinstance(next(iter(text), ""), SEQUENCES)


def _kind_of(text: Any) -> tuple[bool, bool] | None:
    """Returns whether this is a pair and whether it is split into words, or None for no text."""
    if type(text) is list and text and type(text[0]) is str:
        return False, True
    if isinstance(text, str):
        return False, False
    if not isinstance(text, tuple):
        return (False, True) if _is_words(text) else None
    if len(text) == 2 and isinstance(text[0], str) and isinstance(text[1], str):
        return True, False
    return (True, True) if len(text) == 2 and all(map(_is_words, text)) else None


def _inputs_of(texts: list[Any], must_be_words: bool) -> Inputs:
    if set(map(type, texts)) <= {str} and not (must_be_words and texts):
        return gather(texts)
    kinds = list(map(_kind_of, texts))
    for row, kind in enumerate(kinds):
        if kind is None or kind != kinds[0] or (must_be_words and not kind[1]):
            wanted = "text" if kind is None else "like row 0" if row else "a list of words"
            raise TypeError(
                f"row {row} holds {reprlib.repr(texts[row])} in the text's place, which is not "
                f"{wanted}. {_ACCEPTED}"
            )
    is_pair, is_split = kinds[0] or (False, False)
    firsts, seconds = map(list, zip(*texts, strict=True)) if is_pair else (texts, None)
    return gather(firsts, seconds, is_split)
