"""Which way each batch takes to a device. Without a GPU, the CPU stands in for CUDA."""

import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from strategies import calls
from support import PIECES, as_lists, in_a_forked_child, small
from unigram import create, trained

import lodestar_torch as lt
from lodestar_torch import check
from lodestar_torch.runtime import devices, pipeline, probe, ragged_upload, route, triton_match
from lodestar_torch.text.inputs import SINGLES

pytest.importorskip("triton")
LARGE = ["hello unaffable world " * 10] * 5


@pytest.fixture
def probes_again():
    pipeline.triton_failure.cache_clear()
    yield
    pipeline.triton_failure.cache_clear()


@pytest.mark.parametrize(
    ("matcher", "texts", "keywords", "expected"),
    [
        ("auto", LARGE, {}, "triton"),
        ("auto", LARGE[:4], {}, "cpu"),
        ("auto", LARGE, {"max_length": 9}, "cpu"),  # Little of the text is read.
        ("auto", ["a"] * 200, {}, "cpu"),
        ("auto", LARGE, {"return_offsets_mapping": True}, "cpu"),
        ("auto", LARGE, {"device": "cpu"}, "cpu"),
        ("auto", LARGE, {"device": "meta"}, "cpu"),
        ("cpu", LARGE, {}, "cpu"),
        ("triton", ["a"], {}, "triton"),
        ("triton", ["a"], {"return_offsets_mapping": True}, "triton"),
    ],
)
def test_the_matcher_that_a_batch_gets(cuda, monkeypatch, matcher, texts, keywords, expected):
    tok, matched = small(cuda | {"matcher": matcher}), []
    tok(LARGE)  # The probe runs here.
    match = triton_match.match
    monkeypatch.setattr(triton_match, "match", lambda *args: matched.append(match(*args)))
    batch = tok(texts, **keywords)
    assert (tok.matcher, batch.matcher, len(matched)) == (matcher, expected, expected == "triton")
    assert batch.to("meta").matcher == expected
    if not batch.input_ids.is_meta:
        assert as_lists(batch) == as_lists(small()(texts, **keywords))


def test_each_thread_raises_the_threshold(cuda, monkeypatch):
    monkeypatch.setattr(route, "TRITON_BYTES_PER_THREAD", 40_000)
    tok, texts = small(cuda), ["hello " * 3000] * 4
    assert tok(texts).matcher == "triton"
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert tok(texts).matcher == "cpu"
    assert route.triton_threshold(16) == route.triton_threshold(4) == 160_000


def test_auto_keeps_other_batches_on_the_cpu(cuda, monkeypatch):
    assert create(trained())(LARGE, **cuda).matcher == "cpu"
    assert small(cuda, normalizer=str.lower)(LARGE).matcher == "cpu"
    monkeypatch.setattr(route, "_MOST_AUTO_CHARS", 1000)
    assert small(cuda)(LARGE).matcher == "cpu"


def test_split_mode_and_out_follow_the_same_rule(cuda):
    tok = small(cuda)
    collate = lt.Collator(tok, split=True)
    for texts, expected in [(LARGE, "triton"), (LARGE[:2], "cpu")]:
        out = {"input_ids": small()(texts).input_ids.to(tok("a").input_ids.device) * 0}
        batches = [collate.finish(collate(texts))]
        if out["input_ids"].is_cuda:
            batches.append(tok(texts, out=out))
        for batch in batches:
            assert batch.matcher == expected
            assert batch.input_ids.tolist() == small()(texts).input_ids.tolist()


def spoil(monkeypatch, fault):
    from lodestar_torch.models.wordpiece import cuda
    from lodestar_torch.runtime import triton_fill

    match, planes = cuda.match, triton_fill.planes

    def wrong_match(*args):
        ids, reported = match(*args)
        if fault == "raises":
            raise OSError("no C compiler")
        ids[5000:5001] += fault == "one id"
        reported[2:] += (1 << 30) * (fault == "counts")
        return ids, reported

    def wrong_planes(*args):
        out = planes(*args)
        return out + (fault == "int32 only" and out.dtype == torch.int32)

    monkeypatch.setattr(cuda, "match", wrong_match)
    monkeypatch.setattr(triton_fill, "planes", wrong_planes)


@pytest.mark.usefixtures("probes_again")
@pytest.mark.parametrize("fault", ["raises", "one id", "counts", "int32 only"])
def test_when_the_probe_fails_auto_warns_once_and_triton_raises(cuda, monkeypatch, fault):
    spoil(monkeypatch, fault)
    if fault == "one id":
        monkeypatch.setattr(probe, "_TEXTS", [probe._TEXT * 500])
    tok, message = small(cuda), "no C compiler" if fault == "raises" else "other ids"
    with warnings.catch_warnings(action="error"):
        tok("a small batch needs no probe")
    with pytest.warns(UserWarning, match=message) as caught:
        batches = [tok(LARGE), tok(LARGE), small(cuda)(LARGE)]
    assert len(caught) == 1
    for batch in batches:
        assert (batch.matcher, as_lists(batch)) == ("cpu", as_lists(small()(LARGE)))
    with pytest.raises(RuntimeError, match=message):
        small(cuda | {"matcher": "triton"})


@pytest.mark.usefixtures("probes_again")
@pytest.mark.parametrize(
    ("version", "capability", "aborts"),
    [("3.3.1", (10, 0), True), ("3.2.0", (12, 0), True), ("3.9.0", (6, 1), True),
     ("3.3.1", (9, 0), False), ("3.4.0", (10, 0), False), ("3.10.0+git1", (12, 0), False)],
)  # fmt: skip
def test_a_triton_that_would_abort_is_never_launched(monkeypatch, version, capability, aborts):
    launched = []
    monkeypatch.setattr("triton.__version__", version)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(triton_match, "match", lambda *args: launched.append(args) or 1 / 0)
    error = pipeline.triton_failure(torch.device("cuda", 0))
    assert ("compute capability" in str(error), bool(launched)) == (aborts, not aborts)


@pytest.mark.parametrize("extra_ids", [0, 40_000, 70_000])
@pytest.mark.parametrize("model", ["wordpiece", "unigram"])
def test_a_ragged_upload_gives_the_same_tensors(cuda, monkeypatch, model, extra_ids):
    """The larger vocabularies need codes with the top bit of 16 set, and then more than 16 bits."""
    if model == "wordpiece":
        vocabulary = lt.WordPieceVocabulary([*(f"<{i}>" for i in range(extra_ids)), *PIECES])
        tok = lt.BertTokenizer.create(vocabulary, device="cpu", matcher="cpu")
    else:
        tok = create(trained()).with_added_tokens([*(f"<{i}>" for i in range(extra_ids)), "abab"])
    uploads = []
    monkeypatch.setattr(
        ragged_upload, "pays", lambda scratch, shape, device: uploads.append(shape) or True
    )

    @given(calls(), st.sampled_from([torch.int32, torch.int64]))
    def check(call, dtype):
        columns, keywords = call
        try:
            expected = tok(*columns, **keywords)
        except ValueError:
            return
        uploads.clear()
        batch = tok(*columns, **keywords, **cuda, dtype=dtype)
        assert as_lists(batch) == as_lists(expected)
        assert {tensor.dtype for tensor in batch.values()} == {dtype}
        assert all(tensor.is_contiguous() for tensor in batch.values())
        ragged = tok.encode_ragged(*columns, **cuda, dtype=dtype)
        assert list(map(torch.Tensor.tolist, ragged)) == [
            tensor.tolist() for tensor in tok.encode_ragged(*columns)
        ]
        assert len(uploads) == 2

    check()


def test_which_outputs_go_up_ragged(tok):
    request, gpu = tok.pipeline.request(SINGLES), torch.device("cuda", 0)
    assert ragged_upload.pays(request, (3, 65_536, 128), gpu)
    assert not ragged_upload.pays(request, (3, 32, 128), gpu)
    assert not ragged_upload.pays(request, (3, 65_536, 128), torch.device("meta"))


def test_pinning_is_bounded_and_happens_on_the_target_device(monkeypatch):
    current, pinned_on, empty = [0], [], torch.empty

    class Guard:
        def __init__(self, device):
            self.index = device.index

        def __enter__(self):
            current.append(self.index)

        def __exit__(self, *error):
            current.pop()

    def watched(*size, pin_memory, **keywords):
        pinned_on.append(current[-1] if pin_memory else None)
        return empty(*size, **keywords)

    monkeypatch.setattr(torch.cuda, "device", Guard)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch, "empty", watched)
    for extra in (0, 1):
        shape = (devices.MOST_PINNED_BYTES // 8 + extra,)
        devices.host_tensor(shape, torch.int64, torch.device("cuda", 1))
    assert pinned_on == [1, None]


def test_the_default_device():
    tok = lt.BertTokenizer.create(lt.WordPieceVocabulary(PIECES))
    expected = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", "cpu")
    assert (tok("a").input_ids.device.type, tok.matcher) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_loading_asks_nothing_of_cuda_and_a_forked_child_keeps_off_it(monkeypatch):
    asked = []
    monkeypatch.setattr(devices, "_default", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: asked.append(True) or True)
    tok = pickle.loads(pickle.dumps(small({"device": None})))
    assert not asked
    assert tok.device.type == "cuda"
    assert in_a_forked_child(lambda: tok("a").input_ids.is_cpu)


def test_a_child_forked_after_other_code_touched_cuda_keeps_off_it(cuda, monkeypatch):
    tokenizers = [small({"device": None}), small(cuda), small(cuda | {"matcher": "triton"})]
    monkeypatch.setattr(devices, "_default", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    for tok in tokenizers:
        assert tok.device == tok(LARGE).input_ids.device == torch.device("cpu")
    with pytest.raises(RuntimeError, match="forked"):
        devices.usable_cuda_device(torch.device("cuda"))


NO_TRITON = """
import sys, torch
from support import small
from lodestar_torch.runtime import ragged_upload
from lodestar_torch.runtime import route

if not torch.cuda.is_available():
    route.usable_cuda_device = lambda device: torch.device("cpu", 0)
    ragged_upload.pays = lambda scratch, shape, device: shape[1] > 1000
small({"device": "cuda"})(["hello world"] * 32)
small({"device": "cuda", "matcher": "cpu"})(["hello world " * 60] * 20_000)
sys.exit("triton" in sys.modules)
"""


def test_cpu_matched_batches_import_no_triton():
    subprocess.run([sys.executable, "-c", NO_TRITON], cwd=Path(__file__).parents[1], check=True)


def test_the_check_passes_and_says_what_it_checked():
    command = [sys.executable, "-m", "lodestar_torch", "--check"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f"torch {torch.__version__.split('+')[0]}" in output
    assert "matcher='cpu': every id is right" in output
    assert ("Break-even" if torch.cuda.is_available() else "No CUDA device") in output


def test_the_check_exits_with_1_on_a_wrong_id(monkeypatch, capsys):
    from lodestar_torch.__main__ import main

    vocabulary, texts, rows = check._made_up_text()
    rows[-1][-1] += 1
    monkeypatch.setattr(check, "_made_up_text", lambda: (vocabulary, texts, rows))
    monkeypatch.setattr(sys, "argv", ["lodestar_torch", "--check"])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert "THE IDS DIFFER" in capsys.readouterr().out


def test_break_even_is_where_triton_stays_ahead():
    def times(*ratios):
        return [{"cpu": 1, "triton": ratio} for ratio in ratios]

    assert check.break_even([1, 2, 3, 4], times(0.9, 1.1, 0.9, 0.8)) == 3
    assert check.break_even([1, 2], times(0.9, 1.1)) is None
