"""Finds a checkpoint's folder, on disk or on the Hub, and reads its files as they stand."""

import io
import os
import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypedDict

from .files import LoadLimits, parse_json, read_bytes, read_text

PIPELINE_FILE, CONFIG_FILE = "tokenizer.json", "tokenizer_config.json"
TOKENS_MAP_FILE = "special_tokens_map.json"
CHAT_TEMPLATE_FILE, CHAT_TEMPLATE_FILES = "chat_template.jinja", "additional_chat_templates/*.jinja"

_SHARED_FILES = (
    PIPELINE_FILE,
    CONFIG_FILE,
    TOKENS_MAP_FILE,
    "added_tokens.json",
    "config.json",
    CHAT_TEMPLATE_FILE,
    CHAT_TEMPLATE_FILES,
)


class HubOptions(TypedDict):
    revision: str | None
    cache_dir: str | Path | None
    token: str | bool | None
    local_files_only: bool


def _download(name: str, subfolder: str, model_files: tuple[str, ...], hub: HubOptions) -> Path:
    from huggingface_hub import errors, snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils.tqdm import tqdm

    class Quiet(tqdm):
        monitor_interval = 0  # Otherwise tqdm leaves a thread running.

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            kwargs["disable"] = True
            super().__init__(*args, **kwargs)

    def fetch(*files: str) -> Path:
        patterns = [posixpath.join(subfolder, file) for file in files]
        return Path(snapshot_download(name, allow_patterns=patterns, tqdm_class=Quiet, **hub))

    def is_cached(file: str) -> bool:
        path = try_to_load_from_cache(
            name, posixpath.join(subfolder, file), hub["cache_dir"], hub["revision"]
        )
        return isinstance(path, str)

    try:
        try:
            return fetch(*_SHARED_FILES, *model_files)
        except errors.LocalEntryNotFoundError:
            # Offline, a partial snapshot will do if it says how to tokenize: tokenizer.json does
            # by itself, and a bare vocabulary does along with the config, if the model has one.
            if is_cached(PIPELINE_FILE):
                return fetch(PIPELINE_FILE)
            if cached := [*filter(is_cached, model_files)]:
                return fetch(*cached, CONFIG_FILE)
            raise
    except (
        errors.HFValidationError,
        errors.HfHubHTTPError,
        errors.LocalEntryNotFoundError,
    ) as error:
        raise FileNotFoundError(
            f"{name!r} is not a folder, and could not be fetched from the Hub or its cache: {error}"
        ) from error


class Folder:
    """A checkpoint's files. `model_files` may hold its model if there is no tokenizer.json.

    `settings` holds a caller's entries for tokenizer_config.json, which win over the files.
    """

    is_live = False  # The content describes an object in memory, which no library parses again.

    def __init__(
        self,
        name: str | os.PathLike[str],
        model_files: tuple[str, ...],
        limits: LoadLimits,
        hub: HubOptions,
        subfolder: str = "",
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.settings = dict(settings or {})
        self.name, self.limits, path = os.fspath(name), limits, Path(name).expanduser()
        self.path, main_file = path, PIPELINE_FILE
        if path.is_file():
            if path.suffix != ".json":
                raise ValueError(f"{name} is a file; pass its folder, or load it with create()")
            self.path, main_file = path.parent, path.name
        elif not path.is_dir():
            if not isinstance(name, str):
                raise FileNotFoundError(f"there is no folder {self.name!r}")
            self.path = _download(self.name, subfolder, model_files, hub)
        if subfolder:
            self.name, self.path = posixpath.join(self.name, subfolder), self.path / subfolder
        self.first_of((main_file, *model_files))
        self.pipeline = self.json(main_file)
        if not self.pipeline and (self.path / main_file).exists():
            raise ValueError(f"{self.path / main_file} is empty")

    def first_of(self, files: Iterable[str]) -> Path:
        """Returns the first of these files that exists."""
        names = list(dict.fromkeys(files))
        for file in names:
            if (self.path / file).exists():
                return self.path / file
        raise FileNotFoundError(f"{self.name} has none of {', '.join(names)}")

    def json(self, file: str) -> dict[str, Any]:
        """Returns the object in a JSON file, which is empty if there is no such file."""
        path = self.path / file
        content = parse_json(read_text(path, self.limits), str(path)) if path.exists() else {}
        if file == CONFIG_FILE:
            return content | self.settings
        if file == TOKENS_MAP_FILE:
            return {key: value for key, value in content.items() if not self.settings.get(key)}
        return content

    def chat_templates(self) -> dict[str, str]:
        """Returns the chat templates that have files of their own, by name."""
        paths = {path.stem: path for path in sorted(self.path.glob(CHAT_TEMPLATE_FILES))}
        if (self.path / CHAT_TEMPLATE_FILE).exists():
            paths = {"default": self.path / CHAT_TEMPLATE_FILE} | paths
        return {
            name: io.StringIO(read_bytes(path, self.limits).decode(), newline=None).read()
            for name, path in paths.items()
        }

    def refuse(self, what: str, name: object, hint: str = "") -> NoReturn:
        """Raises the error for something that this package cannot honour."""
        raise ValueError(f"{self.name}: the {what} {name} is not supported{hint}")
