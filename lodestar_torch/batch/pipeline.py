"""Takes one call's texts through the stages, as far as planned rows."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import torch

from ..text.inputs import Inputs
from ..text.parcel import Parcel
from ..text.words import PackedWords
from . import plan
from .devices import CPU
from .job import Encoder, Job, WordEncoder
from .request import Request
from .shares import (
    UNFINISHED,
    UNPREPARED,
    Share,
    encode_some,
    find_strings,
    read_and_cut,
    take_as_one_share,
    take_word_bounds,
)


class Route(NamedTuple):
    """Where a batch goes, and how its matcher is chosen."""

    device: torch.device
    # It is asked once the texts have been located. Without it, the CPU matches them.
    takes_triton: Callable[[Job, torch.device], bool] | None = None


ON_CPU = Route(CPU)


def always_triton(device: torch.device) -> Route:
    return Route(device, lambda job, device: True)


def _borrow(encoder: Encoder, inputs: Inputs, request: Request) -> Job:
    if request.forget:
        request.forget()
    rows = inputs.rows
    if rows * request.least_width > request.max_positions:
        raise too_many_positions(request, rows, request.least_width, None)
    try:
        job = encoder.idle_jobs.pop()
    except IndexError:
        job = Job(encoder)
    job.encoder, job.request, job.first_row = encoder, request, inputs.first_row
    if inputs.word_bounds is not None:
        take_word_bounds(job.shares, inputs.word_bounds)
    return job


def _read(encoder: Encoder, inputs: Inputs, request: Request, threads: int) -> Job:
    job = _borrow(encoder, inputs, request)
    job.size = size = read_and_cut(
        job.shares, request.layout, inputs.strings, inputs.rows, threads, job.idle_time()
    )
    if size < 0:
        inputs.refuse(~size)
    return job


def _encode(job: Job, kernel: int) -> Job:
    while True:
        outcome, job.rows, job.longest, job.total = encode_some(job.shares, kernel)
        if outcome == plan.PLANNED:
            return job
        if outcome == UNPREPARED:
            job.make_shares()
            if kernel:
                job.make_workspaces(job.shares.team.size)
        elif outcome != UNFINISHED:
            _refuse(job, outcome)


def _packed_in_python(
    encoder: WordEncoder, job: Job, inputs: Inputs
) -> Iterator[tuple[Share, PackedWords]]:
    job.make_shares()
    for index, share in enumerate(job.shares.each[: job.shares.cuts.size - 1]):
        first, last = find_strings(job.shares, index)
        yield share, encoder.stage.pack(inputs.strings, job.shares.texts, first, last)


def _match_with_triton(
    encoder: WordEncoder, job: Job, inputs: Inputs, is_packed: bool, device: torch.device
) -> Job:
    from . import triton_match  # Importing Triton takes time, and only this route needs it.

    triton_match.match(encoder, job, inputs, is_packed, device)
    return _encode(job, 0)


def encode(encoder: Any, inputs: Inputs, request: Request, route: Route = ON_CPU) -> Job:
    """Reads, matches and plans a batch. The Triton route leaves `inputs` without its strings."""
    job, kernel = _read(encoder, inputs, request, torch.get_num_threads()), encoder.kernel
    if route.takes_triton and route.takes_triton(job, route.device):
        job.make_shares()
        if not kernel:
            for share, words in _packed_in_python(encoder, job, inputs):
                words.as_words(share.words)
        return _match_with_triton(encoder, job, inputs, not kernel, route.device)
    if not kernel:
        for share, words in _packed_in_python(encoder, job, inputs):
            encoder.match_on_cpu(job.make_workspaces(1)[0], words, share.tokens)
    return _encode(job, kernel)


def pack_words(encoder: WordEncoder, inputs: Inputs, request: Request) -> Parcel:
    """Normalizes and splits a batch that another process will match."""
    job = _read(encoder, inputs, request, threads=1)
    strings, buffers = inputs.strings, job.shares.each[0].words
    parcel = Parcel.of(encoder.stage.pack(strings, job.shares.texts, 0, len(strings), buffers))
    job.release()
    return parcel


def match_parcel(
    encoder: WordEncoder, parcel: Parcel, inputs: Inputs, request: Request, route: Route
) -> Job:
    """Matches and plans what `pack_words` gave. Of `inputs`, only the shape is used."""
    job, words = _borrow(encoder, inputs, request), parcel.words()
    take_as_one_share(job.shares, request.layout, inputs.rows)
    job.size = job.shares.text_size = len(words.text)
    share = job.shares.each[0]
    if route.takes_triton and route.takes_triton(job, route.device):
        words.as_words(share.words)
        return _match_with_triton(encoder, job, inputs, True, route.device)
    encoder.match_on_cpu(job.make_workspaces(1)[0], words, share.tokens)
    return _encode(job, 0)


def _refuse(job: Job, outcome: int) -> NoReturn:
    request, keywords = job.request, job.request.keywords
    row, window = job.first_row + job.shares.plan.sample, job.shares.plan.window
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
    raise too_many_positions(request, job.rows, job.longest, row)


def too_many_positions(
    request: Request, rows: int, width: int, longest_row: int | None
) -> ValueError:
    cause = "" if longest_row is None else f" The longest is row {longest_row}."
    return ValueError(
        f"{rows:,} rows of {width:,} tokens are more than "
        f"max_positions={request.max_positions:,}.{cause} "
        "Cut the rows with max_length, take fewer at a time with stream(), or raise max_positions"
    )
