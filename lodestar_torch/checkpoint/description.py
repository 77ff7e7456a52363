"""Resolves a checkpoint's files to one description, by the rules of `AutoTokenizer`.

Every key of the config is read here or by a model's own reader, refused here, or carried through
to the next save. The departures from transformers are listed in docs/names.md.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._jit.collector import without_collecting
from ..text.added import AddedToken
from .classes import BERT, GENERIC, class_of
from .folder import CONFIG_FILE, Folder
from .positions import FIRST_POSITION_KEY, first_position
from .processors import read_template
from .template import Frame, Slot, Template
from .tokens import (
    CUSTOM_ROLES,
    EXTRAS,
    LISTED,
    OLD_EXTRAS,
    ROLES,
    Entry,
    content_of,
    merged_settings,
    number_tokens,
    recorded_entries,
)

PADDING_ID_KEY = "padding_id"  # It is saved for a tokenizer that pads, but names no pad token.

_NO_LIMIT = 10**12  # transformers writes 1e30 where it knows no limit.
_CLASS_FOR_MODEL = {
    "Unigram": "SentencePieceTokenizer",
    "WordPiece": "BertTokenizer",
    "BPE": "ByteLevelBPETokenizer",
}
# These settings call for a word segmenter, or for code or files that are not read here. Each has
# the values that ask for nothing. None never asks for anything.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "word_tokenizer_type": ("basic",),
    "subword_tokenizer_type": ("wordpiece",),
    "do_word_tokenize": (True,),
    "do_subword_tokenize": (True,),
    "fix_mistral_regex": (False,),
    **dict.fromkeys(("mecab_kwargs", "sudachi_kwargs", "jumanpp_kwargs"), ({},)),
    **dict.fromkeys(("fast_tokenizer_files", "init_inputs"), ([],)),
    **dict.fromkeys(("vocab", "merges", "gguf_file", "post_processor", "tokenizer_object"), ()),
}
# A save writes these settings anew, or they only say where the files once lay.
_NOT_CARRIED = {
    *(*ROLES, EXTRAS, OLD_EXTRAS, CUSTOM_ROLES, LISTED, PADDING_ID_KEY, FIRST_POSITION_KEY),
    *("tokenizer_class", "model_input_names", "model_max_length", "max_len"),
    *("padding_side", "truncation_side", "clean_up_tokenization_spaces", "split_special_tokens"),
    *("name_or_path", "is_local", "local_files_only", "_commit_hash"),
    *("tokenizer_file", "vocab_file", "special_tokens_map_file"),
}


@dataclass(frozen=True)
class SpecialTokens:
    """A checkpoint's tokens once they have ids.

    Attributes:
        added: Every token that is found whole, by id.
        roles: Contents by transformers' names for them, such as "pad_token".
        extras: The special tokens without a role.
    """

    added: dict[int, AddedToken]
    roles: dict[str, str]
    role_ids: dict[str, int]
    extras: tuple[str, ...]


@contextlib.contextmanager
def reading(folder: Folder) -> Iterator[None]:
    """Reports a missing or mistyped field as a fault of the files."""
    try:
        with without_collecting():
            yield
    except (KeyError, IndexError, TypeError, AttributeError, UnicodeError) as error:
        raise ValueError(f"{folder.name}: the tokenizer files are malformed ({error!r})") from error


def carried_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that go into the next save as they are."""
    return {key: value for key, value in settings.items() if key not in _NOT_CARRIED}


class Checkpoint:
    """What a folder's files come to, for any kind of model.

    Args:
        kind: The type of model that the caller can read, as tokenizer.json spells it.
        given: Settings that the caller chose, such as special tokens, which win over the files.

    Attributes:
        model: tokenizer.json's model, which is empty without that file.
        settings: The config, merged with the files that override it.
        rebuilds: The class makes the text stage, so tokenizer.json does not decide it alone.
    """

    def __init__(self, folder: Folder, kind: str, given: Mapping[str, Any] | None = None) -> None:
        self.folder, self.model = folder, _model_section(folder, kind)
        config, model_config = folder.json(CONFIG_FILE), folder.json("config.json")
        self._model_config, self._model_type = model_config, model_config.get("model_type")
        self.tokenizer_class = class_of(folder, config, model_config)
        if self.tokenizer_class.model not in (None, kind):
            folder.refuse("tokenizer class", self.tokenizer_class.name, f" with a {kind} model")
        self.settings: dict[str, Any] = merged_settings(folder, config) | dict(given or {})
        self._refuse_unsupported()
        self._recorded = recorded_entries(folder, self.settings)
        self._is_bare = self.tokenizer_class is GENERIC and kind == BERT.model and not self.model
        if self._is_bare:  # transformers cannot load a vocab.txt without a class.
            self.tokenizer_class = BERT
        self.rebuilds = self.tokenizer_class.rebuilds or not self.model

    def _refuse_unsupported(self) -> None:
        for key, harmless in _UNSUPPORTED.items():
            if (value := self.settings.get(key)) is not None and value not in harmless:
                self.folder.refuse("setting", f"{key}={value!r:.80}")
        code = self.settings.get("auto_map") or {}
        if not isinstance(code, dict) or code.get("AutoTokenizer"):
            self.folder.refuse("setting", "auto_map", ", since it names a tokenizer's own code")

    @property
    def model_max_length(self) -> int | None:
        limit = self.settings.get("model_max_length", self.settings.get("max_len"))
        if not isinstance(limit, int | float | None):
            raise TypeError(f"model_max_length is {limit!r}, not a number")
        return int(limit) if limit is not None and 0 < limit < _NO_LIMIT else None

    @property
    def input_names(self) -> tuple[str, ...]:
        """The outputs that the model takes."""
        names = self.settings.get("model_input_names")
        if names is None:
            typed = self.tokenizer_class.takes_token_type_ids
            typed &= self._model_type not in ("distilbert", "mpnet")
            others = [*["token_type_ids"] * typed, "attention_mask"]
            return "input_ids", *(others[::-1] if self.tokenizer_class.lists_types_last else others)
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise TypeError(f"model_input_names is {names!r}")
        return tuple(names)

    def first_position(self, padding_id: int) -> int:
        """Returns the number that the model gives to a row's first position."""
        class_name = self.tokenizer_class.name
        return first_position(self._model_config, self.settings, class_name, padding_id)

    def side(self, what: str) -> Any:
        """Returns the side of "padding" or of "truncation"."""
        direction = (self.folder.pipeline.get(what) or {}).get("direction", "right")
        return self.settings.get(f"{what}_side", direction.lower())

    @property
    def carried(self) -> dict[str, Any]:
        """The settings that a save must keep, with the chat templates among them."""
        carried = carried_settings(self.settings)
        if templates := self.folder.chat_templates():
            named = [{"name": name, "template": text} for name, text in templates.items()]
            carried["chat_template"] = (
                templates["default"] if [*templates] == ["default"] else named
            )
        return carried

    @property
    def sentinels(self) -> list[str]:
        """T5's `<extra_id_0>` and so on. Any other class has none."""
        count = self.settings.get("extra_ids", 100) if self.tokenizer_class.has_sentinels else 0
        self.folder.limits.check("max_vocabulary_size", count, f"{self.folder.name}: extra_ids")
        return [f"<extra_id_{i}>" for i in range(count)]

    def _role_entries(self, ids: Mapping[str, int]) -> dict[str, Entry]:
        defaults = {
            role: token
            for role, token in self.tokenizer_class.roles.items()
            if token in ids or not self._is_bare
        }
        if padding := self.folder.pipeline.get("padding"):
            defaults.setdefault("pad_token", padding["pad_token"])
        recorded = {content_of(entry): entry for _, entry in self._recorded}
        entries: dict[str, Any] = {}
        for role in ROLES:
            entry: Any = self.settings.get(role, defaults.get(role))
            if self.settings.get(role):
                entry = recorded.get(content_of(entry), entry)
            if self.tokenizer_class.strips_before_mask and isinstance(entry, str):
                entry = {"content": entry, "lstrip": role == "mask_token"}
            if self.tokenizer_class.mask_flags and role == "mask_token" and isinstance(entry, str):
                entry = {"content": entry, **self.tokenizer_class.mask_flags}
            entries[role] = entry
        entries |= self.settings[CUSTOM_ROLES]
        return {role: entry for role, entry in entries.items() if entry and content_of(entry)}

    def _extra_entries(self, controls: Sequence[str] | None) -> list[Entry]:
        if EXTRAS in self.settings:
            return [*(self.settings[EXTRAS] or ())]
        entries: list[Entry] = [*(self.settings.get(OLD_EXTRAS) or self.tokenizer_class.extras)]
        if controls is not None:
            entries = [{"content": piece, "special": True} for piece in controls]
        has_sentinels = any("<extra_id_" in content_of(entry) for entry in entries)
        return entries if has_sentinels else entries + self.sentinels

    def lists(self, content: str) -> bool:
        """Tells whether the files record this as an added token."""
        built_in = self.folder.pipeline.get("added_tokens", [])
        return content in map(content_of, [*built_in, *(entry for _, entry in self._recorded)])

    def check_blank_ending(self, pieces: Sequence[str]) -> None:
        """Refuses a vocab.txt that has gained blank lines since its added tokens were numbered."""
        if pieces[-1]:
            return
        distinct = set(pieces)
        for i, entry in self._recorded:
            if i == len(distinct) - 1 and content_of(entry) not in distinct:
                raise ValueError(
                    f"{self.folder.name}: vocab.txt ends with a blank line, which would take id "
                    f"{i} from the added token {content_of(entry)!r}; delete that line"
                )

    def special_tokens(
        self,
        ids: Mapping[str, int],
        *,
        count: int | None = None,
        controls: Sequence[str] | None = None,
        given: Mapping[str, int] | None = None,
    ) -> SpecialTokens:
        """Gives every named token an id. One that is not among the model's `ids` gets a new one.

        Args:
            count: The id of the first new token, if that is not the number of `ids`.
            controls: The control pieces of a `.model` file.
            given: Tokens whose ids the caller has chosen.
        """
        roles, extras = self._role_entries(ids), self._extra_entries(controls)
        added = number_tokens(
            {**ids, **given} if given else ids,
            len(ids) if count is None else count,
            [] if self.rebuilds else self.folder.pipeline.get("added_tokens", []),
            self._recorded,
            [*roles.values()],
            extras,
        )
        known = {token.content: i for i, token in added.items()}
        self.folder.limits.check_tokens(known, max(added, default=0) + 1, self.folder.name)
        contents = {role: content_of(entry) for role, entry in roles.items()}
        return SpecialTokens(
            added,
            contents,
            {role: known[content] for role, content in contents.items()},
            tuple(filter(None, map(content_of, extras))),
        )

    def template(self, tokens: SpecialTokens) -> Template:
        """Returns the class's template, or for the generic class, tokenizer.json's."""
        in_file, known = read_template(self.folder), self.tokenizer_class
        if known.frame is None and not self.folder.pipeline:
            return self._template_of_settings(tokens)
        has_template = self.folder.pipeline.get("post_processor") is not None
        if known.frame is None or (known.prefers_file_template and has_template):
            return in_file
        if known.prefers_file_template and not self.model:  # These would replace it too.
            for key in sorted(self.settings.keys() & {"add_bos_token", "add_eos_token"}):
                self.folder.refuse("setting", key, f" for {known.name} without a tokenizer.json")
        return known.template(tokens.role_ids, self.settings) or self.folder.refuse(
            "tokenizer class", known.name, f" without its {' and '.join(known.frame_roles)}"
        )

    def _template_of_settings(self, tokens: SpecialTokens) -> Template:
        """Returns the template that `add_bos_token` and `add_eos_token` ask for."""
        start, end = (
            (Slot(tokens.role_ids[role]),)
            if self.settings.get(f"add_{role}") and role in tokens.role_ids
            else ()
            for role in ("bos_token", "eos_token")
        )
        second_start, second_end = (tuple(Slot(i, 1) for i, _ in part) for part in (start, end))
        return Template(Frame(start, (), end), Frame(start, end + second_start, second_end))


def model_kind(folder: Folder) -> str | None:
    """Returns the kind of model that a checkpoint holds, or None if only its files' names tell."""
    if not folder.pipeline:
        return class_of(folder, folder.json(CONFIG_FILE), folder.json("config.json")).model
    model = folder.pipeline["model"]
    implied = "BPE" if "merges" in model else "Unigram" if "unk_id" in model else "WordPiece"
    return model.get("type") or implied


def _model_section(folder: Folder, expected: str) -> dict[str, Any]:
    if not folder.pipeline:
        return {}
    model = folder.pipeline["model"]
    if (kind := model_kind(folder)) != expected:
        other = _CLASS_FOR_MODEL.get(kind or "")
        folder.refuse("model", kind, f" by this class; use {other}" if other else "")
    if not model["vocab"]:
        raise ValueError(f"{folder.name}: the vocabulary is empty")
    return model
