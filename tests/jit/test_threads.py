"""Callers' threads, our helper threads, forks and interrupts."""

import _thread
import gc
import multiprocessing
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import as_lists, in_a_forked_child, random_text, small

import lodestar_torch as lt
from lodestar_torch._jit import threads
from lodestar_torch._jit.atomics import fetch_add, give_way, load_acquire
from lodestar_torch._jit.calls import address_of
from lodestar_torch._jit.collector import without_collecting
from lodestar_torch._jit.compile import entry, kernel
from lodestar_torch._jit.memory import Atomic, Int64s, Struct
from lodestar_torch._jit.spans import subspan
from lodestar_torch._jit.threads import WorkerPool, run_tasks, start_helpers
from lodestar_torch.models.wordpiece import pieces
from lodestar_torch.runtime import chunks

TEXTS = [random_text(random.Random(i), i % 40) for i in range(200)]


class Tally(Struct):
    runs: Int64s
    workers: Int64s
    meeting: int  # the first tasks wait until this many have started
    started: Atomic
    failing_worker: int


@kernel
def count_run(tally: Tally, task: int, worker: int) -> None:
    fetch_add(tally.started, 1)
    for _ in range(20_000_000):
        if load_acquire(tally.started) >= tally.meeting:
            break
        give_way()
    fetch_add(subspan(tally.runs, task, task + 1), 1)
    tally.workers[task] = worker
    if worker == tally.failing_worker:
        raise ValueError("this worker fails")


@entry
def count_runs(pool: WorkerPool, tally: Tally) -> None:
    run_tasks(pool, address_of(count_run), address_of(tally), 0, len(tally.runs))


@entry
def start(pool: WorkerPool, _holds_the_gil: object) -> None:
    start_helpers(pool)


def pool_of(size):
    pool = threads.new_pool(torch.get_num_threads)
    pool.size = size
    start(pool, None)
    return pool


def tally_of(pool, count, meeting=0, failing_worker=-1):
    runs, workers = np.zeros((2, count), np.int64)
    count_runs(
        pool, Tally(runs=runs, workers=workers, meeting=meeting, failing_worker=failing_worker)
    )
    return runs.tolist(), workers.tolist()


def wait_until_asleep(pool):
    deadline = time.monotonic() + 60
    while any(helper.state != threads._ASLEEP for helper in pool.helpers[: pool.size - 1]):
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_helpers_wake_work_side_by_side_pass_on_errors_and_go_back_to_sleep():
    wait_until_asleep(pool := pool_of(4))
    assert tally_of(pool, 4, meeting=4) == ([1] * 4, [0, 1, 2, 3])
    with pytest.raises(ValueError, match="this worker fails"):
        tally_of(pool, 4, meeting=4, failing_worker=2)
    assert tally_of(pool, 4, meeting=4) == ([1] * 4, [0, 1, 2, 3])
    wait_until_asleep(pool)


def test_each_task_runs_once_when_callers_compete_for_the_helpers():
    def wrong_results(seed):
        rng, pool = random.Random(seed), pool_of(2 + seed)
        counts = [rng.randrange(1, 30) for _ in range(3000)]
        return sum(tally_of(pool, count)[0] != [1] * count for count in counts)

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(wrong_results, range(4))) == [0] * 4


def test_the_caller_does_the_work_of_helpers_that_cannot_start(monkeypatch):
    threadless = [threads._Helper(worker=i, state=threads._IDLE) for i in (1, 2)]
    monkeypatch.setattr(threads, "_HELPERS", threadless)
    assert tally_of(pool_of(3), 9) == ([1] * 9, [0] * 9)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fork_while_another_thread_is_in_its_first_call(monkeypatch):
    tok, entered, may_leave = small(), threading.Event(), threading.Event()

    def slowly(function, original=pieces.entry_address):
        if threading.current_thread() is not threading.main_thread():
            entered.set()
            may_leave.wait(60)
        return original(function)

    monkeypatch.setattr(pieces, "entry_address", slowly)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(tok, "a")
        assert entered.wait(60)
        child = multiprocessing.get_context("fork").Process(target=tok, args=["a"], daemon=True)
        child.start()
        may_leave.set()
        child.join(60)
    assert child.exitcode == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_no_method_hangs_in_a_child_after_torch_has_used_its_threads(tok):
    words, large = [["hello", "world"] * 40] * 1000, torch.ones(70_000)
    collate = lt.Collator(tok, max_length=50, return_overflowing_tokens=True)

    def work():
        batch = tok(words, is_split_into_words=True)
        ids = batch.word_ids_tensor(), batch.to(torch.int32).input_ids
        collated = collate([{"text": words[0], "features": large}] * 2).features
        tok(["a"], out={"input_ids": torch.empty(1000, 100, dtype=torch.int64)})
        decoded = tok.decode_batch(ids[1][:, 1:]), tok.decode(ids[1].view(-1))
        row = torch.empty(80_000, dtype=torch.int32)
        tok.build_inputs_with_special_tokens(batch.input_ids.view(-1)[:70_000], out=row)
        return len(collated) == 4 and all(decoded) and torch.get_num_threads() == 2

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert work()
        assert in_a_forked_child(work)
    finally:
        torch.set_num_threads(threads)


def test_how_many_threads_a_batch_gets(monkeypatch):
    def threads_for(rows, is_back_to_back, most=8):
        monkeypatch.setattr(torch, "get_num_threads", lambda: most)
        monkeypatch.setattr("lodestar_torch.runtime.scratch._THREAD_LIMIT", most.__int__)
        monkeypatch.setattr("lodestar_torch._jit.threads.SHORT_BREAK", 10**11 * is_back_to_back)
        tok, counts = small(), set()
        tok(texts := ["hello " * 30] * rows)
        for keywords in ({}, {}, {"return_offsets_mapping": True}):  # The last is not direct.
            tok(texts, **keywords)
            counts.add(tok.pipeline._idle[-1].chunks.pool.size)
        return counts

    assert threads_for(32, False) == {1}
    assert threads_for(32, True) == {2}
    assert threads_for(32, True, most=1) == {1}
    assert threads_for(2, True) == {1}
    assert threads_for(500, False) == threads_for(2000, False) == {8}
    assert threads_for(2000, True, most=1) == {1}


@pytest.mark.usefixtures("tiny_chunks")
def test_the_first_row_that_cannot_be_planned_is_the_one_named():
    seconds = ["a"] * 900
    seconds[611] = seconds[850] = "a " * 20
    with pytest.raises(ValueError, match="row 611:"):
        small()(["a b c"] * 900, seconds, max_length=12, truncation="only_first")


@pytest.mark.usefixtures("tiny_chunks")
def test_threads_locate_a_long_list_and_name_its_first_bad_row(tok):
    texts, shared = TEXTS * 30, small()
    assert as_lists(shared(texts, texts[::-1], max_length=8)) == as_lists(
        tok(texts, texts[::-1], max_length=8)
    )
    texts[3333] = texts[5555] = None
    with pytest.raises(TypeError, match="row 3333 "):
        shared(texts)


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

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(wrong_results, range(8))) == [0] * 8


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

    with ThreadPoolExecutor(1) as executor:
        churning = executor.submit(churn)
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
    expected, encode = as_lists(tok(TEXTS)), chunks.encode_some

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            _thread.interrupt_main()
        return encode(*arguments)

    monkeypatch.setattr(chunks, "encode_some", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tok.count_tokens(["hello " * 100_000] * 1000)
    assert len(calls) == 3
    assert as_lists(tok(TEXTS)) == expected


def test_a_child_forked_during_a_load_collects_garbage():
    with without_collecting():
        assert not gc.isenabled()
        assert in_a_forked_child(gc.isenabled)
    assert gc.isenabled()
