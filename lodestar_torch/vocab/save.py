"""Writes a checkpoint's files so that a failure leaves the old ones whole."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .added import AddedToken
from .template import Frame, Template


def write_files(
    folder: str | os.PathLike[str], files: Mapping[str, bytes | None]
) -> tuple[str, ...]:
    """All are written aside before any is moved into place. None removes an outdated file."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as temporary:
        aside = Path(temporary)
        for name, content in files.items():
            if (folder / name).exists():
                (aside / f"{name}.old").write_bytes((folder / name).read_bytes())
            if content is not None:
                with open(aside / name, "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
        changed = []
        try:
            for name in files:
                _move_or_remove(aside / name, folder / name)
                changed.append(name)
        except BaseException:
            for name in changed:
                _move_or_remove(aside / f"{name}.old", folder / name)
            raise
    return tuple(str(folder / name) for name, content in files.items() if content is not None)


def _move_or_remove(source: Path, target: Path) -> None:
    if source.exists():
        os.replace(source, target)
    else:
        target.unlink(missing_ok=True)


def added_tokens_json(added: Mapping[int, AddedToken]) -> list[dict[str, Any]]:
    return [{"id": token_id, **vars(token)} for token_id, token in sorted(added.items())]


def template_json(template: Template, tokens: Mapping[int, str]) -> dict[str, Any]:
    if template.trims_offsets:
        [start], [end] = template.single.before, template.single.after
        ends = {"cls": [tokens[start.id], start.id], "sep": [tokens[end.id], end.id]}
        return {
            "type": "RobertaProcessing",
            **ends,
            "trim_offsets": True,
            "add_prefix_space": False,
        }

    def items(frame: Frame, texts: str) -> list[dict[str, Any]]:
        before, between, after = (
            [{"SpecialToken": {"id": tokens[slot.id], "type_id": slot.type_id}} for slot in slots]
            for slots in (frame.before, frame.between, frame.after)
        )
        types = frame.first_type, frame.second_type
        first, *second = (
            {"Sequence": {"id": text, "type_id": types[i]}} for i, text in enumerate(texts)
        )
        return [*before, first, *between, *second, *after]

    used = {tokens[slot.id]: slot.id for slot in template.single.slots + template.pair.slots}
    return {
        "type": "TemplateProcessing",
        "single": items(template.single, "A"),
        "pair": items(template.pair, "AB"),
        "special_tokens": {
            token: {"id": token, "ids": [i], "tokens": [token]} for token, i in used.items()
        },
    }
