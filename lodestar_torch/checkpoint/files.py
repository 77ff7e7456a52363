"""Reads a tokenizer's files within limits, and names the cause when one is wrong."""

import codecs
import json
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from typing import IO, Any, TypeVar

from .._jit.collector import without_collecting
from ..text.trie import MOST_IDS

Source = str | os.PathLike[str] | IO[bytes]
Loaded = TypeVar("Loaded")

_CHUNK = 1 << 20


@dataclass(frozen=True)
class LoadLimits:
    """The most that a loader accepts, so that a wrong or hostile file cannot exhaust memory.

    Pass it as `limits` to any loader. A file that passes a limit is a `ValueError` that names it.

    Attributes:
        max_vocabulary_size: The most ids in a vocabulary.
        max_token_length: The most characters in a token.
        max_total_bytes: The most bytes in any one file.

    Raises:
        ValueError: A limit is not a positive int.
    """

    max_vocabulary_size: int = 1_000_000
    max_token_length: int = 1_024
    max_total_bytes: int = 256 << 20

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"{limit.name} must be a positive int, not {value!r}")

    def check(self, limit: str, value: int, what: str, *, at_least: bool = False) -> None:
        """Raises a `ValueError` if a value is over one limit. The loaders call this.

        Args:
            limit: The name of the limit, such as "max_total_bytes".
            value: The amount that was measured.
            what: The words that describe the amount in the message.
            at_least: The measuring stopped early, so the true amount may be larger.
        """
        if value > (allowed := getattr(self, limit)):
            raise ValueError(
                f"{what} is {'at least ' * at_least}{value}, over {limit}={allowed}; "
                "raise it with LoadLimits"
            )

    def check_tokens(self, tokens: Collection[str], size: int, name: str) -> None:
        """Raises a `ValueError` for too many tokens, or too long a one. The loaders call this.

        Args:
            tokens: The vocabulary's tokens.
            size: The highest id plus one. No limit can allow more than 2^23.
            name: What the message calls the vocabulary.
        """
        self.check("max_vocabulary_size", size, f"{name}: the number of tokens")
        self.check(
            "max_token_length",
            max(map(len, tokens), default=0),
            f"{name}: the longest token's length",
        )
        if size > MOST_IDS:
            raise ValueError(f"{name} has {size} tokens, and no more than {MOST_IDS} are supported")


def name_of(source: Source) -> str:
    return str(
        source if isinstance(source, str | os.PathLike) else getattr(source, "name", "the stream")
    )


def read_bytes(source: Source, limits: LoadLimits) -> bytes:
    """Reads a file, or the rest of a stream, within the limits. A stream is left open."""
    what = f"{name_of(source)}: the size in bytes"
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            limits.check("max_total_bytes", os.fstat(file.fileno()).st_size, what)
            return read_bytes(file, limits)
    if not hasattr(source, "read"):
        raise TypeError(f"expected a path or a binary stream, not {type(source).__name__}")
    data = bytearray()
    while chunk := source.read(_CHUNK):
        if isinstance(chunk, str):
            raise TypeError(f"{name_of(source)} is open as text; open it with mode 'rb'")
        data += chunk
        limits.check("max_total_bytes", len(data), what, at_least=len(chunk) == _CHUNK)
    if data.startswith(b"version https://git-lfs"):
        raise ValueError(
            f"{name_of(source)} is a Git LFS pointer, not the file itself; run `git lfs pull`"
        )
    if (
        data[:256]
        .removeprefix(codecs.BOM_UTF8)
        .lstrip()
        .lower()
        .startswith((b"<!doctype html", b"<html"))
    ):
        raise ValueError(f"{name_of(source)} is an HTML page; download the raw file instead")
    return bytes(data)


def read_text(source: Source, limits: LoadLimits) -> str:
    data, name = read_bytes(source, limits), name_of(source)
    # UTF-16 without a BOM is often valid UTF-8, so decoding alone would not notice it.
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or data[:16].count(0) > 2:
        raise ValueError(f"{name} is binary, or its encoding is UTF-16 or UTF-32; save it as UTF-8")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{name}, line {line}: the encoding is not UTF-8; save it as UTF-8"
        ) from error
    if not text or text.isspace():
        raise ValueError(f"{name} is empty")
    return text


@without_collecting()
def parse_json(text: str, name: str) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{name} must hold a JSON object, not a {type(content).__name__}")
    return content


class _StoppableStream:
    def __init__(self, stream: IO[bytes]) -> None:
        self.name, self._stream, self.stopped = name_of(stream), stream, False

    def read(self, size: int) -> bytes:
        if self.stopped:
            raise InterruptedError("loading was cancelled")
        return self._stream.read(size)


async def run_cancellable(load: Callable[[Any], Loaded], source: Any) -> Loaded:
    """Runs `load(source)` in a thread. Once cancelled, it reads no more of a caller's stream."""
    import asyncio

    if not hasattr(source, "read"):
        return await asyncio.to_thread(load, source)
    stream = _StoppableStream(source)
    try:
        return await asyncio.to_thread(load, stream)
    finally:
        stream.stopped = True
