"""Reads CSV and TSV.

pyarrow parses the fields. It forgives a stray quote, though, and lets it swallow the rows that
follow. So a pattern first checks that the quotes are well formed, as it finds where rows end.
"""

import codecs
import csv
import functools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.csv
import regex

from ...text.inputs import Inputs
from ..table import check_columns
from .source import BadRow, Block, Part, Source

_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}  # The first that gives the named column is the one.
_BLANK_LINES = regex.compile(rb"[\r\n]*")
_NO_LINE_FEED = b" "  # After a block, this shows that a last CR is a whole line end.


class _Dialect:
    """A delimiter, and whether fields may be quoted."""

    def __init__(self, delimiter: str, quoted: bool) -> None:
        self.delimiter, self.quoted = delimiter, quoted
        between = regex.escape(delimiter)
        field = rf"[^{between}\r\n]*+"
        if quoted:
            field = rf'"[^"]*+(?:""[^"]*+)*+"|(?!"){field}'
        row = rf"(?:{field})(?:({between})(?:{field}))*+(?:\r\n|\n|\r(?=[^\n]))"
        self.row, self._rows = regex.compile(row.encode()), regex.compile(f"(?:{row})*+".encode())

    def whole_rows(self, data: memoryview) -> int:
        end = self._rows.match(data, concurrent=True).end()  # type: ignore[union-attr]
        return end or (0 if self.row.match(data, partial=True) else -1)

    def header(self, data: bytes) -> tuple[list[str], int]:
        """Returns the names in the first row that is not blank, and where that row ends."""
        found = self.row.match(data, _BLANK_LINES.match(data).end())  # type: ignore[union-attr]
        if not found:
            return [], 0
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        text = found[0][: csv.field_size_limit()].decode(errors="replace")
        return next(csv.reader([text], delimiter=self.delimiter, quoting=quoting)), found.end()

    def parse(self, data: pa.Buffer, names: list[str], wanted: list[str]) -> pa.Table:
        """Parses rows without a header. Every value stays a string, "NA" and "007" included."""
        if data[:3].to_pybytes() == codecs.BOM_UTF8:  # This one is text, but pyarrow drops a first.
            data = pa.py_buffer(codecs.BOM_UTF8 + data.to_pybytes())
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=data.size + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char='"' if self.quoted else False,
                newlines_in_values=True,
                # With one column, a blank line is how a spreadsheet saves an empty text.
                ignore_empty_lines=len(names) > 1,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=list(dict.fromkeys(wanted)),
            ),
        )


_dialect = functools.cache(_Dialect)


def delimited_parts(source: Source) -> Iterator[Part]:
    first = next(source.blocks(), None)
    if first is None:
        return
    dialect, names, start = _header(source, first.data.to_pybytes() + _NO_LINE_FEED)
    for data, offset, position in source.blocks(dialect.whole_rows):
        skipped = min(max(start - offset, 0), data.size)
        if skipped < data.size:
            block = Block(data[skipped:], offset + skipped, position)
            yield Part(functools.partial(_read, source, dialect, names, block), data.size, position)


def _header(source: Source, data: bytes) -> tuple[_Dialect, list[str], int]:
    """Returns the file's dialect, its columns' names, and where its header ends."""
    dialects = [_dialect(each, source.quoted is not False) for each in _DELIMITERS[source.format]]
    headers = [(dialect, *dialect.header(data)) for dialect in dialects]
    fitting = [header for header in headers if source.columns[0] in header[1]]
    header = fitting[0] if fitting else max(headers, key=lambda header: len(header[1]))
    hint = ", and remove any title above the header"
    check_columns(source.columns, header[1], "the header", hint)
    return header


def _read(source: Source, dialect: _Dialect, names: list[str], block: Block) -> Iterator[Inputs]:
    try:
        table = dialect.parse(block.data, names, source.columns)
    except pa.ArrowInvalid:
        table = dialect.parse(_checked_rows(dialect, len(names), block), names, source.columns)
    if source.quoted is None and dialect.delimiter == "\t" and len(names) > 1:
        _refuse_two_meanings(dialect, len(names), block)
    yield from source.inputs(table)


def _rows(dialect: _Dialect, block: Block) -> Iterator[tuple[int, Any]]:
    """Yields the number and the match of each row that is not blank."""
    matches = dialect.row.finditer(block.data.to_pybytes() + _NO_LINE_FEED)
    return enumerate(found for found in matches if found[0].strip(b" \r\n"))


def _checked_rows(dialect: _Dialect, columns: int, block: Block) -> pa.Buffer:
    """Finds the row that pyarrow refused. If that was a line of spaces, it returns the others."""
    rows = [b"\n"]
    for row, found in _rows(dialect, block):
        if (count := len(found.captures(1)) + 1) != columns:
            fault = f"has {count} field{'s' * (count > 1)}, but the header has {columns}"
            hint = f"; a text that holds {dialect.delimiter!r} needs quotes" * (count > columns)
            raise BadRow(row, block.offset + found.start(), fault + hint) from None
        rows.append(found[0])
    return pa.py_buffer(b"".join(rows))


def _refuse_two_meanings(dialect: _Dialect, columns: int, block: Block) -> None:
    """Many TSV files quote nothing, and two of their quotes can look like one field's."""

    def could_be_rows(text: bytes) -> bool:
        return all(line.count(b"\t") == columns - 1 for line in text.splitlines() if line)

    if b'"' not in (text := block.data.to_pybytes()) or not could_be_rows(text):
        return
    for row, found in _rows(dialect, block):
        if len(found[0].splitlines()) > 1:
            raise BadRow(
                row,
                block.offset + found.start(),
                "has a quoted field of several lines, which could also be rows of their own; "
                "pass quoted=True if it is one field, or quoted=False if quotes are ordinary text",
            )
