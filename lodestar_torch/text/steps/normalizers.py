"""The normalizer steps as plain data, read from tokenizer.json and written back to it."""

import base64
import binascii
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NoReturn, get_args

from ..unicode import whitespace

Json = dict[str, Any]
Refuse = Callable[[str, object], NoReturn]  # It takes a kind of component and the name of one.
StepName = Literal["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt"]

MOST_STEPS = 64


@dataclass(frozen=True)
class BertNormalization:
    """The steps of BERT's normalizer. With none of them, text passes through unchanged."""

    clean: bool = False
    space_cjk: bool = False
    strip_marks: bool = False
    lowercase: bool = False


@dataclass(frozen=True)
class Named:
    """A step that has no settings."""

    name: StepName


@dataclass(frozen=True)
class Strip:
    """Drops the whitespace at the ends of a text, and beside the tokens that are not normalized."""

    left: bool
    right: bool


@dataclass(frozen=True)
class Replace:
    """Replaces a literal, or the matches of a pattern that `parse_pattern` understands."""

    pattern: str
    content: str
    is_regex: bool = False


@dataclass(frozen=True)
class Precompiled:
    """Applies a SentencePiece model's character map, one grapheme cluster at a time."""

    charsmap: bytes = field(repr=False)


Step = BertNormalization | Named | Strip | Replace | Precompiled
Steps = tuple[Step, ...]


class Runs(NamedTuple):
    """A pattern that matches a whole run of `shortest` or more `members`, or one of `singles`."""

    members: str
    shortest: int
    singles: str


_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_CHAR = r"(?:[^\\.^$*+?()\[\]{}|&-]|\\[nrt\\.^$*+?()\[\]{}|&-])"
_SET = rf"(?:{_CHAR}|\\s|\[(?:{_CHAR}|\\s)+\])"
_RUNS = re.compile(rf"({_SET})(?:\+|\{{([1-9]\d?),\}})(?:\|({_SET}))?")


def _spelled_out(pattern: str) -> str:
    """Returns the characters that a literal or a set of characters lists."""

    def spell(match: re.Match[str]) -> str:
        return whitespace() if match[1] == "s" else _ESCAPES.get(match[1], match[1] or "")

    return re.sub(r"\\(.)|[\[\]]", spell, pattern)


def parse_pattern(step: Replace) -> str | Runs | None:
    """Returns the literal or the runs that a step replaces, or None for any other pattern."""
    if not step.is_regex:
        return step.pattern or None
    if re.fullmatch(f"{_CHAR}+", step.pattern):
        return _spelled_out(step.pattern)
    if re.fullmatch(_SET, step.pattern):
        return Runs("", 1, _spelled_out(step.pattern))
    if runs := _RUNS.fullmatch(step.pattern):
        return Runs(_spelled_out(runs[1]), int(runs[2] or 1), _spelled_out(runs[3] or ""))
    return None


def flattened(component: Json | None, key: str) -> list[Json]:
    """Returns the steps of a component of tokenizer.json, whose sequences hold theirs in `key`."""
    if component is None or component["type"] != "Sequence":
        return [component] if component else []
    steps = [inner for outer in component[key] for inner in flattened(outer, key)]
    if len(steps) > MOST_STEPS:
        raise ValueError(f"a Sequence of {len(steps)} {key} is past the limit of {MOST_STEPS}")
    return steps


def as_component(steps: list[Json], key: str) -> Json | None:
    """Undoes `flattened`."""
    return {"type": "Sequence", key: steps} if len(steps) > 1 else next(iter(steps), None)


def typed(step: Json, key: str, kind: type, default: Any = None) -> Any:
    """Returns one of a step's settings, which must have the given type."""
    if not isinstance(value := step.get(key, default), kind):
        raise TypeError(f"the {key} of {step['type']} must be a {kind.__name__}, not {value!r}")
    return value


def _read_step(step: Json, refuse: Refuse) -> Step:
    match step["type"]:
        case "BertNormalizer":
            lowercase = typed(step, "lowercase", bool)
            follows_case = step.get("strip_accents") is None
            return BertNormalization(
                typed(step, "clean_text", bool),
                typed(step, "handle_chinese_chars", bool),
                lowercase if follows_case else typed(step, "strip_accents", bool),
                lowercase,
            )
        case "Strip":
            return Strip(typed(step, "strip_left", bool), typed(step, "strip_right", bool))
        case "Replace":
            pattern = typed(step, "pattern", dict)
            kind = "Regex" if "Regex" in pattern else "String"
            found = Replace(
                typed(step | pattern, kind, str), typed(step, "content", str), kind == "Regex"
            )
            return found if parse_pattern(found) else refuse("normalizer", f"Replace {pattern}")
        case "Precompiled":
            try:
                return Precompiled(
                    base64.b64decode(step["precompiled_charsmap"] or "", validate=True)
                )
            except binascii.Error as error:
                raise ValueError("the model's precompiled character map is damaged") from error
        case name if name in get_args(StepName):
            return Named(name)
    refuse("normalizer", step["type"])


def read_normalizer(component: Json | None, refuse: Refuse) -> Steps:
    """Returns the steps of tokenizer.json's "normalizer". `refuse` gets any unknown one."""
    return tuple(_read_step(step, refuse) for step in flattened(component, "normalizers"))


def _step_json(step: Step) -> Json:
    match step:
        case BertNormalization(clean, space_cjk, strip_marks, lowercase):
            return {
                "type": "BertNormalizer",
                "clean_text": clean,
                "handle_chinese_chars": space_cjk,
                "strip_accents": None if strip_marks == lowercase else strip_marks,
                "lowercase": lowercase,
            }
        case Strip(left, right):
            return {"type": "Strip", "strip_left": left, "strip_right": right}
        case Replace(pattern, content, is_regex):
            kind = "Regex" if is_regex else "String"
            return {"type": "Replace", "pattern": {kind: pattern}, "content": content}
        case Precompiled(charsmap):
            encoded = base64.b64encode(charsmap).decode()
            return {"type": "Precompiled", "precompiled_charsmap": encoded}
        case Named(name):
            return {"type": name}


def normalizer_json(steps: Steps) -> Json | None:
    """Returns tokenizer.json's "normalizer" for some steps."""
    return as_component([*map(_step_json, steps)], "normalizers")
