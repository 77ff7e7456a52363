"""Reads and writes the parts of a checkpoint that every kind of model has."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..checkpoint.classes import CLASSES, GENERIC
from ..checkpoint.description import PADDING_ID_KEY, Checkpoint, SpecialTokens
from ..checkpoint.positions import FIRST_POSITION_KEY, first_position_of_class
from ..checkpoint.processors import template_json
from ..checkpoint.tokens import CUSTOM_ROLES, EXTRAS, LISTED, ROLES
from .base import AnyModel, RowSettings, Spec
from .table import TokenTable

Json = dict[str, Any]


def read_shared(
    spec: Spec[AnyModel], checkpoint: Checkpoint, tokens: SpecialTokens, size: int
) -> Spec[AnyModel]:
    """Completes the spec of a model that has `size` ids, added tokens aside."""
    folder, settings, names = checkpoint.folder, checkpoint.settings, checkpoint.input_names
    template = checkpoint.template(tokens)
    padding_id = tokens.role_ids.get(
        "pad_token", settings.get(PADDING_ID_KEY, spec.rows.padding_id)
    )
    for i in (padding_id, *(slot.id for slot in template.single.slots + template.pair.slots)):
        if type(i) is not int or not (0 <= i < size or i in spec.added):
            raise ValueError(f"{folder.name}: the template or the padding has the unknown id {i!r}")
    return replace(
        spec,
        rows=RowSettings(
            template,
            padding_id,
            checkpoint.model_max_length,
            names,
            checkpoint.side("padding"),
            checkpoint.side("truncation"),
            checkpoint.first_position(padding_id),
        ),
        roles=tokens.roles,
        extras=tokens.extras,
        tidies_text=bool(settings.get("clean_up_tokenization_spaces")),
        tokenizer_class=checkpoint.tokenizer_class.name,
        carried=checkpoint.carried,
        carried_lengths={
            key: dict(step)
            for key in ("truncation", "padding")
            if (step := folder.pipeline.get(key))
        },
    )


def roles_json(roles: Mapping[str, str]) -> Json:
    """Returns the config's entries for the tokens that have a role."""
    custom = {role: token for role, token in roles.items() if role not in ROLES}
    if all(role.endswith("_token") for role in custom):
        return dict(roles)
    # transformers reads the gathered roles only if none has a key of its own.
    return {role: token for role, token in roles.items() if role in ROLES} | {CUSTOM_ROLES: custom}


def checkpoint_json(
    spec: Spec[Any], table: TokenTable, pipeline: Json, config: Json
) -> tuple[Json, Json]:
    """Returns tokenizer.json and tokenizer_config.json, given the parts that are the model's own.

    The config names a class only if transformers rebuilds this very tokenizer from it.
    """
    rows, added, tokens = spec.rows, sorted(spec.added.items()), table.tokens
    known = CLASSES[config["tokenizer_class"]]
    role_ids = {role: table.ids[token] for role, token in spec.roles.items()}
    # transformers makes a token with a role special, unless only tokenizer.json lists it.
    ordinary = {i for i, token in added if not token.special} & {*role_ids.values()}
    if ordinary or (known.frame and known.template(role_ids, config) != rows.template):
        known = GENERIC
    changed: dict[str, Json] = {
        "truncation": {"direction": rows.truncation_side.title()},
        "padding": {
            "direction": rows.padding_side.title(),
            "pad_id": rows.padding_id,
            "pad_token": tokens.get(rows.padding_id, ""),
        },
    }
    pipeline = {
        "version": "1.0",
        **dict.fromkeys(changed),
        **{key: step | changed[key] for key, step in spec.carried_lengths.items()},
        "added_tokens": [{"id": i, **vars(token)} for i, token in added],
        "post_processor": template_json(rows.template, tokens),
        **pipeline,
    }
    config = {
        **spec.carried,
        **config,
        "tokenizer_class": known.name,
        # A role that is left out would get the class's default.
        **dict.fromkeys([*known.roles, "pad_token"]),
        **roles_json(spec.roles),
        **({} if "pad_token" in spec.roles else {PADDING_ID_KEY: rows.padding_id}),
        # With this key present, transformers ignores older files that may lie in the folder.
        LISTED: {str(i): vars(token) for i, token in added if i not in ordinary},
        EXTRAS: list(spec.extras),
        "clean_up_tokenization_spaces": spec.tidies_text,
        "model_input_names": list(rows.input_names),
        "model_max_length": rows.model_max_length or int(1e30),
        "padding_side": rows.padding_side,
        "truncation_side": rows.truncation_side,
        "split_special_tokens": not spec.find_special,
    }
    if rows.first_position != first_position_of_class(known.name, rows.padding_id):
        config[FIRST_POSITION_KEY] = rows.first_position
    return pipeline, config
