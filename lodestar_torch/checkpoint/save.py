"""Writes a checkpoint's files so that a failure leaves the old ones whole."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .folder import CHAT_TEMPLATE_FILE, CHAT_TEMPLATE_FILES, CONFIG_FILE, PIPELINE_FILE


def write_checkpoint(
    folder: str | os.PathLike[str], pipeline: Mapping[str, Any], config: Mapping[str, Any]
) -> tuple[str, ...]:
    """Writes tokenizer.json and tokenizer_config.json, and returns the paths of what it wrote."""
    folder = Path(folder).expanduser()
    files: dict[Path, bytes | None] = {
        folder / name: json.dumps(content, ensure_ascii=False, indent=2).encode()
        for name, content in ((PIPELINE_FILE, pipeline), (CONFIG_FILE, config))
    }
    # Chat templates in files of their own win over the config's, so none may be left outdated.
    files |= dict.fromkeys(folder.glob(CHAT_TEMPLATE_FILES))
    if (folder / CHAT_TEMPLATE_FILE).exists():
        chat = config.get("chat_template")
        files[folder / CHAT_TEMPLATE_FILE] = chat.encode() if isinstance(chat, str) else None
    _replace_files(folder, files)
    return tuple(str(path) for path, content in files.items() if content is not None)


def _replace_files(folder: Path, files: Mapping[Path, bytes | None]) -> None:
    """Writes every file aside before it moves any into place. A content of None removes one."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as temporary:
        aside = {path: Path(temporary, str(number)) for number, path in enumerate(files)}
        for path, content in files.items():
            if path.exists():
                aside[path].with_suffix(".old").write_bytes(path.read_bytes())
            if content is not None:
                with open(aside[path], "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
        changed = []
        try:
            for path in files:
                _move_or_remove(aside[path], path)
                changed.append(path)
        except BaseException:
            for path in changed:
                _move_or_remove(aside[path].with_suffix(".old"), path)
            raise


def _move_or_remove(source: Path, target: Path) -> None:
    if source.exists():
        os.replace(source, target)
    else:
        target.unlink(missing_ok=True)
