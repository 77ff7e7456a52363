"""Settles a vocabulary and options into a `Spec`."""

from collections.abc import Mapping
from dataclasses import replace

from ...checkpoint.template import Template
from ...text.added import AddedToken
from ...text.classes import Splitter
from ...text.steps.normalizers import BertNormalization
from ...text.trie import MOST_IDS
from ..base import RowSettings, Spec
from .model import WordPiece
from .options import BertOptions, WordPieceOptions
from .vocabulary import WordPieceVocabulary

ROLE_OPTIONS = {
    "unk_token": "unknown_token",
    "sep_token": "separator_token",
    "pad_token": "padding_token",
    "cls_token": "classification_token",
    "mask_token": "masking_token",
}


def lacks_token(name: str, token: str, option: str) -> ValueError:
    """Makes the error for a special token that the source `name` does not hold."""
    return ValueError(
        f"{name} lacks the special token {token!r}; if it has another, pass it as {option}"
    )


def given_ids(options: WordPieceOptions) -> dict[str, int]:
    """Returns the special tokens that the options give ids to."""
    from_splitter = options.pre_tokenizer.special_tokens if options.pre_tokenizer else {}
    return {**from_splitter, **(options.special_tokens or {})}


def _with_special(
    added: Mapping[int, AddedToken], options: WordPieceOptions, ids: Mapping[str, int]
) -> dict[int, AddedToken]:
    """Adds the special tokens that the options give ids to."""
    result, taken = dict(added), None
    for content, token_id in given_ids(options).items():
        taken = taken or {i: piece for piece, i in ids.items()} | {
            i: t.content for i, t in added.items()
        }
        if not content or not isinstance(token_id, int) or not 0 <= token_id < MOST_IDS:
            raise ValueError(f"special token {content!r} cannot have the id {token_id!r}")
        if ids.get(content, token_id) != token_id:
            raise ValueError(
                f"special token {content!r} is given id {token_id}, "
                f"but has {ids[content]} in the vocabulary"
            )
        if taken.setdefault(token_id, content) != content:
            raise ValueError(
                f"special token {content!r} is given id {token_id}, "
                f"which belongs to {taken[token_id]!r}"
            )
        result[token_id] = AddedToken(content, special=True)
    return result


def make_spec(
    vocabulary: WordPieceVocabulary,
    options: WordPieceOptions,
    name: str,
    listed: Mapping[int, AddedToken] | None = None,
    *,
    needs_roles: bool = True,
) -> Spec[WordPiece]:
    """Makes a spec, which has BERT's text stage and template if the options are `BertOptions`.

    `name` is what messages call the source, and `listed` holds a checkpoint's added tokens.
    """
    ids = vocabulary.ids
    if options.unknown_token not in ids:
        raise ValueError(
            f"{name} lacks the unknown token {options.unknown_token!r}; if it has another, "
            "pass it as unknown_token"
        )
    added = _with_special(listed or {}, options, ids)
    known = {token.content: token_id for token_id, token in added.items()}
    splitter = options.pre_tokenizer.splitter if options.pre_tokenizer else Splitter("whitespace")
    model = WordPiece(vocabulary, options, options.normalizer, splitter)
    spec = Spec(
        model=model,
        added=added,
        roles={"unk_token": options.unknown_token},
        rows=RowSettings(Template(), padding_id=known.get("[PAD]", ids.get("[PAD]", 0))),
    )
    if not isinstance(options, BertOptions):
        return spec

    roles, role_ids = {}, {}
    for role, option in ROLE_OPTIONS.items():
        token = getattr(options, option)
        if (token_id := known.get(token, ids.get(token))) is not None:
            roles[role], role_ids[role] = token, token_id
        elif needs_roles and token != BertOptions.masking_token:  # Few models need a mask.
            raise lacks_token(name, token, option)
    if listed is None:
        added |= {role_ids[role]: AddedToken(token, special=True) for role, token in roles.items()}

    lowercase, strip_marks = (
        options.lower_case_before_tokenization,
        options.remove_non_spacing_marks,
    )
    lowercase = (
        vocabulary.lowercase and options.apply_basic_tokenization
        if lowercase is None
        else lowercase
    )
    strip_marks = lowercase if strip_marks is None else strip_marks
    if options.apply_basic_tokenization:
        steps = BertNormalization(True, options.individually_tokenize_cjk, strip_marks, lowercase)
        splitter = splitter if options.pre_tokenizer else Splitter("bert")
        model = replace(model, normalization=options.normalizer or steps, splitter=splitter)
    ends = [role_ids[role] for role in ("cls_token", "sep_token") if role in roles]
    template = Template.bert(*ends) if len(ends) == 2 else Template()
    options = replace(
        options, lower_case_before_tokenization=lowercase, remove_non_spacing_marks=strip_marks
    )
    return replace(
        spec,
        model=replace(model, options=options),
        added=added,
        roles=roles,
        rows=RowSettings(template, role_ids.get("pad_token", spec.rows.padding_id)),
        find_special=options.split_on_special_tokens,
    )
