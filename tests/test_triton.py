"""The CUDA path's own concerns. Its results are tested beside the CPU's, through `where`."""

import multiprocessing
import os
import pickle
import subprocess
import sys

import pytest
import torch
from support import PIECES, as_lists, small

import lodestar_torch as lt
from lodestar_torch.batch import route

pytest.importorskip("triton")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
TEXTS = ["hello unaffable world " * (i % 40) for i in range(3000)]

COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from lodestar_torch.batch import triton_fill
from lodestar_torch.match import cuda, triton_kernels

for kernel, launcher, pointers in [
    (triton_kernels.match_words, cuda, {"text": "*u8"}),
    (triton_kernels.gather_pieces, cuda, {}),
    (triton_fill.fill_rows, triton_fill, {"table": "*i64", "out": "*i64"}),
    (triton_fill.fill_rows, triton_fill, {"table": "*i64"}),
]:
    signature = {
        p.name: "constexpr" if p.is_constexpr else p.annotation_type or pointers.get(p.name, "*i32")
        for p in kernel.params
    }
    for generation in (75, 80, 90):
        source = ASTSource(kernel, signature, {"BLOCK": launcher.BLOCK})
        options = {"num_warps": launcher.WARPS}
        compiled = triton.compile(source, GPUTarget("cuda", generation, 32), options)
        assert compiled.asm["cubin"].startswith(b"\\x7fELF")
        print(kernel.__name__, generation)
"""


def test_every_kernel_compiles_for_three_generations():
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    result = subprocess.run(
        [sys.executable, "-c", COMPILE], env=environment, capture_output=True, text=True
    )
    assert len(result.stdout.splitlines()) == 12, result.stderr


def test_triton_on_the_cpu_needs_the_interpreter(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(RuntimeError, match="TRITON_INTERPRET=1"):
        small({"matcher": "triton", "device": "cpu"})


def test_without_a_working_triton_auto_warns_once_and_triton_raises(monkeypatch):
    monkeypatch.setattr(route, "_triton_failure", lambda device: OSError("no C compiler"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    device = torch.device("cuda", 99)
    with pytest.warns(UserWarning, match="no C compiler") as caught:
        routes = [route.choose_route("auto", device) for _ in range(2)]
    assert (routes, len(caught)) == ([route.Route(device, False)] * 2, 1)
    with pytest.raises(RuntimeError, match="no C compiler"):
        route.choose_route("triton", device)


def test_the_default_device():
    tok = lt.BertTokenizer.create(lt.WordPieceVocabulary(PIECES))
    expected = ("cuda", "triton") if torch.cuda.is_available() else ("cpu", "cpu")
    assert (tok("a").input_ids.device.type, tok.matcher) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_loading_asks_nothing_of_cuda_and_a_forked_child_keeps_off_it(monkeypatch):
    asked = []
    monkeypatch.setattr(route, "_default", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: asked.append(True) or True)
    tok = pickle.loads(pickle.dumps(small({"device": None})))
    assert not asked
    assert tok.device.type == "cuda"
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(not tok("a").input_ids.is_cpu)
    )
    child.start()
    child.join()
    assert child.exitcode == 0


def test_running_out_of_device_memory_is_explained_and_survived(where, monkeypatch):
    tok = small(where)
    expected, empty = as_lists(tok("hello")), torch.empty

    def full(*size, **keywords):
        if keywords.get("dtype") == torch.int32:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return empty(*size, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "empty", full)
        with pytest.raises(torch.OutOfMemoryError, match="stream"):
            tok("hello", dtype=torch.int32, device="meta" if where["matcher"] == "cpu" else None)
    assert as_lists(tok("hello")) == expected


@needs_cuda
@pytest.mark.parametrize("matcher", ["triton", "cpu"])
def test_batches_are_right_on_a_busy_side_stream(matcher):
    tok, expected = small({"matcher": matcher, "device": "cuda"}), small()(TEXTS).input_ids
    with torch.cuda.stream(torch.cuda.Stream()):
        batches = []
        for _ in range(5):
            torch.cuda._sleep(50_000_000)
            batches += [tok(TEXTS), *tok.stream(TEXTS, batch_size=len(TEXTS))]
            tok(TEXTS[::-1])  # would overwrite any memory that was released too early
        assert all(torch.equal(batch.input_ids.cpu(), expected) for batch in batches)


@needs_cuda
def test_each_gpu_gets_its_own_trie():
    tok, devices = (
        small({"device": "cuda"}),
        [torch.device("cuda", i) for i in range(torch.cuda.device_count())],
    )
    assert [tok("hello", device=device).input_ids.device for device in devices] == devices
    assert set(tok._encoder.pieces._copies) == {torch.device("cpu"), *devices}
