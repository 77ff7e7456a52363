"""Turns a tokenizer's text options into the tables that the text stage runs on."""

import string
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._jit.memory import Bytes, Struct
from .added import AddedToken
from .classes import Splitter
from .normalize import SPACE, Normalizer, load_normalizer, normalize_str
from .scan import Patterns, Scanner, make_scanners
from .split import DROPPED
from .unicode import BREAK


@dataclass(frozen=True)
class BertNormalization:
    """The steps of BERT's normalizer. With none of them, text passes through unchanged."""

    clean: bool = False
    space_cjk: bool = False
    strip_marks: bool = False
    lowercase: bool = False


class Rules(Struct):
    normalizer: Normalizer
    raw_tokens: Scanner
    normalized_tokens: Scanner
    classes: Bytes  # These are for `split_by_class`. Without them, `split_bert` is used.
    cuts: Bytes  # A text may be cut before a character that normalizes to a byte marked here.
    cuts_after: Bytes  # It may also be cut between an ASCII byte marked here and a space.
    tail_stands_alone: bool  # A text's last words can be found without reading the rest.


def _cuts_after(normalized: Patterns) -> NDArray[np.uint8]:
    """Marks the printable ASCII bytes that no added token joins to a space that follows them."""
    allowed = np.zeros(256, np.uint8)
    allowed[SPACE + 1 : 127] = not any(
        token.single_word and pattern[0] == " " for pattern, (_, token) in normalized.items()
    )
    for pattern, (_, token) in normalized.items():
        for part in (pattern + " " * token.rstrip).split(" ")[:-1]:
            allowed[ord(part[-1:] or " ")] = False
    return allowed


def make_rules(
    steps: BertNormalization,
    splitter: Splitter,
    added: Mapping[int, AddedToken],
    *,
    find_special: bool = True,
    trim: bool = False,
    rewrite: Callable[[str], str] = str,
) -> Rules:
    """Makes the tables. `rewrite` is a caller's normalizer, which added tokens also go through."""
    bert_split = steps.clean and splitter.kind == "bert"
    normalizer = load_normalizer(**vars(steps), break_punctuation=bert_split)
    raw_tokens, normalized_tokens, raw, normalized = make_scanners(
        added,
        lambda text: normalize_str(normalizer, rewrite(text)),
        find_special=find_special,
        trim=trim,
    )
    cuts = np.zeros(256, np.uint8)
    splits_at_spaces = bert_split or splitter.classes[SPACE] == DROPPED
    cuts[SPACE] = splits_at_spaces and not any(
        " " in pattern or token.lstrip or token.rstrip for pattern, (_, token) in normalized.items()
    )
    if bert_split and not normalized:
        cuts[[*string.punctuation.encode(), BREAK]] = True
    unbroken = all(
        " " not in pattern and pattern.isascii() and pattern.isprintable() for pattern in raw
    )
    return Rules(
        normalizer=normalizer,
        raw_tokens=raw_tokens,
        normalized_tokens=normalized_tokens,
        classes=[] if bert_split else splitter.classes,
        cuts=cuts,
        cuts_after=_cuts_after(normalized) * bool(splits_at_spaces),
        tail_stands_alone=bert_split and cuts[SPACE] and unbroken,
    )
