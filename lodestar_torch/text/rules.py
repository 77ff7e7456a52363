"""Turns a tokenizer's text options into the tables that the text stage runs on."""

import string
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from .._jit.memory import Bytes, Struct
from ..vocab.added import AddedToken
from .classes import Splitter
from .normalize import SPACE, Normalizer, load_normalizer, normalize_str
from .scan import Patterns, Scanner, make_scanner, patterns_of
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
    classes: Bytes  # for `split_by_class`; empty for `split_bert`
    cuts: Bytes  # by byte: may a text be cut before a character that normalizes to it?
    cuts_after: Bytes  # By ASCII byte: may a text be cut between it and a space in any case?
    tail_stands_alone: bool  # a text's last words can be found without reading what precedes them


def _cuts_after(normalized: Patterns) -> Bytes:
    """The printable ASCII bytes that no added token joins to a space that follows them."""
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
    """`trim` keeps stripped spaces out of offsets. `rewrite` is a caller's normalizer."""
    bert_split = steps.clean and splitter.kind == "bert"
    normalizer = load_normalizer(**vars(steps), break_punctuation=bert_split)
    raw, normalized = patterns_of(added, lambda text: normalize_str(normalizer, rewrite(text)))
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
        raw_tokens=make_scanner(raw, reads_utf8=False, find_special=find_special, trim=trim),
        normalized_tokens=make_scanner(
            normalized, reads_utf8=True, find_special=find_special, trim=trim
        ),
        classes=[] if bert_split else splitter.classes,
        cuts=cuts,
        cuts_after=_cuts_after(normalized) * bool(splits_at_spaces),
        tail_stands_alone=bert_split and cuts[SPACE] and unbroken,
    )
