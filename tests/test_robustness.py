"""Threads, forks, interrupts, huge inputs and the kernel cache."""

import _thread
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import IDS, UNCASED, as_lists, hub_folder, random_text, small
from test_sentencepiece import create, trained

import lodestar_torch as lt
from lodestar_torch.batch import pipeline

TEXTS = [random_text(random.Random(i), i % 40) for i in range(200)]
MB = 1 << 20


@pytest.fixture(params=["wordpiece", "unigram"])
def either(request):
    return small() if request.param == "wordpiece" else create(trained())


def test_eight_threads_with_different_options(either):
    options = [
        {
            "max_length": 8 + i,
            "padding_side": "left" if i % 2 else "right",
            "return_offsets_mapping": i > 4,
        }
        for i in range(8)
    ]
    expected = [as_lists(either(TEXTS, **keywords)) for keywords in options]

    def wrong_results(i):
        return sum(as_lists(either(TEXTS, **options[i])) != expected[i] for _ in range(30))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(wrong_results, range(8))) == [0] * 8


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fork_while_another_thread_tokenizes_and_changes_the_list(tok):
    large, done = TEXTS * 50, threading.Event()
    expected, changing = tok.count_tokens(large).tolist(), list(large)

    def churn():
        while not done.is_set():
            changing[:] = [text + " " for text in large]
            tok(changing)

    def child():
        os._exit(tok.count_tokens(large).tolist() != expected)

    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        try:
            for _ in range(8):
                assert tok.count_tokens(changing).tolist() == expected
                process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
                process.start()
                process.join(60)
                assert process.exitcode == 0
        finally:
            done.set()
        churning.result()


def test_ctrl_c_ends_a_long_call_early_and_harms_nothing(monkeypatch):
    tok, calls = small(), []
    expected, encode = as_lists(tok(TEXTS)), pipeline.encode_some

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            _thread.interrupt_main()
        return encode(*arguments)

    monkeypatch.setattr(pipeline, "encode_some", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tok.count_tokens(["hello " * 100_000] * 1000)
    assert len(calls) == 3
    assert as_lists(tok(TEXTS)) == expected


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


def test_memory_is_flat_over_many_calls(either):
    def work():
        for i in range(10_000):
            either(TEXTS[i % 200], max_length=8 + i % 500, return_offsets_mapping=i % 9 == 0)

    work()
    assert memory_of(work)[1] < 2 * MB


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


def test_the_kernel_cache(tmp_path):
    """Cold in several processes at once, then warm, then stale, then with nowhere to write."""
    package = shutil.copytree(
        Path(lt.__file__).parent,
        tmp_path / "lodestar_torch",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    code = (
        "from lodestar_torch.text.normalize import *; "
        "print(normalize_str(load_normalizer(clean=True), 'a\\0b'))"
    )
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}

    def run(_=None):
        result = subprocess.run(
            [sys.executable, "-c", code],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        return result.stdout.strip(), result.stderr.count("compiling kernels")

    with ThreadPoolExecutor(3) as pool:
        assert [output for output, _ in pool.map(run, range(3))] == ["b'ab'"] * 3
    assert run() == ("b'ab'", 0)
    callee = package / "text/unicode.py"
    callee.write_text(callee.read_text().replace("CONTROL = 1 ", "CONTROL = 0 "))
    assert run() == (r"b'a\x00b'", 1)
    shutil.rmtree(package / "text/__pycache__")
    (package / "text/__pycache__").touch()  # a file in a folder's place stops even root
    environment |= dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(callee))
    assert run() == (r"b'a\x00b'", 1)
