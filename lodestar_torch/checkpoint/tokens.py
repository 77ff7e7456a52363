"""The ways in which a checkpoint names special and added tokens, and which of them wins.

A token is an *entry* until its flags are settled: a plain string, or an object with its content.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..text.added import FLAGS, AddedToken, with_added
from .folder import TOKENS_MAP_FILE, Folder

Entry = str | dict[str, Any]

ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
EXTRAS, OLD_EXTRAS = "extra_special_tokens", "additional_special_tokens"
CUSTOM_ROLES = "model_specific_special_tokens"
LISTED = "added_tokens_decoder"

_FROM_MAP = TOKENS_MAP_FILE  # As its `__type`, this marks an object from that file.


def content_of(entry: Entry) -> str:
    return _token(entry).content


def _token(entry: Entry, **flags: bool) -> AddedToken:
    if isinstance(entry, str):
        return AddedToken(entry, **{"special": True} | flags)
    return AddedToken(
        entry["content"], **{flag: entry[flag] for flag in FLAGS if flag in entry} | flags
    )


def _special(value: Any) -> Any:
    """Marks an object from special_tokens_map.json, where every one is a special token."""
    return value | {"__type": _FROM_MAP, "special": True} if isinstance(value, dict) else value


def _is_custom_role(key: str, value: Any) -> bool:
    is_token = isinstance(value, dict) and value.get("__type") in ("AddedToken", _FROM_MAP)
    return key.endswith("_token") and key not in ROLES and (is_token or isinstance(value, str))


def merged_settings(folder: Folder, config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns tokenizer_config.json, overridden by special_tokens_map.json where that counts.

    The tokens that are named by other keys than `ROLES` are gathered under `CUSTOM_ROLES`.
    """
    settings = dict(config)
    if OLD_EXTRAS in settings and not settings.get(EXTRAS):
        settings[EXTRAS] = settings.pop(OLD_EXTRAS)
    custom = {
        key: settings.pop(key)
        for key, value in config.items()
        if isinstance(value, str) and _is_custom_role(key, value)
    }
    if isinstance(settings.get(EXTRAS), dict):
        custom |= settings.pop(EXTRAS)
    saved = settings.pop(CUSTOM_ROLES, None)
    custom = custom or dict(saved or {})

    # The two older files count only if the config lists no added tokens.
    for key, value in ({} if LISTED in config else folder.json(_FROM_MAP)).items():
        if key == EXTRAS and isinstance(value, dict):
            custom |= value
            settings.pop(EXTRAS, None)
        elif key == EXTRAS and isinstance(value, list):
            known = settings.get(EXTRAS) or []
            settings[key] = known + [entry for entry in map(_special, value) if entry not in known]
        else:
            settings[key] = _special(value)
    late = {
        key: settings.pop(key) for key, value in [*settings.items()] if _is_custom_role(key, value)
    }
    return settings | {CUSTOM_ROLES: late | custom}


def recorded_entries(folder: Folder, settings: Mapping[str, Any]) -> list[tuple[int, Entry]]:
    """Returns the added tokens that the files record, with their ids. A later one wins an id."""
    if LISTED in settings:
        return [(int(i), entry) for i, entry in settings[LISTED].items()]
    # At this point transformers has not yet read the objects in the config.
    special = {
        content_of(entry)
        for entry in filter(None, [*map(settings.get, ROLES), *(settings.get(EXTRAS) or ())])
        if isinstance(entry, str) or entry.get("__type") == _FROM_MAP
    }
    return [
        *(
            (i, vars(AddedToken(content, special=content in special)))
            for content, i in folder.json("added_tokens.json").items()
        ),
        *((entry["id"], entry) for entry in folder.pipeline.get("added_tokens", [])),
    ]


def number_tokens(
    ids: Mapping[str, int],
    count: int,
    built_in: Iterable[Entry],
    recorded: Iterable[tuple[int, Entry]],
    roles: Sequence[Entry],
    extras: Sequence[Entry],
) -> dict[int, AddedToken]:
    """Gives ids to the added tokens. `built_in` are those of a tokenizer.json that is followed.

    transformers keeps only the order of the recorded ids. It numbers new tokens from the `count`
    of pieces, so after a repeated line in vocab.txt, the first of them shares the last piece's id.
    """
    listed = [entry for _, entry in sorted(dict(recorded).items())]
    first = with_added({}, map(_token, built_in), ids, count)
    known = {token.content for token in first.values()} | set(map(content_of, listed))
    # Of two entries for one token the later wins, unless it repeats an earlier one.
    unlisted: dict[str | AddedToken, Entry] = {}
    for entry in (*roles, *extras):
        if content_of(entry) not in known:
            unlisted.setdefault(entry if isinstance(entry, str) else _token(entry), entry)
    named = set(map(content_of, roles))
    tokens = [
        _token(entry, special=True) if content_of(entry) in named else _token(entry)
        for entry in (*listed, *unlisted.values())
    ]
    # A token that was special once stays so, whichever flags it is given later.
    special = {token.content for token in (*first.values(), *tokens) if token.special}
    return {
        i: _token(vars(token), special=token.content in special)
        for i, token in with_added(first, tokens, ids, count).items()
    }
