"""Reads tokenizer.json's pre-tokenizer into a `Splitter`, and writes it back."""

from typing import get_args

from ..classes import (
    Behavior,
    Metaspace,
    PrependScheme,
    Splitter,
    portable_pattern,
    splitter_for_portable,
)
from .normalizers import Json, Refuse, as_component, flattened, typed

_NAMED = {
    "BertPreTokenizer": Splitter("bert"),
    "WhitespaceSplit": Splitter("whitespace"),
    "Whitespace": Splitter("hugging_face_whitespace"),
}
_KEPT_MATCHES = {"type": "Split", "behavior": "Removed", "invert": True}


def read_metaspace(step: Json, refuse: Refuse) -> Metaspace:
    """Returns the settings of a Metaspace, which is both a pre-tokenizer and a decoder."""
    replacement = typed(step, "replacement", str)
    if len(replacement) != 1:
        refuse("Metaspace replacement", repr(replacement))
    implied = "never" if step.get("add_prefix_space") is False else "always"
    if (scheme := step.get("prepend_scheme", implied)) not in get_args(PrependScheme):
        refuse("Metaspace prepend_scheme", scheme)
    return Metaspace(replacement, scheme, step.get("split") is None or typed(step, "split", bool))


def _read_step(step: Json, refuse: Refuse) -> Splitter | Metaspace:
    match step["type"]:
        case "Metaspace":
            return read_metaspace(step, refuse)
        case "Digits":
            is_isolated = typed(step, "individual_digits", bool)
            return Splitter("digits", behavior="Isolated" if is_isolated else "Contiguous")
        case "Punctuation":
            if (behavior := step.get("behavior", "Isolated")) not in get_args(Behavior):
                refuse("Punctuation behavior", behavior)
            return Splitter("punctuation", behavior=behavior)
    splitter = _NAMED.get(step["type"])
    if _KEPT_MATCHES.items() <= step.items():
        splitter = splitter_for_portable(step["pattern"].get("Regex", ""))
    return splitter or refuse("pre-tokenizer", step["type"])


def read_pre_tokenizer(component: Json | None, refuse: Refuse) -> Splitter:
    """Returns the split of tokenizer.json's "pre_tokenizer". `refuse` gets any unknown step."""
    steps = tuple(_read_step(step, refuse) for step in flattened(component, "pretokenizers"))
    match steps:
        case ():
            return Splitter("none")
        case (Splitter() as only,):
            return only
    if any(isinstance(step, Splitter) and step.pattern for step in steps):
        refuse("pre-tokenizer", "Split in a Sequence")
    return Splitter("sequence", steps=steps)


def _step_json(step: Splitter | Metaspace) -> Json:
    if isinstance(step, Metaspace):
        return {"type": "Metaspace", **vars(step)}
    if step.kind == "digits":
        return {"type": "Digits", "individual_digits": step.behavior == "Isolated"}
    if step.kind == "punctuation":
        return {"type": "Punctuation", "behavior": step.behavior}
    for name, known in _NAMED.items():
        if step == known:
            return {"type": name}
    return {**_KEPT_MATCHES, "pattern": {"Regex": portable_pattern(step)}}


def pre_tokenizer_json(splitter: Splitter) -> Json | None:
    """Returns tokenizer.json's "pre_tokenizer" for a split."""
    steps = splitter.steps if splitter.kind in ("sequence", "none") else (splitter,)
    return as_component([*map(_step_json, steps)], "pretokenizers")
