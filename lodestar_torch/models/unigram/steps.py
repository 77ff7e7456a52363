"""Reads and writes the normalizer, pre-tokenizer and decoder of a Unigram tokenizer.json.

Steps that spell out the rules of the `sentencepiece` package become a `SentencePieceNormalization`.
Any others become `TextSteps`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...checkpoint.classes import ALBERT, DEBERTA, TokenizerClass
from ...checkpoint.folder import Folder
from ...text.charsmap import SPACE_SYMBOL
from ...text.classes import Metaspace, Splitter
from ...text.steps.normalizers import (
    Json,
    Named,
    Precompiled,
    Replace,
    Step,
    Strip,
    as_component,
    flattened,
    normalizer_json,
    read_normalizer,
)
from ...text.steps.pre_tokenizers import pre_tokenizer_json, read_metaspace, read_pre_tokenizer
from .vocabulary import SentencePieceDecoding, SentencePieceNormalization, TextSteps

_EDGES = {"Regex": r"\A +| +\z"}
_TRIM = {"type": "Replace", "pattern": _EDGES, "content": ""}
_TRIM_AROUND_TOKENS = {"type": "Split", "pattern": _EDGES, "behavior": "Removed", "invert": False}
_COLLAPSE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
PREPEND = {"type": "Prepend", "prepend": SPACE_SYMBOL}
# With Metaspace, this does what Prepend does, but adds no `▁` to the added tokens as well.
_DOUBLE_FIRST_SPACE = {"type": "Replace", "pattern": {"Regex": r"\A[ ▁]"}, "content": "  "}
_WHITESPACE_SPLIT = {"type": "WhitespaceSplit"}
_BYTE_FALLBACK, _FUSE = {"type": "ByteFallback"}, {"type": "Fuse"}


def _charsmap(folder: Folder, steps: list[Json]) -> bytes:
    """Returns the first character map among some steps, or an empty one."""
    found = next((step for step in steps if step["type"] == "Precompiled"), None)
    steps_read = read_normalizer(found, folder.refuse)
    return b"".join(step.charsmap for step in steps_read if isinstance(step, Precompiled))


def read_charsmap(folder: Folder, known: TokenizerClass) -> bytes:
    """Returns the character map, which is all that transformers' classes take from the steps."""
    normalizer = folder.pipeline.get("normalizer")
    if known.has_own_steps:  # transformers does not look inside a nested sequence.
        return _charsmap(folder, normalizer.get("normalizers", [normalizer]) if normalizer else [])
    steps = flattened(normalizer, "normalizers")
    for step in steps:
        if step["type"] not in ("Precompiled", "Strip", "Replace", "Prepend"):
            folder.refuse("normalizer", step["type"])
    return _charsmap(folder, steps)


def class_steps(known: TokenizerClass, settings: Mapping[str, Any], charsmap: bytes) -> TextSteps:
    """Returns the steps that transformers builds for ALBERT, CamemBERT or DeBERTa."""
    mapping: list[Step] = [Precompiled(charsmap)] if charsmap else []
    lowercasing = [Named("Lowercase")] * bool(settings.get("do_lower_case", known is ALBERT))
    prepends = settings.get("add_prefix_space", True)
    if known is DEBERTA:
        ending, spaces = Strip(left=False, right=True), Replace(" {2,}", " ", is_regex=True)
        unmapped = Replace(r"\s{2,}|[\n\r\t]", " ", is_regex=True), Named("NFC"), ending
        punctuation = [Splitter("punctuation")] * bool(settings.get("split_by_punct"))
        metaspace = Metaspace(prepend_scheme="always" if prepends else "first")
        return TextSteps(
            (*lowercasing, *((*mapping, ending, spaces) if mapping else unmapped)),
            Splitter("sequence", steps=(*punctuation, metaspace)),
        )
    if known is ALBERT:
        accents = [] if settings.get("keep_accents") else [Named("NFKD"), Named("StripAccents")]
        mapping = [Replace("``", '"'), Replace("''", '"'), *accents, *lowercasing, *mapping]
    metaspace = Metaspace(prepend_scheme="always" if prepends else "never")
    splitter = Splitter("sequence", steps=(Splitter("whitespace"), metaspace))
    return TextSteps(tuple(mapping), splitter)


def _normalizing_rules(folder: Folder) -> SentencePieceNormalization | None:
    plain = found = SentencePieceNormalization(
        run_of_spaces=None, trims_spaces=False, leading_space="never"
    )
    steps = flattened(folder.pipeline.get("normalizer"), "normalizers")
    for i, step in enumerate(steps):
        only_mapped = replace(found, charsmap=b"") == plain
        is_open = found.run_of_spaces != SPACE_SYMBOL and found.leading_space == "never"
        if step["type"] == "Precompiled" and found == plain:
            found = replace(found, charsmap=_charsmap(folder, [step]))
        elif step["type"] == "Strip" and is_open and not found.trims_spaces:
            found = replace(
                found,
                strips_left=found.strips_left or bool(step["strip_left"]),
                strips_right=found.strips_right or bool(step["strip_right"]),
            )
        elif steps[i:] == [_TRIM, _COLLAPSE] and only_mapped:
            found = replace(found, trims_spaces=True)
        elif step in (_COLLAPSE, _COLLAPSE | {"content": SPACE_SYMBOL}) and is_open:
            found = replace(found, run_of_spaces=found.run_of_spaces or step["content"])
        elif step in (PREPEND, _DOUBLE_FIRST_SPACE) and only_mapped:
            found = replace(found, leading_space="always")
        else:
            return None
    return found


def read_sentencepiece_rules(folder: Folder) -> SentencePieceNormalization | None:
    """Returns the rules that tokenizer.json's steps spell out, or None if they do anything else."""
    found = _normalizing_rules(folder)
    steps = flattened(folder.pipeline.get("pre_tokenizer"), "pretokenizers")
    if not (found and steps and steps[-1]["type"] == "Metaspace"):
        return None
    last = read_metaspace(steps[-1], folder.refuse)
    if last.replacement != SPACE_SYMBOL or last.prepend_scheme == "first":
        return None
    if last.prepend_scheme == "always":
        is_forced = found.trims_spaces or found.leading_space == "always"
        found = replace(found, leading_space="always" if is_forced else "if_missing")
    elif found.leading_space == "always":
        return None
    found = replace(found, split="marks" if last.split else "none")
    for step in steps[:-1]:
        is_usual = found.leading_space != "always" and found.run_of_spaces != SPACE_SYMBOL
        if step == _WHITESPACE_SPLIT and is_usual and not found.trims_spaces:
            found = replace(found, split="whitespace")
        elif not (step == _TRIM_AROUND_TOKENS and found.trims_spaces):
            return None
    return found


def read_text_steps(folder: Folder, *, reparses_scores: bool) -> TextSteps:
    """Returns tokenizer.json's normalizer and pre-tokenizer, exactly as they stand."""
    steps = read_normalizer(folder.pipeline.get("normalizer"), folder.refuse)
    splitter = read_pre_tokenizer(folder.pipeline.get("pre_tokenizer"), folder.refuse)
    return TextSteps(steps, splitter, reparses_scores)


def read_decoding(folder: Folder) -> SentencePieceDecoding:
    """Returns tokenizer.json's decoder."""
    if folder.pipeline.get("decoder") is None:
        return SentencePieceDecoding(joins=False)
    first, *others = flattened(folder.pipeline["decoder"], "decoders") or [{"type": "Sequence"}]
    endings = [[], [_FUSE], [_BYTE_FALLBACK], [_BYTE_FALLBACK, _FUSE]]
    if first["type"] != "Metaspace" or others not in endings:
        folder.refuse("decoder", " then ".join(step["type"] for step in (first, *others)))
    metaspace = read_metaspace(first, folder.refuse)
    return SentencePieceDecoding(
        drops_first_space=metaspace.prepend_scheme != "never",
        bytes=_BYTE_FALLBACK in others,
        mark=metaspace.replacement,
    )


def _metaspace(prepends: bool, splits: bool = True, mark: str = SPACE_SYMBOL) -> Json:
    step = Metaspace(mark, "always" if prepends else "never", splits)
    return {"type": "Metaspace", **vars(step)}


def _rules_json(rules: SentencePieceNormalization, can_split: bool) -> Json:
    leading: list[Step] = [
        *[Precompiled(rules.charsmap)] * bool(rules.charsmap),
        *[Strip(rules.strips_left, rules.strips_right)] * (rules.strips_left or rules.strips_right),
    ]
    normalizers: list[Json] = [
        *flattened(normalizer_json(tuple(leading)), "normalizers"),
        *[_TRIM] * rules.trims_spaces,
        *[_COLLAPSE | {"content": rules.run_of_spaces}] * bool(rules.run_of_spaces),
        *[_DOUBLE_FIRST_SPACE] * (rules.leading_space == "always" and not rules.trims_spaces),
    ]
    splitters: list[Json] = [
        *[_TRIM_AROUND_TOKENS] * rules.trims_spaces,
        *[_WHITESPACE_SPLIT] * (rules.split == "whitespace"),
        _metaspace(rules.leading_space != "never", rules.split != "none" or can_split),
    ]
    return {
        "normalizer": as_component(normalizers, "normalizers"),
        "pre_tokenizer": as_component(splitters, "pretokenizers"),
    }


def steps_json(
    steps: SentencePieceNormalization | TextSteps, decoding: SentencePieceDecoding, can_split: bool
) -> Json:
    """Returns the three components. `can_split` says that a split before each `▁` changes no id."""
    metaspace = _metaspace(decoding.drops_first_space, mark=decoding.mark)
    decoders = [metaspace, *[_BYTE_FALLBACK, _FUSE] * decoding.bytes]
    decoder = {"decoder": as_component(decoders * decoding.joins, "decoders")}
    if isinstance(steps, SentencePieceNormalization):
        return _rules_json(steps, can_split) | decoder
    return {
        "normalizer": normalizer_json(steps.normalizer),
        "pre_tokenizer": pre_tokenizer_json(steps.splitter),
        **decoder,
    }
