"""A `SentencePieceSpec` from a Hugging Face checkpoint, and back."""

import base64
import binascii
from dataclasses import replace
from typing import Any, Literal

from ..vocab.added import AddedToken
from ..vocab.checkpoint import GENERIC_CLASS, Checkpoint
from ..vocab.files import read_bytes
from ..vocab.sentencepiece import (
    BYTE_PIECES,
    SPACE_SYMBOL,
    SentencePieceNormalization,
    SentencePieceVocabulary,
    numbered,
    read_model,
)
from ..vocab.sentencepiece import SentencePieceType as Type
from ..vocab.template import Template
from .sentencepiece_spec import frames, make_spec
from .spec import SentencePieceSpec, read_shared

MODEL_FILES = ("spiece.model", "sentencepiece.bpe.model", "tokenizer.model")

_T5, _XLM_R = "T5Tokenizer", "XLMRobertaTokenizer"
_CLASS_OF_MODEL = {"t5": _T5, "mt5": _T5, "xlm-roberta": _XLM_R}
_DEFAULT_ROLES = {
    _T5: {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"},
    _XLM_R: {
        **dict.fromkeys(("bos_token", "cls_token"), "<s>"),
        **dict.fromkeys(("eos_token", "sep_token"), "</s>"),
        **{"unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>"},
    },
}
# tokenizer.json has no types of piece, so those that cannot be worked out go in the config.
_TYPES_KEY = "sentencepiece_types"
_TRIM = {"type": "Replace", "pattern": {"Regex": r"\A +| +\z"}, "content": ""}
_COLLAPSE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
_PREPEND = {"type": "Prepend", "prepend": SPACE_SYMBOL}


def _steps(step: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    return [] if step is None else step[key] if step["type"] == "Sequence" else [step]


def _normalization(checkpoint: Checkpoint, is_known_class: bool) -> SentencePieceNormalization:
    charsmap, collapses, prepends = b"", False, False
    for step in _steps(checkpoint.pipeline.get("normalizer"), "normalizers"):
        if step["type"] == "Precompiled":
            try:
                charsmap = base64.b64decode(step["precompiled_charsmap"] or "", validate=True)
            except binascii.Error as error:
                raise ValueError(
                    f"{checkpoint.name}: the precompiled character map is damaged"
                ) from error
        elif step in (_COLLAPSE, _COLLAPSE | {"content": SPACE_SYMBOL}):
            collapses = True
        elif step == _PREPEND:
            prepends = True
        elif step != _TRIM and step["type"] != "Strip":
            checkpoint.refuse("normalizer", step["type"])
    *others, last = _steps(checkpoint.pipeline.get("pre_tokenizer"), "pretokenizers") or [
        {"type": None}
    ]
    for step in others:
        if step["type"] != "WhitespaceSplit" or not charsmap:  # the map turns whitespace to spaces
            checkpoint.refuse("pre-tokenizer", step["type"])
    if last["type"] != "Metaspace" or last["replacement"] != SPACE_SYMBOL:
        checkpoint.refuse("pre-tokenizer", last["type"])
    if is_known_class:
        return SentencePieceNormalization(charsmap)
    collapses |= bool(others)
    scheme = last.get("prepend_scheme", "always" if last.get("add_prefix_space", True) else "never")
    if scheme not in ("always", "never"):
        checkpoint.refuse("Metaspace prepend_scheme", scheme)
    leading: Literal["always", "if_missing", "never"] = "never"
    if prepends or scheme == "always":
        leading = "always" if prepends or collapses else "if_missing"
    return SentencePieceNormalization(charsmap, collapses, leading)


def _from_model_file(
    checkpoint: Checkpoint, tokenizer_class: str | None
) -> tuple[list[tuple[Any, ...]], SentencePieceNormalization]:
    """The pieces as transformers numbers them."""
    path, limits = str(checkpoint.model_file), checkpoint.limits
    vocabulary, normalization = read_model(read_bytes(path, limits), path, limits)
    entries = [
        (piece, score, kind)
        for (piece, score, _), kind in zip(vocabulary.pieces, vocabulary.types, strict=True)
    ]
    if tokenizer_class == _T5:
        sentinels = reversed(range(checkpoint.config.get("extra_ids", 100)))
        return entries + [
            (f"<extra_id_{i}>", 0.0, Type.USER_DEFINED) for i in sentinels
        ], normalization
    if tokenizer_class != _XLM_R:
        raise ValueError(
            f"{checkpoint.name} names no tokenizer class, so its template is unknown; "
            f"load {path} with create()"
        )
    controls = [(piece, 0.0, Type.CONTROL) for piece in ("<s>", "<pad>", "</s>")]
    return [*controls, entries[0], *entries[3:], ("<mask>", 0.0, Type.USER_DEFINED)], normalization


def read_spec(checkpoint: Checkpoint) -> SentencePieceSpec:
    model = checkpoint.model_section("Unigram")
    name = checkpoint.tokenizer_class or _CLASS_OF_MODEL.get(
        checkpoint.model_config.get("model_type", "")
    )
    if name not in (None, GENERIC_CLASS, *_DEFAULT_ROLES):
        checkpoint.refuse("tokenizer class", name)
    roles = _DEFAULT_ROLES.get(name or "", {}) | checkpoint.roles()
    if model:
        normalization = _normalization(checkpoint, name in _DEFAULT_ROLES)
        texts, scores = (
            [piece for piece, _ in model["vocab"]],
            [score for _, score in model["vocab"]],
        )
        types = [Type.NORMAL] * len(texts)
        if model.get("byte_fallback"):
            types = [Type.BYTE if text in BYTE_PIECES else Type.NORMAL for text in texts]
        for step in _steps(checkpoint.pipeline.get("decoder"), "decoders"):
            if step["type"] not in ("Metaspace", "ByteFallback", "Fuse"):
                checkpoint.refuse("decoder", step["type"])
    else:
        entries, normalization = _from_model_file(checkpoint, name)
        texts, scores, types = ([entry[i] for entry in entries] for i in range(3))
    ids = {text: i for i, text in enumerate(texts)}
    checkpoint.limits.check_tokens(ids, len(texts), checkpoint.name)
    added = checkpoint.added_tokens(ids, len(texts), roles)
    if not model and name == _T5:
        added = {
            i: AddedToken(p, special=True) for p, i in ids.items() if p.startswith("<extra_id_")
        } | added

    known = ids | {token.content: i for i, token in added.items()}
    role_ids = {role: known[token] for role, token in roles.items() if token in known}
    template = checkpoint.template()
    if template is None and name in _DEFAULT_ROLES:
        start, end = [role_ids["cls_token"]] if name == _XLM_R else [], [role_ids["eos_token"]]
        template = frames(start, end, end * (2 if name == _XLM_R else 1))
    template = template or Template()

    # What marks a row's structure is a control piece; other special tokens are for text to use.
    structural = {slot.id for slot in template.single.slots + template.pair.slots}
    structural |= {i for role, i in role_ids.items() if role != "mask_token"}
    for i, token in sorted(added.items()):
        if i >= len(texts):
            texts.append(token.content)
            scores.append(0.0)
            types.append(Type.USER_DEFINED)
        elif token.special and types[i] == Type.NORMAL and scores[i] == 0:  # it has no score
            types[i] = Type.USER_DEFINED
    for i in structural:
        types[i] = Type.CONTROL if types[i] != Type.UNKNOWN else types[i]
    for kind, listed in checkpoint.config.get(_TYPES_KEY, {}).items():
        for i in listed:
            types[i] = Type[kind]
    unk_id = model["unk_id"] if model else types.index(Type.UNKNOWN)
    types[unk_id] = Type.UNKNOWN
    vocabulary = SentencePieceVocabulary(
        numbered(texts, scores),
        types,
        unk_id,
        *(role_ids.get(f"{role}_token", -1) for role in ("bos", "eos", "pad")),
    )
    spec = make_spec(vocabulary, normalization, listed=added)
    spec = replace(
        spec, tokenizer_class=name, find_special=not checkpoint.config.get("split_special_tokens")
    )
    spec = read_shared(spec, checkpoint, template, False, roles)
    if name == _T5 and not spec.extras:
        sentinels = (f"<extra_id_{i}>" for i in range(checkpoint.config.get("extra_ids", 100)))
        spec = replace(spec, extras=tuple(token for token in sentinels if token in known))
    return spec


def spec_json(spec: SentencePieceSpec) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parts of tokenizer.json and of tokenizer_config.json that are Unigram's own."""
    vocabulary, normalization = spec.vocabulary, spec.normalization
    collapses, leading = normalization.collapse_spaces, normalization.leading_space
    charsmap = base64.b64encode(normalization.charsmap).decode()
    prepends = leading == "always" and not collapses
    normalizers = [
        *[{"type": "Precompiled", "precompiled_charsmap": charsmap}] * bool(charsmap),
        *[_TRIM, _COLLAPSE] * collapses,
        *[_PREPEND] * prepends,
    ]
    scheme = "never" if leading == "never" else "always"
    splits = not any(SPACE_SYMBOL in piece.piece[1:] for piece in vocabulary.pieces)
    metaspace = {
        "type": "Metaspace",
        "replacement": SPACE_SYMBOL,
        "prepend_scheme": scheme,
        "split": splits,
    }
    has_bytes = Type.BYTE in vocabulary.types
    types: dict[str, list[int]] = {}
    for i, kind in enumerate(vocabulary.types):
        if kind in (Type.CONTROL, Type.UNUSED, Type.USER_DEFINED):
            types.setdefault(Type(kind).name, []).append(i)
    pipeline = {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": metaspace,
        "decoder": {
            "type": "Sequence",
            "decoders": [metaspace, {"type": "ByteFallback"}, {"type": "Fuse"}],
        }
        if has_bytes
        else metaspace,
        "model": {
            "type": "Unigram",
            "unk_id": vocabulary.unk_id,
            "byte_fallback": has_bytes,
            "vocab": [[piece, score] for piece, score, _ in vocabulary.pieces],
        },
    }
    return pipeline, {"tokenizer_class": spec.tokenizer_class or GENERIC_CLASS, _TYPES_KEY: types}
