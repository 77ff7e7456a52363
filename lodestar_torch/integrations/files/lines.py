"""Reads the formats that have a row on each line: plain text and JSON Lines."""

import contextlib
import functools
import json
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from ...text.inputs import Inputs, not_utf8
from ...text.utf8 import lines_of
from .source import PART_ROWS, BadRow, Block, Part, Source

_JSON_STEP = 1 << 18  # pyarrow parses this much at a time. More would take new pages each time.
_JSON_SPACE = b" \t\r\n"
_NEEDS_LINES = "JSON Lines has one whole object on each line"


def text_parts(source: Source) -> Iterator[Part]:
    for block in source.blocks():
        yield Part(functools.partial(_read_text, block), block.data.size, block.position)


def _read_text(block: Block) -> Iterator[Inputs]:
    for lines in lines_of(np.frombuffer(block.data, np.uint8), PART_ROWS):
        yield Inputs(lines, len(lines))


def json_parts(source: Source) -> Iterator[Part]:
    kind = pa.list_(pa.string()) if source.is_split else pa.string()
    schema = pa.schema(dict.fromkeys(source.columns, kind))
    options = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")
    for block in source.blocks():
        read = functools.partial(_read_json, source, options, block)
        yield Part(read, block.data.size, block.position)


def _has_only_objects(data: pa.Buffer) -> bool:
    """Tells whether each line that is not empty starts an object. A `null` crashes old pyarrow."""
    text = np.frombuffer(data, np.uint8)
    for lines in lines_of(text, PART_ROWS):
        addresses, sizes = lines.places.T
        if (text[addresses[sizes > 0] - data.address] != ord("{")).any():
            return False
    return True


def _parsed(options: Any, data: pa.Buffer) -> pa.Table | None:
    """Returns what pyarrow makes of some lines, or None if it refuses them."""
    for step in (_JSON_STEP, data.size + 1):  # It refuses a line that spans a whole step.
        with contextlib.suppress(pa.ArrowInvalid):
            steps = pyarrow.json.ReadOptions(use_threads=False, block_size=step)
            return pyarrow.json.read_json(pa.BufferReader(data), steps, options)
    return None


def _read_json(source: Source, options: Any, block: Block) -> Iterator[Inputs]:
    table = _parsed(options, block.data) if _has_only_objects(block.data) else None
    if table is None or any(column.null_count for column in table.columns):
        yield _read_line_by_line(source, block)
    else:
        yield from source.inputs(table)


def _read_line_by_line(source: Source, block: Block) -> Inputs:
    """Finds the line that pyarrow cannot take. It may be valid, as a lone surrogate is."""
    texts: list[list[Any]] = [[] for _ in source.columns]
    offset = block.offset
    for line in block.data.to_pybytes().splitlines(keepends=True):
        if line.strip(_JSON_SPACE):
            try:
                values = _values(source, line)
            except ValueError as error:
                raise BadRow(len(texts[0]), offset, str(error)) from None
            for column, value in zip(texts, values, strict=True):
                column.append(value)
        offset += len(line)
    return source.gathered(texts)


def _values(source: Source, line: bytes) -> list[Any]:
    """Returns a line's texts, or raises the end of a sentence about what is wrong with it."""
    try:
        fields = json.loads(line.decode(), object_pairs_hook=tuple)
    except UnicodeDecodeError as error:
        raise ValueError(not_utf8(error)) from None
    except (ValueError, RecursionError) as error:
        cause = str(error).partition(": line")[0]
        raise ValueError(f"is not valid JSON ({cause}); {_NEEDS_LINES}") from None
    if not isinstance(fields, tuple):
        kind = "an array" if isinstance(fields, list) else reprlib.repr(fields)
        raise ValueError(f"holds {kind}, but {_NEEDS_LINES}")
    names, values = [name for name, _ in fields], dict(fields)
    for name in source.columns:
        if name not in values:
            raise ValueError(f"has no field {name!r}, only {reprlib.repr(names)}")
        if names.count(name) > 1:
            raise ValueError(f"has more than one field {name!r}")
        if not isinstance(value := values[name], list if source.is_split else str):
            shown = "an object" if isinstance(value, tuple) else json.dumps(value)[:40]
            wanted = "a list of words" if source.is_split else "a string"
            raise ValueError(f"has {shown} in its field {name!r}, which must be {wanted}")
    return [values[name] for name in source.columns]
