"""Huge inputs, memory and the kernel cache."""

import os
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
import torch
from support import IDS, UNCASED, as_lists, hub_folder, random_text, small
from unigram import create, trained

TEXTS = [random_text(random.Random(i), i % 40) for i in range(200)]
MB = 1 << 20


def memory_of(work):
    """Its peak, and what is still held after it. Kernels allocate where tracemalloc sees."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[::-1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("unit", ["hello wörld ", "中文 "])
def test_a_long_text_costs_what_it_keeps(either, unit):
    text = unit * (20 * MB // len(unit))
    expected = as_lists(either(text[:9999], max_length=512))
    peak, _ = memory_of(lambda: either(text, max_length=512))
    assert peak < MB
    assert as_lists(either(text, max_length=512)) == expected


@pytest.mark.parametrize(
    ("unit", "count", "pieces"),
    [("b", 5 * MB, "[UNK] hello"), ("\u0301", 100_000, "a hello"), (" ", 5 * MB, "a hello")],
)
def test_extreme_texts_and_scratch_that_shrinks_again(tok, unit, count, pieces):
    text, unigram = "a" + unit * count + " hello", create(trained())
    assert tok.encode_to_ids(text, False) == [IDS[piece] for piece in pieces.split()]
    assert unigram.encode_to_ids(text)[-1] == unigram.encode_to_ids("hello")[-1]
    _, held = memory_of(lambda: (tok(text), unigram.count_tokens(text)))
    assert held < 8 * MB


def test_a_million_rows_leave_nothing_behind(tok):
    rows = ["a b"] * 1_000_000
    batch = tok(rows, padding="max_length", max_length=5)
    assert [tensor.sum(0).tolist() for tensor in batch.values()] == [
        [len(rows) * value for value in tensor[0].tolist()]
        for tensor in tok("a b", padding="max_length", max_length=5).values()
    ]
    assert memory_of(lambda: tok(rows))[1] < 16 * MB


@pytest.mark.parametrize("words", [30, 1000])
def test_too_many_windows_are_refused_before_all_are_planned(monkeypatch, words):
    """Whether one chunk alone is over the limit, or only several together."""
    monkeypatch.setattr("lodestar_torch.runtime.scratch.LARGEST_CHUNK", 30_000)
    tok, texts = small(), ["a " * words] * (600_000 // words)
    tok(texts)

    def refused():
        with pytest.raises(ValueError, match="max_positions"):
            tok(
                texts,
                texts,
                max_length=16,
                stride=4,
                return_overflowing_tokens=True,
                max_positions=1 << 20,
            )

    assert memory_of(refused)[0] < (12 + 5 * torch.get_num_threads()) * MB


def test_memory_is_flat_over_many_calls(either):
    def work():
        for i in range(10_000):
            either(TEXTS[i % 200], max_length=8 + i % 500, return_offsets_mapping=i % 9 == 0)

    work()
    assert memory_of(work)[1] < 2 * MB


CAPPED = """
import resource, pytest, torch
from support import small

tok = small()
rows, huge = ["a b"] * 1_000_000, "a " * 100_000_000
word, prose = "b" * 5_000_000, "hello " * 3_500_000
for _ in range(2):  # starts the helper and loads the kernels, which both take address space
    tok(rows[:99_999], max_length=9)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20), resource.RLIM_INFINITY))

def widths():
    spaces, marks = " " * 5_000_000 + "a", "a" + "\\u0301" * 100_000
    cases = [huge], [word], [spaces], [marks], [prose, prose], [rows]
    return [tok(*case, max_length=512).input_ids.shape[1] for case in cases]

assert widths() == [512, 3, 3, 3, 512, 4]
with pytest.raises(MemoryError, match="while tokenizing"):
    tok.count_tokens(["a", huge, huge])
assert widths() == [512, 3, 3, 3, 512, 4]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_extremes_fit_under_a_memory_cap_and_running_out_harms_nothing():
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    command, folder = [sys.executable, "-c", CAPPED], Path(__file__).parents[1]
    subprocess.run(command, cwd=folder, env=environment, timeout=300, check=True)


@pytest.mark.hub
def test_the_command(tmp_path):
    command = [
        sys.executable,
        "-m",
        "lodestar_torch",
        "Hello, world!",
        "--model",
        hub_folder(UNCASED),
    ]
    output = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    for part in ("'hello', ','", "7592", "attention_mask", "token_type_ids", "device: c"):
        assert part in output
