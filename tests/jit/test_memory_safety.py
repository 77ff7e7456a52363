"""The kernels work on raw addresses, so these tests watch every one."""

import ctypes
import mmap
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import small
from unigram import create, trained

from lodestar_torch._jit.compile import entry
from lodestar_torch._jit.memory import Bytes
from lodestar_torch._jit.spans import load8
from lodestar_torch.runtime import output
from lodestar_torch.runtime.route import ON_CPU
from lodestar_torch.text.inputs import SINGLES, gather

CHECKED = [
    "text",
    "rows",
    "added_tokens",
    "single_text",
    "inputs",
    "unigram",
    "saving",
    "transformers",
    "memo",
    "direct",
]


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("unit", ["a [SEP] é", "д中[SEP", "😀 a"])
def test_text_that_ends_at_a_guard_page(unit):
    page, memory = mmap.PAGESIZE, mmap.mmap(-1, 3 * mmap.PAGESIZE)
    array = np.frombuffer(memory, np.uint8)
    for guard in (0, 2 * page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(array.ctypes.data + guard), page, 0) == 0
    for tok in (small(), create(trained())):
        for size in range(140):
            text = (unit * 99)[:size]
            expected, request = tok.encode_to_ids(text), tok.pipeline.request(SINGLES)
            for at_end in (False, True):
                scratch = tok.pipeline._borrow(inputs := gather(text), request, ON_CPU)
                scratch.read(inputs, 1)
                row = scratch.chunks.texts.table.view()
                data = ctypes.string_at(int(row[0]), int(row[1] * row[2]))
                start = 2 * page - len(data) if at_end else page
                memory[start : start + len(data)] = data
                row[0] = array.ctypes.data + start
                tok.pipeline._encode(scratch, tok.pipeline.encoder.kernel)
                assert output.padded(scratch).input_ids.tolist() == [expected]


@entry
def read_eight(data: Bytes) -> int:
    return load8(data, 0)


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="runs inside the next test")
def test_the_bounds_checks_can_fail():
    assert read_eight(np.zeros(8, np.uint8)) == 0
    with pytest.raises(IndexError):
        read_eight(np.zeros(7, np.uint8))


def test_again_with_bounds_checks_and_without_this_cpus_vector_instructions():
    folder = Path(__file__).parents[1]
    files = [next(folder.glob(f"*/test_{name}.py")) for name in [*CHECKED, "memory_safety"]]
    chosen = "not (triton or again or trainer or scalar_value)"
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic"}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-x", "-m", "not hub", "-k", chosen, *files],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-4000:]
    assert "skipped" not in result.stdout.splitlines()[-1] or sys.platform == "win32"
