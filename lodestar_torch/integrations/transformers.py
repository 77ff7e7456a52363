"""The adapter: transformers' own class for a checkpoint, with encoding and decoding replaced.

transformers keeps the vocabulary, the special tokens and the files, in its usual backend. The
backend never tokenizes here. An `_Engine` is built from it, and built again after any change.
"""

import functools
import json
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

import tokenizers
import torch
from transformers.models.auto.tokenization_auto import tokenizer_class_from_name
from transformers.tokenization_utils_base import BatchEncoding
from transformers.tokenization_utils_tokenizers import TokenizersBackend
from transformers.utils.generic import PaddingStrategy
from transformers.utils.hub import cached_file

from .._jit.lazy import lazy
from ..checkpoint.classes import CLASSES, GENERIC
from ..checkpoint.folder import CHAT_TEMPLATE_FILE, CHAT_TEMPLATE_FILES, CONFIG_FILE, PIPELINE_FILE
from ..checkpoint.processors import read_template
from ..checkpoint.tokens import CUSTOM_ROLES, LISTED, ROLES
from ..models.decode import id_array
from ..models.spec_files import Json, checkpoint_json, roles_json
from ..models.unigram.files import STEPS_KEY, TYPES_KEY
from ..runtime import output
from ..runtime.lists import as_lists, ids_as_list
from ..runtime.pipeline import Pipeline
from ..runtime.scratch import CallScratch
from ..text.inputs import gather
from .backend import WatchedBackend
from .encodings import LazyEncodings, row_encodings, unigram_unknown_id
from .live import (
    LiveFolder,
    added_token,
    added_tokens,
    check_class,
    may_tidy,
    other_settings,
    with_settings,
)

if TYPE_CHECKING:
    from ..tokenizer import Tokenizer

_KEY_ORDER = (
    "input_ids",
    "token_type_ids",
    "attention_mask",
    "special_tokens_mask",
    "offset_mapping",
    "overflow_to_sample_mapping",
)
_UNPADDED = PaddingStrategy.DO_NOT_PAD
_HUB_KEYWORDS = ("subfolder", "revision", "cache_dir", "token", "local_files_only")
# These keywords of `from_pretrained` are no settings of the tokenizer.
_LOADING_KEYWORDS = (*_HUB_KEYWORDS, "config", "proxies", "force_download", "post_processor")
# With one of these keywords, the vocabulary does not come from the checkpoint's usual files.
_VOCABULARY_KEYWORDS = {
    *("vocab", "vocab_file", "merges", "merges_file"),
    *("tokenizer_file", "tokenizer_object", "gguf_file"),
}


class _GivenWarnings(dict[str, bool]):
    """The warnings that were given. It pickles empty, so that use leaves the hash as it was."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class _Engine:
    """A tokenizer, and its CPU pipelines for the settings that can differ from call to call."""

    def __init__(self, tokenizer: "Tokenizer[Any]") -> None:
        self.tokenizer, self.table = tokenizer, tokenizer.pipeline.table
        self._pipelines: dict[tuple[bool, int | None], Pipeline] = {}

    def pipeline(self, find_special: bool, padding_id: int | None) -> Pipeline:
        """Returns a pipeline without a length limit, since the adapter keeps its own."""
        if found := self._pipelines.get((find_special, padding_id)):
            return found
        own, spec = self.tokenizer.pipeline, self.tokenizer.pipeline.spec
        rows = replace(spec.rows, padding_id=padding_id or 0, model_max_length=None)
        model = spec.model.finding_special(find_special)
        alike = [made for (finds, _), made in [*self._pipelines.items()] if finds == find_special]
        alike += [own] * (model is spec.model and find_special == spec.find_special)
        spec = replace(spec, model=model, rows=rows, find_special=find_special)
        made = Pipeline(spec, "cpu", "cpu", alike[0].encoder if alike else None)
        return self._pipelines.setdefault((find_special, padding_id), made)

    @lazy
    def without_added_tokens(self) -> Pipeline:
        return Pipeline(replace(self.tokenizer.pipeline.spec, added={}), "cpu", "cpu")


class TransformersTokenizer(TokenizersBackend):
    """Gives transformers' results with its defaults: unpadded lists, on the CPU.

    Make one with `AutoTokenizer.from_pretrained` or `Tokenizer.as_transformers()`. Its class also
    derives from transformers' class for the checkpoint, and has that class's name.
    """

    _base: ClassVar[type[TokenizersBackend]]  # This is transformers' class.
    _loader: ClassVar["type[Tokenizer[Any]]"]
    _tokenizer: Any

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | os.PathLike[str], *inputs: Any, **keywords: Any
    ) -> "TransformersTokenizer":
        """Loads a checkpoint with this class, as `AutoTokenizer.from_pretrained` describes."""
        name = pretrained_model_name_or_path
        return load(cls._base, cls._loader, name, inputs, keywords)

    def __setattr__(self, key: str, value: Any) -> None:
        if key == "_tokenizer" and type(value) is tokenizers.Tokenizer:
            value = WatchedBackend.shared(value)
        super().__setattr__(key, value)

    def _switch_to_input_mode(self) -> None:
        """Each call looks for this, and it is slow to find an attribute missing."""

    # Each padded call reads these two, which transformers finds only after a slow search.

    @property
    def pad_token(self) -> str | None:
        """The token that fills short rows, or None. Assign to it to choose another."""
        token = self._special_tokens_map.get("pad_token")
        return None if token is None else str(token)

    @property
    def pad_token_id(self) -> int | None:
        """The id of `pad_token`, or None."""
        token = self.pad_token
        return None if token is None else self._convert_token_to_id_with_added_voc(token)

    @property
    def tokenizer(self) -> "Tokenizer[Any]":
        """The tokenizer that does the work. It lacks later changes to the adapter's attributes."""
        return self._engine.tokenizer

    @property
    def _engine(self) -> _Engine:
        return self._tokenizer.cached(self._build_engine)

    def _build_engine(self) -> _Engine:
        backend = self._tokenizer
        if (origin := backend.origin()) is None:
            return _Engine(self._loader.from_transformers(self, device="cpu"))
        # At most the added tokens and the template have changed, so the model need not be read.
        step, spec = backend.raw.post_processor, origin.pipeline.spec
        pipeline = {"post_processor": step and json.loads(step.__getstate__())}
        template = read_template(LiveFolder(type(self).__name__, pipeline, {}))
        added = added_tokens(backend, spec.special_ids)
        if (added, template) == (spec.added, spec.rows.template):
            return _Engine(origin)
        spec = replace(spec, added=added, rows=replace(spec.rows, template=template))
        return _Engine(type(origin)(spec, "cpu"))

    # These methods keep the tokens. transformers counts the pieces, which fails if ids have gaps.

    def __len__(self) -> int:
        return self.tokenizer.vocabulary_size if self._tokenizer.has_gaps else super().__len__()

    def _add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        before = self.added_tokens_decoder
        special = {token.content for token in before.values() if token.special}
        tokens = [tokenizers.AddedToken(t) if isinstance(t, str) else t for t in new_tokens]
        for i, token in enumerate(tokens):
            if token.content in special and not special_tokens:
                # The backend goes on treating such a token as special, but would drop the flag.
                tokens[i] = tokenizers.AddedToken(**token.__getstate__() | {"special": True})
        if not self._tokenizer.has_gaps:
            return super()._add_tokens(tokens, special_tokens)
        for token in tokens:
            token.special |= special_tokens
        grown = self.tokenizer.with_added_tokens(map(added_token, tokens))
        self._tokenizer.become(_backend_of(grown)[0])
        return sum(before.get(i) != token for i, token in self.added_tokens_decoder.items())

    # These methods save the tokenizer.

    def save_vocabulary(
        self, save_directory: str, filename_prefix: str | None = None
    ) -> tuple[str]:
        """Writes the model's own pieces, such as `vocab.txt`, and returns the files' paths."""
        if getattr(self, "vocab_file", None):
            return super().save_vocabulary(save_directory, filename_prefix)
        if self._tokenizer.has_gaps or self._tokenizer.unwritable:
            raise ValueError("a vocabulary file cannot hold this tokenizer's pieces")
        return tuple(self._tokenizer.raw.model.save(str(save_directory), filename_prefix))

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], *args: Any, **keywords: Any
    ) -> tuple[str, ...]:
        """Saves as transformers does, and also keeps the changes that transformers would lose.

        The checkpoint's own class is named, unless it would rebuild another tokenizer.
        """
        self.tokenizer.to_json()  # What cannot be saved raises here, before any file is touched.
        return super().save_pretrained(os.path.expanduser(save_directory), *args, **keywords)

    def _save_pretrained(  # type: ignore[override]
        self, save_directory: str | os.PathLike[str], file_names: tuple[str, ...], **keywords: Any
    ) -> tuple[str, ...]:
        """Amends the config, which transformers has just written from the loading keywords."""
        saved = super()._save_pretrained(save_directory, file_names, **keywords)
        tok, path, name = self.tokenizer, Path(file_names[0]), type(self).__name__
        if path.name == CONFIG_FILE:  # Loading would prefer an older save's chat templates.
            folder = path.parent
            templates = {folder / CHAT_TEMPLATE_FILE, *folder.glob(CHAT_TEMPLATE_FILES)}
            for outdated in templates - set(map(Path, saved)):
                outdated.unlink(missing_ok=True)
        if name not in CLASSES:
            return saved
        settings = other_settings(self)
        spec = replace(with_settings(tok.pipeline.spec, self), carried=settings)
        _, ours = type(tok)(spec, "cpu").to_json()
        roles, dropped = dict(spec.roles), {*self.SPECIAL_TOKENS_ATTRIBUTES, CUSTOM_ROLES}
        if self.unk_token == tok.unknown_token and self.unk_token not in self.added_tokens_encoder:
            roles.pop("unk_token", None)  # With that role, loading would find it whole in text.
        config = json.loads(path.read_bytes())
        dropped |= settings.keys() - config.keys()  # A chat template, for one, has its own file.
        config = {key: value for key, value in (config | ours).items() if key not in dropped}
        config |= dict.fromkeys(role for role in ROLES if role in ours) | roles_json(roles)
        path.write_text(json.dumps(config, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        return saved

    # These methods decode and encode, in place of the backend.

    def convert_tokens_to_string(self, tokens: Iterable[str]) -> str:
        """Joins tokens into text."""
        first, later = self._engine.table.spec.model.spell(list(tokens))
        return b"".join(first[:1] + later[1:]).decode(errors="replace")

    def _decode(
        self,
        token_ids: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        **_: Any,
    ) -> str:
        ids = token_ids["input_ids"] if isinstance(token_ids, dict) else token_ids
        table = self._engine.table
        try:
            text = table.decoder.decode(ids, skip_special_tokens)
        except ValueError:  # A model may have more outputs than tokens, and those spell nothing.
            ids = id_array(ids)
            text = table.decoder.decode(ids[ids < table.size], skip_special_tokens)
        if clean_up_tokenization_spaces is None:
            clean_up_tokenization_spaces = self.clean_up_tokenization_spaces
        if clean_up_tokenization_spaces and may_tidy(self, table.spec):
            return self.clean_up_tokenization(text)
        return text

    def _encode_without_added_tokens(self, text: str) -> list[int]:
        pipeline, inputs = self._engine.without_added_tokens, gather(text)
        request = pipeline.request(inputs.shape, add_special_tokens=False)
        return pipeline.run(inputs, request, None, ids_as_list)

    def tokenize(
        self, text: str, pair: str | None = None, add_special_tokens: bool = False, **keywords: Any
    ) -> list[str]:
        """The tokens of a text. An unknown Unigram token is the text that it stands for."""
        encoded = self._encode_plus(text, pair, add_special_tokens, **keywords)
        from_text = {unigram_unknown_id(self.tokenizer.pipeline), *self._engine.table.stripping}
        if not from_text.isdisjoint(encoded["input_ids"]):
            return encoded.tokens()
        return list(map(self._engine.table.spelled_tokens.__getitem__, encoded["input_ids"]))

    def _encode_plus(
        self,
        text: Any,
        text_pair: Any = None,
        add_special_tokens: bool = True,
        padding_strategy: Any = False,
        truncation_strategy: Any = False,
        max_length: int | None = None,
        stride: int = 0,
        is_split_into_words: bool = False,
        pad_to_multiple_of: int | None = None,
        padding_side: Any = None,
        return_tensors: Any = None,
        return_token_type_ids: bool | None = None,
        return_attention_mask: bool | None = None,
        return_overflowing_tokens: bool = False,
        return_special_tokens_mask: bool = False,
        return_offsets_mapping: bool = False,
        return_length: bool = False,
        verbose: bool = True,
        split_special_tokens: bool | None = None,
        sanitize_control_tokens: bool = False,
        **_: Any,
    ) -> BatchEncoding:
        if sanitize_control_tokens:  # transformers then encodes each stretch of a chat with us.
            return super()._encode_plus(
                *(text, text_pair, add_special_tokens, padding_strategy, truncation_strategy),
                *(max_length, stride, is_split_into_words, pad_to_multiple_of, padding_side),
                return_tensors=return_tensors,
                return_attention_mask=return_attention_mask,
                sanitize_control_tokens=True,
            )
        is_single = isinstance(text, str) or (
            is_split_into_words and (not len(text) or isinstance(text[0], str))
        )
        if is_single:  # transformers takes an empty second text for none, but only outside a batch
            text, text_pair = [text], [text_pair] if text_pair else None
        inputs, names = gather(text, text_pair, is_split_into_words), self.model_input_names
        keywords: Any = dict(  # noqa: C408
            padding=padding_strategy,
            truncation=truncation_strategy,
            max_length=max_length,
            stride=stride,
            pad_to_multiple_of=pad_to_multiple_of,
            padding_side=padding_side or self.padding_side,
            truncation_side=self.truncation_side,
            add_special_tokens=add_special_tokens,
            return_offsets_mapping=return_offsets_mapping,
            return_special_tokens_mask=return_special_tokens_mask,
            return_overflowing_tokens=return_overflowing_tokens,
            return_token_type_ids="token_type_ids" in names
            if return_token_type_ids is None
            else return_token_type_ids,
            return_attention_mask="attention_mask" in names
            if return_attention_mask is None
            else return_attention_mask,
        )
        as_text = (
            self.split_special_tokens if split_special_tokens is None else split_special_tokens
        )
        pads = padding_strategy and padding_strategy != _UNPADDED
        pipeline = self._engine.pipeline(not as_text, self.pad_token_id if pads else None)
        as_tensors = return_tensors == "pt" and pads

        def warn_if_too_long(longest: int) -> None:
            if longest > self.model_max_length:
                ids: Any = range(longest)
                self._eventual_warn_about_too_long_sequence(ids, max_length, verbose)

        def finish(scratch: CallScratch) -> dict[str, Any]:
            warn_if_too_long(scratch.longest)
            return output.padded(scratch) if as_tensors else as_lists(scratch)

        direct = pipeline.direct("batch" if as_tensors else "lists", inputs.shape, None, **keywords)
        data = direct(inputs.strings)
        if data and not as_tensors:
            warn_if_too_long(max(map(len, data["input_ids"])))
        # A tensor that is too wide may be so only by its padding, which needs no warning.
        elif not data or data["input_ids"].shape[1] > self.model_max_length:
            request = pipeline.request(inputs.shape, **keywords)
            data, keywords = pipeline.run(inputs, request, None, finish), request.keywords
        return_tensors = None if as_tensors else return_tensors
        data = {name: data[name] for name in _KEY_ORDER if name in data}
        count = len(data["input_ids"])
        if return_length:
            lengths = list(map(len, data["input_ids"]))
            as_tensor = isinstance(data["input_ids"], torch.Tensor)
            data["length"] = cast(Any, torch.tensor(lengths) if as_tensor else lengths)
        if (
            is_single
            and isinstance(data["input_ids"], list)
            and return_tensors is None
            and not return_overflowing_tokens
        ):
            data = {name: rows if name == "length" else rows[0] for name, rows in data.items()}
        encodings: Any = LazyEncodings(count, lambda: row_encodings(pipeline, inputs, keywords))
        result = BatchEncoding(None, encodings, n_sequences=inputs.shape.texts_per_row)
        result.data = data  # the constructor would copy it item by item, in Python
        return result if return_tensors is None else result.convert_to_tensors(return_tensors)


@functools.cache
def adapter_class(name: str, loader: "type[Tokenizer[Any]]") -> type[TransformersTokenizer]:
    """Returns the adapter for the class of transformers that has this name."""
    base = tokenizer_class_from_name(name)
    if base is None:
        raise ValueError(f"the tokenizer class {name} is not one of transformers' own")
    if base.__name__ != name:
        return adapter_class(base.__name__, loader)
    check_class(base)
    # pickle finds the class by its name in that module.
    members = {"_base": base, "_loader": loader, "__module__": "lodestar_torch.auto"}
    members["__doc__"] = TransformersTokenizer.__doc__
    return type(name, (TransformersTokenizer, base), members)


def _adopt(
    theirs: TokenizersBackend, backend: WatchedBackend, loader: "type[Tokenizer[Any]]"
) -> TransformersTokenizer:
    """Turns one of transformers' tokenizers into an adapter with this backend."""
    adapter = cast(TransformersTokenizer, theirs)
    adapter.__class__ = adapter_class(type(theirs).__name__, loader)
    adapter._tokenizer, adapter.deprecation_warnings = backend, _GivenWarnings()
    if type(theirs).__name__ in CLASSES:  # These copies are never read again, and are slow to hash.
        for copied in ("_vocab", "_vocab_scores", "_merges"):
            vars(adapter).pop(copied, None)
    adapter._tokenizer.cached(adapter._build_engine)  # Whatever is refused is refused now.
    return adapter


def _backend_of(tok: "Tokenizer[Any]") -> tuple[WatchedBackend, Json]:
    """Returns a backend that describes a tokenizer, and the config that goes with it."""
    try:
        (pipeline, config), unwritable = tok.to_json(), None
    except ValueError as error:  # Then any model will do that can look the tokens up.
        table, unwritable = tok.pipeline.table, str(error)
        model = {
            "type": "WordPiece",
            "vocab": table.ids,
            "unk_token": tok.unknown_token,
            "continuing_subword_prefix": getattr(tok, "continuing_subword_prefix", ""),
            "max_input_chars_per_word": getattr(tok, "max_input_chars_per_word", 100),
        }
        generic = {"tokenizer_class": GENERIC.name}
        pipeline, config = checkpoint_json(table.spec, table, {"model": model}, generic)
    raw = tokenizers.Tokenizer.from_str(json.dumps(pipeline))
    return WatchedBackend(raw, tok, unwritable), config


def adapt(tok: "Tokenizer[Any]", loader: "type[Tokenizer[Any]]") -> TransformersTokenizer:
    """Returns the adapter for one of our tokenizers."""
    (backend, config), roles = _backend_of(tok), tok.pipeline.spec.roles
    base = adapter_class(config.pop("tokenizer_class"), loader)._base
    config = {key: value for key, value in config.items() if key not in (LISTED, *ROLES, *roles)}
    if custom := {role: token for role, token in roles.items() if role not in ROLES}:
        config[CUSTOM_ROLES] = custom
    # The class starts on an empty backend, so that it adds no token to ours.
    if base is TokenizersBackend:
        config["tokenizer_object"] = tokenizers.Tokenizer(tokenizers.models.WordPiece())
    theirs = base(**base.convert_added_tokens(config))
    for role in ROLES:
        setattr(theirs, role, roles.get(role))
    return _adopt(theirs, backend, loader)


def load(
    base: Any,
    loader: "type[Tokenizer[Any]]",
    name: str | os.PathLike[str],
    inputs: tuple[Any, ...],
    keywords: dict[str, Any],
) -> TransformersTokenizer:
    """Loads a checkpoint with `base`, which is transformers' `AutoTokenizer` or a class of its."""
    theirs = base.from_pretrained(name, *inputs, **keywords)
    check_class(type(theirs))
    if type(theirs) is not adapter_class(type(theirs).__name__, loader)._base:
        raise ValueError(f"{name}: a tokenizer class from remote code is not supported")
    raw, hub = theirs.backend_tokenizer, {k: keywords[k] for k in _HUB_KEYWORDS if k in keywords}
    if not _may_lose_settings(theirs, name, hub) or _VOCABULARY_KEYWORDS & keywords.keys():
        origin = loader.from_transformers(theirs, device="cpu")
        return _adopt(theirs, WatchedBackend(raw, origin), loader)

    settings = {key: value for key, value in keywords.items() if key not in _LOADING_KEYWORDS}
    settings = theirs.convert_added_tokens(settings, save=True)
    settings["tokenizer_class"] = type(theirs).__name__
    origin = loader.from_pretrained(name, **hub, settings=settings, device="cpu")
    backend, config = _backend_of(origin)
    if not backend.unwritable and backend.get_vocab(False) == raw.get_vocab(False):
        # transformers' own added tokens and template stand, unless it has misread the pieces.
        for part in ("model", "normalizer", "pre_tokenizer", "decoder"):
            setattr(raw, part, getattr(backend.raw, part))
        backend = WatchedBackend(raw, origin)
    theirs.model_input_names = config["model_input_names"]
    theirs.init_kwargs |= {key: config[key] for key in (TYPES_KEY, STEPS_KEY) if key in config}
    if getattr(theirs, "do_lower_case", None) and not config.get("do_lower_case", True):
        theirs.do_lower_case = theirs.init_kwargs["do_lower_case"] = False
    return _adopt(theirs, backend, loader)


def _may_lose_settings(theirs: Any, name: str | os.PathLike[str], hub: dict[str, Any]) -> bool:
    """Tells whether this is a kind of checkpoint that docs/names.md lists a departure for."""
    model = type(theirs.backend_tokenizer.model).__name__
    if type(theirs).__name__ not in CLASSES or os.path.isfile(name) or model == "BPE":
        return False
    return (
        model == "WordPiece"
        or TYPES_KEY in theirs.init_kwargs
        or not cached_file(name, PIPELINE_FILE, _raise_exceptions_for_missing_entries=False, **hub)
    )
