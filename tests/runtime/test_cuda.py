"""What only a GPU can show: streams, graphs, pinned memory, forks and running out of memory."""

import gc
import itertools
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import PIECES, as_lists, small
from torch.utils.data import DataLoader

import lodestar_torch as lt
from lodestar_torch.runtime import devices, ragged_upload

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

WORDS = ["hello", "unaffable", "world,", "the", "abcdab", "Z9"]
TEXTS = [" ".join(random.Random(i).choices(WORDS, k=i % 80)) for i in range(3000)]
LONG_WHILE = 2_000_000_000  # clock cycles
MB = 1 << 20


@pytest.fixture(params=["planes", "ragged", "triton"])
def way(request, monkeypatch):
    """Each way to the device, forced for batches of any size."""
    monkeypatch.setattr(ragged_upload, "LEAST_BYTES", 0 if request.param == "ragged" else 1 << 62)
    return request.param


@pytest.fixture
def tok(way):
    return small({"matcher": "triton" if way == "triton" else "cpu", "device": "cuda"})


def pinned_bytes():
    """What torch holds, whether in use or kept for later."""
    stats = torch.cuda.host_memory_stats()
    return max(stats.get(f"{kind}_bytes.current", 0) for kind in ("allocated", "reserved"))


def test_batches_are_right_at_once_on_another_stream_while_a_model_runs(tok):
    reference, weights = small(), torch.randn(4096, 4096, device="cuda")
    parts = [TEXTS[i : i + 1000] for i in range(0, 2000, 100)]
    copies = []
    with torch.cuda.stream(side := torch.cuda.Stream()):
        for part in parts:
            with torch.cuda.stream(torch.cuda.default_stream()):
                weights @ weights
            torch.cuda._sleep(5_000_000)
            # Each batch is dropped while its copy is still queued, and the next reuses its memory.
            copies.append(tok(part).input_ids.clone())
            copies += [
                batch.input_ids.clone()
                for batch in tok.stream(part, batch_size=1000, prefetch=True)
            ]
    side.synchronize()
    for i, copy in enumerate(copies):
        assert torch.equal(copy.cpu(), reference(parts[i // 2]).input_ids)


def test_a_call_does_not_wait_for_the_callers_model(tok):
    for _ in range(2):
        expected = as_lists(tok(TEXTS))
    torch.cuda._sleep(LONG_WHILE)
    model_is_done = torch.cuda.current_stream().record_event()
    batch = tok(TEXTS)
    assert not model_is_done.query()
    assert as_lists(batch) == expected


def test_launches_copies_waits_and_bytes(tok, way, tmp_path):
    tok(TEXTS)
    torch.cuda.synchronize()
    with torch.profiler.profile() as profile, torch.profiler.record_function("call"):
        batch = tok(TEXTS)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    [call] = [e for e in events if e["name"] == "call" and e["cat"] == "user_annotation"]
    launches = [e for e in events if e.get("cat") in ("kernel", "gpu_memset")]
    copies = [e for e in events if e.get("cat") == "gpu_memcpy"]
    waits = [
        e
        for e in events
        if e.get("cat") == "cuda_runtime"
        and "Synchronize" in e["name"]
        and call["ts"] < e["ts"] < call["ts"] + call["dur"]
    ]
    expected = {"planes": (0, 1, 0), "ragged": (5, 1, 0), "triton": (3, 3, 1)}[way]
    assert (len(launches), len(copies), len(waits)) == expected
    assert all("Pinned" in copy["name"] for copy in copies)
    uploaded = sum(copy["args"]["bytes"] for copy in copies if "HtoD" in copy["name"])
    if way == "planes":
        assert uploaded == 3 * batch.input_ids.nbytes
    else:
        assert uploaded < 1.3 * len("".join(TEXTS))


def test_ten_thousand_streamed_batches_are_right_and_memory_stays_flat(tok):
    expected = small()(TEXTS, max_length=64, padding="max_length").input_ids.cuda()
    wrong, memory = torch.zeros((), dtype=torch.int64, device="cuda"), {}
    texts = itertools.islice(itertools.cycle(TEXTS), 10_000 * 30)
    for i, batch in enumerate(tok.stream(texts, batch_size=30, max_length=64, prefetch=True)):
        rows = expected[i * 30 % len(TEXTS) :][:30, : batch.input_ids.shape[1]]
        wrong += (batch.input_ids != rows).sum()
        if i in (1000, 9999):
            memory[i] = torch.cuda.memory_reserved(), pinned_bytes()
    assert wrong.item() == 0
    for early, late in zip(memory[1000], memory[9999], strict=True):
        assert 0 < late <= early + 2 * MB


def test_a_huge_batch_locks_no_memory(tok, monkeypatch):
    monkeypatch.setattr(devices, "MOST_PINNED_BYTES", MB)
    texts, before = TEXTS * 50, pinned_bytes()
    assert torch.equal(tok(texts).input_ids.cpu(), small()(texts).input_ids)
    assert pinned_bytes() - before <= 4 * MB


@pytest.mark.parametrize("split", [False, True])
def test_a_pinned_data_loader(tok, way, split):
    collate = lt.Collator(tok, split=split)
    samples = list(zip(TEXTS, range(len(TEXTS)), strict=True))
    loader = DataLoader(samples, 500, collate_fn=collate, num_workers=2, pin_memory=True)
    for first, batch in zip(range(0, len(TEXTS), 500), loader, strict=True):
        if split:
            batch = collate.finish(batch)
            assert (batch.matcher == "triton") == (way == "triton")
        else:
            assert all(tensor.is_pinned() for tensor in batch.values())
            batch = batch.to("cuda", non_blocking=True)
        assert all(tensor.is_cuda for tensor in batch.values())
        assert as_lists(batch) == as_lists(lt.Collator(small())(samples[first : first + 500]))


def test_out_feeds_a_cuda_graph(tok):
    embedding = torch.nn.Embedding(len(PIECES), 8, device="cuda").requires_grad_(False)
    names = ("input_ids", "attention_mask", "token_type_ids")
    out = {name: torch.zeros(64, 48, dtype=torch.int64, device="cuda") for name in names}

    def model():
        return embedding(out["input_ids"]) * out["attention_mask"][..., None]

    model()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = model()
    results = []
    for i in range(50):
        torch.cuda._sleep(1_000_000)
        tok(TEXTS[i * 50 :][: 64 - i], truncation=True, padding_side="left", out=out)
        graph.replay()
        results.append(result.clone())
    for i, found in enumerate(results):
        on_cpu = {name: tensor.cpu() for name, tensor in out.items()}
        small()(TEXTS[i * 50 :][: 64 - i], truncation=True, padding_side="left", out=on_cpu)
        for name in names:
            out[name].copy_(on_cpu[name])
        assert torch.equal(found, model())


def test_a_graph_cannot_capture_the_call_but_can_be_captured_beside_a_stream(tok):
    batches, counter = (
        tok.stream(TEXTS, batch_size=100, prefetch=True),
        torch.zeros(1, device="cuda"),
    )
    found = [next(batches)]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        counter += 1
        with pytest.raises(RuntimeError, match="cannot capture"):
            tok("hello")
    graph.replay()
    assert counter.item() == 1
    assert list(map(as_lists, [*found, *batches])) == list(
        map(as_lists, small().stream(TEXTS, batch_size=100))
    )


FORK = """
import os, sys, torch
from support import small

tok = small({"device": None})
exec(sys.argv[1])
if not (pid := os.fork()):
    batch = tok(["hello " * 100] * 40_000)
    sys.exit(not (batch.input_ids.is_cpu and batch.attention_mask.numpy().all()))
assert os.waitpid(pid, 0)[1] == 0
assert tok("hello").input_ids.is_cuda
"""


@pytest.mark.parametrize(
    "touch",
    [
        "torch.cuda.is_available()",
        "torch.ones(1).cuda()",
        "assert tok(['hello ' * 100] * 40_000).matcher == 'triton'",
    ],
)
def test_a_fork_after_cuda(touch):
    command = [sys.executable, "-c", FORK, touch]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True, timeout=300)


def test_really_running_out_of_memory_is_explained_and_survived(tok):
    texts, expected = TEXTS * 40, as_lists(tok(TEXTS))
    gc.collect()
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - 128 * MB, dtype=torch.uint8, device="cuda")
    with pytest.raises(torch.OutOfMemoryError, match="stream"):
        tok(texts)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert as_lists(tok(TEXTS)) == expected
    del ballast
    torch.cuda.empty_cache()


def test_each_gpu_gets_its_own_trie():
    tok = small({"device": "cuda", "matcher": "triton"})
    gpus = [torch.device("cuda", i) for i in range(torch.cuda.device_count())]
    assert [tok("hello", device=gpu).input_ids.device for gpu in gpus] == gpus
    assert set(tok.pipeline.encoder.matcher._copies) == {torch.device("cpu"), *gpus}
