"""Matches a call's words on a device: one upload, two launches, and one wait for the counts."""

from typing import cast

import numpy as np
import torch

from ..models.wordpiece import cuda
from ..models.wordpiece.pieces import Pieces
from ..models.words import WordEncoder
from ..text.inputs import Inputs
from ..text.rules import Rules
from .devices import SideStream, explaining_memory, host_tensor, upload
from .scratch import CallScratch
from .staging import take_reported, write_stream

_LEAST_ROOM = 125  # This is in percent of the text. English needs about 105.
_ROOM_PER_STRING = 4  # Each string also gets this many bytes, for its mark.
_NO_IDS = np.empty(0, np.int32)


def _stream_of(
    rules: Rules, max_chars: int, scratch: CallScratch, strings: int, is_packed: bool
) -> tuple[torch.Tensor, int]:
    """Returns the stream of words, in memory that is ready to upload, and its number of marks."""
    staging, text_size = scratch.staging, scratch.chunks.text_size + _ROOM_PER_STRING * strings + 64
    size = text_size * max(_LEAST_ROOM, staging.room) // 100
    while True:  # The size is a guess. If it proves too small, the second try knows it.
        stream = host_tensor((size,), torch.uint8, scratch.device)
        size, marks = write_stream(staging, rules, is_packed, max_chars, stream.numpy())
        if size <= stream.numel():
            staging.room = min(size * 110 // text_size, 1000)
            return stream[:size], marks


def _fetch(tensor: torch.Tensor) -> torch.Tensor:
    """Starts a copy to the CPU. It is complete once the current stream has been waited for."""
    return host_tensor(tensor.shape, tensor.dtype, tensor.device).copy_(tensor, non_blocking=True)


def match(encoder: WordEncoder, scratch: CallScratch, inputs: Inputs, is_packed: bool) -> None:
    """Leaves the ids on the device, and gives each chunk its texts' bounds and any alignment.

    With `is_packed`, the chunks hold their words already. The inputs lose their strings.
    """
    pieces, rules = cast(Pieces, encoder.matcher), encoder.stage.rules
    device, aligned = scratch.device, scratch.request.aligned
    stream, marks = _stream_of(rules, pieces.max_chars, scratch, len(inputs.strings), is_packed)
    with explaining_memory(device), SideStream(device) as side:
        ids, reported = cuda.match(pieces, upload(stream, device), marks)
        reported, fetched_ids = _fetch(reported), _fetch(ids).numpy() if aligned else _NO_IDS
        inputs.strings = []  # Letting go of many strings takes about as long as the device does.
        side.finish(ids)
    scratch.device_ids = ids
    take_reported(scratch.staging, reported.numpy(), fetched_ids, pieces.sizes, len(pieces.prefix))
