"""Reads a byte-level BPE `Spec` from a Hugging Face checkpoint, and writes it back."""

from dataclasses import replace
from typing import Any

from ...checkpoint.classes import CLASSES, GENERIC, ROBERTA
from ...checkpoint.description import Checkpoint
from ...checkpoint.folder import Folder
from ...checkpoint.template import Template
from ...text.steps.normalizers import normalizer_json, read_normalizer
from ..base import RowSettings, Spec
from ..spec_files import Json, read_shared
from .model import BPE
from .vocabulary import Vocabulary, read_merges

MERGES_FILE = "merges.txt"
MODEL_FILES = (ROBERTA.model_file, MERGES_FILE)

# Each of these makes another kind of BPE, unless it is unset.
_OTHER_KINDS = (
    "dropout",
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "byte_fallback",
    "ignore_merges",
)
# transformers tidies decoded BPE text only if this is set as well as its usual setting.
TIDY_KEY = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"


def _vocabulary(checkpoint: Checkpoint) -> Vocabulary:
    folder, model = checkpoint.folder, checkpoint.model
    if model:
        return Vocabulary.of(model["vocab"], model["merges"], folder.name, folder.limits)
    if checkpoint.tokenizer_class is GENERIC:
        raise ValueError(
            f"{folder.name} names no tokenizer class, so its template is unknown; "
            "load its vocab.json and merges.txt with ByteLevelBPETokenizer.create()"
        )
    ids = folder.json(folder.first_of([ROBERTA.model_file]).name)
    merges = read_merges(folder.first_of([MERGES_FILE]), folder.limits)
    return Vocabulary.of(ids, merges, folder.name, folder.limits)


def _byte_level(folder: Folder, what: str, step: Json | None, key: str) -> Json:
    """Returns a component that is ByteLevel, by itself or as the only step of a sequence."""
    while step and step["type"] == "Sequence" and len(step[key]) == 1:
        [step] = step[key]
    if not step or step["type"] != "ByteLevel":
        names = [inner["type"] for inner in step.get(key, [step])] if step else ["None"]
        folder.refuse(what, " then ".join(names), " with BPE, which must be byte-level")
    return step


def _as_in_the_file(checkpoint: Checkpoint, vocabulary: Vocabulary) -> BPE:
    folder, pipeline = checkpoint.folder, checkpoint.folder.pipeline
    for key in filter(checkpoint.model.get, _OTHER_KINDS):
        folder.refuse("BPE setting", f"{key}={checkpoint.model[key]!r}")
    split = _byte_level(folder, "pre-tokenizer", pipeline.get("pre_tokenizer"), "pretokenizers")
    decoder = pipeline.get("decoder")
    return BPE(
        vocabulary,
        read_normalizer(pipeline.get("normalizer"), folder.refuse),
        adds_space=bool(split["add_prefix_space"]),
        splits=bool(split.get("use_regex", True)),
        joins=bool(decoder and _byte_level(folder, "decoder", decoder, "decoders")),
    )


def bare_spec(model: BPE) -> Spec[BPE]:
    """Returns the spec of a model without special tokens or a template."""
    rows = RowSettings(Template(), 0, input_names=("input_ids", "attention_mask"))
    return Spec(model=model, added={}, roles={}, rows=rows)


def read_spec(folder: Folder, keywords: dict[str, bool]) -> Spec[BPE]:
    """Reads a checkpoint. `keywords` are the caller's options, which win over the files."""
    checkpoint = Checkpoint(folder, "BPE", keywords)
    settings, vocabulary = checkpoint.settings, _vocabulary(checkpoint)
    if checkpoint.rebuilds:
        model = BPE(vocabulary, adds_space=bool(settings.get("add_prefix_space")))
    else:
        model = _as_in_the_file(checkpoint, vocabulary)
        model = replace(model, adds_space=keywords.get("add_prefix_space", model.adds_space))
    tokens = checkpoint.special_tokens(vocabulary.ids)
    finds = keywords.get("split_on_special_tokens", not settings.get("split_special_tokens"))
    spec = replace(bare_spec(model), added=tokens.added, find_special=finds)
    spec = read_shared(spec, checkpoint, tokens, max(vocabulary.ids.values()) + 1)
    return replace(
        spec,
        tidies_text=spec.tidies_text and bool(settings.get(TIDY_KEY)),
        carried={k: v for k, v in spec.carried.items() if k != "split_on_special_tokens"},
    )


def spec_json(spec: Spec[BPE]) -> tuple[Json, Json]:
    """Returns the parts of tokenizer.json and of tokenizer_config.json that are BPE's own."""
    model, template = spec.model, spec.rows.template
    byte_level = {"type": "ByteLevel", "add_prefix_space": model.adds_space, "trim_offsets": True}
    pipeline = {
        "normalizer": normalizer_json(model.normalization),
        "pre_tokenizer": byte_level | {"use_regex": model.splits},
        "decoder": byte_level if model.joins else None,
        "model": {"type": "BPE", "vocab": model.ids, "merges": model.vocabulary.pairs()},
    }
    # transformers rebuilds a class's own text stage, so any other is saved without the class.
    is_standard = model.splits and model.joins and not model.normalization
    known = CLASSES[spec.tokenizer_class or GENERIC.name] if is_standard else GENERIC
    config: dict[str, Any] = {"tokenizer_class": known.name, "add_prefix_space": model.adds_space}
    if known.frame_settings:
        config["trim_offsets"] = template.trims_offsets
    return pipeline, config | ({TIDY_KEY: True} if spec.tidies_text else {})
