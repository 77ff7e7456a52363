"""The files of a Hugging Face checkpoint, and what they say about any kind of model."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypedDict

from .added import FLAGS, AddedToken, with_added
from .files import LoadLimits, parse_json, read_text
from .template import Frame, Slot, Template

ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
GENERIC_CLASS = "PreTrainedTokenizerFast"  # for which transformers follows tokenizer.json alone

_SHARED_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "config.json",
)
_NO_LIMIT = 10**12  # transformers writes 1e30 where it knows no limit


class HubOptions(TypedDict):
    revision: str | None
    cache_dir: str | Path | None
    token: str | bool | None
    local_files_only: bool


def _download(name: str, files: list[str], hub: HubOptions) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Quiet(tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            kwargs["disable"] = True
            super().__init__(*args, **kwargs)

    try:
        return Path(snapshot_download(name, allow_patterns=files, tqdm_class=Quiet, **hub))
    except (
        errors.HFValidationError,
        errors.HfHubHTTPError,
        errors.LocalEntryNotFoundError,
    ) as error:
        raise FileNotFoundError(
            f"{name!r} is not a folder, and could not be fetched from the Hub or its cache: {error}"
        ) from error


class Checkpoint:
    """`model_files` are the other files that the caller's kind of model may be kept in."""

    def __init__(
        self,
        name: str | os.PathLike[str],
        model_files: tuple[str, ...],
        limits: LoadLimits,
        hub: HubOptions,
    ) -> None:
        self.name, self.limits, path = os.fspath(name), limits, Path(name).expanduser()
        if path.is_file():
            self.folder, main_file = path.parent, path
            if path.suffix != ".json":
                raise ValueError(f"{name} is a file; pass its folder, or load it with create()")
        else:
            if not path.is_dir() and not isinstance(name, str):
                raise FileNotFoundError(f"there is no folder {self.name!r}")
            self.folder = (
                path if path.is_dir() else _download(self.name, [*_SHARED_FILES, *model_files], hub)
            )
            main_file = self.folder / "tokenizer.json"
        self.model_file = next(
            (p for file in model_files if (p := self.folder / file).exists()), None
        )
        if not main_file.exists() and self.model_file is None:
            raise FileNotFoundError(
                f"{self.name} has none of {', '.join(('tokenizer.json', *model_files))}"
            )
        self.pipeline = self._json(main_file.name)
        self.config = self._json("tokenizer_config.json")
        # As in transformers, the two older files count only if the config lists no added tokens.
        self._is_legacy = "added_tokens_decoder" not in self.config
        if self._is_legacy:
            self.config = self._json("special_tokens_map.json") | {
                k: v for k, v in self.config.items() if v is not None or k not in ROLES
            }
        self.model_config = self._json("config.json")

    def _json(self, file: str) -> dict[str, Any]:
        path = self.folder / file
        return parse_json(read_text(path, self.limits), str(path)) if path.exists() else {}

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Reports a missing or mistyped field as a fault of the files."""
        try:
            yield
        except (KeyError, IndexError, TypeError, AttributeError, UnicodeError) as error:
            raise ValueError(
                f"{self.name}: the tokenizer files are malformed ({error!r})"
            ) from error

    def refuse(self, what: str, name: object, hint: str = "") -> NoReturn:
        raise ValueError(f"{self.name}: the {what} {name} is not supported{hint}")

    @property
    def tokenizer_class(self) -> str | None:
        name = self.config.get("tokenizer_class") or self.model_config.get("tokenizer_class")
        if name in (GENERIC_CLASS, "TokenizersBackend"):
            return GENERIC_CLASS
        return name and name.removesuffix("Fast")

    def model_section(self, expected: str) -> dict[str, Any]:
        """tokenizer.json's model, which must be of this type; empty without that file."""
        if not self.pipeline:
            return {}
        model = self.pipeline["model"]
        implied = "BPE" if "merges" in model else "Unigram" if "unk_id" in model else "WordPiece"
        if (kind := model.get("type") or implied) != expected:
            other = {"Unigram": "SentencePieceTokenizer", "WordPiece": "BertTokenizer"}.get(kind)
            self.refuse("model", kind, f" by this class; use {other}" if other else "")
        return model

    @property
    def model_max_length(self) -> int | None:
        limit = self.config.get("model_max_length", self.config.get("max_len"))
        return int(limit) if limit is not None and 0 < limit < _NO_LIMIT else None

    def side(self, what: str) -> Any:
        """Of "padding" or of "truncation"."""
        direction = (self.pipeline.get(what) or {}).get("direction", "right")
        return self.config.get(f"{what}_side", direction.lower())

    def roles(self) -> dict[str, str]:
        return {role: _token(self.config[role]).content for role in ROLES if self.config.get(role)}

    def extra_special_tokens(self) -> list[AddedToken]:
        extras = (
            self.config.get("extra_special_tokens")
            or self.config.get("additional_special_tokens")
            or []
        )
        return [
            _token(entry, special=True)
            for entry in (extras.values() if isinstance(extras, dict) else extras)
        ]

    def added_tokens(
        self, ids: Mapping[str, int], size: int, roles: Mapping[str, str]
    ) -> dict[int, AddedToken]:
        """Those the files list, and the special tokens in `roles` that are among `ids`."""
        extras = self.extra_special_tokens()
        special = {*roles.values(), *(token.content for token in extras)}
        listed = {
            int(i): _token(entry)
            for i, entry in self.config.get("added_tokens_decoder", {}).items()
        }
        if self._is_legacy:
            for content, i in self._json("added_tokens.json").items():
                listed[i] = AddedToken(content, special=content in special)
        from_pipeline = {
            entry["id"]: _token(entry) for entry in self.pipeline.get("added_tokens", [])
        }
        listed = listed | from_pipeline if self._is_legacy else from_pipeline | listed

        tokens = {token.content: token for _, token in sorted(listed.items())}
        for role, content in roles.items():
            if content in tokens:
                tokens[content] = _token(vars(tokens[content]), special=True)
            elif content in ids:
                entry = self.config.get(role)
                tokens[content] = _token(
                    entry if isinstance(entry, dict) and entry["content"] == content else content,
                    special=True,
                )
        for token in extras:
            tokens.setdefault(token.content, token)
        added = with_added({}, tokens.values(), ids, size)
        self.limits.check_tokens(tokens, max(size - 1, *added, 0) + 1, self.name)
        return added

    def template(self) -> Template | None:
        processor = self.pipeline.get("post_processor")
        if processor is None:
            return None
        if processor["type"] == "BertProcessing":
            return Template.bert(processor["cls"][1], processor["sep"][1])
        if processor["type"] == "RobertaProcessing":
            return Template.roberta(
                processor["cls"][1], processor["sep"][1], processor.get("trim_offsets", True)
            )
        if processor["type"] != "TemplateProcessing":
            self.refuse("post-processor", processor["type"])
        return Template(self._frame(processor, "single", "A"), self._frame(processor, "pair", "AB"))

    def _frame(self, processor: dict[str, Any], shape: str, expected: str) -> Frame:
        runs: list[list[Slot]] = [[]]
        order, types = "", []
        for item in processor[shape]:
            if text := item.get("Sequence"):
                order += text["id"]
                types.append(text["type_id"])
                runs.append([])
            else:
                token = item["SpecialToken"]
                runs[-1] += [
                    Slot(i, token["type_id"])
                    for i in processor["special_tokens"][token["id"]]["ids"]
                ]
        if order != expected:
            self.refuse(f"{shape} template with the texts", order)
        return Frame(
            tuple(runs[0]), tuple(runs[1] if shape == "pair" else ()), tuple(runs[-1]), *types
        )


def _token(entry: str | dict[str, Any], **flags: bool) -> AddedToken:
    if isinstance(entry, str):
        return AddedToken(entry, **flags)
    return AddedToken(
        entry["content"], **{flag: entry[flag] for flag in FLAGS if flag in entry} | flags
    )
