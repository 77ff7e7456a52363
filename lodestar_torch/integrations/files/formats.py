"""Checks the files that a caller names, and finds the reader for each."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from ...text.arguments import chosen
from ...text.inputs import Inputs
from .delimited import delimited_parts
from .lines import json_parts, text_parts
from .parquet import parquet_parts
from .source import COMPRESSIONS, Part, Source

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
FileFormat = Literal["text", "jsonl", "csv", "tsv", "parquet"]

_READERS = {
    "text": text_parts,
    "jsonl": json_parts,
    "csv": delimited_parts,
    "tsv": delimited_parts,
    "parquet": parquet_parts,
}
_FORMATS = {
    ".txt": "text",
    ".text": "text",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
}


def sources_for(
    paths: Paths,
    file_format: str | None,
    columns: list[str],
    is_split: bool,
    quoted: bool | None,
    part_bytes: int,
) -> list[Source]:
    """Checks all that can be checked before any file is read."""
    if file_format is not None:
        chosen("file_format", file_format, _READERS)
    listed = map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths)
    sources = [
        Source(path, _format_of(path, file_format), columns, is_split, quoted, part_bytes)
        for path in listed
    ]
    formats = {source.format for source in sources}
    if not sources:
        raise ValueError("paths names no file")
    if ("text" in formats and len(columns) > 1) or (formats == {"text"} and columns != ["text"]):
        raise ValueError("a text file has no columns to name; each of its lines is one text")
    if is_split and formats - {"jsonl", "parquet"}:
        raise ValueError("is_split_into_words needs lists, which only JSON Lines and Parquet hold")
    if quoted is not None and not formats & {"csv", "tsv"}:
        raise ValueError("quoted is only for CSV and TSV files")
    return sources


def _format_of(path: Path, given: str | None) -> str:
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    if not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe; pass files, as from sorted(glob(...))")
    plain = Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path
    if not (found := given or _FORMATS.get(plain.suffix.lower())):
        raise ValueError(
            f"the format of {path} is unknown: its name ends in none of {', '.join(_FORMATS)}, "
            f"which {', '.join(COMPRESSIONS)} may follow. Unpack it if it is an archive, or pass "
            f"file_format= one of {', '.join(map(repr, _READERS))}"
        )
    return found


def parts_of(source: Source) -> Iterator[Part]:
    """Yields a file's parts. An error becomes the last part's, so that it is raised in its turn."""
    try:
        yield from _READERS[source.format](source)
    except Exception as error:

        def fail(error: Exception = error) -> Iterator[Inputs]:
            raise error

        yield Part(fail, 0, 0)
