"""A `WordPieceSpec` from a Hugging Face checkpoint, and back."""

import re
from dataclasses import replace
from typing import Any

from ..text.classes import Splitter, portable_pattern, splitter_for_portable
from ..text.rules import BertNormalization
from ..vocab.checkpoint import GENERIC_CLASS, Checkpoint
from ..vocab.template import Template
from ..vocab.wordpiece import WordPieceVocabulary, read_pieces
from .options import PREFIX, UNKNOWN_TOKEN, BertOptions, WordPieceOptions
from .spec import WordPieceSpec, read_shared
from .wordpiece_spec import ROLE_OPTIONS, make_spec

MODEL_FILES = ("vocab.txt",)

# transformers builds these classes with BERT's text stage, whatever tokenizer.json holds.
_BERT_CLASSES = re.compile(
    r"(Bert|DistilBert|MPNet|Electra|ConvBert|MobileBert|SqueezeBert|RetriBert|LayoutLM|Lxmert|Realm"
    r"|DPR(Context|Question)Encoder)Tokenizer"
)
_CLASS_OF_MODEL = {
    "bert": "BertTokenizer",
    "distilbert": "DistilBertTokenizer",
    "mpnet": "MPNetTokenizer",
}
# Their vocab.txt looks like BERT's, but they split text in other ways.
_OTHER_MODELS = {
    "bert-japanese",
    "roformer",
    "roc_bert",
    "funnel",
    "splinter",
    "prophetnet",
    "tapas",
    "esm",
    "bertweet",
    "phobert",
}
_MPNET_ROLES = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "cls_token": "<s>",
    "mask_token": "<mask>",
}
_SPLITTERS = {
    "BertPreTokenizer": Splitter("bert"),
    "WhitespaceSplit": Splitter("whitespace"),
    "Whitespace": Splitter("hugging_face_whitespace"),
}
# An option, its key in tokenizer_config.json, and its key in a BertNormalizer.
_NORMALIZER_OPTIONS = (
    ("lower_case_before_tokenization", "do_lower_case", "lowercase"),
    ("remove_non_spacing_marks", "strip_accents", "strip_accents"),
    ("individually_tokenize_cjk", "tokenize_chinese_chars", "handle_chinese_chars"),
)
_KEPT_MATCHES = {"type": "Split", "behavior": "Removed", "invert": True}


def _class_of(checkpoint: Checkpoint) -> str | None:
    model_type = checkpoint.model_config.get("model_type")
    name = checkpoint.tokenizer_class or _CLASS_OF_MODEL.get(model_type or "")
    if name not in (None, GENERIC_CLASS) and not _BERT_CLASSES.fullmatch(name or ""):
        checkpoint.refuse("tokenizer class", name)
    if name is None and model_type in _OTHER_MODELS:
        checkpoint.refuse("model type", model_type)
    return name


def _splitter(checkpoint: Checkpoint) -> Splitter | None:
    if (step := checkpoint.pipeline.get("pre_tokenizer")) is None:
        return None
    splitter = _SPLITTERS.get(step["type"])
    if _KEPT_MATCHES.items() <= step.items():
        splitter = splitter_for_portable(step["pattern"].get("Regex", ""))
    return splitter or checkpoint.refuse("pre-tokenizer", step["type"])


def _decoding(checkpoint: Checkpoint, prefix: str, is_bert_class: bool) -> str:
    if (step := checkpoint.pipeline.get("decoder")) is None:
        return "tidy" if is_bert_class else "spaced"
    if step["type"] != "WordPiece" or step["prefix"] != prefix:
        checkpoint.refuse("decoder", step)
    return "tidy" if step["cleanup"] else "joined"


def read_spec(
    checkpoint: Checkpoint, options_type: type[WordPieceOptions], keywords: dict[str, Any]
) -> WordPieceSpec:
    """`keywords` win over tokenizer_config.json, and that over tokenizer.json."""
    config, pipeline = checkpoint.config, checkpoint.pipeline
    model, normalizer = checkpoint.model_section("WordPiece"), pipeline.get("normalizer") or {}
    if normalizer and normalizer["type"] != "BertNormalizer":
        checkpoint.refuse("normalizer", normalizer["type"])
    tokenizer_class, splitter = _class_of(checkpoint), _splitter(checkpoint)
    is_bert_class = not pipeline or tokenizer_class not in (None, GENERIC_CLASS)
    is_mpnet = tokenizer_class == "MPNetTokenizer"

    roles = (_MPNET_ROLES if is_mpnet else {}) | checkpoint.roles()
    found: dict[str, Any] = {"unknown_token": model.get("unk_token", UNKNOWN_TOKEN)}
    found |= {option: roles[role] for role, option in ROLE_OPTIONS.items() if role in roles}
    found["continuing_subword_prefix"] = model.get("continuing_subword_prefix", PREFIX)
    found["max_input_chars_per_word"] = model.get("max_input_chars_per_word", 100)
    found["split_on_special_tokens"] = not config.get("split_special_tokens")
    if not (normalizer or is_bert_class):
        normalizer = {"clean_text": False, "lowercase": False, "handle_chinese_chars": False}
    for option, config_key, normalizer_key in _NORMALIZER_OPTIONS:
        if (value := config.get(config_key, normalizer.get(normalizer_key))) is not None:
            found[option] = value
    options = BertOptions(**found | keywords)
    roles |= {
        role: getattr(options, option)
        for role, option in ROLE_OPTIONS.items()
        if role in roles or option in keywords or is_bert_class
    }

    if pipeline:
        pieces = model["vocab"]
    else:
        pieces = read_pieces(checkpoint.model_file or "", checkpoint.limits)
    vocabulary = WordPieceVocabulary(
        pieces,
        unknown_token=options.unknown_token,
        continuing_subword_prefix=options.continuing_subword_prefix,
        lowercase=options.lower_case_before_tokenization,
    )
    checkpoint.limits.check_tokens(vocabulary.ids, len(vocabulary), checkpoint.name)
    added = checkpoint.added_tokens(vocabulary.ids, len(vocabulary), roles)
    spec = make_spec(
        vocabulary, options, checkpoint.name, added, needs_roles=options_type is BertOptions
    )

    if isinstance(spec.normalization, BertNormalization):
        spec = replace(
            spec,
            normalization=replace(
                spec.normalization, clean=normalizer.get("clean_text") is not False
            ),
        )
    if (
        options.apply_basic_tokenization
        and not options.pre_tokenizer
        and (splitter or not is_bert_class)
    ):
        spec = replace(spec, splitter=splitter or Splitter("none"))
    template = checkpoint.template()
    ends = [slot.id for slot in template.single.slots] if template else []
    is_usual = len(ends) == 2 and template in (
        Template.bert(*ends),
        Template.roberta(ends[0], ends[1]),
    )
    if is_bert_class and (template is None or is_usual):  # the config's tokens win over the file's
        [start], [end] = spec.rows.template.single.before, spec.rows.template.single.after
        template = (
            Template.roberta if is_mpnet or (template and template.trims_offsets) else Template.bert
        )(start.id, end.id)
    takes_types = checkpoint.model_config.get("model_type") not in ("distilbert", "mpnet")
    takes_types &= not is_mpnet and tokenizer_class != "DistilBertTokenizer"
    spec = replace(
        spec,
        decoding=_decoding(checkpoint, found["continuing_subword_prefix"], is_bert_class),
        tokenizer_class=tokenizer_class,
    )
    return read_shared(spec, checkpoint, template or Template(), takes_types, roles)


def _splitter_json(splitter: Splitter) -> dict[str, Any] | None:
    if splitter.kind == "none":
        return None
    for name, known in _SPLITTERS.items():
        if splitter == known:
            return {"type": name}
    return {**_KEPT_MATCHES, "pattern": {"Regex": portable_pattern(splitter)}}


def spec_json(spec: WordPieceSpec) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parts of tokenizer.json and of tokenizer_config.json that are WordPiece's own."""
    options, steps = spec.options, spec.normalization
    if callable(steps):
        raise ValueError(
            "a tokenizer with a Python normalizer cannot be saved in Hugging Face's format; "
            "pickle it instead"
        )
    pipeline: dict[str, Any] = {
        "normalizer": None,
        "pre_tokenizer": _splitter_json(spec.splitter),
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": options.unknown_token,
            "continuing_subword_prefix": options.continuing_subword_prefix,
            "max_input_chars_per_word": options.max_input_chars_per_word,
            "vocab": _saved_vocabulary(spec),
        },
    }
    if spec.decoding != "spaced":
        pipeline["decoder"] = {
            "type": "WordPiece",
            "prefix": options.continuing_subword_prefix,
            "cleanup": spec.decoding == "tidy",
        }
    config: dict[str, Any] = {}
    if steps is not None:
        pipeline["normalizer"] = {"type": "BertNormalizer", "clean_text": steps.clean}
        values = (
            steps.lowercase,
            None if steps.strip_marks == steps.lowercase else steps.strip_marks,
            steps.space_cjk,
        )
        for (_, config_key, normalizer_key), value in zip(_NORMALIZER_OPTIONS, values, strict=True):
            config[config_key] = pipeline["normalizer"][normalizer_key] = value
    config["tokenizer_class"] = _saved_class(spec)
    return pipeline, config


def _saved_vocabulary(spec: WordPieceSpec) -> dict[str, int]:
    """transformers numbers new added tokens by counting, so after a gap they must be pieces."""
    ids = dict(spec.vocabulary.ids)
    new = {token.content: i for i, token in sorted(spec.added.items()) if token.content not in ids}
    return ids if [*new.values()] == [*range(len(ids), len(ids) + len(new))] else ids | new


def _saved_class(spec: WordPieceSpec) -> str:
    """One of BERT's classes only if transformers would rebuild this very tokenizer from it."""
    name, template = spec.tokenizer_class or "BertTokenizer", spec.rows.template
    ends = [slot.id for slot in template.single.slots]
    is_standard = (
        isinstance(spec.normalization, BertNormalization)
        and spec.normalization.clean
        and (spec.splitter.kind, spec.decoding) == ("bert", "tidy")
        and (spec.options.continuing_subword_prefix, spec.options.max_input_chars_per_word)
        == (PREFIX, 100)
        and len(ends) == 2
        and template == (Template.roberta if name == "MPNetTokenizer" else Template.bert)(*ends)
    )
    return name if is_standard else GENERIC_CLASS
