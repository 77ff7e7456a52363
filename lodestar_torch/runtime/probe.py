"""Checks the Triton kernels against the CPU's, on the device where they are about to be used."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..batch.fill import RAGGED
from ..batch.request import Request
from ..models.base import Spec
from ..models.wordpiece import spec as wordpiece
from ..models.wordpiece.options import BertOptions
from ..models.wordpiece.vocabulary import WordPieceVocabulary
from ..text.inputs import gather
from . import output
from .route import ON_CPU, Route, always_triton
from .scratch import CallScratch

_PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", ",", "a", "ab", "abcd", "д", "##b", "##c", "##д"]
_MAX_CHARS = 6
# The words have: one piece; several; a step back after "abc"; no first piece; no later piece; many
# bytes but few enough characters; one character too many; far too many; and an added token.
_TEXT = "a, abcdbb abc x abx дддддд abbbbbb " + "a" * 40 + "[SEP] "
# The long text fills more spans than a warp has lanes, and several programs loop over its row.
_TEXTS = [_TEXT, "", _TEXT * 150, "ab", _TEXT * 3]
_SPARE_ROWS = 2


def make_spec() -> Spec[Any]:
    """Makes the tiny tokenizer that the probe runs on."""
    options = BertOptions(max_input_chars_per_word=_MAX_CHARS)
    return wordpiece.make_spec(WordPieceVocabulary(_PIECES), options, "the probe")


def _bounds_and_planes(scratch: CallScratch) -> Iterator[torch.Tensor]:
    yield torch.from_numpy(output.row_bounds(scratch))
    if scratch.request.pads:
        shape = len(scratch.request.names), scratch.rows + _SPARE_ROWS, scratch.longest
        yield output.planes(scratch, shape, scratch.longest).cpu()
    else:
        yield output.planes(scratch, (1, scratch.total), RAGGED).cpu()


def _gives_the_same(
    request_for: Callable[..., Request], run: Callable[..., Any], route: Route
) -> bool:
    """Compares padded, left-padded and ragged rows, of one text and two, in both dtypes."""
    calls: list[tuple[list[str] | None, dict[str, Any]]] = [
        (None, {"padding": False}),
        (_TEXTS[::-1], {"padding": False, "max_length": 30}),
        (None, {"max_length": 20, "dtype": torch.int32}),
        (_TEXTS[::-1], {"max_length": 300, "padding_side": "left"}),
    ]
    for seconds, keywords in calls:
        request = request_for(gather(_TEXTS, seconds).shape, **keywords)
        right = run(gather(_TEXTS, seconds), request, ON_CPU, lambda s: [*_bounds_and_planes(s)])

        def agrees(scratch: CallScratch, right: list[torch.Tensor] = right) -> bool:
            # This stops at the first difference, so wrong counts never reach the kernel that fills.
            return all(map(torch.equal, _bounds_and_planes(scratch), right))

        if not run(gather(_TEXTS, seconds), request, route, agrees):
            return False
    return True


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


def compare(
    request_for: Callable[..., Request], run: Callable[..., Any], device: torch.device
) -> Exception | None:
    """Returns what is wrong with Triton, given the methods of a pipeline for `make_spec()`."""
    try:
        _check_version(device)
        is_same = _gives_the_same(request_for, run, always_triton(device))
    except torch.OutOfMemoryError:  # This says nothing about Triton, so it must not be remembered.
        raise
    except Exception as error:
        return error
    return None if is_same else RuntimeError("its kernels gave other ids than the CPU's")
