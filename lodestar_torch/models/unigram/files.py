"""Reads a Unigram `Spec` from a Hugging Face checkpoint, and writes it back."""

from dataclasses import replace
from typing import NamedTuple

from ...checkpoint.classes import CLASSES, GENERIC, T5, XLM_R
from ...checkpoint.description import Checkpoint, SpecialTokens
from ...checkpoint.files import read_bytes
from ...checkpoint.folder import Folder
from ...checkpoint.tokens import content_of
from ...text.charsmap import SPACE_SYMBOL
from ..base import Spec
from ..spec_files import Json, read_shared
from .model import Unigram
from .spec import make_spec
from .steps import (
    PREPEND,
    flattened,
    read_charsmap,
    read_decoding,
    read_normalization,
    steps_json,
)
from .vocabulary import (
    BYTE_PIECES,
    SentencePieceDecoding,
    SentencePieceNormalization,
    SentencePieceVocabulary,
    numbered,
    read_model,
)
from .vocabulary import SentencePieceType as Type

MODEL_FILES = (T5.model_file, XLM_R.model_file, "tokenizer.model")

# These two keys of the config are this package's own. tokenizer.json has no types of piece.
_TYPES_KEY, _CONTROL_KEY = "sentencepiece_types", "split_on_special_tokens"
_STRUCTURAL_ROLES = ("bos_token", "eos_token", "sep_token", "pad_token", "cls_token")


class _Model(NamedTuple):
    """The pieces, by id, with the rules for text that their file gives."""

    texts: list[str]
    scores: list[float]
    types: list[Type]
    normalization: SentencePieceNormalization
    controls: list[str] | None = None  # Only a `.model` file lists these.


def _class_normalization(charsmap: bytes, prepends: bool) -> SentencePieceNormalization:
    """The rules that transformers gives to T5 and XLM-R."""
    return SentencePieceNormalization(
        charsmap,
        run_of_spaces=None,
        trims_spaces=False,
        leading_space="if_missing" if prepends else "never",
        split="whitespace",
    )


def _spans_words(texts: list[str]) -> bool:
    return any(SPACE_SYMBOL in text[1:] for text in texts)


def _from_model_file(checkpoint: Checkpoint) -> _Model:
    """The pieces as transformers numbers them."""
    folder, known = checkpoint.folder, checkpoint.tokenizer_class
    path = folder.first_of(["tokenizer.model", known.model_file or T5.model_file, *MODEL_FILES])
    if known is GENERIC:
        raise ValueError(
            f"{folder.name} names no tokenizer class, so its template is unknown; "
            f"load {path} with create()"
        )
    vocabulary, normalization = read_model(
        read_bytes(path, folder.limits), str(path), folder.limits
    )
    entries = [
        (piece, score, kind)
        for (piece, score, _), kind in zip(vocabulary.pieces, vocabulary.types, strict=True)
    ]
    controls = [piece for piece, _, kind in entries if kind == Type.CONTROL]
    if known is XLM_R:
        bos, pad, eos, unk, mask = (
            content_of(
                checkpoint.settings.get(role, known.roles[role]) or folder.refuse(role, None)
            )
            for role in ("bos_token", "pad_token", "eos_token", "unk_token", "mask_token")
        )
        first = [(piece, 0.0, Type.CONTROL) for piece in (bos, pad, eos)]
        entries = [*first, (unk, 0.0, Type.UNKNOWN), *entries[3:], (mask, 0.0, Type.NORMAL)]
    entries += [(piece, 0.0, Type.NORMAL) for piece in reversed(checkpoint.sentinels)]
    texts, scores, types = map(list, zip(*entries, strict=True))
    return _Model(texts, scores, types, normalization, controls)


def _from_pipeline(checkpoint: Checkpoint) -> _Model:
    folder, model, known = checkpoint.folder, checkpoint.model, checkpoint.tokenizer_class
    texts, scores = [piece for piece, _ in model["vocab"]], [score for _, score in model["vocab"]]
    types = [Type.NORMAL] * len(texts)
    unk_id = model["unk_id"]
    if type(unk_id) is not int or not 0 <= unk_id < len(texts):
        folder.refuse("unk_id", unk_id)
    if checkpoint.rebuilds and _TYPES_KEY not in checkpoint.settings:
        if unk_id != known.unknown_id:
            folder.refuse(
                "unk_id", unk_id, f" for {known.name}, which takes it for {known.unknown_id}"
            )
        normalization = _class_normalization(read_charsmap(folder), True)
    else:  # The file is followed as it stands, or it was saved here, with a model's own rules.
        normalization = read_normalization(folder)
        if model.get("byte_fallback"):
            types = [Type.BYTE if text in BYTE_PIECES else Type.NORMAL for text in texts]
    types[unk_id] = Type.UNKNOWN
    return _Model(texts, scores, types, normalization)


def _settle_types(
    checkpoint: Checkpoint, model: _Model, ids: dict[str, int], tokens: SpecialTokens
) -> None:
    """Gives their types to the pieces whose file has none for them."""
    types, size = model.types, len(model.types)
    if _TYPES_KEY in checkpoint.settings:
        # They are listed by text, since the config can outlive the ids. Older folders list ids.
        listed = {
            ids.get(piece, -1) if isinstance(piece, str) else piece: Type[kind]
            for kind, pieces in checkpoint.settings[_TYPES_KEY].items()
            for piece in pieces
        }
    else:
        # A special piece has no score. It is a control piece if it marks a row's structure, and
        # otherwise for text to use. A token beyond the pieces was added by a user, and is neither.
        unscored = {
            i for i, t in tokens.added.items() if t.special and i < size and not model.scores[i]
        }
        template = checkpoint.template(tokens)
        structural = unscored & {*map(tokens.role_ids.get, _STRUCTURAL_ROLES)}
        structural |= {slot.id for slot in template.single.slots + template.pair.slots}
        listed = dict.fromkeys(unscored, Type.USER_DEFINED) | dict.fromkeys(
            structural, Type.CONTROL
        )
    for i, kind in listed.items():
        if 0 <= i < size and types[i] == Type.NORMAL:
            types[i] = kind


def _text_rules(
    checkpoint: Checkpoint, model: _Model
) -> tuple[SentencePieceNormalization, SentencePieceDecoding | None]:
    """The normalization, and the decoding unless it is the one that goes with that."""
    own = model.normalization
    if not checkpoint.rebuilds:
        return own, read_decoding(checkpoint.folder)
    known = checkpoint.tokenizer_class
    prepends = not known.reads_prefix_space or checkpoint.settings.get("add_prefix_space", True)
    is_usual = own.split == "whitespace" or (
        own.trims_spaces and own.leading_space == "always" and not _spans_words(model.texts)
    )
    # transformers would drop the unusual rules that a model was trained with, so they are kept.
    if is_usual or not prepends:
        return _class_normalization(own.charsmap, bool(prepends)), None
    return own, None


def read_spec(folder: Folder, find_control: bool | None) -> Spec[Unigram]:
    """`find_control` is the caller's `split_on_special_tokens`, which wins over the files."""
    checkpoint = Checkpoint(folder, "Unigram")
    settings = checkpoint.settings
    model = (_from_pipeline if checkpoint.model else _from_model_file)(checkpoint)
    size = len(model.texts)
    ids = dict(zip(model.texts, range(size), strict=True))
    folder.limits.check_tokens(ids, size, folder.name)
    if len(ids) < size:
        raise ValueError(f"{folder.name}: the vocabulary holds a piece twice")
    tokens = checkpoint.special_tokens(ids, controls=model.controls)
    if (
        any(token.normalized for token in tokens.added.values())
        and PREPEND in flattened(folder.pipeline.get("normalizer"), "normalizers")
        and not (checkpoint.rebuilds or _TYPES_KEY in settings)
    ):
        folder.refuse("normalizer", "Prepend", " with added tokens that are normalized")
    _settle_types(checkpoint, model, ids, tokens)
    if Type.UNKNOWN not in model.types:
        raise ValueError(f"{folder.name}: the model has no unknown piece")
    role_ids = (tokens.role_ids.get(f"{role}_token", -1) for role in ("bos", "eos", "pad"))
    vocabulary = SentencePieceVocabulary(
        numbered(model.texts, model.scores),
        model.types,
        model.types.index(Type.UNKNOWN),
        *(i if i < size else -1 for i in role_ids),
    )
    normalization, decoding = _text_rules(checkpoint, model)
    spec = make_spec(vocabulary, normalization)
    finds = bool(settings.get(_CONTROL_KEY) if find_control is None else find_control)
    spec = replace(
        spec,
        added=tokens.added,
        model=replace(spec.model, decoding=decoding or spec.model.decoding, find_control=finds),
        find_special=find_control or not settings.get("split_special_tokens"),
    )
    spec = read_shared(spec, checkpoint, tokens, size)
    own_keys = _TYPES_KEY, _CONTROL_KEY
    return replace(spec, carried={k: v for k, v in spec.carried.items() if k not in own_keys})


def spec_json(spec: Spec[Unigram]) -> tuple[Json, Json]:
    """The parts of tokenizer.json and of tokenizer_config.json that are Unigram's own."""
    vocabulary, steps = spec.model.vocabulary, spec.model.normalization
    if steps.leading_space == "always" and not steps.trims_spaces:
        for token in spec.added.values():
            if token.normalized and (
                token.content[0].isspace() or token.content[0] == SPACE_SYMBOL
            ):
                raise ValueError(
                    f"the added token {token.content!r} cannot be saved, since transformers would "
                    "double its first space; give it normalized=False"
                )
    texts, has_bytes = [piece.piece for piece in vocabulary.pieces], Type.BYTE in vocabulary.types
    types: dict[str, list[str]] = {}
    for text, kind in zip(texts, vocabulary.types, strict=True):
        if kind in (Type.CONTROL, Type.UNUSED, Type.USER_DEFINED):
            types.setdefault(Type(kind).name, []).append(text)
    pipeline = {
        **steps_json(steps, spec.model.decoding, SPACE_SYMBOL in texts and not _spans_words(texts)),
        "model": {
            "type": "Unigram",
            "unk_id": vocabulary.unk_id,
            "byte_fallback": has_bytes,
            "vocab": [[piece, score] for piece, score, _ in vocabulary.pieces],
        },
    }
    known = CLASSES[spec.tokenizer_class or GENERIC.name]
    is_standard = steps.split == "whitespace" and not has_bytes
    is_standard &= vocabulary.unk_id == known.unknown_id
    config = {"tokenizer_class": (known if is_standard else GENERIC).name, _TYPES_KEY: types}
    return pipeline, config | ({_CONTROL_KEY: True} if spec.model.find_control else {})
