"""Takes one call's texts through the stages, as far as planned rows."""

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn, Protocol

import torch

from ..match.tokens import Tokens
from ..text.inputs import Inputs
from ..text.parcel import Parcel
from ..text.stage import TextStage
from ..text.words import PackedWords
from . import plan
from .job import Encoder, Job
from .packing import count_packed, join_shares, pack_shares
from .request import Request
from .route import ON_CPU, Route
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


class WordEncoder(Encoder, Protocol):
    """An encoder whose words can be packed in one place and matched in another."""

    stage: TextStage

    def match_on_cpu(self, workspace: Any, words: PackedWords, tokens: Tokens) -> None: ...

    def match_with_triton(
        self, parcel: Parcel, device: torch.device, tokens: Tokens
    ) -> torch.Tensor: ...


def _borrow(encoder: Encoder, inputs: Inputs, request: Request) -> Job:
    rows = inputs.rows
    if rows * request.least_width > request.max_positions:
        raise too_many_positions(request, rows, request.least_width, None)
    try:
        job = encoder.idle_jobs.pop()
    except IndexError:
        job = Job(encoder)
    job.encoder, job.request = encoder, request
    if inputs.word_bounds is not None:
        take_word_bounds(job.shares, inputs.word_bounds)
    return job


def _read(encoder: Encoder, inputs: Inputs, request: Request) -> Job:
    job, threads = _borrow(encoder, inputs, request), torch.get_num_threads()
    job.size = size = read_and_cut(
        job.shares, request.layout, inputs.strings, inputs.rows, threads, job.idle_time()
    )
    if size < 0:
        inputs.refuse(~size)
    return job


def _encode(job: Job, kernel: int, inputs: Inputs) -> Job:
    while True:
        outcome, job.rows, job.longest, job.total = encode_some(job.shares, kernel)
        if outcome == plan.PLANNED:
            return job
        if outcome == UNPREPARED:
            job.make_shares()
            if kernel:
                job.make_workspaces(job.shares.team.size)
        elif outcome != UNFINISHED:
            _refuse(job, outcome, inputs)


def _packed_in_python(
    encoder: WordEncoder, job: Job, inputs: Inputs
) -> Iterator[tuple[Share, PackedWords]]:
    job.make_shares()
    for index, share in enumerate(job.shares.each[: job.shares.cuts.size - 1]):
        first, last = find_strings(job.shares, index)
        yield share, encoder.stage.pack(inputs.strings, job.shares.texts, first, last)


def encode(encoder: Any, inputs: Inputs, request: Request, route: Route = ON_CPU) -> Job:
    if route.triton:
        parcel = pack_words(encoder, inputs, request, pinned=route.device.type == "cuda")
        return match_parcel(encoder, parcel, inputs, request, route)
    job, kernel = _read(encoder, inputs, request), encoder.kernel
    if not kernel:
        for share, words in _packed_in_python(encoder, job, inputs):
            encoder.match_on_cpu(job.make_workspaces(1)[0], words, share.tokens)
    return _encode(job, kernel, inputs)


def pack_words(
    encoder: WordEncoder, inputs: Inputs, request: Request, *, pinned: bool = False
) -> Parcel:
    """The CPU's part when the words are matched elsewhere."""
    job = _read(encoder, inputs, request)
    if encoder.stage.is_compiled:
        job.make_shares()
        pack_shares(job.packing, encoder.stage.rules)
    else:
        for share, words in _packed_in_python(encoder, job, inputs):
            words.as_words(share.words)
    parcel = Parcel.empty(*count_packed(job.packing), aligned=request.aligned, pinned=pinned)
    join_shares(job.packing, *parcel.arrays())
    job.release()
    return parcel


def match_parcel(
    encoder: WordEncoder,
    parcel: Parcel,
    inputs: Inputs,
    request: Request,
    route: Route,
) -> Job:
    """Of `inputs`, only the shape is used."""
    job = _borrow(encoder, inputs, request)
    take_as_one_share(job.shares, request.layout, inputs.rows)
    job.size, tokens = len(parcel.memory), job.shares.each[0].tokens
    if not route.triton:
        encoder.match_on_cpu(job.make_workspaces(1)[0], parcel.arrays(), tokens)
    else:
        with explaining_memory(route.device):
            job.device_ids = encoder.match_with_triton(parcel, route.device, tokens)
    return _encode(job, 0, inputs)


def _refuse(job: Job, outcome: int, inputs: Inputs) -> NoReturn:
    request, keywords = job.request, job.request.keywords
    row, window = inputs.first_row + job.shares.plan.sample, job.shares.plan.window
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


@contextlib.contextmanager
def explaining_memory(device: torch.device) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        advice = "cut its rows with max_length, or take fewer at a time with stream()"
        raise torch.OutOfMemoryError(
            f"the batch does not fit in the free memory of {device}; {advice}"
        ) from error
