"""Takes one call's texts through the stages, as far as planned rows."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

import torch

from ..jit.threads import run_all, thread_count
from ..match.tokens import Tokens, join_words
from ..text.inputs import Inputs
from ..text.parcel import Parcel
from ..text.read import NO_LIMIT, Texts, read_texts
from ..text.words import PackedWords, Words
from . import plan
from .request import Request
from .shares import SHARED_FROM, Share, borrow_share, cut_into_shares, give_back


class Encoder(Protocol):
    """The part that differs between kinds of model: strings to tokens."""

    most_tokens_per_char: int
    cost_per_char: int  # relative to WordPiece's

    def encode(
        self, strings: list[str], texts: Texts, first: int, last: int, tokens: Tokens
    ) -> None: ...


class WordEncoder(Encoder, Protocol):
    """An encoder whose words can be packed in one place and matched in another."""

    def pack(
        self, strings: list[str], texts: Texts, first: int, last: int, buffers: Words
    ) -> PackedWords: ...

    def match(
        self, parcel: Parcel, device: torch.device | None, tokens: Tokens
    ) -> torch.Tensor | None: ...


def _read(
    encoder: Encoder, inputs: Inputs, request: Request, texts: Texts
) -> list[tuple[int, int]] | None:
    """Returns ranges of samples for threads to share, or None if the batch is too small."""
    if inputs.rows * request.least_width > request.max_positions:
        raise too_many_positions(request, inputs.rows, request.least_width, None)
    # Limits apply to one string, and would hide which of two lists of words is the longer.
    reading = (
        request.reading if inputs.word_bounds is None else (NO_LIMIT, 0, False, request.aligned)
    )
    if (work := read_texts(texts, inputs.strings, *reading)) < 0:
        inputs.refuse(~work)
    return (
        None
        if work * encoder.cost_per_char < SHARED_FROM
        else cut_into_shares(inputs, texts, work, thread_count())
    )


def encode_on_cpu(encoder: Encoder, inputs: Inputs, request: Request) -> list[Share]:
    share = borrow_share()
    ranges = _read(encoder, inputs, request, share.texts)
    if ranges is not None:
        return _encode_in_threads(encoder, inputs, request, share, ranges)
    encoder.encode(inputs.strings, share.texts, 0, len(inputs.strings), share.tokens)
    _plan(share, inputs, request, 0, inputs.rows)
    return [share]


def _encode_in_threads(
    encoder: Encoder, inputs: Inputs, request: Request, reader: Share, ranges: list[tuple[int, int]]
) -> list[Share]:
    shares = [reader, *(borrow_share() for _ in ranges[1:])]

    def encode(i: int) -> None:
        first, last = map(inputs.first_string, ranges[i])
        encoder.encode(inputs.strings, reader.texts, first, last, shares[i].tokens)
        _plan(shares[i], inputs, request, *ranges[i])

    run_all(encode, range(len(shares)))
    return shares


def pack_words(
    encoder: WordEncoder, inputs: Inputs, request: Request, *, pinned: bool = False
) -> Parcel:
    """The CPU's part when the words are matched elsewhere."""
    reader, parts = borrow_share(), {}
    ranges = _read(encoder, inputs, request, reader.texts) or [(0, inputs.rows)]
    shares = [reader, *(borrow_share() for _ in ranges[1:])]

    def pack(i: int) -> None:
        first, last = map(inputs.first_string, ranges[i])
        parts[i] = encoder.pack(inputs.strings, reader.texts, first, last, shares[i].words)

    run_all(pack, range(len(shares)))
    parcel = Parcel.of([parts[i] for i in range(len(shares))], pinned=pinned)
    give_back(shares, len(inputs.strings) + len(parcel.memory) // 8)
    return parcel


def match_words(
    encoder: WordEncoder,
    parcel: Parcel,
    inputs: Inputs,
    request: Request,
    device: torch.device | None,
) -> list[Share]:
    """With Triton on a device, or else on the CPU. Of `inputs`, only the shape is used."""
    share = borrow_share()
    with explaining_memory(device):
        share.device_ids = encoder.match(parcel, device, share.tokens)
    _plan(share, inputs, request, 0, inputs.rows)
    return [share]


def encode_with_triton(
    encoder: WordEncoder, inputs: Inputs, request: Request, device: torch.device
) -> list[Share]:
    parcel = pack_words(encoder, inputs, request, pinned=device.type == "cuda")
    return match_words(encoder, parcel, inputs, request, device)


def _plan(share: Share, inputs: Inputs, request: Request, first: int, last: int) -> None:
    if inputs.word_bounds is not None:
        per_row = inputs.texts_per_row
        join_words(
            share.tokens,
            inputs.word_bounds[first * per_row : last * per_row + 1],
        )
    outcome, share.rows, share.longest = plan.plan_rows(
        request.layout, share.tokens, first, share.plan
    )
    if outcome == plan.PLANNED:
        return
    keywords, row = request.keywords, inputs.first_row + share.plan.sample
    if outcome == plan.TOO_SHORT:
        raise ValueError(
            f"row {row}: the text that truncation={keywords.truncation!r} may cut is too short to "
            f"bring the row down to {request.usual_width} tokens; raise max_length, "
            "or use truncation='longest_first'"
        )
    if outcome == plan.STRIDE_TOO_LARGE:
        raise ValueError(
            f"row {row}: stride={keywords.stride} must be below the window, "
            f"which is {share.plan.window} tokens here"
        )
    raise too_many_positions(request, share.rows, share.longest, row)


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
def explaining_memory(device: torch.device | None) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        advice = "cut its rows with max_length, or take fewer at a time with stream()"
        raise torch.OutOfMemoryError(
            f"the batch does not fit in the free memory of {device}; {advice}"
        ) from error
