"""Takes one call's texts through the stages, as far as planned rows."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import torch

from ..text.inputs import Inputs
from ..text.words import PackedWords
from ..text.words_buffer import WordsBuffer
from . import plan
from .chunks import (
    UNFINISHED,
    UNPREPARED,
    Chunk,
    encode_some,
    find_strings,
    read_and_cut,
    take_as_one_chunk,
    take_word_bounds,
)
from .devices import CPU
from .request import Request
from .scratch import CallScratch, Encoder, WordEncoder


class Route(NamedTuple):
    """Where a batch goes, and how its matcher is chosen."""

    device: torch.device
    # It is asked once the texts have been located. Without it, the CPU matches them.
    takes_triton: Callable[[CallScratch, torch.device], bool] | None = None


ON_CPU = Route(CPU)


def always_triton(device: torch.device) -> Route:
    return Route(device, lambda scratch, device: True)


def _borrow(encoder: Encoder, inputs: Inputs, request: Request) -> CallScratch:
    if request.forget:
        request.forget()
    rows = inputs.rows
    if rows * request.least_width > request.max_positions:
        raise too_many_positions(request, rows, request.least_width, None)
    try:
        scratch = encoder.idle_scratch.pop()
    except IndexError:
        scratch = CallScratch(encoder)
    scratch.encoder, scratch.request, scratch.first_row = encoder, request, inputs.first_row
    if inputs.word_bounds is not None:
        take_word_bounds(scratch.chunks, inputs.word_bounds)
    return scratch


def _read(encoder: Encoder, inputs: Inputs, request: Request, threads: int) -> CallScratch:
    scratch = _borrow(encoder, inputs, request)
    scratch.size = size = read_and_cut(
        scratch.chunks, request.layout, inputs.strings, inputs.rows, threads, scratch.idle_time()
    )
    if size < 0:
        inputs.refuse(~size)
    return scratch


def _encode(scratch: CallScratch, kernel: int) -> CallScratch:
    while True:
        outcome, scratch.rows, scratch.longest, scratch.total = encode_some(scratch.chunks, kernel)
        if outcome == plan.PLANNED:
            return scratch
        if outcome == UNPREPARED:
            scratch.make_chunks()
            if kernel:
                scratch.make_workspaces(scratch.chunks.pool.size)
        elif outcome != UNFINISHED:
            _refuse(scratch, outcome)


def _packed_in_python(
    encoder: WordEncoder, scratch: CallScratch, inputs: Inputs
) -> Iterator[tuple[Chunk, PackedWords]]:
    scratch.make_chunks()
    for index, chunk in enumerate(scratch.chunks.each[: scratch.chunks.cuts.size - 1]):
        first, last = find_strings(scratch.chunks, index)
        yield chunk, encoder.stage.pack(inputs.strings, scratch.chunks.texts, first, last)


def _match_with_triton(
    encoder: WordEncoder,
    scratch: CallScratch,
    inputs: Inputs,
    is_packed: bool,
    device: torch.device,
) -> CallScratch:
    from . import triton_match  # Importing Triton takes time, and only this route needs it.

    triton_match.match(encoder, scratch, inputs, is_packed, device)
    return _encode(scratch, 0)


def encode(encoder: Any, inputs: Inputs, request: Request, route: Route = ON_CPU) -> CallScratch:
    """Reads, matches and plans a batch. The Triton route leaves `inputs` without its strings."""
    scratch, kernel = _read(encoder, inputs, request, torch.get_num_threads()), encoder.kernel
    if route.takes_triton and route.takes_triton(scratch, route.device):
        scratch.make_chunks()
        if not kernel:
            for chunk, words in _packed_in_python(encoder, scratch, inputs):
                words.as_words(chunk.words)
        return _match_with_triton(encoder, scratch, inputs, not kernel, route.device)
    if not kernel:
        for chunk, words in _packed_in_python(encoder, scratch, inputs):
            encoder.match_on_cpu(scratch.make_workspaces(1)[0], words, chunk.tokens)
    return _encode(scratch, kernel)


def pack_words(encoder: WordEncoder, inputs: Inputs, request: Request) -> WordsBuffer:
    """Normalizes and splits a batch that another process will match."""
    scratch = _read(encoder, inputs, request, threads=1)
    strings, buffers = inputs.strings, scratch.chunks.each[0].words
    packed = WordsBuffer.of(
        encoder.stage.pack(strings, scratch.chunks.texts, 0, len(strings), buffers)
    )
    scratch.release()
    return packed


def match_packed_words(
    encoder: WordEncoder, packed: WordsBuffer, inputs: Inputs, request: Request, route: Route
) -> CallScratch:
    """Matches and plans what `pack_words` gave. Of `inputs`, only the shape is used."""
    scratch, words = _borrow(encoder, inputs, request), packed.words()
    take_as_one_chunk(scratch.chunks, request.layout, inputs.rows)
    scratch.size = scratch.chunks.text_size = len(words.text)
    chunk = scratch.chunks.each[0]
    if route.takes_triton and route.takes_triton(scratch, route.device):
        words.as_words(chunk.words)
        return _match_with_triton(encoder, scratch, inputs, True, route.device)
    encoder.match_on_cpu(scratch.make_workspaces(1)[0], words, chunk.tokens)
    return _encode(scratch, 0)


def _refuse(scratch: CallScratch, outcome: int) -> NoReturn:
    request, keywords = scratch.request, scratch.request.keywords
    row, window = scratch.first_row + scratch.chunks.plan.sample, scratch.chunks.plan.window
    if outcome == plan.TOO_SHORT:
        raise ValueError(
            f"row {row}: the text that truncation={keywords.truncation!r} may cut is too short to "
            f"bring the row down to {request.usual_width} tokens; raise max_length, "
            "or use truncation='longest_first'"
        )
    if outcome == plan.STRIDE_TOO_LARGE:
        raise ValueError(
            f"row {row}: stride={keywords.stride} must be below the window, "
            f"which is {window} tokens here"
        )
    raise too_many_positions(request, scratch.rows, scratch.longest, row)


def too_many_positions(
    request: Request, rows: int, width: int, longest_row: int | None
) -> ValueError:
    cause = "" if longest_row is None else f" The longest is row {longest_row}."
    return ValueError(
        f"{rows:,} rows of {width:,} tokens are more than "
        f"max_positions={request.max_positions:,}.{cause} "
        "Cut the rows with max_length, take fewer at a time with stream(), or raise max_positions"
    )
