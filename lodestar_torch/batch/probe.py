"""Checks the Triton kernels against the CPU's, on the device where they are about to be used."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from ..match.encoder import WordPieceEncoder
from ..match.memo import MemoKeeper
from ..match.pieces import Pieces
from ..text.classes import Splitter
from ..text.inputs import gather
from ..text.rules import BertNormalization
from ..text.stage import TextStage
from ..vocab.added import AddedToken
from ..vocab.template import Template
from . import output
from .fill import RAGGED
from .pipeline import ON_CPU, Route, always_triton, encode
from .request import RowSettings, request_maker

_PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", ",", "a", "ab", "abcd", "д", "##b", "##c", "##д"]
_MAX_CHARS = 6
# The words have: one piece; several; a step back after "abc"; no first piece; no later piece; many
# bytes but few enough characters; one character too many; far too many; and an added token.
_TEXT = "a, abcdbb abc x abx дддддд abbbbbb " + "a" * 40 + "[SEP] "
# The long text fills more spans than a warp has lanes, and several programs loop over its row.
_TEXTS = [_TEXT, "", _TEXT * 150, "ab", _TEXT * 3]
_SPARE_ROWS = 2


def _outputs(encoder: WordPieceEncoder, route: Route) -> Iterator[torch.Tensor]:
    """Padded, left-padded and ragged rows; of one text and two; in both dtypes."""
    settings = RowSettings(Template.bert(2, 3), padding_id=0)
    request_for = request_maker(settings, encoder.most_tokens_per_char, encoder.id_count)
    calls: list[tuple[list[str] | None, dict[str, Any]]] = [
        (None, {"padding": False}),
        (_TEXTS[::-1], {"padding": False, "max_length": 30}),
        (None, {"max_length": 20, "dtype": torch.int32}),
        (_TEXTS[::-1], {"max_length": 300, "padding_side": "left"}),
    ]
    for seconds, keywords in calls:
        inputs = gather(_TEXTS, seconds)
        scratch = encode(encoder, inputs, request := request_for(inputs.shape, **keywords), route)
        yield torch.from_numpy(output.row_bounds(scratch))
        if request.pads:
            shape = len(request.names), scratch.rows + _SPARE_ROWS, scratch.longest
            yield output.planes(scratch, shape, scratch.longest, route.device).cpu()
        else:
            yield output.planes(scratch, (1, scratch.total), RAGGED, route.device).cpu()


def _check_version(device: torch.device) -> None:
    """Refuses the cases in which Triton would abort the process instead of raising an error."""
    import triton

    if device.type == "cuda":
        major, minor = torch.cuda.get_device_capability(device)
        version = tuple(int(part) for part in triton.__version__.split(".")[:2])
        if major < 7 or (major >= 10 and version < (3, 4)):
            raise RuntimeError(
                f"Triton {triton.__version__} does not support compute capability {major}.{minor}"
            )


@functools.cache
def triton_failure(device: torch.device) -> Exception | None:
    """Returns what is wrong with Triton on a device, or None if it gives the CPU's results."""
    added = {3: AddedToken("[SEP]", special=True)}
    ids = {piece: i for i, piece in enumerate(_PIECES)}
    encoder = WordPieceEncoder(
        TextStage(BertNormalization(clean=True), Splitter("bert"), added),
        Pieces(ids, prefix="##", unknown_id=1, max_chars=_MAX_CHARS, added_ids=added),
        MemoKeeper(lambda memo: None),
    )
    expected = list(_outputs(encoder, ON_CPU))
    try:
        _check_version(device)
        # This stops at the first difference, so wrong counts never reach the kernel that fills.
        is_same = all(map(torch.equal, _outputs(encoder, always_triton(device)), expected))
    except torch.OutOfMemoryError:  # This says nothing about Triton, so it must not be remembered.
        raise
    except Exception as error:
        return error
    return None if is_same else RuntimeError("its kernels gave other ids than the CPU's")
