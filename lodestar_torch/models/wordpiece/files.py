"""Reads a WordPiece `Spec` from a Hugging Face checkpoint, and writes it back."""

from dataclasses import replace
from typing import Any

from ...checkpoint.classes import BERT, CLASSES, GENERIC
from ...checkpoint.description import Checkpoint
from ...checkpoint.folder import Folder
from ...text.classes import Splitter
from ...text.steps.normalizers import (
    BertNormalization,
    Named,
    Steps,
    normalizer_json,
    read_normalizer,
)
from ...text.steps.pre_tokenizers import pre_tokenizer_json, read_pre_tokenizer
from ..base import Spec
from ..spec_files import Json, read_shared
from .model import Decoding, WordPiece
from .options import PREFIX, UNKNOWN_TOKEN, BertOptions, WordPieceOptions
from .spec import ROLE_OPTIONS, given_ids, lacks_token, make_spec
from .vocabulary import WordPieceVocabulary, read_pieces

MODEL_FILES = (BERT.model_file,)

# Each row has an option, its key in tokenizer_config.json, and its key in a BertNormalizer.
_NORMALIZER_OPTIONS = (
    ("lower_case_before_tokenization", "do_lower_case", "lowercase"),
    ("remove_non_spacing_marks", "strip_accents", "strip_accents"),
    ("individually_tokenize_cjk", "tokenize_chinese_chars", "handle_chinese_chars"),
)
# transformers drops these from the end of a line in vocab.txt. Python's own list has four more.
_WHITESPACE = " \t\v\f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def _splitter(checkpoint: Checkpoint) -> Splitter:
    if (step := checkpoint.folder.pipeline.get("pre_tokenizer")) is None:
        return Splitter("bert" if checkpoint.rebuilds else "none")
    return read_pre_tokenizer(step, checkpoint.folder.refuse)


def _decoding(checkpoint: Checkpoint, prefix: str) -> Decoding:
    step = checkpoint.folder.pipeline.get("decoder")
    if step is not None and (step["type"] != "WordPiece" or step["prefix"] != prefix):
        checkpoint.folder.refuse("decoder", step)
    if checkpoint.rebuilds:
        return "tidy"
    return "spaced" if step is None else "tidy" if step["cleanup"] else "joined"


def _own_steps(checkpoint: Checkpoint, keywords: dict[str, Any]) -> Steps | None:
    """Returns tokenizer.json's normalizer, unless it is BERT's or a class's config replaces it."""
    folder = checkpoint.folder
    component = folder.pipeline.get("normalizer")
    if component is None or component["type"] == "BertNormalizer":
        return None
    steps = read_normalizer(component, folder.refuse)
    if checkpoint.rebuilds and any(key in checkpoint.settings for _, key, _ in _NORMALIZER_OPTIONS):
        return None
    for option, _, _ in _NORMALIZER_OPTIONS:
        if keywords.get(option) is not None:
            folder.refuse("option", option, f" with the normalizer {component['type']}")
    return steps


def _summary(steps: Steps) -> Json:
    """Returns what some steps do, as the settings of a BertNormalizer."""
    bert = [step for step in steps if isinstance(step, BertNormalization)]
    return {
        "lowercase": Named("Lowercase") in steps or any(step.lowercase for step in bert),
        "strip_accents": Named("StripAccents") in steps or any(step.strip_marks for step in bert),
        "handle_chinese_chars": any(step.space_cjk for step in bert),
    }


def _normalizer(checkpoint: Checkpoint) -> Json:
    """Returns a BertNormalizer's settings. A class's config wins over tokenizer.json."""
    step = checkpoint.folder.pipeline.get("normalizer")
    if step is not None and step["type"] != "BertNormalizer":
        step = None
    if not checkpoint.rebuilds:
        return step or dict.fromkeys(("clean_text", "lowercase", "handle_chinese_chars"), False)
    settings = checkpoint.settings
    named = {key: settings[name] for _, name, key in _NORMALIZER_OPTIONS if name in settings}
    if checkpoint.tokenizer_class.always_lowercases and not named.get("lowercase"):
        named.pop("lowercase", None)
    return (step or {}) | named


def _piece_ids(checkpoint: Checkpoint) -> dict[str, int]:
    folder, model = checkpoint.folder, checkpoint.model
    if model:
        ids = model["vocab"]
    else:
        lines = read_pieces(folder.first_of(MODEL_FILES), folder.limits)
        pieces = [line.rstrip(_WHITESPACE) for line in lines]
        checkpoint.check_blank_ending(pieces)
        ids = dict(zip(pieces, range(len(pieces)), strict=True))
    if not isinstance(ids, dict):
        raise TypeError("the vocabulary must be an object from piece to id")
    return ids


def has_bert_tokens(folder: Folder) -> bool:
    """Tells whether a checkpoint has the special tokens that `BertTokenizer` needs."""
    checkpoint = Checkpoint(folder, "WordPiece")
    tokens = checkpoint.special_tokens(ids := _piece_ids(checkpoint))
    added = {token.content for token in tokens.added.values()}
    needed = (
        tokens.roles.get(role, BERT.roles[role]) for role in ("sep_token", "pad_token", "cls_token")
    )
    return all(token in ids or token in added for token in needed)


def read_spec(
    folder: Folder, options_type: type[WordPieceOptions], keywords: dict[str, Any]
) -> Spec[WordPiece]:
    """Reads a checkpoint. `keywords` are the caller's options, which win over the files."""
    named = {role: keywords[option] for role, option in ROLE_OPTIONS.items() if option in keywords}
    checkpoint = Checkpoint(folder, "WordPiece", named)
    model, own_steps = checkpoint.model, _own_steps(checkpoint, keywords)
    normalizer = _normalizer(checkpoint) if own_steps is None else _summary(own_steps)
    ids = _piece_ids(checkpoint)
    given = given_ids(options_type(**keywords))
    tokens = checkpoint.special_tokens(ids, given=given)
    for role, token in named.items():
        if token not in ids and token not in given and not checkpoint.lists(token):
            raise lacks_token(folder.name, token, ROLE_OPTIONS[role])  # It may be misspelt.

    found: dict[str, Any] = {
        option: tokens.roles[role] for role, option in ROLE_OPTIONS.items() if role in tokens.roles
    }
    if model and not (checkpoint.rebuilds and found.get("unknown_token") in ids):
        found["unknown_token"] = model.get("unk_token", UNKNOWN_TOKEN)
    prefix = found["continuing_subword_prefix"] = model.get("continuing_subword_prefix", PREFIX)
    if checkpoint.rebuilds and prefix != PREFIX and "continuing_subword_prefix" not in keywords:
        folder.refuse(
            "continuing_subword_prefix",
            repr(prefix),
            f" for {checkpoint.tokenizer_class.name}, which drops it; pass it as a keyword",
        )
    found["max_input_chars_per_word"] = model.get("max_input_chars_per_word", 100)
    found["split_on_special_tokens"] = not checkpoint.settings.get("split_special_tokens")
    for option, _, key in _NORMALIZER_OPTIONS:
        if normalizer.get(key) is not None:
            found[option] = normalizer[key]
    options = BertOptions(**found | keywords)
    vocabulary = WordPieceVocabulary(
        ids,
        unknown_token=options.unknown_token,
        continuing_subword_prefix=options.continuing_subword_prefix,
        lowercase=options.lower_case_before_tokenization,
    )
    folder.limits.check_tokens(ids, len(vocabulary), folder.name)
    spec = make_spec(
        vocabulary, options, folder.name, tokens.added, needs_roles=options_type is BertOptions
    )

    steps, splitter = spec.model.normalization, _splitter(checkpoint)
    if isinstance(steps, BertNormalization):
        steps = replace(steps, clean=normalizer.get("clean_text") is not False)
        steps = steps if own_steps is None else own_steps
    if options.pre_tokenizer or not options.apply_basic_tokenization:
        splitter = spec.model.splitter
    decoding = _decoding(checkpoint, prefix)
    settled = replace(spec.model, normalization=steps, splitter=splitter, decoding=decoding)
    return read_shared(replace(spec, model=settled), checkpoint, tokens, len(vocabulary))


def spec_json(spec: Spec[WordPiece]) -> tuple[Json, Json]:
    """Returns the parts of tokenizer.json and of tokenizer_config.json that are WordPiece's own."""
    options, steps = spec.model.options, spec.model.normalization
    if callable(steps):
        raise ValueError(
            "a tokenizer with a Python normalizer cannot be saved in Hugging Face's format; "
            "pickle it instead"
        )
    pipeline: dict[str, Any] = {
        "normalizer": None,
        "pre_tokenizer": pre_tokenizer_json(spec.model.splitter),
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": options.unknown_token,
            "continuing_subword_prefix": options.continuing_subword_prefix,
            "max_input_chars_per_word": options.max_input_chars_per_word,
            "vocab": _saved_vocabulary(spec),
        },
    }
    if spec.model.decoding != "spaced":
        pipeline["decoder"] = {
            "type": "WordPiece",
            "prefix": options.continuing_subword_prefix,
            "cleanup": spec.model.decoding == "tidy",
        }
    config: dict[str, Any] = {}
    if isinstance(steps, BertNormalization):
        written = pipeline["normalizer"] = normalizer_json((steps,)) or {}
        config = {name: written[key] for _, name, key in _NORMALIZER_OPTIONS}
    elif steps is not None:
        pipeline["normalizer"] = normalizer_json(steps)
    config["tokenizer_class"] = _saved_class(spec)
    return pipeline, config


def _saved_vocabulary(spec: Spec[WordPiece]) -> dict[str, int]:
    """Returns the pieces to save, with any added tokens that transformers would misnumber.

    It numbers new added tokens by counting, so after a gap they must be pieces.
    """
    ids = dict(spec.model.vocabulary.ids)
    new = {token.content: i for i, token in sorted(spec.added.items()) if token.content not in ids}
    if [*new.values()] == [*range(len(ids), len(ids) + len(new))]:
        return ids
    if not set(ids.values()).isdisjoint(new.values()):
        raise ValueError(
            "this tokenizer cannot be saved: its vocabulary repeats pieces, so that some added "
            "tokens share their ids with pieces, and transformers would renumber the others"
        )
    return ids | new


def _saved_class(spec: Spec[WordPiece]) -> str:
    """Names a BERT class only if transformers would rebuild this very text stage from it."""
    known = CLASSES[spec.tokenizer_class or BERT.name]
    steps, options = spec.model.normalization, spec.model.options
    is_standard = (
        isinstance(steps, BertNormalization)
        and steps.clean
        and (steps.lowercase or not known.always_lowercases)
        and (spec.model.splitter.kind, spec.model.decoding) == ("bert", "tidy")
        and (options.continuing_subword_prefix, options.max_input_chars_per_word) == (PREFIX, 100)
        and spec.roles.get("unk_token") == options.unknown_token
    )
    return (known if is_standard else GENERIC).name
