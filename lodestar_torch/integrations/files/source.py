"""One input file: its format, its bytes in blocks of whole rows, and the parts that it gives."""

import codecs
import contextlib
import lzma
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ...text.inputs import Inputs, gather

PART_ROWS = 1 << 14  # Short rows are encoded this many at a time, since each takes memory too.
LONGEST_ROW = 1 << 27  # This is in bytes.

COMPRESSIONS = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".lz4": "lz4",
    ".br": "brotli",
    ".xz": "xz",
}

# A CR at the very end may be half of a CRLF, so it ends no line yet.
_THROUGH_LAST_LF, _THROUGH_LAST_CR = re.compile(rb"(?s).*\n"), re.compile(rb"(?s).*\r(?=.)")
# This is a byte order mark, or else two Latin letters that each have a zero byte beside them.
_UTF16_OR_32 = re.compile(rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|([^\0]\0){2}|(\0[^\0]){2}")


class Part(NamedTuple):
    """Consecutive rows of a file. Any thread may read them, and more than once."""

    read: Callable[[], Iterator[Inputs]]
    size: int  # This is about how many bytes of text it has.
    position: int  # So many bytes of the file on disk are done with it.


class Block(NamedTuple):
    """Whole rows of a text file, each with its line end."""

    data: pa.Buffer
    offset: int  # This is where it starts in the file's text.
    position: int  # So many bytes of the file on disk have been read.


class BadRow(Exception):
    """A fault at a row of a part, which starts at an offset in the file's text."""

    def __init__(self, row: int, offset: int, fault: str) -> None:
        super().__init__(fault)
        self.row, self.offset = row, offset


def whole_lines(data: memoryview) -> int:
    """Returns how many of the bytes make whole lines."""
    found = _THROUGH_LAST_LF.match(data) or _THROUGH_LAST_CR.match(data)
    return found.end() if found else 0


@dataclass(frozen=True)
class Source:
    """A file, and what is to be read from it."""

    path: Path
    format: str
    columns: list[str]
    is_split: bool
    quoted: bool | None
    part_bytes: int  # A worker parses and encodes about this much at a time.

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(self.path.suffix.lower())

    @contextlib.contextmanager
    def opened(self) -> Iterator[tuple[Any, Callable[[], int]]]:
        """Gives a stream of the decompressed bytes, and the `tell` of the file on disk."""
        with pa.OSFile(str(self.path)) as raw:
            if self.compression == "xz":  # pyarrow has every codec but this one.
                with lzma.open(raw) as stream:
                    yield stream, raw.tell
            else:
                yield pa.input_stream(raw, self.compression), raw.tell

    def blocks(self, whole_rows: Callable[[memoryview], int] = whole_lines) -> Iterator[Block]:
        """Yields the file's text without its byte order mark, and with a line end after it all.

        `whole_rows` says how many of some bytes make whole rows, or -1 if no more bytes would help.
        """
        with self.opened() as (stream, tell):
            start, offset, is_done = stream.read(4), 0, False
            if _UTF16_OR_32.match(start):
                raise ValueError("the file's encoding is UTF-16 or UTF-32; save it as UTF-8")
            rest = memoryview(start.removeprefix(codecs.BOM_UTF8))
            while rest or not is_done:
                room = max(self.part_bytes, min(len(rest), LONGEST_ROW - len(rest)))
                buffer = pa.allocate_buffer(len(rest) + room)
                view = memoryview(buffer).cast("B")
                view[: len(rest)] = rest
                size = len(rest) + stream.readinto(view[len(rest) :])
                is_done = size == len(rest)
                if is_done and size and view[size - 1] != ord("\n"):
                    view[size], size = ord("\n"), size + 1
                end = whole_rows(view[:size])
                if end < 0 or (is_done and size and not end):
                    raise BadRow(
                        0,
                        offset,
                        "has a quote that is not closed at the end of its field; if this file's "
                        "quotes are ordinary text, pass quoted=False",
                    )
                if not end and size > LONGEST_ROW:
                    raise BadRow(0, offset, f"is longer than the limit of {LONGEST_ROW:,} bytes")
                if end:
                    yield Block(buffer.slice(0, end), offset, tell())
                rest, offset = view[end:size], offset + end

    def line_at(self, offset: int) -> int:
        """Returns the number of the line at an offset in the text. It reads the file again."""
        line = 1
        with contextlib.suppress(BadRow):  # The row at the offset may be too long to read.
            for block in self.blocks():
                line += len(block.data[: offset - block.offset].to_pybytes().splitlines())
                if block.offset + block.data.size >= offset:
                    break
        return line

    def inputs(self, table: Any) -> Iterator[Inputs]:
        """Yields the rows of a table or record batch that has the columns."""
        for first in range(0, table.num_rows, PART_ROWS):
            yield self.gathered(
                [table.column(name).slice(first, PART_ROWS) for name in self.columns]
            )

    def gathered(self, texts: list[Any]) -> Inputs:
        return gather(texts[0], texts[1] if texts[1:] else None, self.is_split)
