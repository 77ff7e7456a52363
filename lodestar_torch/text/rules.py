"""Turns a tokenizer's text options into the tables that the text stage runs on."""

import string
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from .._jit.calls import raise_any, try_call
from .._jit.compile import entry, inline
from .._jit.memory import Bytes, Chars, Struct
from .added import AddedToken
from .byte_level import ByteLevel, load_byte_level
from .classes import Splitter
from .normalize import SPACE, Normalizer, append_normalized, load_normalizer
from .scan import Patterns, Scanner, make_scanners
from .split import DROPPED
from .steps.fused import MOST_GROWTH, Fused, fuse
from .steps.metaspace import Markings, make_markings
from .steps.normalizers import BertNormalization, Steps
from .unicode import BREAK, code_points
from .words import Words


class Rules(Struct):
    normalizer: Normalizer
    has_steps: bool  # The normalizer is more than BERT's, so text goes through `steps`.
    steps: Fused
    growth: int  # One character puts at most this many characters into the words.
    raw_tokens: Scanner
    normalized_tokens: Scanner
    classes: Bytes  # These are for `split_by_class`. Without them, `split_bert` is used.
    is_byte_level: bool  # Words are found by `byte_level`, in place of either.
    byte_level: ByteLevel
    has_markings: bool  # The split includes a Metaspace, so words go through `markings`.
    markings: Markings
    needs_origins: bool  # The words depend on the origins, so those are always recorded.
    cuts: Bytes  # A text may be cut before a character that normalizes to a byte marked here.
    cuts_after: Bytes  # It may also be cut between an ASCII byte marked here and a space.
    tail_stands_alone: bool  # A text's last words can be found without reading the rest.


@inline
def append_text(
    rules: Rules, words: Words, text: Chars, aligned: bool, first_origin: int, at_start: bool
) -> None:
    """Normalizes text onto the end of `words.text`. `at_start` is false if it follows a cut."""
    if rules.has_steps:
        words.unread, steps = text, rules.steps
        raise_any(try_call(steps.kernel, steps, words, first_origin, int(aligned), int(at_start)))
    else:
        append_normalized(rules.normalizer, text, words, aligned, first_origin)


@entry
def _append_whole(rules: Rules, words: Words, text: Chars) -> None:
    append_text(rules, words, text, False, 0, True)


def normalize_str(rules: Rules, text: str) -> bytes:
    """Returns the bytes that the text stage makes of one string, BREAKs included."""
    _append_whole(rules, words := Words(), code_points(text))
    return words.text.view().tobytes()


def _normalizing_rules(steps: Steps, bert_split: bool) -> Rules:
    """Returns rules with only their normalizer set. BERT's by itself needs no passes."""
    match steps or (BertNormalization(),):
        case (BertNormalization() as only,):
            normalizer = load_normalizer(**vars(only), break_punctuation=bert_split)
            return Rules(normalizer=normalizer, growth=3)
    fused = fuse(steps, bert_split)
    return Rules(normalizer=fused.normalizer, has_steps=True, steps=fused, growth=MOST_GROWTH)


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
    steps: Steps,
    splitter: Splitter,
    added: Mapping[int, AddedToken],
    *,
    find_special: bool = True,
    trim: bool = False,
    rewrite: Callable[[str], str] = str,
) -> Rules:
    """Makes the tables. `rewrite` is a caller's normalizer, which added tokens also go through."""
    is_clean = any(isinstance(last, BertNormalization) and last.clean for last in steps[-1:])
    bert_split = is_clean and splitter.kind == "bert"
    rules = _normalizing_rules(steps, bert_split)
    rules.raw_tokens, rules.normalized_tokens, raw, normalized = make_scanners(
        added,
        lambda text: normalize_str(rules, rewrite(text)),
        find_special=find_special,
        trim=trim,
    )
    cuts = np.zeros(256, np.uint8)
    splits_at_spaces = bert_split or splitter.classes[SPACE] == DROPPED
    if metaspaces := splitter.metaspaces:
        rules.has_markings, rules.markings = True, make_markings(metaspaces)
        rules.needs_origins = any(step.prepend_scheme == "first" for step, _ in metaspaces)
        rules.growth = rules.growth * (1 + len(metaspaces))
        splits_at_spaces |= metaspaces[0][0].split
    cuts[SPACE] = splits_at_spaces and not any(
        " " in pattern or token.lstrip or token.rstrip for pattern, (_, token) in normalized.items()
    )
    if splitter.kind == "byte_level" or splitter.adds_space:
        # A run of spaces is a word too, so only `cuts_after` applies.
        rules.is_byte_level, splits_at_spaces = True, splitter.kind == "byte_level"
        rules.byte_level = load_byte_level(splitter.adds_space, splits_at_spaces)
    if bert_split and not normalized:
        cuts[[*string.punctuation.encode(), BREAK]] = True
    unbroken = all(
        " " not in pattern and pattern.isascii() and pattern.isprintable() for pattern in raw
    )
    if not bert_split:
        rules.classes = splitter.classes
    keeps_ascii = not rules.has_steps or rules.steps.keeps_ascii
    rules.cuts = cuts
    rules.cuts_after = _cuts_after(normalized) * bool(splits_at_spaces and keeps_ascii)
    rules.tail_stands_alone = bert_split and cuts[SPACE] and unbroken and not rules.has_steps
    return rules
