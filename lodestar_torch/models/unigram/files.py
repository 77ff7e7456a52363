"""Reads a Unigram `Spec` from a Hugging Face checkpoint, and writes it back."""

from dataclasses import replace
from typing import NamedTuple

from ...checkpoint.classes import CAMEMBERT, CLASSES, DEBERTA, GENERIC, T5, XLM_R
from ...checkpoint.description import Checkpoint, SpecialTokens
from ...checkpoint.files import read_bytes
from ...checkpoint.folder import Folder
from ...checkpoint.tokens import content_of
from ...text.charsmap import SPACE_SYMBOL
from ...text.steps.normalizers import Precompiled, flattened
from ..base import Spec
from ..spec_files import Json, read_shared
from .model import Unigram
from .spec import make_spec
from .steps import (
    PREPEND,
    class_steps,
    read_charsmap,
    read_decoding,
    read_sentencepiece_rules,
    read_text_steps,
    steps_json,
)
from .vocabulary import (
    BYTE_PIECES,
    SentencePieceDecoding,
    SentencePieceNormalization,
    SentencePieceVocabulary,
    TextSteps,
    numbered,
    read_model,
)
from .vocabulary import SentencePieceType as Type

MODEL_FILES = (T5.model_file, XLM_R.model_file, DEBERTA.model_file, "tokenizer.model")

# These keys of the config are this package's own. tokenizer.json has no types of piece.
TYPES_KEY, _CONTROL_KEY = "sentencepiece_types", "split_on_special_tokens"
# If this is true, no steps are read as the rules of the `sentencepiece` package.
STEPS_KEY = "follows_tokenizers"
_STRUCTURAL_ROLES = ("bos_token", "eos_token", "sep_token", "pad_token", "cls_token")


class _Model(NamedTuple):
    """The pieces, by id, with the rules for text that their file gives."""

    texts: list[str]
    scores: list[float]
    types: list[Type]
    normalization: SentencePieceNormalization | TextSteps
    controls: list[str] | None = None  # Only a `.model` file lists these.


def _class_normalization(charsmap: bytes, prepends: bool) -> SentencePieceNormalization:
    """Returns the rules that transformers gives to T5 and XLM-R."""
    return SentencePieceNormalization(
        charsmap,
        run_of_spaces=None,
        trims_spaces=False,
        leading_space="if_missing" if prepends else "never",
        split="whitespace",
    )


def _spans_words(texts: list[str]) -> bool:
    return any(SPACE_SYMBOL in text[1:] for text in texts)


def _role_pieces(checkpoint: Checkpoint, *roles: str) -> list[str]:
    """Returns the tokens that the config, or else the class, gives to some roles."""
    named = {**checkpoint.tokenizer_class.roles, **checkpoint.settings}
    keys = (f"{role}_token" for role in roles)
    return [content_of(named[key] or checkpoint.folder.refuse(key, None)) for key in keys]


def _from_model_file(checkpoint: Checkpoint) -> _Model:
    """Returns the pieces as transformers numbers them."""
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
        bos, pad, eos, unk, mask = _role_pieces(checkpoint, "bos", "pad", "eos", "unk", "mask")
        first = [(piece, 0.0, Type.CONTROL) for piece in (bos, pad, eos)]
        entries = [*first, (unk, 0.0, Type.UNKNOWN), *entries[3:], (mask, 0.0, Type.NORMAL)]
    if known is CAMEMBERT:
        pad, unk, mask = _role_pieces(checkpoint, "pad", "unk", "mask")
        old_bos, old_eos, old_unk = CAMEMBERT.extras
        first = [(piece, 0.0, Type.NORMAL) for piece in (old_bos, pad, old_eos, unk)]
        entries = [*first, (old_unk, -100.0, Type.NORMAL), *entries[1:], (mask, 0.0, Type.NORMAL)]
    entries += [(piece, 0.0, Type.NORMAL) for piece in reversed(checkpoint.sentinels)]
    texts, scores, types = map(list, zip(*entries, strict=True))
    if known.has_own_steps:
        model = _with_own_steps(checkpoint, texts, scores, types, normalization.charsmap)
        return model._replace(controls=controls)
    return _Model(texts, scores, types, normalization, controls)


def _with_own_steps(
    checkpoint: Checkpoint,
    texts: list[str],
    scores: list[float],
    types: list[Type],
    charsmap: bytes,
) -> _Model:
    """Returns the model of a class that keeps only the pieces, their scores and the map."""
    known, unknown = checkpoint.tokenizer_class, _role_pieces(checkpoint, "unk")[0]
    unk_id = texts.index(unknown) if unknown in texts else -1
    # CamemBERT looks its unknown piece up by name, and so does DeBERTa if that has no score.
    if unk_id < 0 or not (known is CAMEMBERT or (known is DEBERTA and not scores[unk_id])):
        unk_id = types.index(Type.UNKNOWN) if Type.UNKNOWN in types else -1
        _check_unknown_id(checkpoint, unk_id)
    types = [Type.UNKNOWN if i == unk_id else Type.NORMAL for i in range(len(texts))]
    return _Model(texts, scores, types, class_steps(known, checkpoint.settings, charsmap))


def _check_unknown_id(checkpoint: Checkpoint, unk_id: int | None) -> None:
    """Refuses a model whose class would take another piece for the unknown one."""
    known, taken = checkpoint.tokenizer_class, checkpoint.tokenizer_class.unknown_id
    if known is DEBERTA:
        taken = checkpoint.settings.get("unk_id", taken) if checkpoint.model else unk_id
    if unk_id != taken:
        checkpoint.folder.refuse("unk_id", unk_id, f" for {known.name}, which takes it for {taken}")


def _from_pipeline(checkpoint: Checkpoint) -> _Model:
    folder, model, known = checkpoint.folder, checkpoint.model, checkpoint.tokenizer_class
    texts, scores = [piece for piece, _ in model["vocab"]], [score for _, score in model["vocab"]]
    types, unk_id = [Type.NORMAL] * len(texts), model.get("unk_id")
    if unk_id is not None:
        if type(unk_id) is not int or not 0 <= unk_id < len(texts):
            folder.refuse("unk_id", unk_id)
        types[unk_id] = Type.UNKNOWN
    if known.has_own_steps:
        return _with_own_steps(checkpoint, texts, scores, types, read_charsmap(folder, known))
    if checkpoint.rebuilds and TYPES_KEY not in checkpoint.settings:
        _check_unknown_id(checkpoint, unk_id)
        return _Model(
            texts, scores, types, _class_normalization(read_charsmap(folder, known), True)
        )
    # The file is followed as it stands, or it was saved here, with a model's own rules.
    if model.get("byte_fallback") and unk_id is not None:
        types = [Type.BYTE if t in BYTE_PIECES else k for t, k in zip(texts, types, strict=True)]
    is_sentencepiece = unk_id is not None and len(set(texts)) == len(texts)
    has_rules = is_sentencepiece and not checkpoint.settings.get(STEPS_KEY)
    rules = read_sentencepiece_rules(folder) if has_rules else None
    return _Model(
        texts, scores, types, rules or read_text_steps(folder, reparses_scores=not folder.is_live)
    )


def _settle_types(
    checkpoint: Checkpoint, model: _Model, ids: dict[str, int], tokens: SpecialTokens
) -> None:
    """Gives their types to the pieces whose file has none for them."""
    types, size = model.types, len(model.types)
    if TYPES_KEY in checkpoint.settings:
        # They are listed by text, since the config can outlive the ids. Older folders list ids.
        listed = {
            ids.get(piece, -1) if isinstance(piece, str) else piece: Type[kind]
            for kind, pieces in checkpoint.settings[TYPES_KEY].items()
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
) -> tuple[SentencePieceNormalization | TextSteps, SentencePieceDecoding | None]:
    """Returns the normalization, and the decoding unless it is the one that goes with that."""
    own = model.normalization
    if not checkpoint.rebuilds:
        return own, read_decoding(checkpoint.folder)
    if isinstance(own, TextSteps):
        return own, None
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
    """Reads a checkpoint. `find_control` is the caller's `split_on_special_tokens`, which wins."""
    checkpoint = Checkpoint(folder, "Unigram")
    settings = checkpoint.settings
    model = (_from_pipeline if checkpoint.model else _from_model_file)(checkpoint)
    size = len(model.texts)
    ids = dict(zip(model.texts, range(size), strict=True))
    folder.limits.check_tokens(ids, size, folder.name)
    if len(ids) < size and not isinstance(model.normalization, TextSteps):
        raise ValueError(f"{folder.name}: the vocabulary holds a piece twice")
    tokens = checkpoint.special_tokens(ids, count=size, controls=model.controls)
    if (
        any(token.normalized for token in tokens.added.values())
        and PREPEND in flattened(folder.pipeline.get("normalizer"), "normalizers")
        and not (checkpoint.rebuilds or TYPES_KEY in settings)
    ):
        folder.refuse("normalizer", "Prepend", " with added tokens that are normalized")
    _settle_types(checkpoint, model, ids, tokens)
    has_unknown = Type.UNKNOWN in model.types
    if not (has_unknown or isinstance(model.normalization, TextSteps)):
        raise ValueError(f"{folder.name}: the model has no unknown piece")
    role_ids = (tokens.role_ids.get(f"{role}_token", -1) for role in ("bos", "eos", "pad"))
    vocabulary = SentencePieceVocabulary(
        numbered(model.texts, model.scores),
        model.types,
        model.types.index(Type.UNKNOWN) if has_unknown else -1,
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
    own_keys = TYPES_KEY, _CONTROL_KEY, STEPS_KEY
    return replace(spec, carried={k: v for k, v in spec.carried.items() if k not in own_keys})


def spec_json(spec: Spec[Unigram]) -> tuple[Json, Json]:
    """Returns the parts of tokenizer.json and of tokenizer_config.json that are Unigram's own."""
    vocabulary, steps = spec.model.vocabulary, spec.model.normalization
    if (
        not isinstance(steps, TextSteps)
        and steps.leading_space == "always"
        and not steps.trims_spaces
    ):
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
            "unk_id": vocabulary.unk_id if vocabulary.unk_id >= 0 else None,
            "byte_fallback": has_bytes,
            "vocab": [[piece, score] for piece, score, _ in vocabulary.pieces],
        },
    }
    config = {"tokenizer_class": _saved_class(spec), TYPES_KEY: types}
    flags = {_CONTROL_KEY: spec.model.find_control, STEPS_KEY: isinstance(steps, TextSteps)}
    return pipeline, config | dict.fromkeys(filter(flags.get, flags), True)


def _saved_class(spec: Spec[Unigram]) -> str:
    """Returns the checkpoint's class only if transformers would rebuild this model from it."""
    known = CLASSES[spec.tokenizer_class or GENERIC.name]
    vocabulary, steps = spec.model.vocabulary, spec.model.normalization
    if isinstance(steps, TextSteps):
        maps = [step.charsmap for step in steps.normalizer if isinstance(step, Precompiled)]
        is_standard = known.has_own_steps and steps == class_steps(
            known, spec.carried, b"".join(maps)
        )
        is_standard &= spec.roles.get("unk_token") == vocabulary.pieces[vocabulary.unk_id].piece
    else:
        is_standard = steps.split == "whitespace" and vocabulary.unk_id == known.unknown_id
    return (known if is_standard and Type.BYTE not in vocabulary.types else GENERIC).name
