"""The normalizer, pre-tokenizer and decoder of a Unigram tokenizer.json, read and written.

The kernels apply their steps in one fixed order. A file whose order would give other results is
refused.
"""

import base64
import binascii
from dataclasses import replace
from typing import Any

from ...checkpoint.folder import Folder
from ...text.charsmap import SPACE_SYMBOL
from .vocabulary import SentencePieceDecoding, SentencePieceNormalization

Step = dict[str, Any]

_EDGES = {"Regex": r"\A +| +\z"}
_TRIM = {"type": "Replace", "pattern": _EDGES, "content": ""}
_TRIM_AROUND_TOKENS = {"type": "Split", "pattern": _EDGES, "behavior": "Removed", "invert": False}
_COLLAPSE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
PREPEND = {"type": "Prepend", "prepend": SPACE_SYMBOL}
# With Metaspace, this does what Prepend does, but adds no `▁` to the added tokens as well.
_DOUBLE_FIRST_SPACE = {"type": "Replace", "pattern": {"Regex": r"\A[ ▁]"}, "content": "  "}
_WHITESPACE_SPLIT = {"type": "WhitespaceSplit"}
_BYTE_FALLBACK, _FUSE = {"type": "ByteFallback"}, {"type": "Fuse"}


def flattened(step: Step | None, key: str) -> list[Step]:
    """The steps of a component, whose sequences hold theirs under `key`."""
    if step is None or step["type"] != "Sequence":
        return [step] if step else []
    return [inner for outer in step[key] for inner in flattened(outer, key)]


def _charsmap(folder: Folder, step: Step) -> bytes:
    try:
        return base64.b64decode(step["precompiled_charsmap"] or "", validate=True)
    except binascii.Error as error:
        raise ValueError(f"{folder.name}: the precompiled character map is damaged") from error


def read_charsmap(folder: Folder) -> bytes:
    """The character map, which is all that transformers' own classes take from these steps."""
    steps = flattened(folder.pipeline.get("normalizer"), "normalizers")
    for step in steps:
        if step["type"] not in ("Precompiled", "Strip", "Replace", "Prepend"):
            folder.refuse("normalizer", step["type"])
    return next((_charsmap(folder, step) for step in steps if step["type"] == "Precompiled"), b"")


def _prepends(folder: Folder, metaspace: Step, what: str) -> bool:
    if metaspace["type"] != "Metaspace":
        folder.refuse(what, metaspace["type"])
    if metaspace["replacement"] != SPACE_SYMBOL:
        folder.refuse("Metaspace replacement", repr(metaspace["replacement"]))
    implied = "always" if metaspace.get("add_prefix_space", True) else "never"
    scheme = metaspace.get("prepend_scheme", implied)
    if scheme not in ("always", "never") and (scheme, what) != ("first", "decoder"):
        folder.refuse("Metaspace prepend_scheme", scheme)
    return scheme != "never"


def _read_normalizer(folder: Folder) -> SentencePieceNormalization:
    plain = found = SentencePieceNormalization(
        run_of_spaces=None, trims_spaces=False, leading_space="never"
    )
    steps = flattened(folder.pipeline.get("normalizer"), "normalizers")
    for i, step in enumerate(steps):
        only_mapped = replace(found, charsmap=b"") == plain
        is_open = found.run_of_spaces != SPACE_SYMBOL and found.leading_space == "never"
        if step["type"] == "Precompiled" and found == plain:
            found = replace(found, charsmap=_charsmap(folder, step))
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
            what = f"{step['type']} {step['pattern']}" if "pattern" in step else step["type"]
            folder.refuse("normalizer", what, f" after {steps[i - 1]['type']}" if i else "")
    return found


def read_normalization(folder: Folder) -> SentencePieceNormalization:
    """tokenizer.json's normalizer and pre-tokenizer, exactly as they stand."""
    found = _read_normalizer(folder)
    steps = flattened(folder.pipeline.get("pre_tokenizer"), "pretokenizers")
    *others, last = steps or [{"type": None}]
    if _prepends(folder, last, "pre-tokenizer"):
        is_forced = found.trims_spaces or found.leading_space == "always"
        found = replace(found, leading_space="always" if is_forced else "if_missing")
    elif found.leading_space == "always":
        folder.refuse("Metaspace prepend_scheme", "never", " after a normalizer that prepends")
    found = replace(found, split="marks" if last.get("split", True) else "none")
    for step in others:
        is_usual = found.leading_space != "always" and found.run_of_spaces != SPACE_SYMBOL
        if step == _WHITESPACE_SPLIT and is_usual and not found.trims_spaces:
            found = replace(found, split="whitespace")
        elif not (step == _TRIM_AROUND_TOKENS and found.trims_spaces):
            folder.refuse("pre-tokenizer", step["type"], " with this normalizer")
    return found


def read_decoding(folder: Folder) -> SentencePieceDecoding:
    """tokenizer.json's decoder."""
    if folder.pipeline.get("decoder") is None:
        return SentencePieceDecoding(joins=False)
    first, *others = flattened(folder.pipeline["decoder"], "decoders") or [{"type": "Sequence"}]
    drops_first_space = _prepends(folder, first, "decoder")
    if others not in ([], [_FUSE], [_BYTE_FALLBACK], [_BYTE_FALLBACK, _FUSE]):
        folder.refuse("decoder", " then ".join(step["type"] for step in (first, *others)))
    return SentencePieceDecoding(True, drops_first_space, _BYTE_FALLBACK in others)


def _metaspace(prepends: bool, splits: bool = True) -> Step:
    return {
        "type": "Metaspace",
        "replacement": SPACE_SYMBOL,
        "prepend_scheme": "always" if prepends else "never",
        "split": splits,
    }


def _sequence(steps: list[Step], key: str) -> Step | None:
    return {"type": "Sequence", key: steps} if len(steps) > 1 else next(iter(steps), None)


def steps_json(
    steps: SentencePieceNormalization, decoding: SentencePieceDecoding, can_split: bool
) -> dict[str, Step | None]:
    """The three components. `can_split` says that a split before each `▁` changes no id."""
    charsmap = base64.b64encode(steps.charsmap).decode()
    strip = {"type": "Strip", "strip_left": steps.strips_left, "strip_right": steps.strips_right}
    normalizers: list[Step] = [
        *[{"type": "Precompiled", "precompiled_charsmap": charsmap}] * bool(charsmap),
        *[strip] * (steps.strips_left or steps.strips_right),
        *[_TRIM] * steps.trims_spaces,
        *[_COLLAPSE | {"content": steps.run_of_spaces}] * bool(steps.run_of_spaces),
        *[_DOUBLE_FIRST_SPACE] * (steps.leading_space == "always" and not steps.trims_spaces),
    ]
    splitters: list[Step] = [
        *[_TRIM_AROUND_TOKENS] * steps.trims_spaces,
        *[_WHITESPACE_SPLIT] * (steps.split == "whitespace"),
        _metaspace(steps.leading_space != "never", steps.split != "none" or can_split),
    ]
    decoders = [_metaspace(decoding.drops_first_space), *[_BYTE_FALLBACK, _FUSE] * decoding.bytes]
    return {
        "normalizer": _sequence(normalizers, "normalizers"),
        "pre_tokenizer": _sequence(splitters, "pretokenizers"),
        "decoder": _sequence(decoders * decoding.joins, "decoders"),
    }
